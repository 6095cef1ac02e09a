"""The results of many bags as rows: for the page, for CSV files and for a terminal."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from moh_ros.intervals import wilson
from moh_ros.report.bag_summary import ASSISTED, BagSummary
from moh_ros.report.results import ConditionResult, PooledSweep, Results, read_results

_FORMULA = re.compile(r"^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class ConditionRow(NamedTuple):
    """Rates are fractions, with the ends of their 95% interval. None is a figure with nothing to measure it on."""

    condition: str
    successes: int
    trials: int
    success_rate: float | None
    rate_low: float | None
    rate_high: float | None
    not_counted: int
    median_success_seconds: float | None
    mean_seconds: float | None
    mean_inferences: float | None
    mean_steps: float | None
    median_latency_ms: float | None
    outcomes: str
    settings: str
    assisted: int  # Successes with a takeover, which count as failures of the policy.
    takeovers: int


class BagRow(NamedTuple):
    """`result` is `success`, `failure`, `assisted`, or why the bag is not counted."""

    bag: str
    condition: str
    trial: int | None
    result: str
    label: str
    outcome: str
    reason: str
    seconds: float | None
    takeovers: int
    inferences: int | None
    mean_steps: float | None
    median_latency_ms: float | None
    task: str
    model: str
    notes: str


class RatioRow(NamedTuple):
    model: str
    bags: int
    chunks: int
    ratio: float
    mean_steps: float
    inferences_per_second: float


def condition_rows(results: Results) -> list[ConditionRow]:
    return list(map(_condition_row, results.conditions))


def bag_rows(results: Results) -> list[BagRow]:
    conditions = {bag.path: condition.name for condition in results.conditions for bag in condition.bags}
    return [
        BagRow(
            bag.path.name if bag.path == results.folder else str(bag.path.relative_to(results.folder)),
            conditions.get(bag.path, ""),
            bag.trial.number if bag.trial else None,
            bag.result,
            bag.label,
            bag.ending.outcome if bag.ending else "",
            bag.ending.reason if bag.ending else "",
            bag.ending.seconds if bag.ending else None,
            bag.takeovers,
            len(bag.chunks) if bag.ending else None,
            *_chunk_figures([bag]),
            bag.settings.get("task", ""),
            bag.settings.get("model", ""),
            " ".join(bag.notes),
        )
        for bag in results.bags
    ]


def ratio_rows(pools: Iterable[PooledSweep]) -> list[RatioRow]:
    return [
        RatioRow(name, bags, sweep.count, estimate.ratio, estimate.mean_steps, estimate.per_second)
        for name, bags, sweep in pools
        for estimate in sweep.estimates
    ]


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front.

    All text is quoted, since a spreadsheet that splits at semicolons would else find a new cell within it.
    """

    def cell(value: object) -> object:
        if isinstance(value, str):
            return _FORMULA.sub("'", value.replace("\0", ""))
        return round(value, 4) if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text).writerow(header)
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def print_results(results: Results | Path) -> None:
    """Prints the table by condition, and names each bag that does not count. A folder's bags are read first."""
    results = read_results(results) if isinstance(results, Path) else results
    numbers = (
        Column(name, justify="right") for name in ("Success", "Rate", "95%", "Not counted", "Time, s", "Inferences")
    )
    table = Table(Column("Condition", overflow="fold"), *numbers, box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for row in (rows := condition_rows(results)):
        table.add_row(
            _plain(row.condition),
            f"{row.successes}/{row.trials}",
            format_number(row.success_rate, ".0%"),
            format_interval(row),
            str(row.not_counted),
            format_number(row.mean_seconds),
            format_number(row.mean_inferences),
        )
    console = Console(width=None if Console().is_terminal else 1000)
    console.print(table)
    for row in filter(lambda row: row.takeovers, rows):
        console.print(_plain(f"{row.condition}: {describe_help(row)}"), soft_wrap=True)
    for bag, listed in zip(results.bags, bag_rows(results), strict=True):
        if bag.exclusion:
            console.print(_plain(f"Not counted, {bag.result}: {listed.bag}  {listed.notes}".rstrip()), soft_wrap=True)


def format_number(value: float | None, style: str = ".1f") -> str:
    return "–" if value is None else format(value, style)


def format_interval(row: ConditionRow) -> str:
    return "–" if row.rate_low is None else f"{100 * row.rate_low:.0f}–{row.rate_high:.0%}"


def describe_help(row: ConditionRow) -> str:
    return f"{row.takeovers} takeover{'s' * (row.takeovers != 1)}; {row.assisted} more succeeded with that help"


def tally(words: Iterable[str]) -> str:
    """As `7 success, 2 fault`, the commonest first."""
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def _condition_row(condition: ConditionResult) -> ConditionRow:
    successes, trials, measured = len(condition.successes), len(condition.counted), condition.measured
    low, high = wilson(successes, trials) if trials else (None, None)
    return ConditionRow(
        condition.name,
        successes,
        trials,
        successes / trials if trials else None,
        low,
        high,
        len(condition.bags) - trials,
        _average(median, (bag.ending.seconds for bag in condition.successes if bag.ending)),
        _average(fmean, (bag.ending.seconds for bag in measured if bag.ending)),
        _average(fmean, (len(bag.chunks) for bag in measured if bag.chunks)),
        *_chunk_figures(measured),
        tally(bag.ending.outcome for bag in measured if bag.ending),
        ", ".join(f"{name} {value}" for name, value in condition.bags[0].settings.items()),
        sum(bag.result == ASSISTED for bag in condition.counted),
        sum(bag.takeovers for bag in condition.counted),
    )


def _chunk_figures(bags: Iterable[BagSummary]) -> tuple[float | None, float | None]:
    """The mean steps of a chunk, and the median latency in milliseconds."""
    chunks = [chunk for bag in bags for chunk in bag.chunks]
    return _average(fmean, (chunk.steps for chunk in chunks)), _average(median, (chunk.latency_ms for chunk in chunks))


def _average(kind: Callable[[list[float]], float], values: Iterable[float]) -> float | None:
    known = list(filter(math.isfinite, values))
    return kind(known) if known else None


def _plain(text: str) -> Text:
    """Neither Rich's markup nor a terminal's escape codes act in it."""
    return Text(_CONTROL.sub("?", text))
