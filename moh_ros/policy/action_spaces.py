"""The action spaces that a bundle brings with it, between its training data's values and its statistics."""

from collections.abc import Sequence

import numpy as np

from moh_ros.embodiment import ActionSpace


class ChainedSpace:
    """Action spaces in a row, from the outermost in. With none, values stay as they are."""

    def __init__(self, *spaces: ActionSpace) -> None:
        self._spaces = spaces

    def state(self, measured: np.ndarray) -> np.ndarray:
        for space in self._spaces:
            measured = space.state(measured)
        return measured

    def targets(self, actions: np.ndarray, measured: np.ndarray) -> np.ndarray:
        if not self._spaces:
            return actions
        outer, *inner = self._spaces
        return outer.targets(ChainedSpace(*inner).targets(actions, outer.state(measured)), measured)

    def labels(self, commands: np.ndarray, measured: np.ndarray) -> np.ndarray:
        for space in self._spaces:
            commands, measured = space.labels(commands, measured), space.state(measured)
        return commands


class DeltaSpace:
    """The actions at the indices `dims` are relative to the same entries of the state."""

    def __init__(self, dims: Sequence[int], action_dims: int) -> None:
        self._dims, self._action_dims = list(dims), action_dims

    def state(self, measured: np.ndarray) -> np.ndarray:
        return measured

    def targets(self, actions: np.ndarray, measured: np.ndarray) -> np.ndarray:
        return actions + self._origin(measured)

    def labels(self, commands: np.ndarray, measured: np.ndarray) -> np.ndarray:
        return commands - self._origin(measured)

    def _origin(self, measured: np.ndarray) -> np.ndarray:
        origin = np.zeros((*measured.shape[:-1], 1, self._action_dims))
        origin[..., 0, self._dims] = measured[..., self._dims]
        return origin


class AlohaSpace:
    """Between ALOHA's own values and those in which openpi's ALOHA checkpoints were trained.

    Each arm has six joints, then a gripper from 0 (shut) to 1 (open). The models turn shoulders and elbows the other
    way, and think of a gripper as its servo's angle.
    """

    _SIGNS, _GRIPPERS = np.array([1.0, -1, -1, 1, 1, 1, 1] * 2), np.array([6, 13])
    _OPENING = (0.01844, 0.058)  # Metres of a finger, shut and open.
    _LINK, _HORN = 0.036, 0.022  # Metres of the crank that drives the fingers.
    _MODEL_ANGLE = (0.5476, 1.6296)  # The servo's angles at the model's 0 and 1.
    _COMMAND_ANGLE = (-0.6213, 1.491)  # The same at a command's.

    def __init__(self, state_dims: int, action_dims: int) -> None:
        if not state_dims == action_dims == (dims := len(self._SIGNS)):
            raise ValueError(f"ALOHA has {dims} state and action dimensions, not {state_dims} and {action_dims}")
        self._gains, self._offsets, travel = self._SIGNS.copy(), np.zeros(dims), np.ptp(self._COMMAND_ANGLE)
        self._gains[self._GRIPPERS] = 1 / travel  # A model's gripper action is in radians from its own 0.
        self._offsets[self._GRIPPERS] = (self._MODEL_ANGLE[0] - self._COMMAND_ANGLE[0]) / travel

    def state(self, measured: np.ndarray) -> np.ndarray:
        state = measured * self._SIGNS
        opening = self._OPENING[0] + measured[..., self._GRIPPERS] * np.ptp(self._OPENING)
        sine = (opening**2 + self._HORN**2 - self._LINK**2) / (2 * self._HORN * opening)
        state[..., self._GRIPPERS] = (np.arcsin(sine.clip(-1, 1)) - self._MODEL_ANGLE[0]) / np.ptp(self._MODEL_ANGLE)
        return state

    def targets(self, actions: np.ndarray, measured: np.ndarray) -> np.ndarray:
        return actions * self._gains + self._offsets

    def labels(self, commands: np.ndarray, measured: np.ndarray) -> np.ndarray:
        return (commands - self._offsets) / self._gains


def named_space(name: str, state_dims: int, action_dims: int) -> ActionSpace:
    """The space of a manifest's `joint_space`. Raises `ValueError` if the numbers of dimensions do not fit it."""
    return AlohaSpace(state_dims, action_dims) if name == "pi_aloha" else ChainedSpace()
