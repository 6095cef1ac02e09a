"""A robot's joint positions for the streamer, at a cost that a 1 kHz driver does not multiply."""

from collections import deque
from struct import Struct
from typing import NamedTuple

from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState

from moh_ros.control.robot import Robot
from moh_ros.data.joints import JointStates, stamp_ns
from moh_ros.ros.node import MohNode

QOS = QoSProfile(depth=200, reliability=ReliabilityPolicy.BEST_EFFORT)  # A fast arm must not crowd its gripper out.
LITTLE_ENDIAN_CDR = b"\0\1"
AFTER_STAMP = 12


class Layout(NamedTuple):
    head: bytes  # From the stamp's end to the count of positions.
    names: list[str]
    numbers: Struct  # Seconds, nanoseconds, positions.


class PositionReader:
    """A driver repeats its names, and rclpy takes longer to unpack them than the executor takes for a tick.

    So rclpy reads only the first message of each layout, and the later ones give their numbers from the same places.
    """

    def __init__(self) -> None:
        self._layouts: deque[Layout] = deque(maxlen=16)

    def read(self, data: bytes) -> tuple[int, list[str], list[float]]:
        """The stamp in nanoseconds, the names and the positions of a serialised `JointState`."""
        for head, names, numbers in self._layouts:
            if data.startswith(head, AFTER_STAMP) and len(data) >= numbers.size:
                sec, nanosec, *positions = numbers.unpack_from(data)
                return sec * 10**9 + nanosec, names, positions
        message = deserialize_message(data, JointState)
        if data.startswith(LITTLE_ENDIAN_CDR):
            self._layouts.appendleft(_layout(data, message))
        return stamp_ns(message), message.name, message.position.tolist()


def _layout(data: bytes, message: JointState) -> Layout:
    """In CDR, a text is a count, its bytes and a zero. Counts align to 4 bytes, and doubles to 8 after the first 4."""
    texts = [message.header.frame_id, *message.name]
    end = AFTER_STAMP + sum(4 + (len(text.encode()) + 4) // 4 * 4 for text in texts) + 2 * 4
    skipped = end + (4 - end) % 8 * bool(message.position) - AFTER_STAMP
    return Layout(data[AFTER_STAMP:end], message.name, Struct(f"<4xiI{skipped}x{len(message.position)}d"))


class JointFeed:
    """Messages wait in DDS until `refresh` merges them into `joints`."""

    def __init__(self, node: MohNode, robot: Robot) -> None:
        self.joints, self._reader = JointStates(robot.joint_names), PositionReader()
        self._topics = [(node.mailbox(JointState, topic, QOS), robot.prefix(topic)) for topic in robot.joint_states]

    def refresh(self, now: float) -> None:
        for mailbox, prefix in self._topics:
            for data in mailbox():
                self.joints.merge(*self._reader.read(data), now, prefix)
