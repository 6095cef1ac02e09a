"""The recorded chunks, cut again with other ratios."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from moh_ros.policy.consensus import Consensus
from moh_ros.report.chunks import RecordedChunk
from moh_ros.report.events import EventCollector

RATIOS = (0.5, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.4, 1.6, 2.0, 3.0)


class ChunkTiming(NamedTuple):
    """Means over consecutive chunks with no hold between them; NaN if there are none.

    `pace` is the steps executed over those due at the model's rate. `extra_seconds` is the time between observations
    minus the chunk's duration. It is negative when inference overlaps execution, and positive when the arm waits.
    """

    per_second: float
    pace: float
    extra_seconds: float


@dataclass(frozen=True)
class RatioEstimate:
    """What one ratio would have given. `shares[k]` is the share of the chunks that get k steps."""

    ratio: float
    mean_steps: float
    per_second: float
    shares: np.ndarray


@dataclass(frozen=True)
class RatioSweep:
    """An estimate for each ratio, from `count` chunks cut under `consensus` to at most `limit` steps."""

    consensus: Consensus
    limit: int
    count: int
    estimates: list[RatioEstimate]


def measure_timing(chunks: Sequence[RecordedChunk], events: EventCollector) -> ChunkTiming:
    breaks = [span.start for span in events.states if span.subject != "running"]
    rows = [
        (
            second.request.stamp - first.request.stamp,
            (second.request.step - first.request.step) * first.step_seconds,
            first.steps * first.step_seconds,
        )
        for first, second in pairwise(chunks)
        if first.request.rollout == second.request.rollout
        and first.request.serial + 1 == second.request.serial
        and first.request.step <= second.request.step
        and first.request.stamp < second.request.stamp
        and bisect(breaks, first.time) == bisect(breaks, second.time)
    ]
    passed, executed, agreed = np.mean(rows, axis=0).tolist() if rows else (math.nan,) * 3
    return ChunkTiming(1 / passed, executed / passed, passed - agreed)


def sweep_ratios(chunks: Sequence[RecordedChunk], events: EventCollector) -> RatioSweep | None:
    """Cuts the chunks at each of `RATIOS`, under the last recorded settings. None without those or any disagreement."""
    horizons, last = events.info.horizons, events.info.consensus
    if not horizons or last is None:
        return None
    known = [(chunk, values) for chunk in chunks if (values := chunk.disagreement) is not None]
    known = [(chunk, values) for chunk, values in known if len(values) == max(horizons)]
    if not known:
        return None
    consensus = last.model_copy(update={"fixed_steps": 0})
    limit, extra_seconds = consensus.max_steps(horizons), np.nan_to_num(measure_timing(chunks, events).extra_seconds)
    step_seconds, latency_ms = np.array([(chunk.step_seconds, chunk.latency_ms) for chunk, _ in known]).T
    estimates = []
    for ratio in sorted({*RATIOS, last.ratio}) if consensus.ratio_has_effect(horizons) else ():
        rule = consensus.model_copy(update={"ratio": ratio})
        steps = np.array([rule.cut(values, horizons)[0] for _, values in known])
        period = np.fmax(steps * step_seconds + extra_seconds, np.fmax(latency_ms, 1) / 1e3).mean()
        shares = np.bincount(steps, minlength=limit + 1) / len(steps)
        estimates.append(RatioEstimate(ratio, float(steps.mean()), float(1 / period), shares))
    return RatioSweep(consensus, limit, len(known), estimates)
