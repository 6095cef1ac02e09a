"""The last stage of every command: Ruckig's state-to-state generator, always toward a state of rest."""

from math import ceil
from typing import NamedTuple

import numpy as np
from ruckig import ControlInterface, InputParameter, Result, Ruckig, RuckigError, Synchronization, Trajectory

from moh_ros.control.limits import Limits
from moh_ros.control.robot import Array


class MotionState(NamedTuple):
    """Each joint's position, velocity and acceleration at one tick. Lists, as Ruckig takes and gives them."""

    position: list[float]
    velocity: list[float]
    acceleration: list[float]

    @classmethod
    def resting(cls, position: list[float]) -> "MotionState":
        return cls(position, [0.0] * len(position), [0.0] * len(position))

    @property
    def is_moving(self) -> bool:
        return any(self.velocity) or any(self.acceleration)


class Limiter:
    """Moves one period a call, whatever any clock says, so that the limits hold between any two commands.

    Ruckig knows no position limits. They hold because every target lies within them and is a state of rest, and
    because each joint takes its own fastest way there: one that can stop in range this tick still can in the next.
    A joint that begins outside its range gets no further out.
    """

    def __init__(self, limits: Limits, period: float, position: Array) -> None:
        joints = len(position)
        self._lower = np.minimum(limits.lower, position).tolist()
        self._upper = np.maximum(limits.upper, position).tolist()
        self._limits, self._period = limits, period
        self._ruckig, self._input = Ruckig(joints, period), InputParameter(joints)
        self._input.synchronization = Synchronization.No
        self._input.max_velocity = limits.velocity.tolist()
        self._set_scaling(1.0)
        self._plan, self._spare = Trajectory(joints), Trajectory(joints)
        self._elapsed = 0.0
        self.state = MotionState.resting(position.tolist())

    def follow(self, target: Array) -> MotionState:
        """Go one period toward rest at `target` (joints,)."""
        self._input.target_position = target.tolist()
        return self._advance(ControlInterface.Position)

    def brake(self) -> MotionState:
        """Go one period toward the quickest stop, wherever that is."""
        return self._advance(ControlInterface.Velocity) if self.state.is_moving else self.state

    def step_back(self, state: MotionState) -> None:
        """Return to the `state` before the last period."""
        self.state, self._elapsed = state, self._elapsed - self._period

    def halt(self, position: list[float]) -> None:
        """Be at rest at `position`, where the arm has come to stand without this limiter."""
        self.state = MotionState.resting(position)

    def stop_path(self, state: MotionState, scaling: float = 1.0) -> list[list[float]]:
        """The position at each further period of the quickest stop from `state`. The limiter stays as it is.

        A controller that plays the path at `scaling` times its speed keeps the limits with a shorter one.
        """
        if not state.is_moving:
            return []
        if scaling < 1:
            self._set_scaling(scaling)
        is_planned = self._calculate(state, ControlInterface.Velocity)
        if scaling < 1:
            self._set_scaling(1.0)
        plan, begin = (self._spare, 0.0) if is_planned else (self._plan, self._elapsed)
        ticks = range(1, ceil((plan.duration - begin) / self._period) + 1)
        path = [plan.at_time(begin + tick * self._period)[0] for tick in ticks]
        return np.clip(path, self._lower, self._upper).tolist() if path else []

    def _set_scaling(self, scaling: float) -> None:
        scaling = max(scaling, 0.1)  # Ruckig fails on huge limits, and these already stop within a few periods.
        self._input.max_acceleration = (self._limits.acceleration / scaling**2).tolist()
        self._input.max_jerk = (self._limits.jerk / scaling**3).tolist()

    def _calculate(self, state: MotionState, interface: ControlInterface) -> bool:
        self._input.control_interface = interface
        self._input.current_position, self._input.current_velocity, self._input.current_acceleration = state
        try:
            return self._ruckig.calculate(self._input, self._spare) == Result.Working
        except RuckigError:
            return False

    def _advance(self, interface: ControlInterface) -> MotionState:
        # On a rare numerical failure the last plan goes on: it too keeps the limits and ends at rest.
        if self._calculate(self.state, interface):
            self._plan, self._spare, self._elapsed = self._spare, self._plan, 0.0
        elif not self.state.is_moving:
            return self.state
        self._elapsed += self._period
        position, velocity, acceleration = self._plan.at_time(self._elapsed)
        position = [*map(min, map(max, position, self._lower), self._upper)]  # Rounding only.
        has_ended = self._elapsed >= self._plan.duration
        self.state = MotionState.resting(position) if has_ended else MotionState(position, velocity, acceleration)
        return self.state
