"""The stamped, overlapping trajectories that a joint trajectory controller gets."""

from collections import deque
from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from moh_ros.control.executor import ChunkFollower
from moh_ros.control.robot import Array, Group
from moh_ros.control.stream import PAUSED, CommandStream

CLOCK_WINDOW = 1.0  # Seconds in which at least one joint state comes without delay.
CLOCK_JUMP = 0.02  # Seconds.
CLOCK_DRIFT = 2e-4  # Seconds a second, twice what two free-running quartz clocks differ by.
TRANSPORT = 0.005  # Seconds that a message is given to reach the controller.
SILENCE = 0.1  # Seconds. An active controller publishes its state more often than this.
BLIND = 0.035  # Seconds, or three of its states if it is slower. What is sent meanwhile may arrive late, all at once.
MISSES = 3  # Interruptions in a row by one controller that are a fault.
AT_REST = 1e-4  # The share of its range within which a joint's setpoint is its command.
HOLD = 1.0  # Seconds. A controller rejects a trajectory that ends in the past, and a scaled stop may be that short.


class Spline(NamedTuple):
    """Points `times_ns` (points,) after `stamp_ns` on the controller's clock; the others are (points, joints)."""

    stamp_ns: int
    times_ns: np.ndarray
    positions: Array
    velocities: Array


class ControllerReport(NamedTuple):
    """A controller's (joints,) `setpoint` at `time_ns` on our clock, `elapsed` seconds after its trajectory's stamp."""

    time_ns: int
    setpoint: Array
    elapsed: float


class ControllerClock:
    """The controller's time, from its own stamps. Our times are nanoseconds on the clock of the ticks."""

    def __init__(self) -> None:
        self.offset_ns = 0
        self._samples: deque[tuple[int, int]] = deque()  # Arrival and offset, with falling offsets.
        self._followed_ns = 0

    def note(self, stamp_ns: int, arrival_ns: int) -> None:
        """Any delay lowers a message's offset, so the highest of the recent ones counts."""
        samples, offset = self._samples, stamp_ns - arrival_ns
        while samples and samples[-1][1] <= offset:
            samples.pop()
        samples.append((arrival_ns, offset))
        while samples[0][0] < arrival_ns - CLOCK_WINDOW * 1e9:
            samples.popleft()

    def to_ours(self, stamp_ns: int) -> int:
        """When that stamp was made. A message that was held up is older than its arrival says."""
        return stamp_ns - (self._samples[0][1] if self._samples else 0)

    def follow(self, now_ns: int, at_rest: bool) -> float:
        """Bring the offset up to date: at once at rest, and else only by drift. Returns the seconds of any jump."""
        error = self._samples[0][1] - self.offset_ns if self._samples else 0
        allowed = round(CLOCK_DRIFT * (now_ns - self._followed_ns)) * (abs(error) > CLOCK_JUMP * 1e8)
        self._followed_ns = now_ns
        self.offset_ns += error if at_rest else max(-allowed, min(error, allowed))
        return error / 1e9 if not at_rest and abs(error) > CLOCK_JUMP * 1e9 else 0.0


class TrajectoryFeed:
    """Keeps one trajectory controller supplied, and leaves it alone once it has begun a message's stop.

    The points are those of the cubic B-spline whose control points are the commands. The controller's own cubic
    interpolation reproduces that curve. Its velocity, acceleration and jerk lie between the differences of the
    commands, so the limits hold at any instant, and two messages agree wherever they have the same commands.

    `prepare` makes a spline's message and returns the function that sends it. `read_clock` gives nanoseconds on the
    clock of the ticks.
    """

    def __init__(
        self,
        follower: ChunkFollower,
        group: Group,
        prepare: Callable[[Spline], Callable[[], None]],
        read_clock: Callable[[], int],
    ) -> None:
        self._follower, self._name, self._columns = follower, group.controller, follower.robot.columns(group)
        self._prepare, self._read_clock = prepare, read_clock
        self._tolerance = AT_REST * follower.motion.limits.span[self._columns]
        self.clock = ControllerClock()
        self.report: ControllerReport | None = None  # The latest, if the controller publishes its state.
        self._spacing = SILENCE  # The shortest recent time from one of its states to the next.
        self.scaling = 1.0
        self._stream: CommandStream | None = None
        self._revision = self._misses = 0
        self._sent = self._deadline_ns = self._streaming_since_ns = inf

    def note_report(self, report: ControllerReport) -> None:
        if self.report is not None and report.time_ns > self.report.time_ns:
            self._spacing = min((report.time_ns - self.report.time_ns) / 1e9, 1.1 * self._spacing)
        self.report = report

    def read_setpoint(self) -> Array | None:
        """(joints,) what the controller holds: NaN if it publishes no state, and None while its state is old."""
        if self.report is None:
            return np.full(len(self._tolerance), np.nan)
        return None if self._read_clock() - self.report.time_ns > SILENCE * 1e9 else self.report.setpoint

    def send(self, tick_ns: int) -> None:
        """Call it after each tick that gave a command, with the time at which that tick was due."""
        follower, stream = self._follower, self._follower.motion.stream
        if stream is None:
            return
        if stream is not self._stream or stream.coasting:
            self._sent = self._deadline_ns = self._streaming_since_ns = inf
        if stream is not self._stream:
            self._stream, self._revision = stream, 0
        if jump := self.clock.follow(tick_ns, stream.at_rest):
            follower.fault(f"the clock of {self._name} has moved by {jump:.3f} s; a simulator's needs use_sim_time")
            follower.interrupt("", self._sent)
        elif (
            stream.revision != self._revision
        ):  # Whatever the state says, or a paused controller would keep its motion.
            self._transmit(stream, tick_ns)
        elif not (stream.coasting or stream.at_rest) and self._has_fallen_silent():
            follower.interrupt(f"{self._name} has stopped publishing its state; is it active?", self._sent)
        elif not stream.coasting and (reason := self._find_trouble(stream)):
            self._misses += 1
            if self._misses >= MISSES:
                follower.fault(reason)
            follower.interrupt(reason, self._sent)
        elif self._is_due(stream):
            self._transmit(stream, tick_ns)

    def _is_due(self, stream: CommandStream) -> bool:
        if stream.coasting:  # One that is not scaled itself, such as a gripper's, is kept in step with the arm's.
            return self.scaling == 1 > self._follower.motion.scaling
        return stream.head - stream.head % stream.timing.stride != self._sent or self._follower.motion.scaling < 1

    def _transmit(self, stream: CommandStream, tick_ns: int) -> None:
        timing, behind = stream.timing, stream.head % stream.timing.stride
        publish = self._prepare(self._spline(stream, tick_ns + self.clock.offset_ns))
        deadline_ns = tick_ns + ((timing.stall - behind) * timing.period - TRANSPORT) * 1e9
        # As late as possible: a message that comes once the last one's stop has begun is a jump.
        if not stream.at_rest and not stream.coasting and self._read_clock() > min(self._deadline_ns, deadline_ns):
            self._follower.interrupt("the command stream was late", min(self._sent, stream.head - timing.stride))
            return
        publish()
        self._revision = stream.revision
        if not stream.coasting:
            self._sent, self._deadline_ns = stream.head - behind, inf if stream.at_rest else deadline_ns
            self._streaming_since_ns = min(self._streaming_since_ns, tick_ns) if not stream.at_rest else inf

    def _has_fallen_silent(self) -> bool:
        allowed = min(max(BLIND, 3 * self._spacing), SILENCE)
        return self.report is not None and self._read_clock() - self.report.time_ns > allowed * 1e9

    def _find_trouble(self, stream: CommandStream) -> str:
        """What the controller's state shows of messages that did not reach it, or that it did not take."""
        report, timing = self.report, stream.timing
        if report is None or self.read_setpoint() is None:
            return ""
        if report.time_ns > self._streaming_since_ns + timing.look_ahead * timing.period * 1e9:
            if report.elapsed > (timing.history + timing.look_ahead) * timing.period:
                return f"{self._name} has missed trajectories; see its log"
            self._misses = 0
        elif stream.is_unmoved and (np.abs(report.setpoint - stream.position[self._columns]) > self._tolerance).any():
            return f"{self._name} holds another position than it was given; see its log"
        return ""

    def _spline(self, stream: CommandStream, now_ns: int) -> Spline:
        begin, commands = stream.points()
        commands = commands[:, self._columns]
        period_ns = stream.timing.period * 1e9 * max(self.scaling, PAUSED) / max(self._follower.motion.scaling, PAUSED)
        spacing_ns = round(period_ns * stream.timing.stride)
        slopes = np.diff(commands, axis=0)
        positions = commands[1:-1] + (slopes[1:] - slopes[:-1]) / 6
        velocities = (slopes[1:] + slopes[:-1]) * (5e8 / spacing_ns)
        times_ns = np.arange(len(positions)) * spacing_ns
        if stream.coasting:
            positions, velocities = np.vstack([positions, positions[-1]]), np.vstack([velocities, velocities[-1]])
            times_ns = np.append(times_ns, times_ns[-1] + round(HOLD * 1e9))
        stamp_ns = now_ns + round((begin + stream.timing.stride - stream.cursor) * period_ns)
        return Spline(stamp_ns, times_ns, positions, velocities)
