"""Normalisation, measured on the training episodes."""

import logging

import numpy as np

from moh_ros.policy.inputs import Normalizer
from moh_ros.policy.manifest import Manifest, Scaling
from moh_ros.policy.spread import narrow_dimensions
from moh_ros.training.dataset import Dataset

_SAMPLES = 20_000
# A dimension that barely moves would be scaled up into noise, and the least offset on the day into a huge input.
# So no scale is under these, nor under a share of the livelier dimensions' scales.
_STATE_FLOOR, _ACTION_FLOOR, _SHARE = 0.01, 0.001, 0.02
_log = logging.getLogger(__name__)


def report_still_dimensions(dataset: Dataset) -> None:
    """Names what the demonstrations teach nothing about, which is often a dead sensor or a wrong unit."""
    embodiment = dataset.layout.embodiment
    for kind, values in (("state", dataset.states), ("actions", dataset.actions)):
        names = [f"entry {index}" for index in range(values.shape[1])]
        if embodiment:
            names = [f"the {dimension.quantity} of {dimension.joint}" for dimension in getattr(embodiment, kind)]
        if still := [names[index] for index in narrow_dimensions(values.std(0, dtype=float))]:
            _log.warning("Almost no spread in the %s, so the model learns one value for: %s", kind, ", ".join(still))


def with_statistics(manifest: Manifest, dataset: Dataset, steps: np.ndarray) -> Manifest:
    """Replaces the identity statistics of `manifest` with those of `steps`, of the kind that its model expects.

    That is the 1st and 99th percentile for π0.5 and the mean and deviation for others; for each step of the chunk
    where the model has an embedding of the step, since a near action is much closer to the state than a far one.
    """
    config = manifest.model
    if len(steps) > _SAMPLES:
        steps = np.random.default_rng(0).choice(steps, _SAMPLES, replace=False)
    states = dataset.states[steps]
    actions = Normalizer(manifest).actions(dataset.chunks(steps, config.chunk_steps)[0], states)
    if not config.step_embedding:
        actions = actions.reshape(-1, actions.shape[-1])
    quantiles = config.adaptive and not config.step_embedding
    scalings = {
        "state": _scaling(states, quantiles, _STATE_FLOOR),
        "actions": _scaling(actions, quantiles, _ACTION_FLOOR),
    }
    return manifest.model_copy(update=scalings)


def _scaling(values: np.ndarray, quantiles: bool, floor: float) -> Scaling:
    centre, scale = values.mean(0, dtype=float), values.std(0, dtype=float)
    if quantiles:
        low, high = np.quantile(values, [0.01, 0.99], axis=0)
        centre, scale = (low + high) / 2, np.maximum((high - low) / 2, scale)  # A rare motion hides from percentiles.
    lively = np.quantile(scale, 0.75, axis=-1, keepdims=True, method="lower")
    return Scaling.of(centre, np.maximum(scale, np.maximum(floor, _SHARE * lively)))
