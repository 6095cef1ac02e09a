"""The conversion between a robot's joints and a model's dimensions."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from moh_ros.embodiment import Dimension
from moh_ros.errors import MohError

if TYPE_CHECKING:
    from moh_ros.control.robot import Joint, Robot


class Units:
    """Converts some of a model's dimensions, on the last axis, from and to the robot's units."""

    def __init__(self, robot: "Robot", dimensions: tuple[Dimension, ...]) -> None:
        if cartesian := [dimension.joint for dimension in dimensions if dimension.quantity == "cartesian"]:
            raise MohError(
                f"Cartesian models cannot drive an arm (dimensions {', '.join(dict.fromkeys(cartesian))}); "
                "valid: joint positions, joint velocities"
            )
        names, model_names = robot.joint_names, robot.model_names
        for dimension in dimensions:
            if dimension.joint not in model_names:
                raise MohError(
                    f"the model's joint {dimension.joint!r} is not one of robot {robot.name}; "
                    f"valid: {', '.join(model_names)} (model_name in the robot file renames a joint)"
                )
        self.joint_names = tuple(names[model_names.index(dimension.joint)] for dimension in dimensions)
        self.is_velocity = np.array([dimension.quantity == "velocity" for dimension in dimensions], dtype=bool)
        joints = [robot.joints[name] for name in self.joint_names]
        self._gain = np.array([joint.sign * joint.scale for joint in joints])
        self._offset = np.where(self.is_velocity, 0.0, [joint.offset for joint in joints])

    def to_model(self, values: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(values, dtype=float) * self._gain + self._offset

    def to_robot(self, values: ArrayLike) -> NDArray[np.float64]:
        return (np.asarray(values, dtype=float) - self._offset) / self._gain


def model_range(joint: "Joint") -> list[float]:
    """Its least and greatest position in the model's units."""
    return sorted(joint.sign * joint.scale * bound + joint.offset for bound in (joint.min, joint.max))
