"""A policy: from raw frames, a state and an instruction to a chunk of actions."""

from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from numpy.typing import ArrayLike

from moh_ros.backends.base import BackendConfig
from moh_ros.backends.cache import ArtifactCache
from moh_ros.backends.choice import open_backend
from moh_ros.backends.names import check_names
from moh_ros.policy.bundle import Bundle, load_bundle
from moh_ros.policy.calibration import read_input_ranges
from moh_ros.policy.processor import Processor
from moh_ros.policy.runner import Chunk

SMALL_MODEL_PARAMETERS = 10e6  # Under this, more threads gain little, and take cores from the control loop.


class Policy:
    """The `ChunkPolicy` of a bundle, made by `load_policy`. One thread at a time may call `predict`."""

    def __init__(self, processor: Processor, backend_config: BackendConfig, backend: str) -> None:
        self.processor, self.backend_config = processor, backend_config
        self.manifest, self.cameras, config = processor.manifest, processor.cameras, processor.manifest.model
        self.horizons, self.noise_shape = config.horizons, (config.chunk_steps, config.action_dim)
        self.backend = open_backend(backend, backend_config)
        self.backend_name = self.backend.name

    def predict(
        self, images: Mapping[str, ArrayLike], state: ArrayLike, prompt: str, noise: ArrayLike | None = None
    ) -> Chunk:
        """Takes each camera's (height, width, 3) uint8 RGB frame, of any size. `noise` is (H, A); drawn if None."""
        return self.processor.decode(self.backend.run(self.processor.encode(images, state, prompt, noise)), state)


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
        precision: of the matrix multiplications on a GPU. `fp8` needs `moh export --precision fp8` first.
        masked: cameras of the model that the robot lacks.
        denoising_steps: in place of the bundle's. Fewer are faster, and give other actions.
        threads: of the CPU, for this process's torch too. By default, one for a small model and else torch's own.
        seed: of a flow head's noise.
    """
    check_names(backend, precision)
    bundle = load_bundle(model, denoising_steps)
    processor = Processor(bundle, masked, seed)
    if threads is not None:
        torch.set_num_threads(threads)
    policy = Policy(processor, make_backend_config(bundle, len(processor.cameras), precision, threads), backend)
    # Every back end but torch has made its own copy of the layers.
    bundle.copy_to_memory(bundle.model if policy.backend_name == "torch" else bundle.model.embedding)
    return policy


def make_backend_config(
    bundle: Bundle, cameras: int, precision: str = "bf16", threads: int | None = None
) -> BackendConfig:
    cache = ArtifactCache(bundle.folder, bundle.model)
    small = sum(weight.numel() for weight in bundle.model.parameters()) < SMALL_MODEL_PARAMETERS
    ranges = read_input_ranges(bundle) if precision == "fp8" else {}
    threads = threads or (1 if small else torch.get_num_threads())
    return BackendConfig(bundle.model, cameras, cache, precision, ranges, threads)
