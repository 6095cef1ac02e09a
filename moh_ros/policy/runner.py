"""The one way from an observation to the steps to execute, for the node, evaluation and serving. Needs no torch."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from moh_ros.convention import mirror
from moh_ros.embodiment import ActionSpace
from moh_ros.errors import ChunkEndedError, MohError
from moh_ros.policy.consensus import Consensus

EarlierInputs = tuple[Mapping[str, ArrayLike], ArrayLike]  # The frames and the state of a step before the present.


class NonFiniteActionsError(MohError):
    """A policy gave NaN or infinity."""


@dataclass(frozen=True)
class Chunk:
    actions: NDArray[np.float64]  # (H, D), absolute, in the units of the training data
    disagreement: NDArray[np.float32]  # (H,)
    gate_weights: NDArray[np.float32]  # (H, horizons), of the last denoising step
    normalized_actions: NDArray[np.float32]  # (H, A), as the model gave them
    is_open: NDArray[np.bool_] | None = None  # (H,), whether any gripper is; None if the policy knows of none


class ChunkPolicy(Protocol):
    """Whatever predicts chunks. One without Mixture of Horizons has a single horizon, and zero disagreement."""

    horizons: tuple[int, ...]
    noise_shape: tuple[int, int]
    backend_name: str

    def predict(
        self, images: Mapping[str, ArrayLike], state: ArrayLike, prompt: str, noise: ArrayLike | None = None
    ) -> Chunk:
        """Takes each camera's (height, width, 3) uint8 RGB frame and an (S,) state. `noise` is drawn if None."""


class MultiStepPolicy(Protocol):
    """A `ChunkPolicy` that also sees the steps before the present one, the oldest first."""

    def predict(
        self,
        images: Mapping[str, ArrayLike],
        state: ArrayLike,
        prompt: str,
        noise: ArrayLike | None,
        earlier: Sequence[EarlierInputs],
    ) -> Chunk: ...


class InferenceResult(NamedTuple):
    chunk: Chunk
    targets: np.ndarray  # A row for each step to execute, on the action space's outer side.
    scores: np.ndarray  # (H,), by the consensus rule.
    threshold: float  # Of the scores.
    model_seconds: float
    ended: str = ""  # Why there are fewer `targets` than agreed steps, if there are.


@dataclass(frozen=True)
class PolicyRunner:
    policy: ChunkPolicy
    space: ActionSpace
    mirrored: bool = False  # The model knows its pictures with left and right swapped.

    def infer(
        self,
        images: Mapping[str, ArrayLike],
        measured: np.ndarray,
        instruction: str,
        consensus: Consensus,
        noise: ArrayLike | None = None,
        earlier: Sequence[tuple[Mapping[str, ArrayLike], np.ndarray]] = (),
    ) -> InferenceResult:
        """Predicts a chunk, cuts it, and converts the agreed steps. `measured` is as `space.state` takes it.

        `earlier` has the `images` and `measured` of the steps before, for a `MultiStepPolicy`. Raises
        `ChunkEndedError` if not even the first step can be executed.
        """
        start = time.perf_counter()
        images = mirror(images) if self.mirrored else images
        inputs = images, self.space.state(measured), instruction, noise
        history = [(frames, self.space.state(joints)) for frames, joints in earlier]
        chunk = (
            cast(MultiStepPolicy, self.policy).predict(*inputs, history) if history else self.policy.predict(*inputs)
        )
        seconds = time.perf_counter() - start
        if not np.isfinite(chunk.actions).all():
            raise NonFiniteActionsError(
                "the model's actions are not finite; is the state in the units of its training data?"
            )
        scores = consensus.score(chunk.disagreement, chunk.is_open)
        steps, threshold = consensus.cut(scores, self.policy.horizons)
        try:
            targets, ended = self.space.targets(chunk.actions[:steps], measured), ""
        except ChunkEndedError as error:
            if not len(error.targets):
                raise
            targets, ended = error.targets, str(error)
        return InferenceResult(chunk, targets, scores, threshold, seconds, ended)
