"""Writes MCAP bags that survive a kill."""

import json
import math
import shutil
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import yaml
from rosbags.interfaces import Connection, ConnectionExtRosbag2, MessageDefinition, MessageDefinitionFormat
from rosbags.rosbag2 import CompressionMode
from rosbags.rosbag2.storage_mcap import McapWriter

from moh_ros import protocol
from moh_ros.data.bags.storage import METADATA, PROVISIONAL_END, names_topic, zstd
from moh_ros.data.messages import text, typestore
from moh_ros.errors import MohError
from moh_ros.protocol import CHUNK, FORMAT, INFO_TOPIC, ROBOT_TOPIC, STATUS, TASK_TOPIC

FLUSH_PERIOD_S = 1.0
LATCHED_TOPICS = (ROBOT_TOPIC, TASK_TOPIC, INFO_TOPIC, STATUS, CHUNK)
# These never share an MCAP chunk with a frame, so that a report of many bags decompresses no frames.
_SUMMARY_TOPICS = (
    *LATCHED_TOPICS,
    protocol.DISAGREEMENT,
    protocol.SCORES,
    protocol.THRESHOLD,
    protocol.INFERENCE,
    protocol.RESULT,
)
_TEXT = "std_msgs/msg/String"
_UNLIMITED = {"sec": 9223372036, "nsec": 854775807}
_LATCHED_PROFILE = {  # By rmw's numbers: keep the last, reliable, transient local, automatic liveliness.
    **{"history": 1, "depth": 1, "reliability": 1, "durability": 1, "liveliness": 1},
    **{name: dict(_UNLIMITED) for name in ("deadline", "lifespan", "liveliness_lease_duration")},
    "avoid_ros_namespace_conventions": False,
}


@cache
def _offered_profiles(topic: str) -> str:
    """With these, `ros2 bag play` latches what was latched. Other topics get its default."""
    return yaml.safe_dump([_LATCHED_PROFILE]) if any(names_topic(name, topic) for name in LATCHED_TOPICS) else ""


@cache
def _chunk_kind(topic: str, msgtype: str) -> str:
    """Empty for a message that may go into any chunk."""
    return "frames" if "Image" in msgtype else "summary" * any(names_topic(name, topic) for name in _SUMMARY_TOPICS)


@cache
def _definition(msgtype: str) -> tuple[MessageDefinition, str]:
    if msgtype not in typestore().types:  # Stock tools then take the definition from the installed package.
        return MessageDefinition(MessageDefinitionFormat.MSG, ""), ""
    source, _ = typestore().generate_msgdef(msgtype, ros_version=2)
    return MessageDefinition(MessageDefinitionFormat.MSG, source), typestore().hash_rihs01(msgtype)


class BagWriter(AbstractContextManager["BagWriter"]):
    """One new MCAP bag. It is a whole, valid bag after every flush, so a kill loses at most the last second.

    `robot` (its description as JSON), `task` and `info` go on topics of their own, ahead of the first message.
    """

    def __init__(
        self, path: Path, robot: str, task: str, info: Mapping[str, Any] | None = None, compress: bool = True
    ) -> None:
        self.path = Path(path)
        try:
            self.path.mkdir(parents=True)
        except FileExistsError:
            raise MohError(f"{path} exists, and a bag is never overwritten") from None
        try:
            self._mcap = McapWriter(self.path, CompressionMode.STORAGE if compress else CompressionMode.NONE)
        except OSError:
            shutil.rmtree(self.path, ignore_errors=True)
            raise
        if compress:
            self._mcap.compressor = partial(zstd.compress, level=1)
        self._connections: dict[str, Connection] = {}
        self._counts: Counter[str] = Counter()
        self._opening = {
            ROBOT_TOPIC: robot,
            TASK_TOPIC: task,
            INFO_TOPIC: json.dumps({"format": FORMAT, **(info or {})}),
        }
        self._kind = ""  # Of the open chunk.
        self._flushed = -math.inf  # So that it is a valid bag from its first message on.

    def write(self, topic: str, time_ns: int, message: Any) -> None:
        """Add a message from `moh_ros.data.messages`, received at `time_ns`."""
        self.write_raw(topic, message.__msgtype__, time_ns, typestore().serialize_cdr(message, message.__msgtype__))

    def write_raw(self, topic: str, msgtype: str, time_ns: int, data: bytes | memoryview) -> None:
        """Add the CDR bytes of a message of a type such as `sensor_msgs/msg/Image`."""
        topic = topic if topic.startswith("/") else f"/{topic}"
        if self._opening:
            opening, self._opening = self._opening, {}
            for name, value in opening.items():
                self._append(f"/{name}", _TEXT, time_ns, typestore().serialize_cdr(text(value), _TEXT))
        self._append(topic, msgtype, time_ns, data)
        if not self._mcap.chunk.msgs:  # A full chunk has just been written over the provisional end.
            self._end_provisionally()
        if time.monotonic() - self._flushed > FLUSH_PERIOD_S:
            self.flush()

    def flush(self) -> None:
        if self._mcap.chunk.msgs:
            self._mcap.close_chunk()
        self._end_provisionally()
        self._write_metadata()
        self._flushed = time.monotonic()

    def close(self) -> None:
        if not self._mcap.bio.closed:
            self._mcap.close(8, json.dumps(self._write_metadata()))

    def abandon(self) -> None:
        """Leave the bag as a kill would, after a write has failed. One that was never flushed is deleted."""
        with suppress(OSError):  # Closing writes the buffer again.
            self._mcap.abort()
        if self._flushed == -math.inf:
            shutil.rmtree(self.path, ignore_errors=True)

    def discard(self) -> None:
        """Close the bag and delete it."""
        self.abandon()
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path)

    def __exit__(self, *_: object) -> None:
        self.close()

    def _append(self, topic: str, msgtype: str, time_ns: int, data: bytes | memoryview) -> None:
        kind, self._kind = _chunk_kind(topic, msgtype), self._kind if self._mcap.chunk.msgs else ""
        if kind and self._kind not in ("", kind):
            self._mcap.close_chunk()
            self._end_provisionally()
        self._kind = kind or self._kind
        self._mcap.write(self._connections.get(topic) or self._connect(topic, msgtype), time_ns, data)
        self._counts[topic] += 1

    def _connect(self, topic: str, msgtype: str) -> Connection:
        extra = ConnectionExtRosbag2("cdr", [])
        connection = Connection(len(self._connections) + 1, topic, msgtype, *_definition(msgtype), 0, extra, None)
        if all(other.msgtype != msgtype for other in self._connections.values()):
            self._mcap.add_msgtype(connection)
        self._mcap.add_connection(connection, _offered_profiles(topic))
        self._connections[topic] = connection
        return connection

    def _end_provisionally(self) -> None:
        self._mcap.bio.write(PROVISIONAL_END)
        self._mcap.bio.flush()
        self._mcap.bio.seek(-len(PROVISIONAL_END), 1)

    def _write_metadata(self) -> dict[str, Any]:
        """Version 8, which every distribution from Humble on reads."""
        self._mcap.path.stat()  # Writing to a deleted file raises nothing.
        end = self._mcap.message_end_time
        start = min(self._mcap.message_start_time, end)

        def span() -> dict[str, Any]:
            times = {"starting_time": {"nanoseconds_since_epoch": start}, "duration": {"nanoseconds": end - start}}
            return {**times, "message_count": self._counts.total()}

        topics = [
            {
                "topic_metadata": {
                    "name": topic,
                    "type": connection.msgtype,
                    "serialization_format": "cdr",
                    "offered_qos_profiles": _offered_profiles(topic),
                    "type_description_hash": connection.digest,
                },
                "message_count": self._counts[topic],
            }
            for topic, connection in self._connections.items()
        ]
        metadata = {
            "version": 8,
            "storage_identifier": "mcap",
            **span(),
            "topics_with_message_count": topics,
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [self._mcap.path.name],
            "files": [{"path": self._mcap.path.name, **span()}],
            "custom_data": {"moh_format": str(FORMAT)},
            "ros_distro": "",
        }
        draft = self.path / f"{METADATA}.tmp"
        draft.write_text(yaml.safe_dump({"rosbag2_bagfile_information": metadata}, sort_keys=False), "utf-8")
        draft.replace(self.path / METADATA)
        return metadata
