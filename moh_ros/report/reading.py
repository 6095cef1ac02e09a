"""One pass over a bag, for all that a report shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from moh_ros import protocol
from moh_ros.control.robot import Robot
from moh_ros.data.bag_source import recorded_robot
from moh_ros.data.commands import recorded_topic
from moh_ros.data.labels import read_label
from moh_ros.data.rollouts import RolloutRecord
from moh_ros.errors import MohError
from moh_ros.report.bags import Handler, read_topics, rollout_handlers
from moh_ros.report.chunks import ChunkCollector, RecordedChunk
from moh_ros.report.downsampling import MAX_FRAMES, Thumbnails, shorten
from moh_ros.report.events import DRIVEN, IN_ROLLOUT, EventCollector
from moh_ros.report.joints import JointCollector, JointHistory

_ABOUT_CHUNKS = (protocol.INFO_TOPIC, protocol.STATUS, protocol.DISAGREEMENT, protocol.THRESHOLD, protocol.GATE_WEIGHTS)


@dataclass(frozen=True)
class RecordedRun:
    """Times are seconds from `start_ns`. `namespace` is the policy's, between slashes. `notes` are warnings."""

    name: str
    namespace: str
    robot: Robot
    start_ns: int
    seconds: float
    thumbnails: dict[str, Thumbnails]
    joints: list[JointHistory]
    chunks: list[RecordedChunk]
    events: EventCollector
    rollout: RolloutRecord
    notes: list[str]


def read_run(bag: Path, robot: Robot | None = None) -> RecordedRun:
    """Reads all that the page shows. `robot` replaces the one that is recorded in the bag."""
    try:
        robot = robot or recorded_robot(bag)
    except MohError as error:
        raise MohError(str(error) if str(bag) in str(error) else f"{bag}: {error}") from None
    events, motion = EventCollector(), JointCollector(robot)
    chunks = ChunkCollector(events)
    thumbnails = {
        name: Thumbnails(camera, max(2, MAX_FRAMES // len(robot.cameras))) for name, camera in robot.cameras.items()
    }
    label, label_notes = "", []
    try:
        label = read_label(bag)
    except MohError as error:
        label_notes = [f"Left out the label: {error}."]
    rollout = RolloutRecord(label)
    handlers = chain(_handlers(robot, thumbnails, motion, chunks, events), rollout_handlers(events, chunks, rollout))
    _, found, heard, start, seconds, notes = read_topics(bag, handlers, show_progress=True)
    notes += label_notes
    namespace = found.get(protocol.CHUNK, f"/{protocol.CHUNK}").removesuffix(protocol.CHUNK)
    sensors = [*(camera.topic for camera in robot.cameras.values()), *robot.joint_states]
    if heard.isdisjoint([*sensors, protocol.CHUNK]):
        raise MohError(f"{bag} has nothing to show: no messages on {', '.join(sensors)} or {protocol.CHUNK}")

    expected = [*sensors, *((*_ABOUT_CHUNKS, protocol.INFERENCE) if protocol.CHUNK in heard else ())]
    if motion.is_dry_run:
        notes.append("A dry run: the commands shown were not sent.")
    elif protocol.COMMAND not in heard:
        expected += [recorded_topic(group) for group in robot.groups.values()]
    if missing := [name for name in expected if name not in heard]:
        notes.append(f"The bag has no messages on {', '.join(missing)}.")
    if events.states and events.states[-1].subject in IN_ROLLOUT:
        notes.append("The recording ends before the rollout does.")
    joints: list[JointHistory] = []
    is_rollout = any(span.subject in DRIVEN for span in events.states)
    for group in robot.groups:
        try:
            joints += motion.joints(group, is_rollout)
        except MohError as error:
            notes.append(f"Left out the commands: {shorten(error)}.")
            joints += motion.joints(group, is_rollout, with_commands=False)
    events.close(seconds)
    name, assembled = bag.resolve().name, chunks.assemble()
    return RecordedRun(name, namespace, robot, start, seconds, thumbnails, joints, assembled, events, rollout, notes)


def _handlers(
    robot: Robot,
    thumbnails: dict[str, Thumbnails],
    motion: JointCollector,
    chunks: ChunkCollector,
    events: EventCollector,
) -> Iterator[tuple[str, Handler]]:
    for name, camera in robot.cameras.items():
        yield camera.topic, thumbnails[name].add
    for topic in robot.joint_states:
        yield topic, partial(motion.add_state, topic)
    for topic in (protocol.COMMAND, *map(recorded_topic, robot.groups.values())):
        yield topic, partial(motion.add_command, topic)
    yield protocol.GATE_WEIGHTS, partial(chunks.add_array, "gate_weights", 2)
    yield protocol.GUARD, events.add_guard_action
    yield "/diagnostics", events.add_diagnostics
    yield "/parameter_events", events.add_parameters
