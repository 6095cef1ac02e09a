"""Normalisation, measured on the training episodes."""

import logging
from collections.abc import Iterable

import numpy as np

from moh_ros.policy.manifest import Manifest, Scaling
from moh_ros.policy.processor import model_space
from moh_ros.policy.spread import narrow_dimensions
from moh_ros.training.dataset import Dataset

_SAMPLES = 20_000
_FAR = 10.0  # In normalised units.
# A dimension that barely moves would be scaled up into noise, and the least offset on the day into a huge input.
# So no scale is under these, nor under a share of the livelier dimensions' scales.
_STATE_FLOOR, _ACTION_FLOOR, _SHARE = 0.01, 0.001, 0.02
_log = logging.getLogger(__name__)


def report_still_dimensions(dataset: Dataset) -> None:
    """Names what the demonstrations teach nothing about, which is often a dead sensor or a wrong unit."""
    spreads = (values.std(0, dtype=float) for values in (dataset.states, dataset.actions))
    if still := _names(dataset, *map(narrow_dimensions, spreads)):
        _log.warning("Almost no spread in %s, so the model will know only one value of each", still)


def outlying_dimensions(manifest: Manifest, dataset: Dataset) -> str:
    """Names those whose values lie far outside the model's statistics; empty if none do."""
    steps, space = _sample(np.arange(len(dataset))), model_space(manifest)
    states = dataset.states[steps]
    actions = space.labels(dataset.chunks(steps, manifest.model.chunk_steps)[0], states)
    tables = (space.state(states), actions.reshape(-1, actions.shape[-1]))
    return _names(dataset, *(np.flatnonzero(np.quantile(np.abs(table), 0.95, axis=0) > _FAR) for table in tables))


def _names(dataset: Dataset, state_dims: Iterable[int], action_dims: Iterable[int]) -> str:
    if (body := dataset.layout.embodiment) is None:
        return ", ".join([*(f"state entry {i}" for i in state_dims), *(f"action {i}" for i in action_dims)])
    dimensions = dict.fromkeys([*(body.state[i] for i in state_dims), *(body.actions[i] for i in action_dims)])
    return ", ".join(d.joint if d.quantity == "position" else f"{d.joint}:{d.quantity}" for d in dimensions)


def _sample(steps: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).choice(steps, _SAMPLES, replace=False) if len(steps) > _SAMPLES else steps


def with_statistics(manifest: Manifest, dataset: Dataset, steps: np.ndarray) -> Manifest:
    """Replaces the identity statistics of `manifest` with those of `steps`, of the kind that its model expects.

    That is the 1st and 99th percentile for π0.5 and the mean and deviation for others; for each step of the chunk
    where the model has an embedding of the step, since a near action is much closer to the state than a far one.
    """
    config, steps = manifest.model, _sample(steps)
    states = dataset.states[steps]
    actions = model_space(manifest).labels(dataset.chunks(steps, config.chunk_steps)[0], states)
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
