"""The recorded chunks: each joined to the values that were published with it, and cut again with other ratios."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from moh_ros import protocol
from moh_ros.control.messages import Request
from moh_ros.data.bags.reader import Entry
from moh_ros.data.joints import stamp_ns
from moh_ros.errors import MohError
from moh_ros.policy.consensus import Consensus
from moh_ros.report.events import EventCollector

_MAX_GAP = 1.0  # Seconds. Messages further apart than this are not about one chunk.
_NEIGHBOURS = 4

RATIOS = (0.5, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.4, 1.6, 2.0, 3.0)


@dataclass
class RecordedChunk:
    """`time` is in seconds of the bag, and `age_ms` from the newest frame's stamp to the chunk's arrival.

    `limit` is the most steps that the settings allowed, or 0 if unknown. Arrays are (H,) and (H, horizons).
    """

    time: float
    request: Request
    steps: int
    rate_hz: float
    limit: int
    age_ms: float
    rule: str = "paper"
    model_ms: float = math.nan
    latency_ms: float = math.nan
    threshold: float = math.nan
    disagreement: np.ndarray | None = None
    scores: np.ndarray | None = None  # By the consensus rule.
    gate_weights: np.ndarray | None = None

    @property
    def step_seconds(self) -> float:
        return 1 / (self.rate_hz * self.request.speed)


class ChunkCollector:
    def __init__(self, events: EventCollector) -> None:
        self._events = events
        self._chunks: list[RecordedChunk] = []
        self._by_token: dict[Request, dict[str, Any]] = defaultdict(dict)
        self._by_time: dict[str, list[tuple[float, Any]]] = defaultdict(list)

    def add_chunk(self, entry: Entry, now: float) -> None:
        message, info = entry.parse(), self._events.info
        steps, age_ms = protocol.decode_chunk(message), (entry.time_ns - stamp_ns(message)) / 1e6
        limit = info.consensus.max_steps(info.horizons) if info.consensus and info.horizons else 0
        rule = (info.consensus or Consensus()).rule
        self._chunks.append(
            RecordedChunk(now, steps.request, len(steps.values), max(steps.rate_hz, 1e-4), limit, age_ms, rule)
        )

    def add_inference(self, entry: Entry, _: float) -> None:
        message = entry.parse()
        values = {pair.key: pair.value for status in message.status for pair in status.values}
        numbers = {key: float(values[key]) for key in ("model_ms", "latency_ms", "threshold") if key in values}
        self._by_token[protocol.decode_request(message.header)].update(numbers)

    def add_threshold(self, entry: Entry, now: float) -> None:
        self._by_time["threshold"].append((now, float(entry.parse().data)))

    def add_array(self, name: str, dimensions: int, entry: Entry, now: float) -> None:
        message = entry.parse()
        shape = [dimension.size for dimension in message.layout.dim]
        if len(shape) != dimensions or not 0 < math.prod(shape) == len(message.data):
            raise MohError(f"the layout {shape} does not fit its {len(message.data)} values")
        if shape[1:] == [1]:  # One horizon has no gate.
            return
        values = message.data.reshape(shape).astype(np.float32 if name == "gate_weights" else float)
        if token := message.layout.dim[0].label.partition(" ")[2]:
            self._by_token[protocol.parse_token(token)][name] = values
        else:
            self._by_time[name].append((now, values))

    def assemble(self) -> list[RecordedChunk]:
        chunks = self._chunks
        if not chunks:
            return []
        usual_age = float(np.median([chunk.age_ms for chunk in chunks]))
        if chunks[0].age_ms > usual_age + 1e3 * _MAX_GAP and chunks[0].request not in self._by_token:
            chunks = chunks[1:]  # The topic is latched, so this one is from before the recording.
        for chunk in chunks:
            vars(chunk).update(self._by_token.get(chunk.request, {}))
            if not 0 < usual_age < 5e3:  # The camera's clock is not the recorder's.
                chunk.age_ms = math.nan
        if not any("threshold" in values for values in self._by_token.values()):
            times = np.array([chunk.time for chunk in chunks])
            for name, parts in self._by_time.items():
                for part, owner in match_by_time(times, np.array([time for time, _ in parts])).items():
                    setattr(chunks[owner], name, parts[part][1])
        for chunk in chunks:
            if chunk.scores is None and chunk.rule == "paper":  # The topic of the scores need not be recorded then.
                chunk.scores = chunk.disagreement
        return chunks


def match_by_time(owners: np.ndarray, parts: np.ndarray) -> dict[int, int]:
    """Maps indices of `parts` to those of `owners`, both sorted arrival times in seconds. For bags without tokens.

    Order alone fails once a message is lost, and time alone when a stalled recorder gets several at once. So each owner
    finds the index offset to its nearest part, and then uses the median offset of its neighbours.
    """
    if not len(parts):
        return {}
    counts = np.arange(len(owners))
    offsets = np.searchsorted((parts[1:] + parts[:-1]) / 2, owners) - counts
    windows = sliding_window_view(np.pad(offsets, _NEIGHBOURS, "edge"), 2 * _NEIGHBOURS + 1)
    claims = enumerate((counts + np.median(windows, axis=1).astype(int)).tolist())
    pairs = [(abs(parts[part] - owners[owner]), part, owner) for owner, part in claims if 0 <= part < len(parts)]
    return {part: owner for distance, part, owner in sorted(pairs, reverse=True) if distance < _MAX_GAP}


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
    """Cuts the chunks at each of `RATIOS`, under the last recorded settings. None without those or any scores."""
    horizons, last = events.info.horizons, events.info.consensus
    if not horizons or last is None:
        return None
    known = [(chunk, values) for chunk in chunks if (values := chunk.scores) is not None and chunk.rule == last.rule]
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
