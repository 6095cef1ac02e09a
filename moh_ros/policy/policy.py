"""A policy: from raw frames, a state and an instruction to a chunk of actions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from moh_ros.backends.base import BackendConfig, ModelInputs, ModelOutputs
from moh_ros.backends.cache import ArtifactCache
from moh_ros.backends.choice import open_backend
from moh_ros.backends.names import check_names
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.model.config import ConvStemConfig
from moh_ros.policy.bundle import Bundle, load_bundle
from moh_ros.policy.calibration import read_input_ranges
from moh_ros.policy.inputs import Normalizer, letterbox
from moh_ros.policy.prompt import Prompter

SMALL_MODEL_PARAMETERS = 10e6  # Under this, more threads gain little, and take cores from the control loop.


@dataclass(frozen=True)
class Chunk:
    actions: NDArray[np.float64]  # (H, D), absolute, in the units of the training data
    disagreement: NDArray[np.float32]  # (H,)
    gate_weights: NDArray[np.float32]  # (H, horizons), of the last denoising step
    normalized_actions: NDArray[np.float32]  # (H, A), as the model gave them


class Codec:
    """Turns an observation into a back end's inputs, and its outputs into a chunk."""

    def __init__(self, bundle: Bundle, masked: Collection[str] = (), seed: int | None = None) -> None:
        self.manifest = manifest = bundle.manifest
        if unknown := set(masked) - set(manifest.cameras):
            raise UnknownNameError("camera", min(unknown), manifest.cameras)
        self.cameras = tuple(name for name in manifest.cameras if name not in masked)
        if not self.cameras or (masked and isinstance(manifest.model.vision, ConvStemConfig)):
            raise MohError(f"this model cannot run without its cameras {', '.join(masked)}")
        self.prompter = Prompter(manifest, bundle.tokenizer)
        self.random = np.random.default_rng(seed)
        self._normalizer = Normalizer(manifest)

    def encode(
        self, images: Mapping[str, ArrayLike], state: ArrayLike, prompt: str, noise: ArrayLike | None = None
    ) -> ModelInputs:
        config = self.manifest.model
        if unknown := set(images) - set(self.cameras):
            raise UnknownNameError("camera", min(unknown), self.cameras)
        size, resize = config.vision.image_size, self.manifest.resize
        pixels = np.stack([letterbox(_picture(images, name), size, resize) for name in self.cameras])
        normalized = self._normalizer.state(_numbers("state", state, (self.manifest.state.dims,)))
        shape = (config.chunk_steps, config.action_dim)
        sample = self.random.standard_normal(shape) if noise is None else _numbers("noise", noise, shape)
        tokens = self.prompter.tokens(prompt, normalized)
        return ModelInputs(pixels, tokens, self._normalizer.pad(normalized), sample.astype(np.float32))

    def decode(self, outputs: ModelOutputs, state: ArrayLike) -> Chunk:
        actions = self._normalizer.restore(outputs.actions, state)
        return Chunk(actions, outputs.disagreement, outputs.gate_weights, outputs.actions)


class Policy:
    """Made by `load_policy`. One thread at a time may call `predict`."""

    def __init__(self, codec: Codec, backend_config: BackendConfig, backend: str) -> None:
        self.codec, self.backend_config = codec, backend_config
        self.manifest, self.cameras, self.horizons = codec.manifest, codec.cameras, codec.manifest.model.horizons
        self.backend = open_backend(backend, backend_config)
        self.backend_name = self.backend.name

    def predict(
        self, images: Mapping[str, ArrayLike], state: ArrayLike, prompt: str, noise: ArrayLike | None = None
    ) -> Chunk:
        """Takes each camera's (height, width, 3) uint8 RGB frame, of any size. `noise` is (H, A); drawn if None."""
        return self.codec.decode(self.backend.run(self.codec.encode(images, state, prompt, noise)), state)

    def check_task(self, instruction: str) -> None:
        """Raises a `MohError` for an instruction that the model cannot take."""
        self.codec.prompter.check(instruction)


def load_policy(
    model: str | Path,
    backend: str = "auto",
    *,
    precision: str = "bf16",
    masked: Collection[str] = (),
    denoising_steps: int | None = None,
    threads: int | None = None,
    seed: int | None = None,
) -> Policy:
    """Loads a bundle by its shipped name or path.

    Args:
        precision: of the products on a GPU. `fp8` needs `moh export --precision fp8` first.
        masked: cameras of the model that the robot lacks.
        denoising_steps: in place of the bundle's. Fewer are faster, and give other actions.
        threads: of the CPU, for this process's torch too. By default, one for a small model and else torch's own.
        seed: of a flow head's noise.
    """
    check_names(backend, precision)
    bundle = load_bundle(model, denoising_steps)
    codec = Codec(bundle, masked, seed)
    if threads is not None:
        torch.set_num_threads(threads)
    policy = Policy(codec, make_backend_config(bundle, len(codec.cameras), precision, threads), backend)
    # Every back end but torch has made its own copy of the layers.
    bundle.copy_to_memory(bundle.model if policy.backend_name == "torch" else bundle.model.embedding)
    return policy


def make_backend_config(
    bundle: Bundle, cameras: int, precision: str = "bf16", threads: int | None = None
) -> BackendConfig:
    cache = ArtifactCache(bundle.folder, bundle.model)
    small = sum(weight.numel() for weight in bundle.model.parameters()) < SMALL_MODEL_PARAMETERS
    ranges = read_input_ranges(bundle) if precision == "fp8" else {}
    return BackendConfig(
        bundle.model, cameras, cache, precision, ranges, threads or (1 if small else torch.get_num_threads())
    )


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
