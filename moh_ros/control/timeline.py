"""The agreed steps that are still to be executed, as a path in time."""

import numpy as np

from moh_ros.control.limits import Limits
from moh_ros.control.robot import Array

EASE_RATE_HZ = 50.0
FAR = 1.5  # Steps at the velocity limit. A first action beyond this is no part of a demonstrated motion.


class Timeline:
    """Straight lines through `path` (points, joints), whose point i is reached after `steps[i]` executed steps.

    Times are seconds at full speed. A step that is too long for an arm joint's velocity limit takes more time for all
    joints, so that the arm keeps to the path and the gripper keeps its place on it.
    """

    def __init__(
        self,
        limits: Limits,
        period: float,
        steps: Array,
        path: Array,
        rate_hz: float | Array,
        target: Array | None = None,
    ) -> None:
        moves = np.diff(path, axis=0)
        needed = (np.abs(moves) / limits.velocity)[:, ~limits.grippers].max(axis=1, initial=0.0)
        durations = np.maximum(np.diff(steps) / rate_hz, needed)
        self._times = np.concatenate([[0.0], np.cumsum(durations)])
        self._limits, self._steps, self._path, self._slopes = limits, steps, path, moves / durations[:, None]
        self._period, self._time, self._end, self._speed = period, 0.0, float(self._times[-1]), 0.0
        self.target = path[0] if target is None else target  # The limiter's latest.
        self.braking_time = 0.0

    def advance(self, speed: float) -> Array:
        """Go on by one period at `speed`, and return the limiter's target."""
        if speed != self._speed:
            self._tabulate(speed)
        self._time += self._period * speed
        if self._time > self._end - 1e-9:
            self._time, self.target = self._end, self._path[-1]
            return self.target
        index, fraction = divmod((self._time - self._origin) / self._period + 1e-9, 1)
        self.target = self._targets[int(index)]
        if fraction > 1e-6:
            self.target = self.target + fraction * (self._targets[int(index) + 1] - self.target)
        return self.target

    def _tabulate(self, speed: float) -> None:
        """Work out a target for each period from now on, so that a tick only looks one up."""
        # The limiter trails its target by its braking distance. Each point is offered that much earlier, which
        # cancels the lag, yet never names a position beyond the agreed steps.
        around = np.abs(np.concatenate([self._slopes[:1], self._slopes, self._slopes[-1:]]))
        lead = self._limits.lag((around[:-1] + around[1:]) * (speed / 2)) * speed
        offered = np.minimum.accumulate((self._times[:, None] - lead)[::-1])[::-1]
        ticks = self._time + np.arange(int(self.remaining / self._period) + 2) * self._period
        targets = np.stack([np.interp(ticks, *joint) for joint in zip(offered.T, self._path.T, strict=True)], axis=1)

        # A joint that now has to slow down will come to rest at its latest target. It waits there for a path that
        # goes on past it, and does not go back to meet it.
        position = self.motion()[0]
        way = np.sign(self.target - position)
        short = np.logical_and.accumulate(way * (targets - self.target) < 0)
        turns_back = short[-1] | (short & (way * (targets - position) < -1e-12)).any(axis=0)
        self._targets = np.where(short & ~turns_back, self.target, targets)
        self._origin, self._speed = self._time, speed
        # Between two rows of the table, the targets are interpolated, so at low speed they see the end a row early.
        self.braking_time = 2 * float(lead[-1, ~self._limits.grippers].max(initial=0.0)) + self._period * (speed < 1)

    @property
    def remaining(self) -> float:
        return self._end - self._time

    @property
    def step(self) -> float:
        return float(np.interp(self._time, self._times, self._steps))

    def motion(self) -> tuple[Array, Array]:
        """The position on the path, and the velocity at full speed."""
        if not self.remaining:
            return self._path[-1], np.zeros_like(self._path[-1])
        index = int(np.searchsorted(self._times, self._time, side="right")) - 1
        return self._path[index] + self._slopes[index] * (self._time - self._times[index]), self._slopes[index]


def home_timeline(limits: Limits, period: float, start: Array, goal: Array, speed: float) -> Timeline:
    """A straight line in joint space that eases in and out, and peaks at `speed` times the velocity limits."""
    path = _ease(limits, start, goal, speed)
    return Timeline(limits, period, np.arange(len(path), dtype=float), path, EASE_RATE_HZ)


def first_timeline(limits: Limits, period: float, steps: Array, path: Array, rate_hz: float, speed: float) -> Timeline:
    """That of a rollout's first chunk. A first action that is far from the arm is approached as a home pose is."""
    if (np.abs(path[1] - path[0]) * rate_hz <= FAR * limits.velocity)[~limits.grippers].all():
        return Timeline(limits, period, steps, path, rate_hz)
    approach = _ease(limits, path[0], path[1], speed)
    moves = len(approach) - 1
    rates = np.repeat([EASE_RATE_HZ / moves, rate_hz], [moves, len(steps) - 2])
    steps = np.concatenate([np.linspace(steps[0], steps[1], moves + 1), steps[2:]])
    return Timeline(limits, period, steps, np.vstack([approach, path[2:]]), rates)


def _ease(limits: Limits, start: Array, goal: Array, speed: float) -> Array:
    """(points, joints) at `EASE_RATE_HZ`. It rests at `start` for a moment, so that that is the first command."""
    seconds = max(1.5 * float((np.abs(goal - start) / limits.velocity).max()) / speed, 0.5)
    phase = np.concatenate([np.zeros(3), np.linspace(0, 1, int(seconds * EASE_RATE_HZ) + 2)])[:, None]
    return start + (goal - start) * phase**2 * (3 - 2 * phase)
