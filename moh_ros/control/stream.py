"""The limited commands, one a control period, from those just executed to those decided ahead."""

from math import ceil, floor, inf
from typing import Protocol

import numpy as np

from moh_ros.control.guard import Guard
from moh_ros.control.limiter import Limiter, MotionState
from moh_ros.control.limits import Limits
from moh_ros.control.messages import GuardEvent
from moh_ros.control.robot import Array, Robot

POINT_RATE_HZ = 100  # Of a trajectory's points, and of its messages. The controller interpolates.
DELIVERY = 0.03  # Seconds for a late tick, the transport and the controller's cycle.
SEGMENT = 1.0  # Seconds of motion that a scaled controller gets at once.
PAUSED = 0.005  # A speed scaling under this is a pause.


class TargetSource(Protocol):
    """Where the commands should go: a timeline, a leader, or the way back to an arm that fell behind."""

    target: Array

    @property
    def remaining(self) -> float: ...

    @property
    def step(self) -> float: ...

    def advance(self, speed: float) -> Array: ...


class StreamTiming:
    """A robot's control period in seconds, and its other spans in periods."""

    def __init__(self, robot: Robot) -> None:
        self.period = 1 / robot.control_rate_hz
        self.stride = max(int(robot.control_rate_hz / POINT_RATE_HZ), 1)  # From one point of a trajectory to the next.
        delivery = ceil(DELIVERY / (self.stride * self.period) - 1e-9) * self.stride
        self.history = delivery + self.stride  # So that the controller's time lies between two given points.
        has_trajectory = any(group.output == "joint_trajectory" for group in robot.groups.values())
        # A message must last until the next, and its spline leaves the next one's a point before its last command.
        self.look_ahead = (2 * self.stride + delivery) * has_trajectory
        self.stall = self.stride + delivery  # From one tick to the next. By then a controller has begun to stop.


class CommandStream:
    """Commands by tick number. The controllers are at `cursor`, and have been given all up to `head`.

    A trajectory controller gets them `look_ahead` ticks early, with a stop after the last. When that stop is what the
    controller runs, the stream *coasts*: nothing more is decided until the cursor has come to its end.

    A controller under speed scaling returns to the wall clock at each message, which is a jump unless it is at rest. So
    it gets one segment from rest to rest, and the stream coasts through that at the controller's own pace.

    Whatever the source, each command passes the `guard`. Once that has `refused` one, the stream brakes along the way
    that was checked with the last, and follows no source until its owner clears `refused`.
    """

    def __init__(self, limits: Limits, timing: StreamTiming, position: Array, guard: Guard | None = None) -> None:
        self.timing, self.origin, self._guard = timing, position, guard
        self.refused: GuardEvent | None = None
        self.limiter = Limiter(limits, timing.period, position)
        self.coasting = False
        self.revision = 0  # Counts the changes of what a controller was told to run.
        self._states: list[MotionState] = []
        self._steps: list[float] = []
        self._restart(position.tolist(), 0.0)

    @property
    def head(self) -> int:
        return self._first + len(self._states) - 1

    @property
    def at_rest(self) -> bool:
        """Whether the controllers have executed all motion that has been decided."""
        return not self.coasting and self.cursor >= self._rests_from

    @property
    def is_unmoved(self) -> bool:
        """Whether all commands have been the same since the stream began, or last coasted."""
        return not self.coasting and self._rests_from == 0

    @property
    def position(self) -> Array:
        """(joints,) the command at the cursor."""
        index, fraction = divmod(min(self.cursor, self.head) - self._first, 1)
        position = np.array(self._states[int(index)].position)
        return position + fraction * (self._states[int(index) + 1].position - position) if fraction else position

    @property
    def step(self) -> float:
        """The source's count of executed steps at the cursor."""
        return self._steps[min(int(self.cursor), self.head) - self._first]

    def has_work(self, source: TargetSource | None) -> bool:
        """Whether `source` asks for more than has been decided."""
        if source is None or self.refused:
            return False
        return bool(source.remaining) or np.abs(source.target - self.limiter.state.position).max() > 1e-7

    def advance(self, source: TargetSource | None, speed: float, periods: int, scaling: float) -> None:
        """Let `periods` pass, and decide the next commands: toward `source` at `speed`, or else a stop."""
        if scaling < 1 and not self.at_rest:
            self.coast()
        if self.coasting:
            self.cursor += periods * (scaling if self.cursor < self.head else 1)
            if self.cursor >= self.head + self.timing.history:  # By now the controller has also reported its rest.
                self.coasting = False
                self._restart(self._states[-1].position, self._steps[-1])
        elif scaling == 1:
            for _ in range(periods):
                self._decide(source, speed)
            self.cursor += periods
            passed = int(self.cursor) - self.timing.history - 2 * self.timing.stride - self._first
            if passed > 0:
                del self._states[:passed], self._steps[:passed]
                self._first += passed
        elif scaling >= PAUSED and self.has_work(source):
            end = self.head + SEGMENT / self.timing.period
            while self.head % self.timing.stride or (self.head < end and self.has_work(source)):
                self._decide(source, speed)
            self._braking_from = self.head
            self.coast()
            self.revision += 1

    def coast(self, sent: float = inf) -> None:
        """The controllers get no further message, and run the stop after tick `sent`, or after the latest point."""
        if not self.coasting:
            self._stop_after(int(min(sent, self.head)) // self.timing.stride * self.timing.stride, 1.0)
            self.coasting = True

    def cut(self, scaling: float) -> None:
        """Replace the rest of a scaled segment by a stop, as early as a message can reach the controller."""
        last = ceil(self.cursor / self.timing.stride + 2) * self.timing.stride
        if last < self._braking_from:
            self._stop_after(last, scaling)
            self._braking_from = last
            self.revision += 1

    def hold(self, position: Array) -> None:
        """Be at rest at `position` (joints,), where the controllers have come to stand by themselves."""
        self.coasting, self.revision = False, self.revision + 1
        self._restart(position.tolist(), self.step)

    def points(self) -> tuple[int, Array]:
        """A tick before the cursor, and from there the commands (points, joints), a stride apart, until they rest."""
        stride = self.timing.stride
        begin = min(floor(self.cursor), self.head) // stride * stride - self.timing.history
        end = self.head if self.coasting else self.head - self.head % stride
        path = [state.position for state in self._states[begin - self._first : end - self._first + 1]]
        if not self.coasting:
            path += self.limiter.stop_path(self._states[end - self._first])
        return begin, np.array(path[::stride] + path[-1:] * 3)

    def _decide(self, source: TargetSource | None, speed: float) -> None:
        state = self.limiter.brake() if source is None or self.refused else self._follow(source.advance(speed))
        if state.is_moving or state.position != self._states[-1].position:
            self._rests_from = self.head + 1 + (self.timing.stride if self.timing.look_ahead else state.is_moving)
        self._states.append(state)
        self._steps.append(0.0 if source is None else source.step)

    def _follow(self, target: Array) -> MotionState:
        before, state = self.limiter.state, self.limiter.follow(target)
        if self._guard and state != before:
            self.refused = self._guard.check_command(state, self.limiter.stop_path)
        if not self.refused:
            return state
        self.limiter.step_back(before)
        return self.limiter.brake()

    def _stop_after(self, tick: int, scaling: float) -> None:
        kept = max(tick - self._first, 0) + 1
        path = self.limiter.stop_path(self._states[kept - 1], scaling)
        if scaling < 1 and path and self._guard and self._guard.check_stop(np.array(path)):
            path = self.limiter.stop_path(self._states[kept - 1])  # Longer, but the one that the guard has checked.
        self._states[kept:] = map(MotionState.resting, path)
        self._steps[kept:] = self._steps[-1:] * len(path)
        self.limiter.halt(self._states[-1].position)

    def _restart(self, position: list[float], step: float) -> None:
        timing = self.timing
        self.limiter.halt(position)
        self.cursor, self._first, self._rests_from, self._braking_from = 0.0, -timing.history, 0, 0
        self._states = [self.limiter.state] * (timing.history + 1 + timing.look_ahead)
        self._steps = [step] * len(self._states)
