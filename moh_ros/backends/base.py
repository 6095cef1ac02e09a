"""What every back end is given and what it does, with the plainest one as the reference."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from moh_ros.backends.cache import ArtifactCache
from moh_ros.model.model import MohModel
from moh_ros.model.ops import Ops
from moh_ros.model.sampler import Sampler


class ModelInputs(NamedTuple):
    """One observation in host memory, as the model takes it."""

    pixels: NDArray[np.uint8]  # (cameras, S, S, 3)
    tokens: list[int]
    state: NDArray[np.float32]  # (A,), normalised
    noise: NDArray[np.float32]  # (H, A)


class ModelOutputs(NamedTuple):
    """One chunk in host memory, in arrays that the caller may keep."""

    actions: NDArray[np.float32]  # (H, A), normalised
    disagreement: NDArray[np.float32]  # (H,)
    gate_weights: NDArray[np.float32]  # (H, N)


@dataclass(frozen=True)
class BackendConfig:
    """A model, and all that is fixed about how it is run. Back ends leave `model` as it is."""

    model: MohModel
    cameras: int
    cache: ArtifactCache
    precision: str = "bf16"  # Of the GEMMs on a GPU: bf16 or fp8. A CPU computes in float32.
    input_ranges: Mapping[str, float] = field(default_factory=dict)  # For fp8: each GEMM's largest input, by name.
    threads: int = 1  # Of the CPU.

    @property
    def text_buckets(self) -> tuple[int, ...]:
        """Padded prompt lengths. Each is captured at start, so that no prompt rebuilds anything in mid-run."""
        limit = self.model.config.max_prompt_tokens
        return (*(size for size in (16, 32, 48, 80, 112, 160, 256, 512) if size < limit), limit)

    def embed(self, tokens: list[int]) -> torch.Tensor:
        """The embeddings of L tokens, (L, W) in float32. The large table is little read, and stays on the host."""
        return self.model.embedding(torch.tensor(tokens))


class Backend(Protocol):
    name: str
    precision: str  # float32, bf16 or fp8

    def run(self, inputs: ModelInputs) -> ModelOutputs: ...

    def prefix_cache(self) -> NDArray[np.float32]:
        """The last run's keys and values, (layers, P, 2 * head_dim), with any padding. For the check against torch."""


class TorchBackend:
    """The `torch` back end: float32 on the CPU, against which all others are judged."""

    name = "torch"
    precision = "float32"

    def __init__(self, config: BackendConfig, ops: Ops | None = None) -> None:
        self._config = config
        self._sampler = Sampler(config.model, ops)

    @torch.inference_mode()
    def run(self, inputs: ModelInputs) -> ModelOutputs:
        pixels, state, noise = (torch.tensor(array)[None] for array in (inputs.pixels, inputs.state, inputs.noise))
        text = self._config.embed(inputs.tokens)[None]
        self._prefix = self._sampler.prefix(pixels, text, torch.tensor([len(inputs.tokens)]))
        return ModelOutputs(*(tensor[0].numpy() for tensor in self._sampler.actions(self._prefix, state, noise)))

    def prefix_cache(self) -> NDArray[np.float32]:
        return torch.cat(self._prefix.cache).float().numpy()
