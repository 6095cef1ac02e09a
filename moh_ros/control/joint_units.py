"""A model's joint dimensions, from and to the robot's units."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from moh_ros.control.robot import Array, Robot
from moh_ros.convention import GripperRange
from moh_ros.embodiment import Dimension
from moh_ros.errors import MohError


class JointUnits:
    """Converts some of a model's dimensions, on the last axis, from and to the robot's units.

    A dimension that is named in `grippers` spans the range of the robot's gripper of that name, or of its only one.
    """

    def __init__(
        self, robot: Robot, dimensions: Sequence[Dimension], grippers: Mapping[str, GripperRange] | None = None
    ) -> None:
        ranges = [(grippers or {}).get(dimension.joint) for dimension in dimensions]
        self.columns = [_column(robot, d.joint, bool(span)) for d, span in zip(dimensions, ranges, strict=True)]
        self._joint_count = len(robot.joint_names)
        self.joint_names = tuple(robot.joint_names[column] for column in self.columns)
        self.is_velocity = np.array([dimension.quantity == "velocity" for dimension in dimensions], dtype=bool)
        joints = [robot.joints[name] for name in self.joint_names]
        self._gain = np.array([joint.sign * joint.scale for joint in joints])
        offset = np.array([joint.offset for joint in joints])
        for index, (joint, span) in enumerate(zip(joints, ranges, strict=True)):
            if span:
                shut, opened = (joint.min, joint.max)[:: joint.sign]
                self._gain[index] = (span.open - span.shut) / (opened - shut)
                offset[index] = span.shut - self._gain[index] * shut
        self._offset = np.where(self.is_velocity, 0.0, offset)
        self._binary = {
            index: sorted((span.shut, span.open)) for index, span in enumerate(ranges) if span and span.binary
        }

    def to_model(self, joints: Array) -> Array:
        """(..., 2, joints) positions and velocities of the whole robot to (..., dimensions)."""
        return self._round(joints[..., self.is_velocity.astype(int), self.columns] * self._gain + self._offset)

    def to_robot(self, values: ArrayLike) -> Array:
        """(..., dimensions) to the same shape, with a column for each of `joint_names`."""
        return (self._round(np.array(values, dtype=float)) - self._offset) / self._gain

    def to_joints(self, values: Array) -> Array:
        """The inverse of `to_model`, with zeros for what the dimensions lack."""
        joints = np.zeros((*values.shape[:-1], 2, self._joint_count))
        joints[..., self.is_velocity.astype(int), self.columns] = self.to_robot(values)
        return joints

    def _round(self, values: Array) -> Array:
        for index, (low, high) in self._binary.items():
            values[..., index] = np.where(values[..., index] > (low + high) / 2, high, low)
        return values


def _column(robot: Robot, name: str, is_gripper: bool) -> int:
    grippers = list(compress(robot.model_names, robot.grippers))
    valid = grippers if is_gripper else robot.model_names
    if is_gripper and len(grippers) == 1:
        name = grippers[0]
    if name not in valid:
        raise MohError(
            f"the model's {'gripper' if is_gripper else 'joint'} {name!r} is not one of robot {robot.name}; "
            f"valid: {', '.join(valid) or 'none'} (model_name in the robot file renames a joint)"
        )
    return robot.model_names.index(name)
