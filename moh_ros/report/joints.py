"""Measured and commanded joint positions."""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from moh_ros.control.robot import Group, Robot
from moh_ros.data.bags.reader import Entry
from moh_ros.data.commands import Commands, recorded_topic
from moh_ros.data.joints import stamp_ns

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


class PositionCollector:
    """Every position that `JointState` messages give for each of a robot's joints."""

    def __init__(self, robot: Robot) -> None:
        self._timeout_ns = robot.timeouts.joint_states * 1e9
        self._series = {name: (array("q"), array("d")) for name in robot.joint_names}

    def add(self, entry: Entry, _: float, prefix: str = "") -> int:
        """Returns how far the sender's clock is ahead of the bag's, in nanoseconds."""
        message = entry.parse()
        if len(message.position) == len(message.name):
            for name, position in zip(message.name, message.position.tolist(), strict=True):
                if series := self._series.get(prefix + name):
                    series[0].append(entry.time_ns)
                    series[1].append(position)
        return stamp_ns(message) - entry.time_ns if stamp_ns(message) else 0

    def series(self, name: str) -> PositionSeries:
        times, positions = map(np.array, self._series[name])
        [gaps] = np.nonzero(np.diff(times) > self._timeout_ns)
        return PositionSeries(np.insert(times, gaps + 1, times[gaps]), np.insert(positions, gaps + 1, np.nan))


class JointCollector:
    def __init__(self, robot: Robot) -> None:
        self._robot, self._clock_offset = robot, 0
        self._measured, self.dry_run = PositionCollector(robot), PositionCollector(robot)
        self._commands = {
            recorded_topic(group): (Commands(robot.controller_joints(group)), array("q"))
            for group in robot.groups.values()
        }

    def add_state(self, topic: str, entry: Entry, now: float) -> None:
        self._clock_offset = self._measured.add(entry, now, self._robot.prefix(topic))

    def add_command(self, topic: str, entry: Entry, _: float) -> None:
        commands, sent = self._commands[topic]
        commands.add(entry, self._clock_offset)
        sent.append(entry.time_ns)

    def joints(self, group: Group, with_commands: bool = True) -> Iterator[JointHistory]:
        """The history of each joint of `group`. In a dry run, the commands are those that would have been sent."""
        commands, sent = self._commands[recorded_topic(group)]
        measured = {name: self._measured.series(name) for name in group.joints}
        if not (commands and with_commands):
            yield from (JointHistory(name, line, self.dry_run.series(name), np.nan) for name, line in measured.items())
            return
        sent_at, seen_at = np.array(sent), max((line.times_ns for line in measured.values()), key=len)
        between = seen_at - sent_at[np.searchsorted(sent_at, seen_at, "right") - 1] > _STREAMED_NS
        times = np.sort(np.append(sent_at, seen_at[between]))
        start = [np.interp(sent[0], *line) if len(line.positions) else np.nan for line in measured.values()]
        commanded, idle, _ = commands.sample(times, np.array(start))
        for (name, line), column in zip(measured.items(), commanded.T, strict=True):
            rows = np.searchsorted(times, line.times_ns, "right") - 1
            errors = np.abs(column[rows] - line.positions)[(rows >= 0) & (idle[rows] < _IN_FORCE_NS)]
            is_gripper = group.is_gripper or group.joints[name].gripper
            error = np.nan if is_gripper else float(np.fmax.reduce(errors, initial=np.nan))
            yield JointHistory(name, line, PositionSeries(times, column), error)
