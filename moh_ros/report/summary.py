"""The facts and key figures at the top of a page."""

import math
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import NamedTuple

import numpy as np

from moh_ros.control.messages import State
from moh_ros.report.bag_summary import ASSISTED
from moh_ros.report.chunks import measure_timing
from moh_ros.report.downsampling import shorten
from moh_ros.report.events import FAILED
from moh_ros.report.reading import RecordedRun

_YEAR_2000 = 946684800  # An earlier time is simulated.


class KeyFigure(NamedTuple):
    label: str
    value: str
    detail: str


class EndingLine(NamedTuple):
    """`time` is in seconds of the bag. It has `failed` if it is a fault or an emergency stop."""

    title: str
    time: float
    reason: str
    failed: bool


def endings(run: RecordedRun) -> list[EndingLine]:
    """How the last rollout ended, after the latest few of the bag's other faults and emergency stops."""
    last = run.events.endings[-1:]
    failures = [span for span in run.events.holds if span.subject in FAILED and span not in last]
    lines, result = [], run.rollout.ending
    for span in sorted([*failures[-2:], *last], key=lambda span: span.start):
        name, reason = span.subject.replace("_", " "), span.reason
        if span.subject not in FAILED and result and result.reason != reason:  # The streamer is not told why it stops.
            reason = f"{result.outcome}, {shorten(result.reason)}".removesuffix(", ")
        lines.append(EndingLine(name.capitalize(), span.start, reason * (reason != name), span.subject in FAILED))
    return lines


def facts(run: RecordedRun) -> dict[str, str]:
    info, start = run.events.info, run.start_ns // 10**9
    horizons = [*info.horizons[:2], "…", info.horizons[-1]] if _is_evenly_spaced(info.horizons) else info.horizons
    trial = run.rollout.ending and run.rollout.ending.trial
    known = {
        "bag": run.name,
        "recorded": start > _YEAR_2000 and f"{datetime.fromtimestamp(start, timezone.utc):%Y-%m-%d %H:%M:%S} UTC",
        "trial": trial and f"{trial.number}, {trial.condition}",
        "label": run.rollout.label,
        "source": info.source,
        "robot": run.robot.name,
        "model": info.model,
        "back end": info.backend,
        "horizons": ", ".join(map(str, horizons)),
        "step rate": run.chunks and f"{run.chunks[0].rate_hz:g} Hz",
        "consensus": _describe_consensus(run),
    }
    return {name: shorten(value, 200) for name, value in known.items() if value}


def outcomes(run: RecordedRun) -> dict[str, int]:
    """How often each outcome was published. A label replaces that of a single rollout."""
    if run.rollout.takeovers and run.rollout.verdict == "success" and len(run.events.outcomes) <= 1:
        return {ASSISTED: 1}
    if run.rollout.label and len(run.events.outcomes) <= 1:
        return {run.rollout.label: 1}
    return dict(Counter(run.events.outcomes).most_common(5))


def figures(run: RecordedRun) -> Iterator[KeyFigure]:
    chunks, holds = run.chunks, run.events.holds
    yield KeyFigure("Duration", f"{run.seconds:.1f} s", f"{len(chunks) or 'no'} chunk{'s' * (len(chunks) != 1)}")
    if steps := [chunk.steps for chunk in chunks]:
        yield KeyFigure("Steps a chunk", f"{np.mean(steps):.1f}", f"from {min(steps)} to {max(steps)}")
    timing = measure_timing(chunks, run.events)
    if math.isfinite(timing.per_second):
        yield KeyFigure("Inferences", f"{timing.per_second:.1f} /s", "while running")
        yield KeyFigure("Pace", f"{timing.pace:.0%}", "of the steps due")
    if latencies := [chunk.latency_ms for chunk in chunks if math.isfinite(chunk.latency_ms)]:
        yield KeyFigure("Latency", f"{np.median(latencies):.1f} ms", f"median; worst {max(latencies):.0f}")
    if run.events.states:
        yield KeyFigure("Holds", str(len(holds)), f"{sum(span.end - span.start for span in holds):.2f} s in all")
    if takeovers := len(run.rollout.takeovers):
        seconds = sum(span.end - span.start for span in run.events.states if span.subject == State.TAKEOVER.value)
        yield KeyFigure("Takeovers", str(takeovers), f"{seconds:.1f} s in all")
    if errors := [(joint.error, joint.name) for joint in run.joints if math.isfinite(joint.error)]:
        yield KeyFigure("Following error", f"{max(errors)[0]:.3f}", f"at worst, on {shorten(max(errors)[1], 40)}")


def _describe_consensus(run: RecordedRun) -> str:
    if (last := run.events.info.consensus) is None:
        return ""
    rule = "" if last.rule == "paper" else f"{last.rule} rule, "
    text = f"{rule}ratio {last.ratio:g}, min_steps {last.min_steps}"
    text = f"fixed_steps {last.fixed_steps}" if last.fixed_steps else text
    return text + " at the end" * any(change.name.startswith("consensus.") for change in run.events.changes)


def _is_evenly_spaced(numbers: tuple[int, ...]) -> bool:
    return len(numbers) > 4 and len(set(np.diff(numbers))) == 1
