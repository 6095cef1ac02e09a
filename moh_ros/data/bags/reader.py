"""Reads MCAP and SQLite bags: split, compressed, or cut short by a kill."""

import re
import shutil
import sqlite3
import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import yaml
from rosbags.rosbag2 import ReaderError
from rosbags.rosbag2.storage_mcap import McapReader

from moh_ros.data.bags.format import DATA_END, FORMAT, MAGIC, METADATA, RECORD, zstd
from moh_ros.data.messages import parse
from moh_ros.errors import MohError

_STORAGE_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")


class Entry(NamedTuple):
    """A recorded message, with the time at which the recorder received it."""

    topic: str
    msgtype: str
    time_ns: int
    data: bytes

    def parse(self) -> Any:
        try:
            return parse(self.msgtype, self.data)
        except MohError as error:
            raise MohError(f"{self.topic}: {error}") from None


def is_bag(path: Path) -> bool:
    """Whether `path` is one bag. Without metadata, a folder is one only if its files are the parts of one recording."""
    if not path.is_dir():
        return _is_storage(path)
    names = sorted(filter(_is_storage, path.iterdir()))
    parts = all(re.fullmatch(rf"{re.escape(path.name)}(_\d+)?\..*", file.name) for file in names)
    return (path / METADATA).exists() or (bool(names) and parts)


def read_bag(path: Path, topics: Collection[str] | None = None) -> Iterator[Entry]:
    """The messages of a bag's folder, or of one storage file, in the order received; a killed writer's too.

    A topic without a leading slash is found in any namespace (see `names_topic`).
    """
    return _read(path, lambda topic: topics is None or any(names_topic(name, topic) for name in topics))


def _read(path: Path, wants: Callable[[str], object]) -> Iterator[Entry]:
    try:
        files, per_message = _storage_files(Path(path))
        for file in files:
            with ExitStack() as stack:
                if file.suffix == ".zstd":
                    plain = Path(stack.enter_context(TemporaryDirectory()), file.stem)
                    with zstd.open(file) as source, plain.open("wb") as target:
                        shutil.copyfileobj(source, target)
                    file = plain
                for entry in (_read_mcap if file.suffix == ".mcap" else _read_sqlite)(file, wants):
                    yield entry._replace(data=zstd.decompress(entry.data)) if per_message else entry
    except (ReaderError, sqlite3.Error, zstd.ZstdError, struct.error, EOFError, RuntimeError) as error:
        raise MohError(f"{path} is damaged: {error}") from None


def find_topics(path: Path, names: Iterable[str]) -> dict[str, str]:
    """The recorded topic that each name means, for those that the bag has. The root namespace goes first."""
    recorded: set[str] = set()
    for _ in _read(path, recorded.add):  # Nothing is wanted, so this only visits the topics.
        pass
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
    return next((entry.parse().data for entry in read_bag(path, [topic])), None)


def names_topic(name: str, topic: str) -> bool:
    """Whether `name`, absolute or relative to some namespace, can mean the recorded `topic`."""
    return topic == name or topic.endswith(f"/{name}")


def _is_storage(path: Path) -> bool:
    return path.name.endswith(_STORAGE_SUFFIXES) and not path.name.startswith("._") and path.is_file()


def _storage_files(path: Path) -> tuple[list[Path], bool]:
    """The files in order, and whether each message is compressed by itself."""
    if not (path / METADATA).exists():  # `ros2 bag record` writes it last.
        files = list(filter(_is_storage, path.iterdir() if path.is_dir() else [path]))
        if not files:
            raise MohError(f"{path} is no bag: expected a folder with {METADATA} and .mcap or .db3 files")
        return sorted(files, key=lambda file: (len(file.name.split(".")[0]), file)), False
    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        metadata = yaml.load((path / METADATA).read_bytes(), loader)["rosbag2_bagfile_information"]
        files = [path / Path(name).name for name in metadata["relative_file_paths"]]
        version = int((metadata.get("custom_data") or {}).get("moh_format", FORMAT))
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise MohError(f"{path / METADATA} is no rosbag2 metadata: {error}") from None
    if version > FORMAT:
        raise MohError(f"{path} has format {version}, and this release reads up to {FORMAT}; upgrade moh_ros")
    if missing := [file.name for file in files if not file.exists()]:
        raise MohError(f"{path} lacks {', '.join(missing)}, which its {METADATA} lists")
    return files, str(metadata.get("compression_mode")).lower() == "message"


class _SalvagingReader(McapReader):
    """Also reads the whole records of a file that has no end."""

    def _open(self) -> None:
        assert self.bio
        size = self.bio.seek(0, 2)
        self.bio.seek(max(0, size - len(MAGIC)))
        if size > len(MAGIC) and self.bio.read() == MAGIC:
            self.bio.seek(0)
            return super()._open()
        self.bio.seek(0)
        if not MAGIC.startswith(self.bio.read(len(MAGIC))):
            raise ReaderError("it is no MCAP file")
        self.data_start = self.data_end = len(MAGIC)
        while self.data_end + RECORD.size <= size:
            self.bio.seek(self.data_end)
            opcode, length = RECORD.unpack(self.bio.read(RECORD.size))
            if opcode in (0, DATA_END) or self.data_end + RECORD.size + length > size:
                break
            self.data_end += RECORD.size + length
        return self.meta_scan()


def _read_mcap(file: Path, wants: Callable[[str], object]) -> Iterator[Entry]:
    reader = _SalvagingReader(file)
    reader.open()
    with closing(reader):
        wanted = [connection for connection in reader.connections if wants(connection.topic)]
        for connection, time_ns, data in (reader.messages if reader.chunks else reader.messages_scan)(wanted):
            yield Entry(connection.topic, connection.msgtype, time_ns, data)


def _read_sqlite(file: Path, wants: Callable[[str], object]) -> Iterator[Entry]:
    """Not through rosbags, which would ignore the write-ahead log that holds a killed recorder's last messages."""
    mode = "mode=ro" if Path(f"{file}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{file.resolve().as_uri()}?{mode}", uri=True)) as database:
        rows = database.execute("SELECT id, name, type FROM topics")
        wanted = {key: (name, msgtype) for key, name, msgtype in rows if wants(name)}
        query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({','.join('?' * len(wanted))})"
        for key, time_ns, data in database.execute(f"{query} ORDER BY timestamp, id", list(wanted)):
            yield Entry(*wanted[key], time_ns, data)
