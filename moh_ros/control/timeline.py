"""The agreed steps that are still to be executed, as a path in time, and how a new chunk is spliced into it."""

import numpy as np
from numpy.typing import NDArray

from moh_ros.control.limits import Limits
from moh_ros.control.robot import Array

EASE_RATE_HZ = 50.0
FAR = 1.5  # Steps at the velocity limit. A first action beyond this is no part of a demonstrated motion.

BLEND_STEPS = 3.0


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


def eased_timeline(limits: Limits, period: float, path: Array) -> Timeline:
    """That of a `path` from `ease`."""
    return Timeline(limits, period, np.arange(len(path), dtype=float), path, EASE_RATE_HZ)


def first_timeline(limits: Limits, period: float, steps: Array, path: Array, rate_hz: float, speed: float) -> Timeline:
    """That of a rollout's first chunk. A first action that is far from the arm is approached as a home pose is."""
    if (np.abs(path[1] - path[0]) * rate_hz <= FAR * limits.velocity)[~limits.grippers].all():
        return Timeline(limits, period, steps, path, rate_hz)
    approach = ease(limits, path[0], path[1], speed)
    moves = len(approach) - 1
    rates = np.repeat([EASE_RATE_HZ / moves, rate_hz], [moves, len(steps) - 2])
    steps = np.concatenate([np.linspace(steps[0], steps[1], moves + 1), steps[2:]])
    return Timeline(limits, period, steps, np.vstack([approach, path[2:]]), rates)


def ease(limits: Limits, start: Array, goal: Array, speed: float) -> Array:
    """A straight line (points, joints) at `EASE_RATE_HZ` that eases in and out, and peaks at `speed` times the limits.

    It rests at `start` for a moment, so that that is the first command.
    """
    seconds = max(1.5 * float((np.abs(goal - start) / limits.velocity).max()) / speed, 0.5)
    phase = np.concatenate([np.zeros(3), np.linspace(0, 1, int(seconds * EASE_RATE_HZ) + 2)])[:, None]
    return start + (goal - start) * phase**2 * (3 - 2 * phase)


def splice(
    limits: Limits,
    actions: Array,
    is_velocity: NDArray[np.bool_],
    executed: float,
    position: Array,
    velocity: Array,
    lag: Array,
    rate_hz: float,
) -> tuple[Array, Array] | None:
    """The rest of a chunk as an absolute joint path from `position`, `executed` steps after the chunk's observation.

    `lag` (joints,) is how far the command was ahead of the arm when the chunk was asked for.
    Returns each point's distance in steps from now (points,) and the path (points, joints); None if nothing is left.
    """
    skipped = int(executed + 1e-6)
    if skipped >= len(actions):
        return None
    ahead = np.arange(skipped + 1, len(actions) + 1, dtype=float) - executed
    steps, path = np.concatenate([[0.0], ahead]), actions[skipped:]
    limits.check_max_step(np.where(is_velocity, 0.0, np.vstack([position, path])))
    before = actions[skipped - 1] if skipped else 2 * actions[0] - actions[min(1, len(actions) - 1)]
    present = path[0] + (before - path[0]) * ahead[0]  # Where the chunk expects the joints now.
    arm, stride = ~limits.grippers & ~is_velocity, velocity / rate_hz
    blended = _blend(path, ahead, present, position, stride, arm) if executed > 1e-6 else path

    # A joint does not go back to meet a chunk that goes its way: one that will overtake it, or that trails it only
    # because it was planned from where the arm was seen.
    way = np.sign(np.where(stride == 0, lag, stride))
    trails = way * (position - path[-1])
    follows = (trails <= 0) | ((trails <= way * lag) & (way * (path[-1] - present) > 0))
    behind = (way * (blended - position) < 0) & (way * (path - present) >= 0) & follows & arm
    path = np.where(np.logical_and.accumulate(behind), position, blended)
    if is_velocity.any():
        # Integrated from the command. From the measured position, each chunk would add the servo's lag and sag.
        travel = np.cumsum(actions[skipped:] * np.diff(steps)[:, None], axis=0) / rate_hz
        path = np.where(is_velocity, position + travel, path)
    return steps, np.vstack([position, limits.clip(path)])


def _blend(path: Array, ahead: Array, present: Array, position: Array, stride: Array, arm: NDArray[np.bool_]) -> Array:
    """Fade out the gap between `position` and `present`."""
    gap = np.where(arm, position - present, 0.0)
    # A chunk that trails the arm gets more steps to catch up in, so that the arm loses at most a quarter of its speed.
    trailing = float(gap @ stride) / max(float(stride[arm] @ stride[arm]), 1e-12)
    length = min(max(4 * trailing, BLEND_STEPS), float(ahead[-1]))
    blended = path + gap * np.maximum(1 - ahead / length, 0.0)[:, None]
    return np.clip(blended, np.minimum(path.min(axis=0), position), np.maximum(path.max(axis=0), position))
