"""A robot's joint states for the streamer and the policy, at a cost that a 1 kHz driver does not multiply."""

from collections import deque
from collections.abc import Sequence
from struct import Struct
from typing import Any, NamedTuple

from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState

from moh_ros.control.robot import Robot
from moh_ros.data.joints import JointStates, stamp_ns
from moh_ros.ros.node import MohNode, age_ns, take_all

QOS = QoSProfile(depth=200, reliability=ReliabilityPolicy.BEST_EFFORT)  # A fast arm must not crowd its gripper out.
LITTLE_ENDIAN_CDR = b"\0\1"
AFTER_STAMP = 12

Reading = tuple[int, tuple[str, ...], Sequence[float], Sequence[float]]  # Nanoseconds, names, positions, velocities.


class Arrival(NamedTuple):
    """A message's joints, as its topic's prefix and the driver's names, its stamp, and how long it has waited."""

    prefix: str
    names: tuple[str, ...]
    stamp_ns: int
    age_ns: int


class WireLayout(NamedTuple):
    head: bytes  # From the stamp's end to the count of positions.
    names: tuple[str, ...]
    counts: tuple[int, int]  # Of positions and velocities.
    numbers: Struct  # Seconds, nanoseconds, positions, the count of velocities, velocities.


class JointReader:
    """A driver repeats its names, and rclpy takes longer to unpack them than the streamer takes for a tick.

    So rclpy reads only the first message of each layout, and the later ones give their numbers from the same places.
    """

    def __init__(self) -> None:
        self._layouts: deque[WireLayout] = deque(maxlen=16)

    def read(self, data: bytes) -> Reading:
        """Takes a serialised `JointState`."""
        for head, names, (positions, velocities), numbers in self._layouts:
            if data.startswith(head, AFTER_STAMP) and len(data) >= numbers.size:
                values = numbers.unpack_from(data)
                if values[2 + positions] == velocities:
                    return values[0] * 10**9 + values[1], names, values[2 : 2 + positions], values[3 + positions :]
        message = deserialize_message(data, JointState)
        if data.startswith(LITTLE_ENDIAN_CDR) and message.position:
            self._layouts.appendleft(_layout(data, message))
        return stamp_ns(message), tuple(message.name), tuple(message.position), tuple(message.velocity)


def _layout(data: bytes, message: JointState) -> WireLayout:
    """In CDR, a text is a count, its bytes and a zero. Counts align to 4 bytes, and doubles to 8 after the first 4."""
    texts = [message.header.frame_id, *message.name]
    positions, velocities = len(message.position), len(message.velocity)
    end = AFTER_STAMP + sum(4 + (len(text.encode()) + 4) // 4 * 4 for text in texts) + 2 * 4
    numbers = Struct(f"<4x iI {end + (4 - end) % 8 - AFTER_STAMP}x {positions}d I 4x {velocities}d")
    return WireLayout(data[AFTER_STAMP:end], tuple(message.name), (positions, velocities), numbers)


class JointFeed:
    """Messages wait in DDS until `refresh` merges them into `joints`. The `topics` are the arm's, unless given."""

    def __init__(self, node: MohNode, robot: Robot, joints: JointStates, topics: Sequence[str] = ()) -> None:
        self._joints, self._reader = joints, JointReader()
        self._topics = [
            (node.mailbox(JointState, topic, QOS, raw=True), robot.prefix(topic))
            for topic in topics or robot.joint_states
        ]

    def refresh(self, now: float) -> list[Arrival]:
        """Only the last message with each set of names counts, since the others are not of `now`. Returns those."""
        arrivals = []
        for mailbox, prefix in self._topics:
            latest: dict[tuple[str, ...], tuple[Reading, Any]] = {}
            for data, info in reversed(take_all(mailbox)):
                _, names, positions, _ = reading = self._reader.read(data)
                if len(positions) == len(names):
                    latest.setdefault(names, (reading, info))
            for reading, info in reversed(latest.values()):
                self._joints.merge(*reading, now, prefix)
                arrivals.append(Arrival(prefix, reading[1], reading[0], age_ns(info)))
        return arrivals
