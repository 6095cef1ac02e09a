"""The plots, as Plotly's JSON. Plotly reads tags in its labels, so recorded text is escaped on its way in.

Colours are the variables of page.css, which page.js resolves for the light or the dark theme.
"""

from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from moh_ros.report.chunks import RatioSweep, RecordedChunk
from moh_ros.report.downsampling import min_max_decimate, rounded
from moh_ros.report.joints import JointHistory
from moh_ros.report.reading import RecordedRun

Json = dict[str, Any]

INK, BLUE, ORANGE, GREY, VIOLET = (f"var(--{name})" for name in ("ink", "blue", "orange", "grey", "violet"))
_AGREEMENT = [[0, "var(--blue-soft)"], [0.4999, "var(--blue-pale)"], [0.5, "var(--orange-pale)"], [1, ORANGE]]
_WEIGHT = [[0, "var(--violet-pale)"], [1, VIOLET]]
_AXIS = {
    "gridcolor": "var(--well)",
    "zeroline": False,
    "ticks": "outside",
    "ticklen": 3,
    "tickcolor": "var(--card)",
    "fixedrange": True,
}
_DOTS, _MAX_DOTS = {"mode": "markers", "marker": {"size": 4}}, 600
_MIN_RANGE = 0.02  # Of a joint's range, so that the noise of one at rest does not look like motion.


class Subplot(NamedTuple):
    """One row of the timeline. `height` is in pixels, `axis` is its y axis, and a `heading` opens a section."""

    label: str
    height: int
    traces: list[Json]
    axis: Json
    heading: str = ""


def timeline(run: RecordedRun, shown: Sequence[RecordedChunk]) -> Json:
    """The chunks, latencies and joints over one time axis. `shown` are the chunks that get a column."""
    rows = [*_chunk_rows(run, shown), *(_joint_row(run, joint) for joint in run.joints)]
    gaps = [34 if row.heading else 10 for row in rows]
    height = top = sum(row.height for row in rows) + sum(gaps)
    layout = _layout(height + 48, l=116, r=10, t=24, b=24)
    layout["xaxis"] = _AXIS | {"range": [0, run.seconds], "anchor": "free", "ticksuffix": " s"}
    layout["xaxis"] |= {"hoverformat": ".2f", "minallowed": 0, "maxallowed": run.seconds, "showspikes": False}
    layout["xaxis2"] = layout["xaxis"] | {"matches": "x", "overlaying": "x", "side": "top", "position": 1}
    layout |= {"hovermode": "x unified", "annotations": [], "yaxis": {"visible": False, "fixedrange": True}}
    traces: list[Json] = [{}, {"xaxis": "x2"}]  # Empty, for the two rulers.
    for number, (row, gap) in enumerate(zip(rows, gaps, strict=True), start=2):
        top -= gap
        layout[f"yaxis{number}"] = _AXIS | {"domain": [(top - row.height) / height, top / height]} | row.axis
        traces += [trace | {"yaxis": f"y{number}"} for trace in row.traces]
        place = {"xref": "paper", "yref": "paper", "x": 0, "xanchor": "left", "align": "left", "showarrow": False}
        label = {"text": row.label, "y": (top - row.height / 2) / height, "yanchor": "middle", "xshift": -116}
        heading = {"text": row.heading, "y": top / height, "yanchor": "bottom", "yshift": 2}
        layout["annotations"] += [place | text for text in (label, heading) if text["text"]]
        top -= row.height
    return {"data": traces, "layout": layout}


def gate(run: RecordedRun) -> Json | None:
    """The mean weight of each horizon at each step."""
    if not (weights := [values for values in _gate_weights(run.chunks) if values is not None]):
        return None
    mean = np.mean(weights, axis=0)
    horizons = _horizon_names(run, mean.shape[1])
    trace = _heatmap(np.where(mean > 0, mean, np.nan).T, _WEIGHT, "step %{x}, horizon %{y}: %{z:.0%}")
    trace |= {"x0": 1, "y": horizons, "xgap": 1, "ygap": 1, "zmin": 0, "zmax": min(1, 3 / len(horizons))}
    trace |= {"showscale": True, "colorbar": {"thickness": 8, "outlinewidth": 0, "tickformat": ".0%"}}
    axes = {"xaxis": _axis("step of the chunk", showgrid=False), "yaxis": _axis("horizon", type="category")}
    axes["yaxis"]["showgrid"] = False
    return {"data": [trace], "layout": _layout(300, l=46, r=10, t=8, b=40) | axes}


def ratios(sweep: RatioSweep) -> Json:
    """How the lengths of the chunks are distributed at each ratio."""
    names = [f"{estimate.ratio:.10g}" for estimate in sweep.estimates]
    first = sweep.consensus.min_steps
    shares = np.array([estimate.shares[first:] for estimate in sweep.estimates]).T
    hover = "ratio %{x}: %{z:.0%} of the chunks have %{y} steps"
    spread = _heatmap(np.where(shares > 0, shares, np.nan), [[0, "var(--blue-pale)"], [1, BLUE]], hover)
    spread |= {"x": names, "y0": first, "xgap": 2, "ygap": 1, "zmin": 0}
    mean = {"x": names, "y": rounded([estimate.mean_steps for estimate in sweep.estimates]), "mode": "lines+markers"}
    mean |= {"line": {"color": INK, "width": 1.5}, "hovertemplate": "mean %{y:.1f}<extra></extra>"}
    axes = {"xaxis": _axis("ratio", type="category", showgrid=False), "yaxis": _axis("steps a chunk", showgrid=False)}
    return {"data": [spread, mean], "layout": _layout(340, l=46, r=10, t=8, b=40) | axes}


def _chunk_rows(run: RecordedRun, shown: Sequence[RecordedChunk]) -> Iterator[Subplot]:
    if not shown:
        return
    edges, columns = _columns(shown, run.seconds)
    depth = max(max(chunk.limit, chunk.steps) for chunk in shown) + 3
    levels = np.full((depth, len(columns)), np.nan)
    for index, chunk in enumerate(columns):
        if chunk and chunk.scores is not None and chunk.threshold > 0:
            levels[: len(chunk.scores), index] = chunk.scores[:depth] / chunk.threshold
    cells = _heatmap(levels, _AGREEMENT, "step %{y}: %{z:.2f} × the threshold")
    cells |= {"x": edges, "y0": 1, "zmin": 0, "zmax": 2}
    steps = [chunk.steps + 0.5 if chunk else None for chunk in (*columns, columns[-1])]
    # A line that ends at a gap needs one more corner, to cover its last column.
    corners = [(x, y) for at, (x, now) in enumerate(zip(edges, steps, strict=True)) for y in (steps[at - 1], now)][1:]
    cut = {"x": [x for x, _ in corners], "y": [y for _, y in corners], "mode": "lines", "hoverinfo": "skip"}
    cut["line"] = {"color": INK, "width": 1.5}
    key = f"score {_key('■', 'var(--blue-soft)', 'under')} {_key('■', ORANGE, 'over the threshold')}"
    heading = f"<b>Chunks</b>   {key if np.isfinite(levels).any() else ''} {_key('━', INK, 'the cut')}"
    yield Subplot("step", 150, [cells, cut], {"range": [0.5, depth + 0.5], "showgrid": False}, heading)

    weights = _gate_weights(columns)
    if counts := [values.shape[1] for values in weights if values is not None]:
        shares = np.full((counts[0], len(columns)), np.nan)
        for index, values in enumerate(weights):
            if values is not None:
                shares[:, index] = values[0]
        cells = _heatmap(shares, _WEIGHT, "horizon %{y}: %{z:.1%}") | {"x": edges, "y": _horizon_names(run, counts[0])}
        heading = f"<b>Gate weights</b>   of step 1, which every horizon reaches {_gate_key(rounded(shares))}"
        yield Subplot("horizon", 70, [cells], {"type": "category", "nticks": 5, "showgrid": False}, heading)

    times, traces, keys = np.array([chunk.time for chunk in run.chunks]), [], []
    for field, name, colour in (
        ("age_ms", "frame to chunk", GREY),
        ("latency_ms", "observation to chunk", BLUE),
        ("model_ms", "model", ORANGE),
    ):
        values = np.array([getattr(chunk, field) for chunk in run.chunks])
        if np.isfinite(values).any():
            traces.append(_line(name, *min_max_decimate(times, values, _MAX_DOTS), colour, 2) | _DOTS)
            keys.append(_key("●", colour, name))
    if traces:
        yield Subplot("ms", 80, traces, {"rangemode": "tozero", "nticks": 4}, f"<b>Latency</b>   {' '.join(keys)}")


def _joint_row(run: RecordedRun, joint: JointHistory) -> Subplot:
    traces = [
        _line(name, *min_max_decimate((line.times_ns - run.start_ns) / 1e9, line.positions), colour, 5)
        for name, line, colour in (("commanded", joint.commanded, ORANGE), ("measured", joint.measured, BLUE))
    ]
    traces[0]["line"] |= {
        "width": 3.5,
        "color": "var(--orange-soft)",
    }  # Wide, so that it shows beside a joint that follows.
    axis: Json = {"nticks": 4}
    limits, values = run.robot.joints[joint.name], np.append(joint.measured.positions, joint.commanded.positions)
    least, values = _MIN_RANGE * (limits.max - limits.min), values[np.isfinite(values)]
    if len(values) and np.ptp(values) < least:
        axis["range"] = rounded((values.min() + values.max()) / 2 + np.array([-0.6, 0.6]) * least, 6)
    heading = f"<b>Joints</b>   in the robot's units {_key('━', ORANGE, 'commanded')} {_key('━', BLUE, 'measured')}"
    name = joint.name if len(joint.name) <= 24 else f"…{joint.name[-23:]}"
    label = "<br>".join(escape(name[at : at + 12], quote=False) for at in range(0, len(name), 12))
    return Subplot(label, 52, traces, axis, heading if joint is run.joints[0] else "")


def _columns(chunks: Sequence[RecordedChunk], end: float) -> tuple[list[float], list[RecordedChunk | None]]:
    """The edges of the heatmap's columns in seconds, and each column's chunk, or None for a pause between chunks."""
    starts = [chunk.time for chunk in chunks]
    usual = float(np.median(np.diff(starts))) if len(starts) > 1 else 0.0
    edges: list[float] = []
    columns: list[RecordedChunk | None] = []
    for chunk, following in zip(chunks, [*starts[1:], end], strict=True):
        length = max(chunk.steps * chunk.step_seconds, usual)
        is_followed = following < chunk.time + 2 * length
        edges += [chunk.time] if is_followed else [chunk.time, chunk.time + length]
        columns += [chunk] if is_followed else [chunk, None]
    return rounded([*edges, end], 4), columns


def _gate_weights(chunks: Sequence[RecordedChunk | None]) -> list[np.ndarray | None]:
    """Each chunk's gate weights (H, horizons), or None if it has none or their shape is not the last chunk's."""
    weights = [chunk.gate_weights if chunk else None for chunk in chunks]
    shape = next((values.shape for values in reversed(weights) if values is not None), None)
    return [values if values is not None and values.shape == shape else None for values in weights]


def _gate_key(shares: list[list[float | None]]) -> str:
    """The ends of the colour scale, with the digits that tell them apart."""
    values = [share for row in shares for share in row if share is not None] or [0.0]
    for digits in (0, 1):
        lowest, highest = (f"{end(values):.{digits}%}" for end in (min, max))
        if lowest != highest:
            return f"{_key('■', 'var(--violet-pale)', lowest)} {_key('■', VIOLET, highest)}"
    return f"(all {lowest})"


def _horizon_names(run: RecordedRun, count: int) -> list[str]:
    horizons = run.events.info.horizons
    return list(map(str, horizons)) if len(horizons) == count else [f"no. {index + 1}" for index in range(count)]


def _line(name: str, times: np.ndarray, values: np.ndarray, colour: str, decimals: int) -> Json:
    line = {"color": colour, "width": 1.25}
    return {"name": name, "x": rounded(times), "y": rounded(values, decimals), "mode": "lines", "line": line}


def _heatmap(values: np.ndarray, colours: list[Any], hover: str) -> Json:
    look = {"type": "heatmap", "colorscale": colours, "showscale": False, "hoverongaps": False}
    return look | {"z": rounded(values), "hovertemplate": f"{hover}<extra></extra>"}


def _key(symbol: str, colour: str, name: str) -> str:
    return f'  <span style="color:{colour}">{symbol}</span> {name}'


def _axis(title: str, **options: Any) -> Json:
    return _AXIS | {"title": {"text": title, "standoff": 6}} | options


def _layout(height: int, **margin: int) -> Json:
    font = {"family": "Inter, system-ui, sans-serif", "size": 11, "color": "var(--faint)"}
    clear = dict.fromkeys(("paper_bgcolor", "plot_bgcolor"), "rgba(0,0,0,0)")
    hover = {"bgcolor": "var(--card)", "bordercolor": GREY, "font": {"color": INK}, "namelength": -1}
    return {"height": height, "margin": margin, "font": font, "showlegend": False, "hoverlabel": hover, **clear}
