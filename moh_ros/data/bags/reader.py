"""Reads MCAP and SQLite bags: split, compressed, or cut short by a kill.

A bag's files are found by its metadata or, where a kill left none, by their names.
"""

import heapq
import re
import sqlite3
import struct
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import yaml
from rosbags.rosbag2 import ReaderError

from moh_ros.data.bags.storage import METADATA, Storage, names_topic, open_storage, zstd
from moh_ros.data.bags.storage import Entry as Entry
from moh_ros.errors import MohError
from moh_ros.protocol import FORMAT

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # No CDR message begins so, and a killed bag has no metadata to tell its mode.
_DISORDER_NS = 250_000_000  # rosbag2 compresses messages on several threads, and writes them as they are done.
_SEAM_NS = 50_000_000  # The most between the last message of one part of a recording and the first of the next.
_DAMAGE = (ReaderError, sqlite3.Error, zstd.ZstdError, struct.error, EOFError, RuntimeError, KeyError, ValueError)

_STORAGE_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
_COUNTER_FIRST = re.compile(r"(?P<number>\d+)_(?P<recording>.*)_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d")  # After Kilted.
_COUNTER_LAST = re.compile(r"(?P<recording>.*)_(?P<number>\d+)")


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
    return entry.parse().data if (entry := read_first(path, topic)) else None


def read_first(path: Path, topic: str) -> Entry | None:
    return next(_read_as_stored(path, [topic]), None)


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


class Part(NamedTuple):
    """What the name of a storage file says."""

    recording: str
    number: int
    has_time: bool  # Then only rosbag2 can have given the name.


class BagFiles(NamedTuple):
    paths: list[Path]  # In the order recorded.
    message_count: int = 0  # By the metadata, if there is any.


def is_storage(path: Path) -> bool:
    return path.name.endswith(_STORAGE_SUFFIXES) and not path.name.startswith("._") and path.is_file()


def stem(file: Path) -> str:
    return Path(file.name.removesuffix(".zstd")).stem


def parse_part(file: Path) -> Part:
    match = _COUNTER_FIRST.fullmatch(stem(file)) or _COUNTER_LAST.fullmatch(stem(file))
    if match is None:
        return Part(stem(file), 0, False)
    return Part(match["recording"], int(match["number"]), match.re is _COUNTER_FIRST)


def storage_files(folder: Path) -> list[Path]:
    """In the order of their numbers. Of a file that a kill caught while it was being compressed, the original."""
    files = sorted(filter(is_storage, folder.iterdir()), key=lambda file: (parse_part(file), file))
    return [file for file in files if not (file.suffix == ".zstd" and file.with_suffix("").exists())]


def bag_files(path: Path) -> BagFiles:
    """The files of a bag's folder, or the one storage file that `path` is."""
    present = storage_files(path) if path.is_dir() else [path] * is_storage(path)
    if not (path / METADATA).is_file() or not (path / METADATA).stat().st_size:  # rosbag2 writes it last.
        if not present:
            raise MohError(f"{path} is no bag: expected a folder with {METADATA} and .mcap or .db3 files")
        return BagFiles(present)
    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        metadata = yaml.load((path / METADATA).read_bytes(), loader)["rosbag2_bagfile_information"]
        listed = [path / Path(name).name for name in metadata["relative_file_paths"]]
        version = int((metadata.get("custom_data") or {}).get("moh_format", FORMAT))
        count = int(metadata.get("message_count", 0))
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise MohError(f"{path / METADATA} is no rosbag2 metadata ({error}); without it, the bag reads") from None
    if version > FORMAT:
        raise MohError(f"{path} has format {version}, and this release reads up to {FORMAT}; upgrade moh_ros")
    if foreign := [file.name for file in listed if not file.name.endswith(_STORAGE_SUFFIXES)]:
        raise MohError(f"{path / foreign[0]} is none of {', '.join(_STORAGE_SUFFIXES)}; `ros2 bag convert` makes them")
    unlisted = {stem(file): file for file in present}  # By stem, since a file may have been unpacked since.
    if missing := [file.name for file in listed if stem(file) not in unlisted]:
        raise MohError(f"{path} lacks {', '.join(missing)}, which its {METADATA} lists")
    files = [unlisted.pop(name) for name in dict.fromkeys(map(stem, listed))]
    last = parse_part(files[-1]) if files else None
    for file in unlisted.values():  # Parts that were written after the metadata.
        part = parse_part(file)
        if last is None or (part.recording == last.recording and part.number > last.number):
            files.append(file)
    return BagFiles(files, count)
