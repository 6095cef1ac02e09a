"""Watches the measured joints: are they fresh, do they follow, do they get anywhere."""

from math import isfinite
from operator import le, sub

import numpy as np

from moh_ros.control.limits import Limits
from moh_ros.control.robot import Array, Timeouts
from moh_ros.errors import MohError


class Watch:
    """Each check returns what is wrong, or an empty string."""

    def __init__(self, limits: Limits, timeouts: Timeouts) -> None:
        self._limits, self._timeouts = limits, timeouts
        self._band = np.where(limits.grippers, limits.span / 4, limits.span / 100)
        self._tolerated = limits.following_error.tolist()
        self.measure(np.full(len(limits.names), np.nan), "no joint state has been received")
        self.restart(0.0)

    def measure(self, positions: Array, fault: str | None) -> None:
        self._values = positions.tolist()
        if not fault and not all(map(isfinite, self._values)):
            fault = f"the position of {', '.join(np.array(self._limits.names)[~np.isfinite(positions)])} is not finite"
        self.positions, self.input_fault = positions, fault or ""

    def restart(self, now: float) -> None:
        self._followed_at = self._moved_at = now
        self._anchor = self.positions

    def require_pose(self) -> Array:
        """The measured pose if commands may begin at it; else raise why not."""
        if self.input_fault:
            raise MohError(self.input_fault)
        self._limits.check_pose(self.positions)
        return self.positions

    def check_following(self, command: Array, now: float) -> str:
        errors = map(abs, map(sub, command.tolist(), self._values))  # For a few joints, NumPy takes longer.
        if all(map(le, errors, self._tolerated)):
            self._followed_at = now
        if now - self._followed_at <= self._timeouts.following:
            return ""
        joint = (np.abs(command - self.positions) - self._limits.following_error).argmax()
        return (
            f"{self._limits.names[joint]} does not follow: commanded {command[joint]:.3f}, measured "
            f"{self.positions[joint]:.3f}; is the controller active, and the way free?"
        )

    def check_progress(self, now: float) -> str:
        if (np.abs(self.positions - self._anchor) > self._band).any():
            self._anchor, self._moved_at = self.positions, now
        if now - self._moved_at <= self._timeouts.progress:
            return ""
        return f"no progress: the policy has kept the arm in one place for over {self._timeouts.progress:g} s"
