"""What the writer and the reader of bags agree on."""

import struct
import sys

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

FORMAT = 1
ROBOT_TOPIC, TASK_TOPIC, INFO_TOPIC = "moh/robot", "moh/task", "moh/info"
METADATA = "metadata.yaml"

# Of MCAP.
MAGIC = b"\x89MCAP0\r\n"
RECORD = struct.Struct("<BQ")  # A record's opcode and length.
DATA_END, FOOTER = 0x0F, 0x02
