"""A stand-in for ros2_control's forward position and joint trajectory controllers, with their flaws."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, takewhile
from math import perm
from typing import Any, Literal

import numpy as np

from moh_ros.data.joints import nanoseconds, stamp_ns
from moh_ros.errors import MohError

Distribution = Literal["humble", "jazzy"]  # Jazzy's controller is also that of later distributions.


class SimController:
    """Follows whichever kind of command came last, one `update` a cycle. Times are nanoseconds on its own clock.

    Like the real ones:

    - Of the messages that come between two cycles, only the last counts. An inactive controller drops them all.
    - A new trajectory sets its time back to the clock, whatever `scaling` had made of the last one.
    - Before its first point, a trajectory starts from the measured state or, with `from_desired`, from the last
      command. Jazzy commands the state one period ahead but files it under the present, so it takes a double step
      there. Humble takes the last command for the present one, and so stands still for a cycle.
    """

    def __init__(
        self,
        joints: Sequence[str],
        positions: np.ndarray,
        period_ns: int,
        distribution: Distribution = "jazzy",
        from_desired: bool = True,
    ) -> None:
        self.joints, self.distribution, self.from_desired = list(joints), distribution, from_desired
        self.active, self.scaling = True, 1.0  # Humble has no speed scaling.
        self._ahead_ns = period_ns * (distribution == "jazzy")
        self._cycle_ns = self._time_ns = self._start_ns = 0
        self.hold(positions)

    @property
    def elapsed_ns(self) -> int:
        """The trajectory's own time since its stamp."""
        return self._time_ns - self._start_ns

    def hold(self, positions: np.ndarray) -> None:
        self.command = self.reference = np.stack([positions, *np.zeros((2, len(self.joints)))])
        self._pending: tuple[Any, list[int]] | None = None
        self._points: Sequence[Any] = []

    def set_active(self, active: bool) -> None:
        self.active = active
        self.hold(self.command[0])

    def forward(self, positions: Sequence[float]) -> None:
        """Take the data of a `Float64MultiArray`."""
        if not np.isfinite(positions).all():
            raise MohError("a position is not finite")
        if self.active and len(positions) != len(self.joints):
            self.set_active(False)
            raise MohError(f"{len(positions)} positions for {len(self.joints)} joints; the controller is deactivated")
        if self.active:
            self.hold(np.array(positions))

    def follow(self, trajectory: Any, now_ns: int) -> None:
        """Take a `JointTrajectory`, or raise why the controller would reject it."""
        names, points = list(trajectory.joint_names), trajectory.points
        if sorted(names) != sorted(self.joints):
            raise MohError(f"the joints {', '.join(names)} are not the controller's: {', '.join(self.joints)}")
        if not points:
            raise MohError("the trajectory is empty")
        if self.distribution == "jazzy" and np.abs(points[-1].velocities).max(initial=0) > np.finfo(np.float32).eps:
            raise MohError("the last point is not at rest")
        offsets = [nanoseconds(point.time_from_start) for point in points]
        if 0 < stamp_ns(trajectory) < now_ns - offsets[-1]:
            raise MohError("the trajectory ends in the past")
        if any(later <= earlier for earlier, later in pairwise(offsets)):
            raise MohError("the times of the points do not rise")
        for point in points:
            derivatives = {len(point.velocities), len(point.accelerations)}
            if len(point.positions) != len(names) or derivatives - {0, len(names)}:
                raise MohError("a point does not have one value for each joint")
            if len(point.effort):
                raise MohError("a point has efforts, and the interface is position")
        if self.active:
            self._pending = trajectory, offsets

    def update(self, now_ns: int, measured: np.ndarray) -> np.ndarray:
        """Run the cycle of `now_ns`, and return the (joints,) positions that the hardware gets."""
        if self._pending:
            self._install(*self._pending, now_ns, measured)
        else:
            self._time_ns += round((now_ns - self._cycle_ns) * (self.scaling if self.distribution == "jazzy" else 1))
        self._cycle_ns = now_ns
        if self._points:
            self.reference = self._sample(self._time_ns)
            self.command = self._sample(self._time_ns + self._ahead_ns) if self._ahead_ns else self.reference
        return self.command[0]

    def _install(self, trajectory: Any, offsets: list[int], now_ns: int, measured: np.ndarray) -> None:
        if self.from_desired:
            self._before = (self._cycle_ns or now_ns) if self._ahead_ns else now_ns, self.command
        else:
            self._before = now_ns, np.stack([measured, *np.zeros((2, len(measured)))])
        self._time_ns, self._start_ns, self._pending = now_ns, stamp_ns(trajectory) or now_ns, None
        self._points, self._offsets = trajectory.points, offsets
        self._order = [list(trajectory.joint_names).index(joint) for joint in self.joints]

    def _sample(self, time_ns: int) -> np.ndarray:
        """(3, joints) positions, velocities and accelerations."""
        index = bisect_right(self._offsets, time_ns - self._start_ns)
        begin_ns, first = self._point(index - 1) if index else self._before
        if index == len(self._points):
            return np.vstack([first, np.zeros((3 - len(first), len(self.joints)))])
        end_ns, last = self._point(index)
        order, length = min(len(first), len(last)), (end_ns - begin_ns) / 1e9
        scale = length ** np.arange(3.0)[:, None]
        polynomial = _hermite(order) @ np.concatenate([(end[:order] * scale[:order]) for end in (first, last)])
        return _powers((time_ns - begin_ns) / (end_ns - begin_ns), 3, 2 * order) @ polynomial / scale

    def _point(self, index: int) -> tuple[int, np.ndarray]:
        """A point's time, and its positions with as many of their derivatives as it has."""
        point = self._points[index]
        rows = takewhile(len, [point.positions, point.velocities, point.accelerations])
        return self._start_ns + self._offsets[index], np.array(list(rows))[:, self._order]


def _powers(x: float, derivatives: int, terms: int) -> np.ndarray:
    """(derivatives, terms) the derivatives of 1, x, x², ..."""
    return np.array([[perm(n, d) * x ** max(n - d, 0) for n in range(terms)] for d in range(derivatives)])


@cache
def _hermite(order: int) -> np.ndarray:
    """From `order` derivatives at each end of [0, 1] to the linear, cubic or quintic polynomial that has them."""
    return np.linalg.inv(np.concatenate([_powers(end, order, 2 * order) for end in (0.0, 1.0)]))
