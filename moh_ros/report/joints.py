"""Measured and commanded joint positions."""

from array import array
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from moh_ros.control.robot import Robot
from moh_ros.data.bags.reader import Entry
from moh_ros.data.commands import Commands
from moh_ros.data.joints import stamp_ns
from moh_ros.protocol import COMMAND, LIVE

_STREAMED_NS = 2 * 10**7  # Commands this close together need no samples between them.
_IN_FORCE_NS = 10**8  # An arm may have been moved by other means since an older command.


class PositionSeries(NamedTuple):
    """Bag times (N,), and one joint's positions (N,) in the robot's units, with NaN at a gap."""

    times_ns: np.ndarray
    positions: np.ndarray


class JointHistory(NamedTuple):
    """`error` is the largest following error, in the robot's units; NaN for a gripper, which an object may stop."""

    name: str
    measured: PositionSeries
    commanded: PositionSeries
    error: float


class JointCollector:
    """Every measured position of a robot's joints, and the commands of each group."""

    def __init__(self, robot: Robot) -> None:
        self._robot, self._clock_offset, self.is_dry_run = robot, 0, False
        self._measured = {name: (array("q"), array("d")) for name in robot.joint_names}
        self._commands = {
            name: (Commands(robot, group, from_streamer=True), Commands(robot, group, from_streamer=False))
            for name, group in robot.groups.items()
        }

    def add_state(self, topic: str, entry: Entry, _: float) -> None:
        message, prefix = entry.parse(), self._robot.prefix(topic)
        if len(message.position) == len(message.name):
            for name, position in zip(message.name, message.position.tolist(), strict=True):
                if series := self._measured.get(prefix + name):
                    series[0].append(entry.time_ns)
                    series[1].append(position)
        self._clock_offset = stamp_ns(message) - entry.time_ns if stamp_ns(message) else 0

    def add_command(self, topic: str, entry: Entry, _: float) -> None:
        for commands in chain(*self._commands.values()):
            if commands.topic == topic:
                commands.add(entry, self._clock_offset)
        self.is_dry_run |= topic == COMMAND and entry.parse().header.frame_id not in LIVE

    def _series(self, name: str) -> PositionSeries:
        times, positions = map(np.array, self._measured[name])
        [gaps] = np.nonzero(np.diff(times) > self._robot.timeouts.joint_states * 1e9)
        return PositionSeries(np.insert(times, gaps + 1, times[gaps]), np.insert(positions, gaps + 1, np.nan))

    def joints(self, group_name: str, is_rollout: bool, with_commands: bool = True) -> Iterator[JointHistory]:
        """The history of each joint of a group. In a dry run, the commands are those that would have been sent."""
        group, (streamers, controllers) = self._robot.groups[group_name], self._commands[group_name]
        commands = streamers if not controllers or (streamers and is_rollout and not self.is_dry_run) else controllers
        measured = {name: self._series(name) for name in group.joints}
        if not (commands and with_commands):
            empty = PositionSeries(np.empty(0, int), np.empty(0))
            yield from (JointHistory(name, line, empty, np.nan) for name, line in measured.items())
            return
        sent_at, seen_at = commands.received, max((line.times_ns for line in measured.values()), key=len)
        between = seen_at - sent_at[np.searchsorted(sent_at, seen_at, "right") - 1] > _STREAMED_NS
        times = np.sort(np.append(sent_at, seen_at[between]))
        start = [np.interp(sent_at[0], *line) if len(line.positions) else np.nan for line in measured.values()]
        commanded, idle, _ = commands.sample(times, np.array(start))
        for (name, line), column in zip(measured.items(), commanded.T, strict=True):
            rows = np.searchsorted(times, line.times_ns, "right") - 1
            errors = np.abs(column[rows] - line.positions)[(rows >= 0) & (idle[rows] < _IN_FORCE_NS)]
            may_differ = group.is_gripper or group.joints[name].gripper or (self.is_dry_run and commands is streamers)
            error = np.nan if may_differ else float(np.fmax.reduce(errors, initial=np.nan))
            yield JointHistory(name, line, PositionSeries(times, column), error)
