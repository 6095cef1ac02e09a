"""The action space of joint positions and velocities, and the choice of an action space for a robot."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from moh_ros.control.messages import ActionChunk, Request
from moh_ros.control.robot import Array, Robot
from moh_ros.embodiment import ActionSpace, Dimension, Embodiment
from moh_ros.errors import MohError


class RobotSpace(ActionSpace, Protocol):
    """An action space whose outer side is a robot.

    Measurements and commands are (..., 2, joints): positions, then velocities, in the robot's order and units.
    `targets` may give fewer rows than it got, to end a chunk early.
    """

    embodiment: Embodiment

    def reply(self, request: Request, targets: Array) -> ActionChunk:
        """What the streamer gets for `request`, from the result of `targets`."""


class JointUnits:
    """Converts some of a model's dimensions, on the last axis, from and to the robot's units."""

    def __init__(self, robot: Robot, dimensions: Sequence[Dimension]) -> None:
        if cartesian := [dimension.joint for dimension in dimensions if dimension.quantity == "cartesian"]:
            raise MohError(
                f"Cartesian models cannot drive an arm (dimensions {', '.join(dict.fromkeys(cartesian))}); "
                "valid: joint positions, joint velocities"
            )
        for dimension in dimensions:
            if dimension.joint not in robot.model_names:
                raise MohError(
                    f"the model's joint {dimension.joint!r} is not one of robot {robot.name}; "
                    f"valid: {', '.join(robot.model_names)} (model_name in the robot file renames a joint)"
                )
        self._columns = [robot.model_names.index(dimension.joint) for dimension in dimensions]
        self.joint_names = tuple(robot.joint_names[column] for column in self._columns)
        self.is_velocity = np.array([dimension.quantity == "velocity" for dimension in dimensions], dtype=bool)
        joints = [robot.joints[name] for name in self.joint_names]
        self._gain = np.array([joint.sign * joint.scale for joint in joints])
        self._offset = np.where(self.is_velocity, 0.0, [joint.offset for joint in joints])

    def to_model(self, joints: Array) -> Array:
        """(..., 2, joints) positions and velocities of the whole robot to (..., dimensions)."""
        return joints[..., self.is_velocity.astype(int), self._columns] * self._gain + self._offset

    def to_robot(self, values: ArrayLike) -> Array:
        """(..., dimensions) to the same shape, with a column for each of `joint_names`."""
        return (np.asarray(values, dtype=float) - self._offset) / self._gain


class JointSpace:
    """Each dimension is the position or the velocity of one joint, and each joint has one action."""

    def __init__(self, robot: Robot, embodiment: Embodiment) -> None:
        self.embodiment = embodiment
        self._state, self._actions = JointUnits(robot, embodiment.state), JointUnits(robot, embodiment.actions)
        driven = [dimension.joint for dimension in embodiment.actions]
        if idle := [name for name in robot.model_names if name not in driven]:
            raise MohError(f"the model has no action for {', '.join(idle)} of robot {robot.name}")

    def state(self, measured: Array) -> Array:
        return self._state.to_model(measured)

    def targets(self, actions: Array, measured: Array) -> Array:
        return self._actions.to_robot(actions)

    def labels(self, commands: Array, measured: Array) -> Array:
        return self._actions.to_model(commands)

    def reply(self, request: Request, targets: Array) -> ActionChunk:
        return ActionChunk(
            request, self._actions.joint_names, targets, self.embodiment.rate_hz, self._actions.is_velocity
        )


def robot_space(robot: Robot, embodiment: Embodiment | None) -> RobotSpace:
    """The action space in which a model with `embodiment` drives `robot`. A `MohError` says what does not fit."""
    if embodiment is None:
        raise MohError(
            "the model does not say what its actions mean, so it cannot drive an arm; "
            "import it with --rate, --action-space and --joints"
        )
    space = JointSpace(robot, embodiment)
    if embodiment.rate_hz > robot.control_rate_hz:
        raise MohError(
            f"the model steps at {embodiment.rate_hz:g} Hz, faster than control_rate_hz of robot {robot.name}"
        )
    return space
