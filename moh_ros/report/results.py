"""Many bags, grouped by condition, with the ratio replay pooled over them."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from moh_ros.progress import run_all
from moh_ros.report.bag_summary import BagSummary, Exclusion, summarize_bag
from moh_ros.report.bags import find_bags
from moh_ros.report.chunks import RatioSweep, RecordedChunk, sweep_ratios
from moh_ros.report.events import EventCollector, Interval

Key = TypeVar("Key", bound=Hashable)

_MAX_WORKERS, _BAGS_A_WORKER = 4, 15  # Each takes about 80 MB, and as long to start as to read ten bags.
_NAMING = ("model", "task")  # These name a condition by their values alone.


@dataclass(frozen=True)
class ConditionResult:
    """The bags of one condition, also those that do not count."""

    name: str
    bags: list[BagSummary]

    @property
    def counted(self) -> list[BagSummary]:
        return [bag for bag in self.bags if not bag.exclusion]

    @property
    def successes(self) -> list[BagSummary]:
        return [bag for bag in self.counted if bag.result == "success"]

    @property
    def measured(self) -> list[BagSummary]:
        """The whole rollouts, labelled or not. Times and inferences are of these."""
        return [bag for bag in self.bags if bag.ending and bag.exclusion in (None, Exclusion.UNLABELLED)]


@dataclass(frozen=True)
class Results:
    """`bags` are all that were found in `folder`. One that does not tell its condition is in none of `conditions`."""

    folder: Path
    bags: list[BagSummary]
    conditions: list[ConditionResult]


class PooledSweep(NamedTuple):
    """The ratio replay over `bags` bags, which have the model and settings that `name` gives."""

    name: str
    bags: int
    sweep: RatioSweep


def read_results(folder: Path, workers: int = 0) -> Results:
    """Reads every bag at or under `folder`. With `workers` = 0, up to four cores take part."""
    paths = find_bags(folder)
    workers = workers or max(1, min(_MAX_WORKERS, os.cpu_count() or 1, len(paths) // _BAGS_A_WORKER))
    bags = run_all(summarize_bag, paths, "Reading", workers)
    _mark_retried(bags)
    return Results(folder, bags, sorted(_conditions(bags), key=lambda condition: condition.name))


def pool_ratios(bags: Iterable[BagSummary]) -> list[PooledSweep]:
    """One replay for each model and rule. Bags that differ only in task, ratio or `fixed_steps` are pooled."""

    def rule(bag: BagSummary) -> dict[str, str]:
        info = bag.events.info
        last = info.consensus.model_dump(exclude={"ratio", "fixed_steps"}) if info.consensus else {}
        return {"model": info.model, "horizons": str(info.horizons), **{key: str(value) for key, value in last.items()}}

    pools = list(_group((bag for bag in bags if bag.chunks), lambda bag: json.dumps(rule(bag))).values())
    names = _name([rule(pool[0]) for pool in pools], always=("model",))
    sweeps = [(name, len(pool), sweep_ratios(*_concatenate(pool))) for name, pool in zip(names, pools, strict=True)]
    return [PooledSweep(name, count, sweep) for name, count, sweep in sweeps if sweep and sweep.estimates]


def _concatenate(bags: Sequence[BagSummary]) -> tuple[list[RecordedChunk], EventCollector]:
    """The chunks and states of the bags as those of one, with a stop before each."""
    chunks, events, offset = [], EventCollector(), 0.0
    events.info = bags[-1].events.info
    for bag in bags:
        states = [Interval("stopped", "", 0.0), *bag.events.states]
        events.states += [replace(span, start=span.start + offset, end=span.end + offset) for span in states]
        chunks += [replace(chunk, time=chunk.time + offset) for chunk in bag.chunks]
        offset = max(chunks[-1].time, events.states[-1].start) + 1
    return chunks, events


def _mark_retried(bags: Iterable[BagSummary]) -> None:
    """Of the bags of one trial in one folder, only the last counts: whoever ran it again has voided the others."""
    trials = _group(
        bags, lambda bag: (bag.path.parent, bag.trial.number, bag.trial.condition) if bag.trial else bag.path
    )
    for attempts in trials.values():
        *others, kept = sorted(attempts, key=lambda bag: bag.start_ns)
        for bag in others:
            bag.exclusion = Exclusion.RETRIED
            bag.notes.append(f"{kept.path.name} replaces it.")


def _conditions(bags: Iterable[BagSummary]) -> Iterator[ConditionResult]:
    """Bags with other settings never share a row, even under one name."""
    unplaced = (Exclusion.UNREADABLE, Exclusion.NO_ROLLOUT, Exclusion.SEVERAL_ROLLOUTS, Exclusion.DRY_RUN)
    # A bag without an ending may be a trial's, whose condition it would have told at the end.
    known = [bag for bag in bags if bag.exclusion not in unplaced and (bag.ending or not bag.exclusion)]
    for given, named in _group(known, lambda bag: bag.trial.condition if bag.trial else "").items():
        groups = list(_group(named, lambda bag: json.dumps(bag.settings)).values())
        names = _name([group[0].settings for group in groups], always=() if given else _NAMING)
        for name, group in zip(names, groups, strict=True):
            yield ConditionResult(": ".join(filter(None, (given, name))) or "unnamed", group)


def _name(settings: Sequence[dict[str, str]], always: Sequence[str]) -> list[str]:
    """Names each by the settings in which they differ, and by those in `always`."""

    def is_shown(key: str) -> bool:
        return key in always or len({other.get(key) for other in settings}) > 1

    return [
        ", ".join(value if key in _NAMING else f"{key} {value}" for key, value in own.items() if is_shown(key))
        for own in settings
    ]


def _group(bags: Iterable[BagSummary], key: Callable[[BagSummary], Key]) -> dict[Key, list[BagSummary]]:
    groups = defaultdict(list)
    for bag in bags:
        groups[key(bag)].append(bag)
    return groups
