"""One MCAP or SQLite file of a bag, also of a killed writer."""

import shutil
import sqlite3
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from rosbags.rosbag2 import ReaderError, storage_mcap
from rosbags.rosbag2.storage_mcap import McapReader

from moh_ros.data.messages import parse
from moh_ros.errors import MohError
from moh_ros.scratch import scratch_folder

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

# It parses the same YAML for each latched topic of each file, which is half the time of a report of many bags.
storage_mcap.get_qos = lru_cache(256)(storage_mcap.get_qos)

METADATA = "metadata.yaml"  # Beside the files.

# Of MCAP.
MAGIC = b"\x89MCAP0\r\n"
RECORD = struct.Struct("<BQ")  # A record's opcode and length.
DATA_END, FOOTER = 0x0F, 0x02
PROVISIONAL_END = RECORD.pack(DATA_END, 4) + bytes(4) + RECORD.pack(FOOTER, 20) + bytes(20) + MAGIC  # Of an open bag.


def names_topic(name: str, topic: str) -> bool:
    """Whether `name`, absolute or relative to some namespace, can mean the recorded `topic`."""
    return topic == name or topic.endswith(f"/{name}")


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


class Storage(NamedTuple):
    topics: dict[str, str]  # Each one's message type.
    message_count: int
    is_closed: bool
    read: Callable[[set[str]], Iterator[Entry]]  # The messages of some topics.


@contextmanager
def open_storage(file: Path) -> Iterator[Storage]:
    if not file.stat().st_size:  # Its recorder was killed just after a split.
        yield Storage({}, 0, False, lambda _: iter(()))
        return
    with ExitStack() as stack:
        if file.suffix == ".zstd":
            plain = stack.enter_context(scratch_folder()) / file.stem
            with zstd.open(file) as source, plain.open("wb") as target:
                shutil.copyfileobj(source, target)
            file = plain
        yield (_open_mcap if file.suffix == ".mcap" else _open_sqlite)(file, stack)


class _SalvagingReader(McapReader):
    """Also reads the whole records of a file that has no end."""

    is_closed = False

    def _open(self) -> None:
        assert self.bio
        size = self.bio.seek(0, 2)
        self.bio.seek(max(0, size - len(PROVISIONAL_END)))
        if size > len(MAGIC) and (end := self.bio.read()).endswith(MAGIC):
            self.is_closed = end != PROVISIONAL_END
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


def _open_mcap(file: Path, stack: ExitStack) -> Storage:
    reader = _SalvagingReader(file)
    reader.open()
    stack.callback(reader.close)

    def read(topics: set[str]) -> Iterator[Entry]:
        wanted = [connection for connection in reader.connections if connection.topic in topics]
        # Chunks are found by their message indices, which a writer may leave out.
        indexed = reader.chunks and all(chunk.message_index_offsets for chunk in reader.chunks)
        for connection, time_ns, data in (reader.messages if indexed else reader.messages_scan)(wanted):
            yield Entry(connection.topic, connection.msgtype, time_ns, data)

    assert reader.statistics
    topics = {connection.topic: connection.msgtype for connection in reader.connections}
    return Storage(topics, reader.statistics.message_count, reader.is_closed, read)


def _open_sqlite(file: Path, stack: ExitStack) -> Storage:
    """Not through rosbags, which would ignore the write-ahead log that holds a killed recorder's last messages."""
    has_log = Path(f"{file}-wal").exists()
    uri = f"{file.resolve().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
    database = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
    connections = {key: (name, msgtype) for key, name, msgtype in database.execute("SELECT id, name, type FROM topics")}

    def read(topics: set[str]) -> Iterator[Entry]:
        keys = [key for key, (name, _) in connections.items() if name in topics]
        query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({','.join('?' * len(keys))})"
        for key, time_ns, data in database.execute(f"{query} ORDER BY timestamp, id", keys):
            yield Entry(*connections[key], time_ns, data)

    [count] = database.execute("SELECT count(*) FROM messages").fetchone()
    return Storage(dict(connections.values()), count, not has_log, read)
