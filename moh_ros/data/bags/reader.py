"""Reads MCAP and SQLite bags: split, compressed, or cut short by a kill."""

import heapq
import sqlite3
import struct
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rosbags.rosbag2 import ReaderError

from moh_ros.data.bags.folder import bag_files, is_storage, parse_part, stem, storage_files
from moh_ros.data.bags.format import METADATA, names_topic, zstd
from moh_ros.data.bags.storage import Entry as Entry
from moh_ros.data.bags.storage import Storage, open_storage
from moh_ros.errors import MohError

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # No CDR message begins so, and a killed bag has no metadata to tell its mode.
_DISORDER_NS = 250_000_000  # rosbag2 compresses messages on several threads, and writes them as they are done.
_SEAM_NS = 50_000_000  # The most between the last message of one part of a recording and the first of the next.
_DAMAGE = (ReaderError, sqlite3.Error, zstd.ZstdError, struct.error, EOFError, RuntimeError, KeyError, ValueError)


class Contents(NamedTuple):
    topics: dict[str, str]  # Each one's message type.
    is_closed: bool  # Whether its recorder ended it, as far as the files tell.
    is_truncated: bool  # Whether a file lost its end after the metadata had been written, as in a broken copy.


def is_bag(path: Path) -> bool:
    """Whether `path` is one bag. Without metadata, a folder is one only if its files are the parts of one recording."""
    if not path.is_dir():
        return is_storage(path)
    if (path / METADATA).exists():
        return True
    files = storage_files(path)
    parts = list(map(parse_part, files))
    if len({part.recording for part in parts}) != 1 or len({part.number for part in parts}) < len(parts):
        return False
    if parts[0].has_time or path.name in (parts[0].recording, stem(files[0])):
        return True
    return len(files) > 1 and parts[0].number == 0 and _continues(files[0], files[1])  # The folder was renamed.


def read_bag(path: Path, topics: Collection[str] | None = None) -> Iterator[Entry]:
    """The messages of a bag's folder, or of one storage file, in the order received; a killed writer's too.

    A topic without a leading slash is found in any namespace (see `names_topic`).
    """
    waiting: list[tuple[int, int, Entry]] = []
    for number, entry in enumerate(_read_as_stored(Path(path), topics)):
        heapq.heappush(waiting, (entry.time_ns, number, entry))
        while waiting[0][0] < entry.time_ns - _DISORDER_NS:
            yield heapq.heappop(waiting)[2]
    yield from (entry for *_, entry in sorted(waiting))


def read_contents(path: Path) -> Contents:
    files, count, is_closed = bag_files(path), 0, True
    topics: dict[str, str] = {}
    for file in files.paths:
        with _opened(file) as storage:
            topics |= storage.topics
            count, is_closed = count + storage.message_count, is_closed and storage.is_closed
    return Contents(topics, is_closed, not is_closed and count < files.message_count)


def find_topics(recorded: Collection[str], names: Iterable[str]) -> dict[str, str]:
    """The recorded topic that each name means, for those that the bag has. The root namespace goes first."""
    found = {}
    for name in names:
        topics = sorted(topic for topic in recorded if names_topic(name, topic))
        if f"/{name}" in topics or len(topics) == 1:
            found[name] = min(topics, key=len)
        elif topics:
            raise MohError(f"{name} could be {' or '.join(topics)}; write the whole name in the robot file")
    return found


def read_text(path: Path, topic: str) -> str | None:
    """The first string on `topic`, such as the robot's description on `ROBOT_TOPIC`."""
    return next((entry.parse().data for entry in _read_as_stored(path, [topic])), None)


@contextmanager
def _opened(file: Path) -> Iterator[Storage]:
    try:
        with open_storage(file) as storage:
            yield storage
    except _DAMAGE as error:
        raise MohError(f"{file} is damaged: {error}") from None


def _read_as_stored(path: Path, names: Collection[str] | None) -> Iterator[Entry]:
    for file in bag_files(path).paths:
        with _opened(file) as storage:
            wanted = {topic for topic in storage.topics if names is None or any(names_topic(n, topic) for n in names)}
            for entry in storage.read(wanted):
                yield entry._replace(data=zstd.decompress(entry.data)) if entry.data[:4] == _ZSTD_MAGIC else entry


def _continues(earlier: Path, later: Path) -> bool:
    try:
        end = max((entry.time_ns for entry in read_bag(earlier)), default=None)
        first = next(read_bag(later), None)
    except MohError:  # It is named when it is read.
        return False
    return end is not None and first is not None and abs(first.time_ns - end) < _SEAM_NS
