"""How well each cut foresees a chunk's error against recorded episodes. It needs no simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from moh_ros.errors import MohError
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.policy import Policy
from moh_ros.sweep.settings import label
from moh_ros.training.dataset import Dataset, evenly_spaced
from moh_ros.training.open_loop import MAX_CHUNKS, predict

_RESAMPLES = 1000


def sweep(policy: Policy, dataset: Dataset, settings: Sequence[Consensus]) -> list[dict[str, Any]]:
    """A row for each of `settings`. Errors are mean absolute ones, in units of the actions' spread.

    A ratio's row also has its `correlation`, by rank, between a chunk's length and its error over all steps, and
    `against`: its error less that of the same lengths given to the chunks at random. Negative is better for both.
    """
    horizon = policy.horizons[-1]
    whole = np.flatnonzero(np.concatenate([np.arange(size, 0, -1) for size in np.diff(dataset.starts)]) >= horizon)
    if not len(whole):
        raise MohError(f"no episode is as long as the model's chunk of {horizon} steps")
    steps = whole[evenly_spaced(len(whole), MAX_CHUNKS)]
    chunks, space, states = predict(policy, dataset, steps), policy.processor.space, dataset.states[steps]
    predicted = space.labels(np.array([chunk.actions for chunk in chunks]), states)
    errors = np.abs(predicted - space.labels(dataset.chunks(steps, horizon)[0], states)).mean(-1)
    totals = errors.cumsum(1)
    rows = []
    for each in settings:
        lengths = np.array([each.cut(each.score(c.disagreement, c.is_open), policy.horizons)[0] for c in chunks])
        executed = totals[np.arange(len(steps)), lengths - 1]
        row = {"setting": label(each), "consensus": each.model_dump(), "mean_steps": round(lengths.mean(), 2)}
        row["error"] = round(executed.sum() / lengths.sum(), 5)
        if np.ptp(lengths):
            gains = (executed - totals[:, lengths - 1].mean(1)) / lengths.mean()
            row["correlation"] = round(_rank_correlation(lengths, totals[:, -1]), 2)
            row["against"] = _mean_with_interval(gains, dataset.episodes_of(steps))
        rows.append(row)
    return rows


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    from scipy.stats import spearmanr

    return float(spearmanr(first, second)[0])


def _mean_with_interval(values: np.ndarray, episodes: np.ndarray) -> dict[str, Any]:
    """The 95% interval comes from resampling whole episodes, since the chunks of one are much alike."""
    _, groups = np.unique(episodes, return_inverse=True)
    sums, counts = np.bincount(groups, values), np.bincount(groups)
    drawn = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))
    interval = np.quantile(sums[drawn].sum(1) / counts[drawn].sum(1), [0.025, 0.975]).round(5).tolist()
    return {"difference": round(values.mean(), 5), "interval": interval if len(sums) > 1 else None}
