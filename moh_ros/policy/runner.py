"""The one way from an observation to the steps to execute, for the node, evaluation and serving. Needs no torch."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from moh_ros.embodiment import ActionSpace
from moh_ros.errors import MohError
from moh_ros.policy.consensus import Consensus


class NonFiniteActionsError(MohError):
    """A policy gave NaN or infinity."""


@dataclass(frozen=True)
class Chunk:
    actions: NDArray[np.float64]  # (H, D), absolute, in the units of the training data
    disagreement: NDArray[np.float32]  # (H,)
    gate_weights: NDArray[np.float32]  # (H, horizons), of the last denoising step
    normalized_actions: NDArray[np.float32]  # (H, A), as the model gave them


class ChunkPolicy(Protocol):
    """Whatever predicts chunks. One without Mixture of Horizons has a single horizon, and zero disagreement."""

    horizons: tuple[int, ...]
    noise_shape: tuple[int, int]
    backend_name: str

    def predict(
        self, images: Mapping[str, ArrayLike], state: ArrayLike, prompt: str, noise: ArrayLike | None = None
    ) -> Chunk:
        """Takes each camera's (height, width, 3) uint8 RGB frame and an (S,) state. `noise` is drawn if None."""


class InferenceResult(NamedTuple):
    chunk: Chunk
    targets: np.ndarray  # A row for each step to execute, on the action space's outer side.
    threshold: float  # Of the disagreement.
    model_seconds: float


@dataclass(frozen=True)
class PolicyRunner:
    policy: ChunkPolicy
    space: ActionSpace

    def infer(
        self,
        images: Mapping[str, ArrayLike],
        measured: np.ndarray,
        instruction: str,
        consensus: Consensus,
        noise: ArrayLike | None = None,
    ) -> InferenceResult:
        """Predicts a chunk, cuts it, and converts the agreed steps. `measured` is as `space.state` takes it."""
        start = time.perf_counter()
        chunk = self.policy.predict(images, self.space.state(measured), instruction, noise)
        seconds = time.perf_counter() - start
        if not np.isfinite(chunk.actions).all():
            raise NonFiniteActionsError(
                "the model's actions are not finite; is the state in the units of its training data?"
            )
        steps, threshold = consensus.cut(chunk.disagreement, self.policy.horizons)
        return InferenceResult(chunk, self.space.targets(chunk.actions[:steps], measured), threshold, seconds)
