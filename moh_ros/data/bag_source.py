"""A bag as a source of one episode: a scan for its rollout and its clock, and then its replay."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from moh_ros.control.joint_space import robot_space
from moh_ros.control.robot import Robot
from moh_ros.data.bag_replay import IMAGE_TYPES, BagReplay
from moh_ros.data.bags.format import INFO_TOPIC, ROBOT_TOPIC
from moh_ros.data.bags.reader import Contents, find_topics, read_bag, read_contents, read_text
from moh_ros.data.clock import CLOCK_TOPIC, RobotClock
from moh_ros.data.episodes import (
    DataLayout,
    Episode,
    FrameSink,
    bad_example,
    check_ranges,
    describe_files,
    relative_dims,
)
from moh_ros.data.rollouts import ROLLOUT_TYPES, RolloutRecord
from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError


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
        return repr((files, self.robot and self.robot.model_dump_json(), self.task, self.include_failed))

    def layout(self, preferred: Embodiment | None = None) -> DataLayout:
        robot = self._robot()
        try:
            embodiment = robot_space(robot, preferred).embodiment
        except MohError:
            embodiment = robot.embodiment()
        return DataLayout(tuple(robot.cameras), embodiment, relative_dims(embodiment, robot), robot.masked_cameras)

    def read(self, layout: DataLayout, sink: FrameSink) -> Episode:
        robot, contents = self._robot(), read_contents(self.path)
        rollout, convert = _scan(self.path, contents, robot)
        replay = BagReplay(robot, layout, sink, self.task, rollout.says_what_was_sent)
        notes = list(self._check_rollout(contents, rollout, robot))
        names = {topic: name for name, topic in find_topics(contents.topics, replay.names).items()}
        for entry in read_bag(self.path, names):
            replay.add(names[entry.topic], entry._replace(time_ns=convert(entry.time_ns)) if convert else entry)
        bounds = (rollout.start_ns, rollout.end_ns)
        episode = replay.finish(*(map(convert, bounds) if convert else bounds))
        if convert:
            notes.append("the robot's clock ran at another pace than the recorder's, so steps are timed by the stamps")
        if unused := [topic for topic, kind in contents.topics.items() if kind in IMAGE_TYPES and topic not in names]:
            notes.append(f"these cameras are not used: {', '.join(sorted(unused))}")
        notes += check_ranges(robot, replay.space.embodiment, episode.states, episode.actions)
        return replace(episode, notes=(*episode.notes, *notes))

    def _robot(self) -> Robot:
        return self.robot or recorded_robot(self.path)

    def _check_rollout(self, contents: Contents, rollout: RolloutRecord, robot: Robot) -> Iterator[str]:
        """Raises for a rollout that should not be imitated, and yields a note on one whose quality is unknown."""
        defect = rollout.defect(robot.simulated)
        if not contents.is_closed and not rollout.succeeded:
            if contents.is_truncated:
                defect = defect or "it was cut short: its metadata counts more messages than its files hold"
            elif f"/{INFO_TOPIC}" in contents.topics:  # To end `ros2 bag record` by a kill is usual, but not ours.
                defect = defect or "it was cut short: its recorder was killed, or could not write"
            else:
                yield "the recorder was killed, so the end may be missing"
        if defect:
            yield bad_example(defect, self.include_failed)
        elif rollout.is_unjudged:
            yield "a policy drove the arm, and nothing says whether it succeeded"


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
    rollout, stamps, clock = RolloutRecord(), RobotClock(), RobotClock()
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
