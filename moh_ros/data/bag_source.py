"""A bag as a source of one episode.

It is scanned for its rollout and its clock. Then its messages, which come at their own rates, are replayed through the
live observation path at the model's rate.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from moh_ros.control.joint_space import robot_space
from moh_ros.control.limits import Limits
from moh_ros.control.robot import Robot
from moh_ros.data.bags.reader import Contents, Entry, find_topics, read_bag, read_contents, read_text
from moh_ros.data.clock import CLOCK_TOPIC, RobotClock
from moh_ros.data.commands import Commands, recorded_topic
from moh_ros.data.corrections import find_corrections, within
from moh_ros.data.episodes import (
    CORRECTED,
    DataLayout,
    Episode,
    FrameSink,
    bad_example,
    check_ranges,
    describe_files,
    relative_dims,
)
from moh_ros.data.joints import InputError, stamp_ns
from moh_ros.data.labels import read_label
from moh_ros.data.observation import Observer
from moh_ros.data.rollouts import ROLLOUT_TYPES, RolloutRecord
from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError
from moh_ros.protocol import INFO_TOPIC, ROBOT_TOPIC, TASK_TOPIC, URDF_TOPIC

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")

_SETTLING_NS = 10**9  # An arm that is far from a command this old was moved by commands that the bag lacks.
_URDFS = TypeAdapter(list[str])
_STILL = 2e-4  # Of a joint's range.


@dataclass(frozen=True)
class BagSource:
    """`robot` and `task`, where given, stand in for those that the bag carries."""

    path: Path
    robot: Robot | None = None
    task: str | None = None
    include_failed: bool = False
    held_out: bool = False

    @property
    def name(self) -> str:
        return str(self.path)

    def fingerprint(self) -> str:
        files = describe_files(self.path.iterdir() if self.path.is_dir() else [self.path])
        robot = self.robot and self.robot.model_dump_json()
        return repr((files, robot, self.task, self.include_failed, read_label(self.path)))

    def layout(self, preferred: Embodiment | None = None) -> DataLayout:
        robot = self._robot()
        try:
            embodiment = robot_space(robot, None if preferred and preferred.convention else preferred).embodiment
        except MohError:
            embodiment = robot.embodiment()
        return DataLayout(tuple(robot.cameras), embodiment, relative_dims(embodiment, robot), robot.masked_cameras)

    def read(self, layout: DataLayout, sink: FrameSink) -> Episode:
        robot, contents = self._robot(), read_contents(self.path)
        rollout, convert = _scan(self.path, contents, robot)
        replay = BagReplay(robot, layout, sink, self.task, rollout.says_what_was_sent)
        defect, notes = self._check_rollout(contents, rollout, robot)
        names = {topic: name for name, topic in find_topics(contents.topics, replay.names).items()}
        for entry in read_bag(self.path, names):
            replay.add(names[entry.topic], entry._replace(time_ns=convert(entry.time_ns)) if convert else entry)
        retime = convert or int
        start_ns, end_ns = map(retime, rollout.bounds)
        taken = rollout.corrections(robot.simulated) or rollout.takeovers  # The latter for --include-failed.
        if taken and (whole := replay.without_gaps(start_ns, retime(taken[0].start_ns), end_ns)) != (start_ns, end_ns):
            start_ns, end_ns = whole
            notes.append("an input has a gap, so only the part around the first takeover is used")
        episode, due_at, commands = replay.finish(start_ns, end_ns)
        by_person, corrections = within(due_at, rollout.led_spans, retime) | rollout.is_demonstration, None
        if taken:
            inside = within(due_at, [(takeover.start_ns, takeover.end_ns) for takeover in taken], retime)
            corrections = find_corrections(by_person & inside, commands / Limits(robot).span)
            if corrections.any():
                notes.append(CORRECTED)
            elif not defect:
                defect = "a person took over, and no motion of theirs was recorded"
                notes.append(bad_example(defect, self.include_failed))
        if convert:
            notes.append("the robot's clock ran at another pace than the recorder's, so steps are timed by the stamps")
        if unused := [topic for topic, kind in contents.topics.items() if kind in IMAGE_TYPES and topic not in names]:
            notes.append(f"these cameras are not used: {', '.join(sorted(unused))}")
        notes += check_ranges(robot, replay.space.embodiment, episode.states, episode.actions)
        return replace(
            episode, notes=(*episode.notes, *notes), by_person=by_person, defect=defect, corrections=corrections
        )

    def find_robot(self) -> tuple[Robot, dict[str, str]]:
        """The URDFs that the bag holds stand in for the files that its own robot names, which may have changed."""
        robot, recorded = self._robot(), read_contents(self.path).topics

        def text(name: str) -> str | None:
            found = find_topics(recorded, [name])
            return read_text(self.path, found[name]) if found else None

        try:
            urdfs = _URDFS.validate_json(text(URDF_TOPIC) or "[]")
        except ValidationError:
            raise MohError(f"/{URDF_TOPIC} is no JSON list of URDFs") from None
        sources, texts = list(robot.description), {}
        for index, source in enumerate(sources):
            if len(urdfs) == len(sources) and not (self.robot and source.urdf):
                sources[index] = source.model_copy(update={"topic": f"urdf{index}", "urdf": None, "srdf": None})
                texts[sources[index].topic] = urdfs[index]
            elif source.urdf is None and (urdf := text(source.topic)):
                texts[source.topic] = urdf
        return robot.model_copy(update={"description": tuple(sources)}), texts

    def _robot(self) -> Robot:
        return self.robot or recorded_robot(self.path)

    def _check_rollout(self, contents: Contents, rollout: RolloutRecord, robot: Robot) -> tuple[str, list[str]]:
        """Why the bag should not be imitated, if it is taken all the same, and notes on its quality. Else raises."""
        defect, notes = rollout.defect(robot.simulated), []
        if not contents.is_closed and not rollout.succeeded:
            if contents.is_truncated:
                defect = defect or "it was cut short: its metadata counts more messages than its files hold"
            elif f"/{INFO_TOPIC}" in contents.topics:  # To end `ros2 bag record` by a kill is usual, but not ours.
                defect = defect or "it was cut short: its recorder was killed, or could not write"
            else:
                notes.append("the recorder was killed, so the end may be missing")
        if defect:
            notes.append(bad_example(defect, self.include_failed))
        elif rollout.is_unjudged and not rollout.takeovers:
            notes.append("a policy drove the arm, and nothing says whether it succeeded")
        return defect or "", notes


def recorded_robot(bag: Path) -> Robot:
    """The robot that a bag describes."""
    description = read_text(bag, ROBOT_TOPIC)
    if description is None:
        raise MohError(f"it has no /{ROBOT_TOPIC} topic; name its robot with --robot")
    return _parse_robot(description)


@lru_cache(8)
def _parse_robot(description: str) -> Robot:
    try:
        return Robot.parse(json.loads(description), f"/{ROBOT_TOPIC}")
    except json.JSONDecodeError as error:
        raise MohError(f"/{ROBOT_TOPIC} holds no robot description: {error}") from None


def _scan(bag: Path, contents: Contents, robot: Robot) -> tuple[RolloutRecord, Callable[[int], int] | None]:
    """A first pass, which decodes no picture: how the rollout went, and the `RobotClock.conversion`."""
    rollout, stamps, clock = RolloutRecord(read_label(bag)), RobotClock(), RobotClock()
    found = find_topics(contents.topics, [*ROLLOUT_TYPES, *robot.joint_states, CLOCK_TOPIC])
    names, joint = {topic: name for name, topic in found.items()}, robot.joint_names[robot.grippers.argmin()]
    origin = None
    for entry in read_bag(bag, names):
        origin = entry.time_ns if origin is None else origin
        if (name := names[entry.topic]) in ROLLOUT_TYPES:
            rollout.add(name, entry, origin)
        elif name == CLOCK_TOPIC:
            clock.add_clock(entry)
        elif joint.startswith(robot.prefix(name)):
            stamps.add_joints(entry, joint.removeprefix(robot.prefix(name)))
    return rollout, (clock or stamps).conversion()


class BagReplay:
    """Observes every step as the policy would have, from the latest messages that the recorder had by then."""

    def __init__(
        self, robot: Robot, layout: DataLayout, sink: FrameSink, task: str | None, from_streamer: bool
    ) -> None:
        self._robot, self._sink, self._task, self._task_is_fixed = robot, sink, task or "", bool(task)
        self.space, self._limits = robot_space(robot, layout.embodiment), Limits(robot)
        self._observer = Observer(robot, layout.cameras, recorded=True)
        self._period = round(1e9 / self.space.embodiment.rate_hz)
        self._commands = {name: Commands(robot, group, from_streamer) for name, group in robot.groups.items()}
        self._command_topics = dict.fromkeys(commands.topic for commands in self._commands.values())
        self._cameras: dict[str, list[str]] = {}
        for name, camera in self._observer.cameras.items():
            self._cameras.setdefault(camera.topic, []).append(name)
        self.names = [*self._cameras, *robot.joint_states, *self._command_topics, TASK_TOPIC]
        self._seen: set[str] = set()
        self._joints_heard: set[str] = set()
        self._origin: int | None = None
        self._next: int | None = None
        self._latest = self._clock_offset = 0
        self._steps: list[tuple[int, np.ndarray, str]] = []
        self._faults: list[tuple[int, str]] = []

    def add(self, name: str, entry: Entry) -> None:
        if self._origin is None:
            self._origin = entry.time_ns
        while self._next is not None and self._next < entry.time_ns:
            self._step(self._next)
        self._latest = max(self._latest, entry.time_ns)
        if name not in self._seen:
            self._check_type(name, entry)
            self._seen.add(name)
        if name in self._command_topics:
            for commands in self._commands.values():
                if commands.topic == name:
                    commands.add(entry, self._clock_offset)
            return
        message, now = entry.parse(), self._seconds(entry.time_ns)
        if name == TASK_TOPIC:
            self._task = self._task if self._task_is_fixed else message.data
        elif name in self._cameras:
            for camera in self._cameras[name]:
                self._observer.add_image(camera, message, now)
        else:
            self._observer.add_joints(message, now, prefix := self._robot.prefix(name))
            self._joints_heard.update(prefix + joint for joint in message.name)
            self._clock_offset = stamp_ns(message) - entry.time_ns if stamp_ns(message) else 0
        if self._next is None and not self._observer.fault(now):
            self._next = entry.time_ns

    def without_gaps(self, start_ns: int, kept_ns: int, end_ns: int) -> tuple[int, int]:
        """The longest span within the first and last time that has `kept_ns` in it, and no stale input."""
        stale_ns = round(1e9 * max(self._robot.timeouts.camera, self._robot.timeouts.joint_states))
        after = [time + self._period + 1 for time, _ in self._faults if start_ns <= time < kept_ns]
        before = [max(time - stale_ns, kept_ns - 1) for time, _ in self._faults if kept_ns <= time <= end_ns]
        return max([start_ns, *after]), min([end_ns, *before])

    def finish(self, start_ns: int, end_ns: int) -> tuple[Episode, np.ndarray, np.ndarray]:
        """The episode between two times in nanoseconds, when its (T,) actions were due, and the (T, joints) targets."""
        if self._next is not None and self._next <= self._latest:
            self._step(self._next)
        optional = [TASK_TOPIC, *(recorded_topic(group) for group in self._robot.groups.values() if group.is_action)]
        if missing := [name for name in self.names if name not in (*self._seen, *optional)]:
            raise MohError(f"it has no messages on {', '.join(missing)}")
        if not self._steps:
            fault = self._faults[0][1] if self._faults else self._observer.fault(self._seconds(self._latest))
            raise MohError(f"its inputs are never all there at once: {fault}")
        times, joints, tasks = map(np.array, zip(*self._steps, strict=True))
        due, previous, first, last, notes = self._sample_commands(times, joints[:, 0])
        if unused := sorted(self._joints_heard - set(self._robot.joint_names)):
            notes += (f"these joints are not used, since robot {self._robot.name} lacks them: {', '.join(unused)}",)
        first, last = max(first, start_ns), min(last, end_ns)
        for time, fault in self._faults:
            if first <= time <= last:
                raise MohError(f"a gap at {self._seconds(time):.2f} s: {fault}")
        [commanded] = np.nonzero((times + self._period >= first) & (times <= last))
        if not len(commanded):
            raise MohError("no command was sent while the cameras and joints were recorded")
        # A wait before the first motion would teach the policy to wait, since it cannot see how long it has.
        moved = (np.abs(due[commanded] - due[commanded[0]]) > _STILL * self._limits.span).any(1)
        kept = slice(commanded[max(0, moved.argmax() - 1)], commanded[-1] + 1)
        commands = np.stack([due, (due - previous) * self.space.embodiment.rate_hz], axis=1)
        actions = self.space.labels(commands[kept, None], joints[kept])[:, 0]
        # A latched instruction may reach the recorder after the first frames.
        instructions = [task or next(filter(None, tasks), self._task) for task in tasks[kept].tolist()]
        if not instructions[0].strip():
            raise MohError(f"it has no instruction on /{TASK_TOPIC}; give one with --task")
        episode = Episode(self.space.state(joints[kept]), actions, instructions, int(kept.start), notes)
        return episode, times[kept] + self._period, due[kept]

    def _seconds(self, time_ns: int) -> float:
        return (time_ns - (self._origin or 0)) * 1e-9

    def _check_type(self, name: str, entry: Entry) -> None:
        valid = IMAGE_TYPES if name in self._cameras else ("sensor_msgs/msg/JointState",)
        if name not in (*self._command_topics, TASK_TOPIC) and entry.msgtype not in valid:
            raise MohError(f"{entry.topic} has the type {entry.msgtype}; valid: {', '.join(valid)}")

    def _step(self, time: int) -> None:
        try:
            observation = self._observer.observe(self._seconds(time))
        except InputError as error:
            self._faults.append((time, str(error)))
            self._next = None
        else:
            self._sink(observation.images)
            self._steps.append((time, observation.joints, self._task))
            self._next = time + self._period

    def _sample_commands(
        self, times: np.ndarray, measured: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, int, int, tuple[str, ...]]:
        """(T, joints) commands one step after `times` and at them; when commands began and ended; notes."""
        due, previous = np.concatenate([measured[1:], measured[-1:]]), measured.copy()
        spans, notes = [], []
        for name, group in self._robot.groups.items():
            topic, columns = self._commands[name].topic, self._robot.columns(group)
            if not self._commands[name]:
                notes.append(
                    f"{name} takes its goals by an action and {topic} is absent: its measured position is used"
                )
                continue
            moments, index = np.unique([times, times + self._period], return_inverse=True)
            positions, idle, span = self._commands[name].sample(moments, measured[0, columns])
            at, after = index.reshape(2, -1)
            previous[:, columns], due[:, columns] = positions[at], positions[after]
            spans.append(span)
            adrift = (np.abs(measured[:, columns] - positions[at]) > self._limits.following_error[columns]).any(1)
            adrift &= (idle[at] > _SETTLING_NS) & (times > span[0])
            if adrift.any():
                raise MohError(f"a gap at {self._seconds(times[adrift.argmax()]):.2f} s: {name} moves without {topic}")
            if not np.isfinite(positions).all():
                raise MohError(f"{topic} holds a value that is not finite")
        spans = spans or [(times[0], times[-1])]
        return due, previous, min(first for first, _ in spans), max(last for _, last in spans), tuple(notes)
