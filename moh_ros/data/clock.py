"""A bag's two clocks: the recorder's, by which it is sorted, and the robot's, which is in the stamps.

They part when a simulator runs slower or faster than real time, or pauses. The robot's then says how fast it moved.
"""

from collections.abc import Callable

import numpy as np

from moh_ros.data.bags.reader import Entry
from moh_ros.data.joints import nanoseconds, stamp_ns
from moh_ros.errors import MohError

CLOCK_TOPIC = "/clock"

_SPACING_NS = 10_000_000  # Between the readings that are kept.
_DRIFT_NS, _DRIFT_SHARE = 100_000_000, 0.02  # Clocks that part by less differ only by the delays of transport.
_JUMP_NS = 500_000_000
_YEAR_2000_NS = 946684800 * 10**9  # An earlier time is simulated.


class RobotClock:
    """Collects readings of the robot's clock, against the bag's."""

    def __init__(self) -> None:
        self._received: list[int] = []
        self._stamps: list[int] = []

    def __bool__(self) -> bool:
        return len(self._stamps) > 1

    def add_joints(self, entry: Entry, joint: str) -> None:
        """Only messages with `joint` count, since another driver on the topic may have another clock."""
        if self._is_due(entry) and entry.msgtype == "sensor_msgs/msg/JointState":
            message = entry.parse()
            if joint in message.name:
                self._add(entry, stamp_ns(message))

    def add_clock(self, entry: Entry) -> None:
        if self._is_due(entry) and entry.msgtype == "rosgraph_msgs/msg/Clock":
            self._add(entry, nanoseconds(entry.parse().clock))

    def conversion(self) -> Callable[[int], int] | None:
        """From the bag's nanoseconds to ones that pass at the robot's pace. None if the bag's own do."""
        if not self or self._received[0] < _YEAR_2000_NS < self._stamps[0]:  # Only the recorder followed the simulator.
            return None
        origin, waits, advances = self._received[0], np.diff(self._received), np.diff(self._stamps)
        if (resets := advances < -_JUMP_NS).any():
            when = (self._received[resets.argmax()] - origin) / 1e9
            raise MohError(f"its stamps jump back at {when:.2f} s, as when a simulator is reset")
        usual = waits * np.median(advances / waits)
        advances = np.where(advances > usual + _JUMP_NS, usual, advances)  # The robot's clock was set.
        received, passed = np.cumsum([0, *waits]), np.maximum.accumulate(np.cumsum([0, *advances]))
        if abs(passed[-1] - received[-1]) < max(_DRIFT_NS, _DRIFT_SHARE * received[-1]):
            return None
        pace = passed[-1] / received[-1]
        received, passed = received.astype(float), passed.astype(float)

        def convert(time_ns: int) -> int:
            elapsed = time_ns - origin
            inside = min(max(elapsed, 0), received[-1])
            return origin + round(np.interp(inside, received, passed) + (elapsed - inside) * pace)

        return convert

    def _is_due(self, entry: Entry) -> bool:
        return not self._received or entry.time_ns - self._received[-1] >= _SPACING_NS

    def _add(self, entry: Entry, stamp: int) -> None:
        if stamp and self._stamps[-1:] != [stamp]:
            self._received.append(entry.time_ns)
            self._stamps.append(stamp)
