"""The poses in a model's state or actions, from and to (4, 4) transforms in the frame of the description's root."""

from collections.abc import Mapping, Sequence

import numpy as np

from moh_ros.convention import ANGLE_FORMS, ROTATIONS, Convention, entry_name
from moh_ros.embodiment import Dimension, pose_columns
from moh_ros.geometry.rotations import from_matrices, to_matrices

Poses = Mapping[str, np.ndarray]  # (..., 4, 4) by tool.


class PoseVector:
    """A vector of `dimensions` that holds absolute poses. `others` are the columns of its joints."""

    def __init__(self, dimensions: Sequence[Dimension], convention: Convention) -> None:
        self.tools, self._convention, self._size = pose_columns(dimensions), convention, len(dimensions)
        self.others = [index for index, dimension in enumerate(dimensions) if dimension.quantity != "cartesian"]
        self.joints = [dimensions[index] for index in self.others]
        self._metres, self._radians = 1e-3 if convention.millimetres else 1.0, np.pi / 180 if convention.degrees else 1
        self._origin, self._centre = np.array(convention.origin), convention.centre

    def read(self, values: np.ndarray) -> Poses:
        """The poses in (..., dimensions)."""
        poses = {}
        for tool, (position, rotation, form) in self.tools.items():
            poses[tool] = pose = np.zeros((*values.shape[:-1], 4, 4))
            pose[..., :3, :3] = to_matrices(values[..., rotation] * (self._radians if form in ANGLE_FORMS else 1), form)
            pose[..., :3, 3], pose[..., 3, 3] = values[..., position] * self._metres - self._origin, 1
        return poses

    def write(self, poses: Poses, joints: np.ndarray) -> np.ndarray:
        """(..., dimensions) from the poses, and the (..., others) values of the joints."""
        values = np.empty((*joints.shape[:-1], self._size))
        values[..., self.others] = joints
        for tool, (position, rotation, form) in self.tools.items():
            unit = self._radians if form in ANGLE_FORMS else 1
            centre = unit * np.array([self._centre.get(entry_name(tool, entry), 0.0) for entry in ROTATIONS[form]])
            values[..., rotation] = from_matrices(poses[tool][..., :3, :3], form, centre) / unit
            values[..., position] = (poses[tool][..., :3, 3] + self._origin) / self._metres
        return values

    def goals(self, actions: np.ndarray, observed: Poses) -> Poses:
        """Where `actions` (steps, dimensions) send tools that were `observed` at a pose each."""
        return self.read(actions)

    def actions(self, goals: Poses, observed: Poses, joints: np.ndarray) -> np.ndarray:
        """The inverse of `goals`, for any leading axes. `joints` is as in `write`."""
        return self.write(goals, joints)


class DeltaVector(PoseVector):
    """Actions that hold motions of the tools: from the observed pose, or each from the step before."""

    def __init__(self, dimensions: Sequence[Dimension], convention: Convention) -> None:
        super().__init__(dimensions, convention)
        self._metres *= convention.position_scale
        self._radians *= convention.rotation_scale
        self._origin, self._centre = np.zeros(3), {}

    def goals(self, actions: np.ndarray, observed: Poses) -> Poses:
        limit = self._convention.limit or np.inf
        poses = self.read(np.clip(actions, -limit, limit))
        for tool, path in poses.items():
            start = observed[tool]
            for pose in path:
                if self._convention.frame == "tool":
                    pose[:] = start @ pose
                else:  # About the tool's own point, in the root's axes.
                    pose[:3, :3], pose[:3, 3] = pose[:3, :3] @ start[:3, :3], pose[:3, 3] + start[:3, 3]
                start = pose if self._convention.deltas == "step" else start
        return poses

    def actions(self, goals: Poses, observed: Poses, joints: np.ndarray) -> np.ndarray:
        motions = {}
        for tool in self.tools:
            path, start = goals[tool], observed[tool][..., None, :, :]
            if self._convention.deltas == "step":
                start = np.concatenate([start, path[..., :-1, :, :]], axis=-3)
            if self._convention.frame == "tool":
                motions[tool] = np.linalg.inv(start) @ path
            else:
                motions[tool] = path @ np.linalg.inv(start)
                motions[tool][..., :3, 3] = path[..., :3, 3] - start[..., :3, 3]
        return self.write(motions, joints)
