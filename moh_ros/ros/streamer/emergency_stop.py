"""The emergency stop's buttons, each by itself, and its latch, which outlives the process."""

import ctypes
import json
import os
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from urllib.parse import quote

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from rclpy.utilities import get_rmw_implementation_identifier
from std_msgs.msg import Bool

from moh_ros import protocol
from moh_ros.errors import MohError
from moh_ros.ros.node import MohNode

DISCOVERY = 5.0  # Seconds before a restarted streamer takes a pressed button that it does not see for gone.
GID_BYTES = 16


class RmwMessageInfo(ctypes.Structure):
    """`rmw_message_info_t`, with room to spare. rclpy gives its publisher only from Kilted on."""

    _fields_ = (
        ("source_timestamp", ctypes.c_int64),
        ("received_and_sequence_numbers", ctypes.c_int64 * 3),
        ("implementation", ctypes.c_char_p),
        ("publisher_gid", ctypes.c_ubyte * GID_BYTES),
        ("rest", ctypes.c_ubyte * 64),
    )


class Buttons:
    """Hears every publisher of the topic, whatever its QoS, and knows which of them last said true."""

    def __init__(self, node: MohNode) -> None:
        self._node = node
        reliabilities = (ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT)
        durabilities = (DurabilityPolicy.TRANSIENT_LOCAL, DurabilityPolicy.VOLATILE)
        self._subscriptions = [
            node.mailbox(Bool, protocol.EMERGENCY_STOP, QoSProfile(depth=1000, reliability=kind, durability=lasting))
            for kind, lasting in product(reliabilities, durabilities)
        ]
        self.topic: str = self._subscriptions[0].topic_name
        self._rcl, self._value, self._info = ctypes.CDLL("librcl.so"), ctypes.c_bool(), RmwMessageInfo()
        self._said_at: dict[str, int] = {}
        # From each publisher that last said true to those in the graph that it may be.
        self.pressed: dict[str, list[str]] = {}

    def poll(self) -> bool:
        """Whether any has said true since the last call. A message may come several times, and each counts."""
        has_pressed = False
        for subscription in self._subscriptions:
            for gid, stamp, is_pressed in self._take(subscription):
                has_pressed |= is_pressed
                if not 0 < self._said_at.get(gid, 0) - stamp < 1e9:  # Else it is a late copy of an older message.
                    self._said_at[gid] = stamp
                    if not is_pressed:
                        self.pressed.pop(gid, None)
                    elif gid not in self.pressed:
                        self.pressed[gid] = self._identify(gid)
        return has_pressed

    def still_pressed(self) -> list[str]:
        """The nodes whose last word was true, and that have not gone."""
        names = self._publishers()
        return sorted({names[gid] for gids in self.pressed.values() if names.keys() >= set(gids) for gid in gids})

    def _publishers(self) -> dict[str, str]:
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        return {bytes(info.endpoint_gid[:GID_BYTES]).hex(): info.node_name for info in publishers}

    def _identify(self, gid: str) -> list[str]:
        """Some releases of Cyclone DDS name a publisher in one way in its messages, and in another in the graph."""
        if "fastrtps" in get_rmw_implementation_identifier():
            return [gid]
        return [gid] if gid in (listed := self._publishers()) else list(listed)

    def _take(self, subscription: Subscription) -> Iterator[tuple[str, int, bool]]:
        handle = ctypes.c_void_p(subscription.handle.pointer)
        while not self._rcl.rcl_take(handle, ctypes.byref(self._value), ctypes.byref(self._info), None):
            yield bytes(self._info.publisher_gid).hex(), self._info.source_timestamp, self._value.value


class EmergencyStop:
    """The latch is a file under `ROS_HOME`, one for each domain and topic, that also lists the pressed buttons."""

    def __init__(self, node: MohNode) -> None:
        self._node, self._buttons = node, Buttons(node)
        folder = Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser() / "moh_ros"
        folder.mkdir(parents=True, exist_ok=True)
        self._file = folder / quote(f"domain_{node.context.get_domain_id()}{self._buttons.topic}", safe="")
        self._simulator: str | None = None
        self._saved: object = None
        self._awaits_discovery_until = 0.0

    def poll(self) -> bool:
        """Whether a button has been pressed since the last call."""
        return self._buttons.poll()

    def restore(self, simulator: str = "") -> bool:
        """Whether an earlier streamer left the stop latched. Only the first call counts.

        `simulator` identifies a simulated arm, whose latch ends with it.
        """
        if self._simulator is not None:
            return False
        self._simulator = simulator
        if not self._file.exists():
            return False
        try:
            saved = json.loads(self._file.read_text())
            if saved["simulator"] != simulator and (saved["simulator"] or simulator):
                return False
            self._buttons.pressed = saved["pressed"] | self._buttons.pressed
        except (ValueError, KeyError, TypeError):  # Cut short by a crash, but latched all the same.
            return True
        self._awaits_discovery_until = time.monotonic() + DISCOVERY * bool(saved["pressed"])
        return True

    def save(self) -> None:
        """Note on disk that the stop is latched."""
        text = json.dumps({"simulator": self._simulator or "", "pressed": self._buttons.pressed})
        if text != self._saved and self._simulator is not None:
            self._saved = text
            try:
                self._file.write_text(text)
            except OSError as error:
                self._node.get_logger().error(f"a restart would forget the emergency stop: {error}")

    def release(self) -> None:
        """Clear the latch, or raise why not."""
        if names := self._buttons.still_pressed():
            raise MohError(f"{', '.join(names)} still says true on {self._buttons.topic}; release the button first")
        if self._buttons.pressed and time.monotonic() < self._awaits_discovery_until:
            raise MohError("still looking for the button that was pressed before this streamer started; try again")
        self._buttons.pressed, self._saved = {}, None
        self._file.unlink(missing_ok=True)
