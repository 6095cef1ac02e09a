"""Between a robot's values and the model's: pictures and normalisation, for training and inference alike."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn import functional as F

from moh_ros.policy import aloha
from moh_ros.policy.manifest import Manifest, Resize


def letterbox(image: NDArray[np.uint8], size: int, resize: Resize = "antialiased") -> NDArray[np.uint8]:
    """Fits an (H, W, 3) picture into a black square: as Pillow's bilinear resize does, or as LeRobot's.

    LeRobot 0.4's border lies as far below black as white lies above. To make room for it, the picture goes into the
    upper half of the grey levels, which the import makes up for in the model's first layer.
    """
    height, width = image.shape[:2]
    if height == width == size and resize != "lerobot_0.4":
        return image
    ratio = max(height, width) / size
    rows, columns = max(1, int(height / ratio)), max(1, int(width / ratio))
    planes = torch.from_numpy(np.require(image, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    if resize == "antialiased":
        resized = F.interpolate(planes, (rows, columns), mode="bilinear", antialias=True)
    else:
        resized = F.interpolate(planes.float(), (rows, columns), mode="bilinear")
        resized = ((resized + 255) / 2 if resize == "lerobot_0.4" else resized).round()
    square = np.zeros((size, size, 3), np.uint8)
    top, left = (size - rows) // 2, (size - columns) // 2
    square[top : top + rows, left : left + columns] = resized[0].permute(1, 2, 0).numpy()
    return square


class Normalizer:
    """Applies a manifest's statistics. Every method takes any leading batch dimensions."""

    def __init__(self, manifest: Manifest) -> None:
        self._size = manifest.model.action_dim
        self._aloha = manifest.joint_space == "pi_aloha"
        self._delta = list(manifest.delta_dims)
        self._state_centre, self._state_scale = np.array(manifest.state.centre[0]), np.array(manifest.state.scale[0])
        self._centre, self._scale = np.array(manifest.actions.centre), np.array(manifest.actions.scale)
        limits = [manifest.state_limits.get(dim, (-np.inf, np.inf)) for dim in range(manifest.state.dims)]
        self._state_low, self._state_high = np.transpose(limits)

    def state(self, state: ArrayLike) -> NDArray[np.float64]:
        """(..., S), normalised but not padded."""
        return (self._seen(state).clip(self._state_low, self._state_high) - self._state_centre) / self._state_scale

    def actions(self, actions: ArrayLike, state: ArrayLike) -> NDArray[np.float64]:
        """Absolute actions (..., H, D), normalised but not padded."""
        actions = aloha.actions_to_model(np.asarray(actions)) if self._aloha else np.asarray(actions)
        return (actions - self._origin(state) - self._centre) / self._scale

    def restore(self, normalized: NDArray[np.floating], state: ArrayLike) -> NDArray[np.float64]:
        """The model's output (..., H, A) to absolute actions (..., H, D)."""
        actions = normalized[..., : self._scale.shape[1]] * self._scale + self._centre + self._origin(state)
        return aloha.actions_to_robot(actions) if self._aloha else actions

    def pad(self, values: NDArray[np.floating]) -> NDArray[np.float32]:
        """Zero-pads the last dimension to the model's."""
        padded = np.zeros((*values.shape[:-1], self._size), np.float32)
        padded[..., : values.shape[-1]] = values
        return padded

    def _seen(self, state: ArrayLike) -> NDArray[np.float64]:
        return aloha.state_to_model(np.asarray(state)) if self._aloha else np.asarray(state)

    def _origin(self, state: ArrayLike) -> NDArray[np.float64]:
        state = self._seen(state)
        origin = np.zeros((*state.shape[:-1], 1, self._scale.shape[1]))
        origin[..., 0, self._delta] = state[..., self._delta]
        return origin
