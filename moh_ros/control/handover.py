"""Where commands begin after a pause, so that the first is no jump and loosens no grip."""

import numpy as np

from moh_ros.control.following import TOLD, turns_apart
from moh_ros.control.limits import Limits
from moh_ros.control.robot import Array
from moh_ros.errors import MohError

# Shares of a gripper's range.
OPENED = 0.05  # By someone else.
STALLED = 0.01  # Short of its command.


class Handover:
    """Remembers the last command, which a controller goes on holding, and what was measured then. All are (joints,)."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._command, self._measured = np.full((2, len(limits.names)), np.nan)
        self._unheard = np.zeros(len(limits.names), bool)

    def begin(self) -> None:
        """The controllers get the commands of a new stream."""
        self._unheard[:] = False

    def remember(self, command: Array, measured: Array) -> None:
        self._command, self._measured = command, np.where(np.isfinite(measured), measured, command)

    def forget(self, columns: slice) -> None:
        """These joints' controller holds no command of this stream, as when it has been inactive."""
        self._unheard[columns] = True

    def held(self, measured: Array, reported: Array) -> Array:
        """What each controller holds: what it has `reported`, or else our last command. NaN where nobody knows.

        A joint that something else has moved no longer holds ours. Raises where the arm is far from it.
        """
        limits, last = self._limits, np.where(self._unheard, np.nan, self._command)
        # A joint may have come nearer to its command, as on an object that yields, or when it is no longer pushed.
        slack = np.where(limits.grippers, OPENED * limits.span, TOLD * limits.following_error)
        lower, upper = np.minimum(last, self._measured) - slack, np.maximum(last, self._measured) + slack
        stayed = (lower <= measured) & (measured <= upper)
        held = np.where(np.isfinite(reported), reported, np.where(stayed, last, np.nan))

        wrapped = turns_apart(measured, np.where(np.isfinite(held), held, last), limits.following_error)
        for joint in np.flatnonzero(wrapped & ~limits.grippers):
            raise MohError(
                f"{limits.names[joint]} reads {measured[joint]:.3f}, a full turn from its last command; "
                "make its driver count turns, or move it back"
            )
        for joint in np.flatnonzero(np.abs(held - measured) > limits.following_error):
            raise MohError(
                f"{limits.names[joint]} is measured at {measured[joint]:.3f}, but its controller holds "
                f"{held[joint]:.3f}; free the arm, or check the reading, or restart the controller"
            )
        return held


def is_gripping(limits: Limits, command: Array, measured: Array) -> np.ndarray:
    """(joints,) the grippers that have stalled short of their command, as on an object."""
    return limits.grippers & (np.abs(command - measured) > STALLED * limits.span)
