"""What the writer and the reader of bags agree on."""

import struct
import sys

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

FORMAT = 1
ROBOT_TOPIC, TASK_TOPIC, INFO_TOPIC = "moh/robot", "moh/task", "moh/info"
STATUS_TOPIC, OUTCOME_TOPIC, COMMAND_TOPIC = "moh/status", "moh/outcome", "moh/command"
REQUEST_TOPIC, CHUNK_TOPIC, HOLD_TOPIC = "moh/request", "moh/chunk", "moh/hold"
LATCHED_TOPICS = (ROBOT_TOPIC, TASK_TOPIC, INFO_TOPIC, STATUS_TOPIC, CHUNK_TOPIC)
SENT = "sent"  # The `frame_id` on moh/command, except in a dry run.
NOT_JUDGED = "not judged"  # On moh/outcome, besides success and failure.
PRE_ROLL = 0.25  # Seconds before its start that a bag holds: the first chunk's inputs, and what overtook the status.
METADATA = "metadata.yaml"

# Of MCAP.
MAGIC = b"\x89MCAP0\r\n"
RECORD = struct.Struct("<BQ")  # A record's opcode and length.
DATA_END, FOOTER = 0x0F, 0x02
PROVISIONAL_END = RECORD.pack(DATA_END, 4) + bytes(4) + RECORD.pack(FOOTER, 20) + bytes(20) + MAGIC  # Of an open bag.


def names_topic(name: str, topic: str) -> bool:
    """Whether `name`, absolute or relative to some namespace, can mean the recorded `topic`."""
    return topic == name or topic.endswith(f"/{name}")
