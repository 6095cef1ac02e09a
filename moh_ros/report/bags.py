"""Finds bags, and hands their messages to whoever collects them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from moh_ros import protocol
from moh_ros.data.bags.reader import Contents, Entry, find_topics, is_bag, read_bag, read_contents
from moh_ros.data.rollouts import RolloutRecord
from moh_ros.errors import MohError
from moh_ros.progress import track
from moh_ros.report.chunks import ChunkCollector
from moh_ros.report.downsampling import shorten
from moh_ros.report.events import EventCollector

Handler = Callable[[Entry, float], object]  # Takes a message, and its time in seconds of the bag.


class BagPass(NamedTuple):
    """`topics` maps the names that were asked for to the bag's, and `heard` are the names that had messages."""

    contents: Contents
    topics: dict[str, str]
    heard: set[str]
    start_ns: int
    seconds: float
    notes: list[str]


def find_bags(path: Path) -> list[Path]:
    """Each bag at or under `path` once, in the order of their names. A broken link or a locked folder may be one."""
    if not path.exists():
        raise MohError(f"{path} does not exist")
    visited: set[Path] = set()

    def walk(place: Path) -> Iterator[Path]:
        try:
            if (target := place.resolve(strict=True)) in visited:
                return
            visited.add(target)
            if is_bag(place):
                yield place
            elif place.is_dir():
                for child in sorted(place.iterdir()):
                    if not child.name.startswith("."):
                        yield from walk(child)
        except (OSError, RuntimeError):  # The second is a loop of links, before Python 3.13.
            yield place

    if not (bags := list(walk(path))):
        raise MohError(f"{path} is no bag and holds none: expected a folder with .mcap or .db3 files, or one such file")
    return bags


def rollout_handlers(
    events: EventCollector, chunks: ChunkCollector, rollout: RolloutRecord
) -> Iterator[tuple[str, Handler]]:
    """For the few small topics that say how a rollout went."""

    def record(name: str) -> Handler:
        return lambda entry, now: rollout.add(name, entry, entry.time_ns - round(now * 1e9))

    yield protocol.CHUNK, chunks.add_chunk
    yield protocol.INFERENCE, chunks.add_inference
    yield protocol.SCORES, lambda entry, now: chunks.add_array("scores", 1, entry, now)
    yield protocol.DISAGREEMENT, lambda entry, now: chunks.add_array("disagreement", 1, entry, now)
    yield protocol.THRESHOLD, chunks.add_threshold
    yield protocol.STATUS, events.add_status
    yield protocol.OUTCOME, events.add_outcome
    yield protocol.TASK_TOPIC, events.add_task
    yield protocol.INFO_TOPIC, events.add_info
    yield from ((name, record(name)) for name in (protocol.STATUS, protocol.OUTCOME, protocol.RESULT))


def read_topics(bag: Path, handlers: Iterable[tuple[str, Handler]], show_progress: bool = False) -> BagPass:
    """Calls each topic's handlers with its messages, in one pass. Those that they refuse are counted in `notes`."""
    by_name: dict[str, list[Handler]] = defaultdict(list)
    for name, handler in handlers:
        by_name[name].append(handler)
    contents = read_contents(bag)
    found = find_topics(contents.topics, by_name)
    names = {topic: name for name, topic in found.items()}

    start = end = 0
    heard: set[str] = set()
    skipped: Counter[str] = Counter()
    causes: dict[str, str] = {}
    entries = read_bag(bag, names)
    for entry in track(entries, "Reading") if show_progress else entries:
        start, end, name = start if heard else entry.time_ns, max(end, entry.time_ns), names[entry.topic]
        heard.add(name)
        try:
            for handler in by_name[name]:
                handler(entry, (entry.time_ns - start) / 1e9)
        except (MohError, ValueError, AttributeError, TypeError) as error:  # The last two: a message of another type.
            skipped[entry.topic] += 1
            causes.setdefault(entry.topic, shorten(error))
    notes = [f"Left out {count} of the messages on {topic}: {causes[topic]}." for topic, count in skipped.items()]
    return BagPass(contents, found, heard, start, max((end - start) / 1e9, 1e-3), notes)
