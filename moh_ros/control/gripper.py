"""Turns a stream of gripper commands into the few goals that an action server can take."""

from math import inf

from moh_ros.control.robot import Joint

# Fractions of the gripper's range.
DEADBAND = 0.1
REVERSAL = 0.3
STALL = 0.02
# Seconds.
RAMP = 0.15  # The longest wait for a changing command to arrive at its value.
REVERSAL_PAUSE = 0.5
TRAVEL = 1.0  # A goal that takes longer has stalled on an object, or will never end.


class GripperGoals:
    """Sends on change, with hysteresis, and one goal at a time."""

    def __init__(self, joint: Joint) -> None:
        self._lower, self._upper, self._span = joint.min, joint.max, joint.max - joint.min
        self._goal: float | None = None
        self._previous = self._direction = 0.0
        self._sent_at = -inf
        self._changed_at = inf
        self.grasps_once = False  # For a hand on which a second closing goal fails while it holds something.
        self.finished = True  # For the sender to set when the latest goal has a result.

    @property
    def latest(self) -> float | None:
        """The goal that the gripper holds, if that is known."""
        return self._goal

    def forget(self) -> None:
        """The gripper no longer holds the last goal, so start again from its measured opening."""
        self._goal, self._direction, self._changed_at = None, 0.0, inf

    def update(self, command: float, measured: float, now: float) -> float | None:
        """The goal to send now, if any."""
        if self._goal is None:
            self._goal = self._snap(measured)
        is_steady, self._previous = abs(command - self._previous) < 1e-3 * self._span, command
        goal = self._snap(command)
        change = (goal - self._goal) / self._span
        reverses = change * self._direction < 0
        is_small = abs(change) < (REVERSAL if reverses else DEADBAND) and goal not in (self._lower, self._upper)
        grasps_again = (
            self.grasps_once and self._direction < 0 and max(goal, self._goal + STALL * self._span) < measured
        )
        if not change or is_small or grasps_again:
            self._changed_at = inf
            return None
        self._changed_at = min(self._changed_at, now)
        is_ramping = not is_steady and now - self._changed_at < RAMP
        is_travelling = not self.finished and now - self._sent_at < TRAVEL
        if is_ramping or is_travelling or (reverses and now - self._sent_at < REVERSAL_PAUSE):
            return None
        self._goal, self._direction, self._sent_at, self._changed_at, self.finished = goal, change, now, inf, False
        return goal

    def _snap(self, position: float) -> float:
        """Nearly shut means shut: only then does a gripper press on a thin object."""
        margin = DEADBAND * self._span / 2
        if position < self._lower + margin:
            return self._lower
        return self._upper if position > self._upper - margin else position
