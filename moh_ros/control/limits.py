"""A robot's limits as vectors, and the checks of poses and chunks against them."""

import numpy as np
from numpy.typing import NDArray

from moh_ros.control.messages import ActionChunk
from moh_ros.control.robot import Array, Robot
from moh_ros.errors import MohError

MAX_STEPS = 1000


class Limits:
    """Each attribute is (joints,), in the robot's order and units."""

    def __init__(self, robot: Robot) -> None:
        self.names = robot.joint_names
        self.grippers = robot.grippers
        self.lower, self.upper = robot.limit("min"), robot.limit("max")
        self.velocity, self.acceleration = robot.limit("velocity"), robot.limit("acceleration")
        self.jerk = robot.limit("jerk")
        self.span = self.upper - self.lower
        self.following_error = np.where(self.grippers, np.inf, robot.distance("following_error"))
        self._max_step = np.where(self.grippers, np.inf, robot.distance("max_step"))
        self._range_tolerance = np.where(self.grippers, self.span / 2, robot.distance("range_tolerance"))

    def clip(self, positions: Array) -> Array:
        return np.minimum(np.maximum(positions, self.lower), self.upper)

    def lag(self, velocity: Array) -> Array:
        """Seconds by which a joint at this velocity trails a target that it must be able to stop on."""
        speed, ramp = np.minimum(np.abs(velocity), self.velocity), self.acceleration / self.jerk
        saturated = speed > self.acceleration * ramp
        return np.where(saturated, (speed / self.acceleration + ramp) / 2, np.sqrt(speed / self.jerk))

    def check_pose(self, positions: Array) -> None:
        """Refuse a measured pose that is too far outside the ranges to be moved back in."""
        for joint in np.flatnonzero(np.abs(positions - self.clip(positions)) > self._range_tolerance):
            raise MohError(f"{self._out_of_range(joint, positions[joint])}; move it back, or correct the robot file")

    def validate(self, chunk: ActionChunk) -> tuple[Array, NDArray[np.bool_]]:
        """A chunk's values and velocity marks in the robot's order. A small excess is clamped; a large one raises."""
        if sorted(chunk.joint_names) != sorted(self.names):
            raise MohError(
                f"the chunk is for {', '.join(chunk.joint_names)}, but the robot has {', '.join(self.names)}"
            )
        values = np.asarray(chunk.values, dtype=float)
        if values.shape[1:] != (len(self.names),) or not 1 <= len(values) <= MAX_STEPS:
            raise MohError(f"the chunk has shape {values.shape}; valid: 1 to {MAX_STEPS} steps of {len(self.names)}")
        if not 1 <= chunk.rate_hz <= 1001:
            raise MohError(f"the chunk steps at {chunk.rate_hz:g} Hz; valid: 1 to 1000")
        order = [chunk.joint_names.index(name) for name in self.names]
        values = values[:, order]
        is_velocity = np.zeros(len(order), bool) if chunk.is_velocity is None else chunk.is_velocity[order]
        for step, joint in np.argwhere(~np.isfinite(values)):
            raise MohError(f"action {step} is not finite: {self.names[joint]} is {values[step, joint]}")
        clamped = np.where(is_velocity, np.clip(values, -self.velocity, self.velocity), self.clip(values))
        excess = np.abs(values - clamped) > np.where(is_velocity, 3 * self.velocity, self._range_tolerance)
        for step, joint in np.argwhere(excess):
            if is_velocity[joint]:
                raise MohError(
                    f"action {step}: the velocity of {self.names[joint]} is {values[step, joint]:g}, "
                    f"far above its limit of {self.velocity[joint]:g}"
                )
            raise MohError(f"action {step}: {self._out_of_range(joint, values[step, joint])}; check the units")
        return np.where(is_velocity, values, clamped), is_velocity

    def check_max_step(self, path: Array) -> None:
        """Refuse a (points, joints) path with a jump that no demonstration has, as a wrong sign or offset gives."""
        jumps = np.abs(np.diff(path, axis=0))
        for step, joint in np.argwhere(jumps > self._max_step):
            raise MohError(
                f"{self.names[joint]} would jump by {jumps[step, joint]:.3g} in one step, over safety.max_step "
                f"({self._max_step[joint]:g}); check its sign and offset, and start from a pose that the model knows"
            )

    def _out_of_range(self, joint: np.intp, position: float) -> str:
        valid = f"{self.lower[joint]:g} to {self.upper[joint]:g}"
        return f"{self.names[joint]} is {position:g}, out of its range of {valid}"
