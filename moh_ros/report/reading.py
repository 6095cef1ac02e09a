"""One pass over a bag, for all that a report shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from moh_ros import protocol
from moh_ros.control.robot import Robot
from moh_ros.data.bag_source import recorded_robot
from moh_ros.data.bags.reader import Entry, find_topics, is_bag, read_bag, read_contents
from moh_ros.data.commands import recorded_topic
from moh_ros.errors import MohError
from moh_ros.progress import track
from moh_ros.report.chunks import ChunkCollector, RecordedChunk
from moh_ros.report.downsampling import MAX_FRAMES, Thumbnails, shorten
from moh_ros.report.events import EventCollector
from moh_ros.report.joints import JointCollector, JointHistory

_ABOUT_CHUNKS = (protocol.INFO_TOPIC, protocol.STATUS, protocol.DISAGREEMENT, protocol.THRESHOLD, protocol.GATE_WEIGHTS)

Handler = Callable[[Entry, float], object]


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
    notes: list[str]


def find_bag(path: Path) -> Path:
    """`path` if it is a bag, or else the only bag in that folder."""
    if not path.exists():
        raise MohError(f"{path} does not exist")
    if is_bag(path):
        return path
    bags = sorted(filter(is_bag, path.iterdir())) if path.is_dir() else []
    if len(bags) > 1:
        raise MohError(f"{path} holds {len(bags)} bags; name one, such as {bags[-1]}")
    if not bags:
        raise MohError(f"{path} is no bag: expected a folder with .mcap or .db3 files, or one such file")
    return bags[0]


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
    handlers: dict[str, list[Handler]] = defaultdict(list)
    for name, handler in _handlers(robot, thumbnails, motion, chunks, events):
        handlers[name].append(handler)
    found = find_topics(read_contents(bag).topics, handlers)
    namespace = found.get(protocol.CHUNK, f"/{protocol.CHUNK}").removesuffix(protocol.CHUNK)
    names = {topic: name for name, topic in found.items()}

    start = end = 0
    heard: set[str] = set()
    skipped: Counter[str] = Counter()
    causes: dict[str, str] = {}
    for entry in track(read_bag(bag, names), "Reading"):
        start, end, name = start if heard else entry.time_ns, max(end, entry.time_ns), names[entry.topic]
        heard.add(name)
        try:
            for handler in handlers[name]:
                handler(entry, (entry.time_ns - start) / 1e9)
        except (MohError, ValueError, AttributeError, TypeError) as error:  # The last two: a message of another type.
            skipped[entry.topic] += 1
            causes.setdefault(entry.topic, shorten(error))
    sensors = [*(camera.topic for camera in robot.cameras.values()), *robot.joint_states]
    if heard.isdisjoint([*sensors, protocol.CHUNK]):
        raise MohError(f"{bag} has nothing to show: no messages on {', '.join(sensors)} or {protocol.CHUNK}")

    notes = [f"Left out {count} of the messages on {topic}: {causes[topic]}." for topic, count in skipped.items()]
    expected = [*sensors, *((*_ABOUT_CHUNKS, protocol.INFERENCE) if protocol.CHUNK in heard else ())]
    if motion.is_dry_run:
        notes.append("A dry run: the commands shown were not sent.")
    elif protocol.COMMAND not in heard:
        expected += [recorded_topic(group) for group in robot.groups.values()]
    if missing := [name for name in expected if name not in heard]:
        notes.append(f"The bag has no messages on {', '.join(missing)}.")
    if events.states and events.states[-1].subject in ("running", "waiting"):
        notes.append("The recording ends before the rollout does.")
    joints: list[JointHistory] = []
    is_rollout = any(span.subject == "running" for span in events.states)
    for group in robot.groups:
        try:
            joints += motion.joints(group, is_rollout)
        except MohError as error:
            notes.append(f"Left out the commands: {shorten(error)}.")
            joints += motion.joints(group, is_rollout, with_commands=False)
    seconds = max((end - start) / 1e9, 1e-3)
    events.close(seconds)
    return RecordedRun(
        bag.resolve().name, namespace, robot, start, seconds, thumbnails, joints, chunks.assemble(), events, notes
    )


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
    yield protocol.CHUNK, chunks.add_chunk
    yield protocol.INFERENCE, chunks.add_inference
    yield protocol.DISAGREEMENT, partial(chunks.add_array, "disagreement", 1)
    yield protocol.THRESHOLD, chunks.add_threshold
    yield protocol.GATE_WEIGHTS, partial(chunks.add_array, "gate_weights", 2)
    yield protocol.STATUS, events.add_status
    yield protocol.OUTCOME, events.add_outcome
    yield protocol.TASK_TOPIC, events.add_task
    yield protocol.INFO_TOPIC, events.add_info
    yield "/diagnostics", events.add_diagnostics
    yield "/parameter_events", events.add_parameters
