"""What a controller was told, as a function of time, from its recorded messages."""

import math
from bisect import bisect_left
from itertools import pairwise
from typing import Any

import numpy as np

from moh_ros.control.robot import Group, Robot
from moh_ros.data.bags.reader import Entry
from moh_ros.data.joints import nanoseconds, stamp_ns
from moh_ros.errors import MohError
from moh_ros.protocol import COMMAND

_TRAJECTORY, _JOINT_STATE = "trajectory_msgs/msg/JointTrajectory", "sensor_msgs/msg/JointState"
_POSITIONS = {  # The field that has them, by type.
    "std_msgs/msg/Float64MultiArray": "data",
    "std_msgs/msg/Float64": "data",
    "interbotix_xs_msgs/msg/JointGroupCommand": "cmd",
    "interbotix_xs_msgs/msg/JointSingleCommand": "cmd",
}
_LOOK_AHEAD_NS = 250_000_000  # The most by which a streamed set point lies ahead.


def recorded_topic(group: Group) -> str:
    """No bag holds an action's goals, so a gripper that takes them may have its position published beside them."""
    return f"{group.controller}/commands" if group.is_action else group.command_topic


class Commands:
    """One group's commands, as the streamer says it sent them, or else from the controller's own topic.

    Times are nanoseconds on the bag's clock, and positions are in the robot's units.
    """

    def __init__(self, robot: Robot, group: Group, from_streamer: bool) -> None:
        self.topic = COMMAND if from_streamer else recorded_topic(group)
        self._names = list(group.joints) if from_streamer else robot.controller_joints(group)
        self._types = [_JOINT_STATE] if from_streamer else [_TRAJECTORY, *_POSITIONS]
        self._entries: list[Entry] = []
        self._clock_offsets: list[int] = []

    def add(self, entry: Entry, clock_offset_ns: int) -> None:
        """`clock_offset_ns` is how far the controller's clock is ahead of the bag's."""
        if entry.msgtype not in self._types:
            raise MohError(f"{entry.topic} has the type {entry.msgtype}; valid: {', '.join(self._types)}")
        self._entries.append(entry)
        self._clock_offsets.append(clock_offset_ns)

    def __bool__(self) -> bool:
        return bool(self._entries)

    @property
    def received(self) -> np.ndarray:
        return np.array([entry.time_ns for entry in self._entries])

    def sample(self, times: np.ndarray, initial: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
        """The (T, joints) positions in force at `times`, how long each had stood, and when commands began and ended.

        Before its first command, a controller holds the pose `initial`.
        """
        received = self.received
        latest = np.searchsorted(received, times, "right") - 1
        idle, span = np.abs(times - received[latest.clip(0)]), (int(received[0]), int(received[-1]))
        if self._entries[0].msgtype != _TRAJECTORY:
            rows = [self._positions(self._entries[index]) if index >= 0 else initial for index in latest]
            return np.array(rows), idle, span
        knots, values = self._follow_trajectories(initial)
        after = np.searchsorted(knots, times, "right").clip(1, len(knots) - 1)
        moving = (values[after] != values[after - 1]).any(1) & (times < knots[-1])
        idle = np.where(moving, 0, np.abs(times - knots[np.where(times < knots[-1], after - 1, -1)]))
        positions = np.stack([np.interp(times - knots[0], knots - knots[0], column) for column in values.T], 1)
        return positions, idle, (span[0], max(span[1], int(knots[-1])))

    def _positions(self, entry: Entry) -> np.ndarray:
        message = entry.parse()
        if entry.msgtype == _JOINT_STATE:
            by_name = dict(zip(message.name, message.position, strict=False))
            values = np.array([by_name[name] for name in self._names if name in by_name])
        else:
            values = np.atleast_1d(getattr(message, _POSITIONS[entry.msgtype])).astype(float)
        if len(values) != len(self._names):
            raise MohError(f"{entry.topic} has {len(values)} values for the joints {', '.join(self._names)}")
        return values

    def _follow_trajectories(self, initial: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The corners of the commanded path. Each message takes over from where the last one had got to.

        A stream of unstamped messages, each replaced before its first point is due, is a series of set points.
        """
        knots, values = [self._entries[0].time_ns - 3, self._entries[0].time_ns - 2], [initial, initial]
        replaced = [entry.time_ns for entry in self._entries[1:]] + [math.inf]
        streamed = False
        for entry, offset, end in zip(self._entries, self._clock_offsets, replaced, strict=True):
            message = entry.parse()
            start = stamp_ns(message) - offset if stamp_ns(message) else entry.time_ns
            due = [start + nanoseconds(point.time_from_start) for point in message.points]
            if not due or due[-1] < entry.time_ns or any(first >= second for first, second in pairwise(due)):
                continue  # The controller rejected it too.
            now = max(entry.time_ns - 1, knots[0] + 1)
            cut = bisect_left(knots, now)
            current = values[cut - 1]
            if cut < len(knots):
                current = current + (values[cut] - current) * (now - knots[cut - 1]) / (knots[cut] - knots[cut - 1])
            knots[cut:], values[cut:] = [now], [current]
            followed_a_stream, streamed = streamed, end < due[0] < entry.time_ns + _LOOK_AHEAD_NS
            if streamed or (followed_a_stream and due[0] - entry.time_ns < _LOOK_AHEAD_NS):
                due = [entry.time_ns]
            columns = self._columns(entry.topic, message)
            for time, point in zip(due, message.points, strict=False):
                if time >= entry.time_ns:
                    knots.append(max(time, knots[-1] + 1))
                    values.append(current.copy())
                    values[-1][columns] = point.positions
        return np.array(knots), np.array(values)

    def _columns(self, topic: str, message: Any) -> list[int]:
        if unknown := [name for name in message.joint_names if name not in self._names]:
            raise MohError(f"{topic} commands {', '.join(unknown)}; valid: {', '.join(self._names)}")
        if any(len(point.positions) != len(message.joint_names) for point in message.points):
            raise MohError(f"a point on {topic} lacks a position for each of its joints")
        return [self._names.index(name) for name in message.joint_names]
