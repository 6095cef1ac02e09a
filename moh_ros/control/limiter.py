"""The last stage of every command: Ruckig's state-to-state generator, always toward a state of rest."""

import numpy as np
from ruckig import ControlInterface, InputParameter, Result, Ruckig, RuckigError, Synchronization, Trajectory

from moh_ros.control.limits import Limits
from moh_ros.control.robot import Array


class Limiter:
    """Moves one period a call, whatever any clock says, so that the limits hold between any two commands.

    Ruckig knows no position limits. They hold because every target lies within them and is a state of rest, and
    because each joint takes its own fastest way there: one that can stop in range this tick still can in the next.
    """

    def __init__(self, limits: Limits, period: float, position: Array) -> None:
        joints = len(position)
        self._lower, self._upper, self._period = limits.lower.tolist(), limits.upper.tolist(), period
        self._ruckig, self._input = Ruckig(joints, period), InputParameter(joints)
        self._input.synchronization = Synchronization.No
        self._input.max_velocity = limits.velocity.tolist()
        self._input.max_acceleration = limits.acceleration.tolist()
        self._input.max_jerk = limits.jerk.tolist()
        self._input.current_position = position.tolist()
        self._plan, self._spare = Trajectory(joints), Trajectory(joints)
        self._elapsed = 0.0
        self.position = self._previous = position
        self.at_rest = True

    @property
    def velocity(self) -> Array:
        """The mean over the last period. Ruckig's own, at the instant of a tick, is always on its way to a stop."""
        return (self.position - self._previous) / self._period

    def follow(self, target: Array) -> None:
        self._previous = self.position
        self._input.control_interface = ControlInterface.Position
        self._input.target_position = target.tolist()
        self._advance()

    def brake(self) -> None:
        """Stop as soon as the limits allow, wherever that is."""
        self._previous = self.position
        if not self.at_rest:
            self._input.control_interface = ControlInterface.Velocity
            self._advance()

    def _advance(self) -> None:
        # On a rare numerical failure the last plan goes on: it too keeps the limits and ends at rest.
        try:
            is_planned = self._ruckig.calculate(self._input, self._spare) == Result.Working
        except RuckigError:
            is_planned = False
        if is_planned:
            self._plan, self._spare, self._elapsed, self.at_rest = self._spare, self._plan, 0.0, False
        if self.at_rest:
            return
        self._elapsed += self._period
        position, velocity, acceleration = self._plan.at_time(self._elapsed)
        if self._elapsed >= self._plan.duration:
            velocity = acceleration = [0.0] * len(position)
            self.at_rest = True
        self._input.current_position = position
        self._input.current_velocity = velocity
        self._input.current_acceleration = acceleration
        self.position = np.array([*map(min, map(max, position, self._lower), self._upper)])  # Rounding only.
