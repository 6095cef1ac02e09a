"""Between the training data's values and the network's: pictures, prompt and normalisation."""

from collections.abc import Collection, Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn import functional as F

from moh_ros.backends.base import ModelInputs, ModelOutputs
from moh_ros.embodiment import ActionSpace
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.model.config import ConvStemConfig
from moh_ros.policy.action_spaces import ChainedSpace, DeltaSpace, named_space
from moh_ros.policy.bundle import Bundle
from moh_ros.policy.manifest import Manifest, Resize
from moh_ros.policy.prompt import PromptTokenizer
from moh_ros.policy.runner import Chunk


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
    """The innermost action space: a manifest's statistics. It takes padded actions, and gives unpadded values."""

    def __init__(self, manifest: Manifest) -> None:
        self._state_centre, self._state_scale = np.array(manifest.state.centre[0]), np.array(manifest.state.scale[0])
        self._centre, self._scale = np.array(manifest.actions.centre), np.array(manifest.actions.scale)
        limits = [manifest.state_limits.get(dim, (-np.inf, np.inf)) for dim in range(manifest.state.dims)]
        self._state_low, self._state_high = np.transpose(limits)

    def state(self, measured: np.ndarray) -> np.ndarray:
        return (np.clip(measured, self._state_low, self._state_high) - self._state_centre) / self._state_scale

    def targets(self, actions: np.ndarray, measured: np.ndarray) -> np.ndarray:
        return actions[..., : self._scale.shape[1]] * self._scale + self._centre

    def labels(self, commands: np.ndarray, measured: np.ndarray) -> np.ndarray:
        return (commands - self._centre) / self._scale


def model_space(manifest: Manifest) -> ActionSpace:
    """From absolute values in the units of the training data to the network's normalised ones."""
    convention = named_space(manifest.joint_space, manifest.state.dims, manifest.actions.dims)
    if manifest.relative_rotations and manifest.embodiment:
        from moh_ros.policy.turn_space import TurnSpace  # SciPy is slow to import.

        convention = TurnSpace(manifest.embodiment)
    return ChainedSpace(convention, DeltaSpace(manifest.delta_dims, manifest.actions.dims), Normalizer(manifest))


def zero_pad(values: np.ndarray, size: int) -> NDArray[np.float32]:
    """(..., N) to (..., `size`)."""
    padded = np.zeros((*values.shape[:-1], size), np.float32)
    padded[..., : values.shape[-1]] = values
    return padded


class Processor:
    """Turns an observation into a back end's inputs, and its outputs into a chunk."""

    def __init__(self, bundle: Bundle, masked: Collection[str] = (), seed: int | None = None) -> None:
        self.manifest = manifest = bundle.manifest
        if unknown := set(masked) - set(manifest.cameras):
            raise UnknownNameError("camera", min(unknown), manifest.cameras)
        self.cameras = tuple(name for name in manifest.cameras if name not in masked)
        if not self.cameras or (masked and isinstance(manifest.model.vision, ConvStemConfig)):
            raise MohError(f"this model cannot run without its cameras {', '.join(masked)}")
        self.prompt_tokenizer = PromptTokenizer(manifest, bundle.tokenizer)
        self.random = np.random.default_rng(seed)
        self.space = model_space(manifest)
        self._grippers = list(manifest.grippers)
        self._opening = np.sign(manifest.actions.scale[0])[self._grippers] * list(manifest.grippers.values())

    def encode(
        self, images: Mapping[str, ArrayLike], state: ArrayLike, prompt: str, noise: ArrayLike | None = None
    ) -> ModelInputs:
        config = self.manifest.model
        if unknown := set(images) - set(self.cameras):
            raise UnknownNameError("camera", min(unknown), self.cameras)
        size, resize = config.vision.image_size, self.manifest.resize
        pixels = np.stack([letterbox(_picture(images, name), size, resize) for name in self.cameras])
        normalized = self.space.state(_numbers("state", state, (self.manifest.state.dims,)))
        shape = (config.chunk_steps, config.action_dim)
        sample = self.random.standard_normal(shape) if noise is None else _numbers("noise", noise, shape)
        tokens = self.prompt_tokenizer.tokens(prompt, normalized)
        return ModelInputs(pixels, tokens, zero_pad(normalized, config.action_dim), sample.astype(np.float32))

    def decode(self, outputs: ModelOutputs, state: ArrayLike) -> Chunk:
        """`state` is the (S,) one that `encode` was given."""
        actions = self.space.targets(outputs.actions, np.asarray(state))
        # The centre of a gripper's statistics lies between the values at which its demonstrations were shut and open.
        is_open = (outputs.actions[:, self._grippers] * self._opening > 0).any(1) if self._grippers else None
        return Chunk(actions, outputs.disagreement, outputs.gate_weights, outputs.actions, is_open)


def _picture(images: Mapping[str, ArrayLike], camera: str) -> NDArray[np.uint8]:
    if camera not in images:
        raise MohError(f"there is no frame for the model's camera {camera!r}")
    image = np.asarray(images[camera])
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise MohError(f"camera {camera!r} must give (height, width, 3) uint8 RGB, not {image.shape} {image.dtype}")
    return image


def _numbers(name: str, values: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float64]:
    array = np.asarray(values)
    if array.shape != shape or array.dtype.kind not in "fiu":
        raise MohError(f"the {name} must be numbers of shape {shape}, not {array.shape} {array.dtype}")
    if not np.isfinite(array).all():
        raise MohError(f"the {name} is not finite at {np.argwhere(~np.isfinite(array))[0].tolist()}")
    return array.astype(np.float64)
