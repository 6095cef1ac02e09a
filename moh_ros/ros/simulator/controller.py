"""The simulator's stand-in for ros2_control's forward position and joint trajectory controllers."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from math import perm
from typing import Any

import numpy as np

from moh_ros.data.joints import stamp_ns
from moh_ros.errors import MohError


class SimController:
    """Follows whichever kind of command came last. It rejects what the stock controllers of Jazzy and later reject.

    A new trajectory starts from the desired state, as under `interpolate_from_desired_state`. Times are in seconds.
    """

    def __init__(self, joints: Sequence[str], positions: np.ndarray) -> None:
        self.joints = list(joints)
        self.active = True
        self.hold(positions)

    def hold(self, positions: np.ndarray) -> None:
        self._times, self._states = [0.0], [np.stack([positions, *np.zeros((2, len(self.joints)))])]

    def forward(self, positions: Sequence[float]) -> None:
        """Take the data of a `Float64MultiArray`."""
        if not np.isfinite(positions).all():
            raise MohError("a position is not finite")
        if len(positions) != len(self.joints):
            self.active = False
            raise MohError(f"{len(positions)} positions for {len(self.joints)} joints; the controller is deactivated")
        if self.active:
            self.hold(np.array(positions))

    def follow(self, trajectory: Any, now: float) -> None:
        """Take a `JointTrajectory`."""
        names, points = list(trajectory.joint_names), trajectory.points
        if sorted(names) != sorted(self.joints):
            raise MohError(f"the joints {', '.join(names)} are not the controller's: {', '.join(self.joints)}")
        if not points:
            raise MohError("the trajectory is empty")
        if np.abs(points[-1].velocities).max(initial=0) > np.finfo(np.float32).eps:
            raise MohError("the last point is not at rest")
        start = stamp_ns(trajectory) * 1e-9 or now
        offsets = [point.time_from_start.sec * 10**9 + point.time_from_start.nanosec for point in points]
        times = [start + offset * 1e-9 for offset in offsets]
        if times[-1] < now:
            raise MohError("the trajectory ends in the past")
        if any(later <= earlier for earlier, later in pairwise(offsets)):
            raise MohError("the times of the points do not rise")
        order = [names.index(joint) for joint in self.joints]
        states = [_state(point, len(names))[:, order] for point in points]
        if times[0] > now:
            times, states = [now, *times], [self.sample(now), *states]
        if self.active:
            self._times, self._states = times, states

    def sample(self, now: float) -> np.ndarray:
        """(3, joints) desired positions, velocities and accelerations."""
        index = max(bisect_right(self._times, now), 1)
        if index == len(self._times):
            self.hold(self._states[-1][0])
            return self._states[0]
        first, last = self._states[index - 1 : index + 1]
        order, length = min(len(first), len(last)), self._times[index] - self._times[index - 1]
        scale = length ** np.arange(3.0)[:, None]
        polynomial = _hermite(order) @ np.concatenate([(end[:order] * scale[:order]) for end in (first, last)])
        return _powers(max(now - self._times[index - 1], 0) / length, 3, 2 * order) @ polynomial / scale


def _state(point: Any, joints: int) -> np.ndarray:
    """Positions, and as many of their derivatives as the point has."""
    rows = [point.positions, point.velocities, point.accelerations]
    if len(rows[0]) != joints or any(len(row) not in (0, joints) for row in rows):
        raise MohError("a point does not have one value for each joint")
    if len(point.effort):
        raise MohError("a point has efforts, and the interface is position")
    return np.array(rows[: next((index for index, row in enumerate(rows) if not len(row)), 3)])


def _powers(x: float, derivatives: int, terms: int) -> np.ndarray:
    """(derivatives, terms) the derivatives of 1, x, x², ..."""
    return np.array([[perm(n, d) * x ** max(n - d, 0) for n in range(terms)] for d in range(derivatives)])


@cache
def _hermite(order: int) -> np.ndarray:
    """From `order` derivatives at each end of [0, 1] to the linear, cubic or quintic polynomial that has them."""
    return np.linalg.inv(np.concatenate([_powers(end, order, 2 * order) for end in (0.0, 1.0)]))
