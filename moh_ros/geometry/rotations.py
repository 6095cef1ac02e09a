"""Rotation matrices from and to the forms in which models write them. Angles are radians."""

import warnings

import numpy as np
from scipy.spatial.transform import Rotation

from moh_ros.convention import RotationForm
from moh_ros.errors import MohError

_TURN = 2 * np.pi


def to_matrices(values: np.ndarray, form: RotationForm) -> np.ndarray:
    """(..., entries) to (..., 3, 3). A quaternion or a 6D rotation need not be normalised."""
    if form in ("6d", "6d_rows"):
        first = _unit(values[..., :3])
        third = _unit(np.cross(first, values[..., 3:]))
        return np.stack([first, np.cross(third, first), third], axis=-1 if form == "6d" else -2)
    rows = values.reshape(-1, values.shape[-1])
    if form == "quaternion":
        rotations = Rotation.from_quat(_unit(rows))
    else:
        rotations = Rotation.from_euler("xyz", rows) if form == "euler" else Rotation.from_rotvec(rows)
    return rotations.as_matrix().reshape(*values.shape[:-1], 3, 3)


def from_matrices(matrices: np.ndarray, form: RotationForm, centre: np.ndarray) -> np.ndarray:
    """(..., 3, 3) to (..., entries). Of the ways to write a rotation, the nearest to `centre` (entries,) is taken.

    So values that stay within half a turn of `centre` never jump. A centre of zeros gives angles up to π, and w ≥ 0.
    """
    shape = (*matrices.shape[:-2], -1)
    if form in ("6d", "6d_rows"):
        return (matrices.swapaxes(-1, -2) if form == "6d" else matrices)[..., :2, :].reshape(shape)
    rotations = Rotation.from_matrix(matrices.reshape(-1, 3, 3))
    if form == "quaternion":
        values = rotations.as_quat()
        values *= np.where(values @ (centre if centre.any() else [0, 0, 0, 1]) < 0, -1, 1)[:, None]
    elif form == "euler":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # In gimbal lock, any split between roll and yaw is right.
            values = rotations.as_euler("xyz")
        values += _TURN * np.round((centre - values) / _TURN)
    else:
        values = rotations.as_rotvec()
        angles = np.linalg.norm(values, axis=1)
        axes = values / np.maximum(angles, 1e-12)[:, None]
        values += _TURN * np.round((axes @ centre - angles) / _TURN)[:, None] * axes
    return values.reshape(shape)


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    if lengths.min() < 1e-6:
        raise MohError("a pose has no rotation: its quaternion is zero, or its 6D vectors are zero or parallel")
    return vectors / lengths
