"""Puts a run, its plots and Plotly itself into one HTML file."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from moh_ros.control.robot import Robot
from moh_ros.report import plots, summary
from moh_ros.report.chunks import RecordedChunk, sweep_ratios
from moh_ros.report.downsampling import rounded, subsample
from moh_ros.report.output import PAGE_START, check_free, write_file
from moh_ros.report.reading import RecordedRun, read_run

MAX_CHUNKS = 500  # Drawn one by one. The summary and the ratios cover all.
MAX_ROWS = 500  # Of a table.


def write_report(bag: Path, out: Path | None = None, robot: Robot | None = None) -> Path:
    """Write the page of one bag, by default under its name. Only an earlier report is replaced."""
    out = out or Path(f"{bag.resolve().name}.html")
    check_free({out: PAGE_START})
    page = render(read_run(bag, robot))
    check_free({out: PAGE_START})
    write_file(out, page)
    return out


def render(run: RecordedRun) -> str:
    shown, events, sweep = subsample(run.chunks, MAX_CHUNKS), run.events, sweep_ratios(run.chunks, run.events)
    stops = [span for span in events.states if span.subject != "running"]
    data = {
        "seconds": run.seconds,
        "films": [{"spacing": camera.spacing, "frames": camera.frames} for camera in run.thumbnails.values()],
        "chunks": [_chunk(chunk) for chunk in shown],
        "stride": -(-len(run.chunks) // MAX_CHUNKS),
        "count": len(run.chunks),
        "states": [vars(span) for span in (*stops[:-1][: MAX_ROWS - 1], *stops[-1:])],
        "firstStatus": events.states[0].start if events.states else 0,
        "changes": [vars(change) for change in events.changes[:MAX_ROWS]],
        "timeline": plots.timeline(run, shown),
        "gate": plots.gate(run),
        "ratios": plots.ratios(sweep) if sweep and sweep.estimates else None,
    }
    scripts = get_plotlyjs(), files(__package__).joinpath("page.js").read_text("utf-8")
    return render_template(
        "page.html.j2", run=run, summary=summary, sweep=sweep, data=data, max_rows=MAX_ROWS, scripts=scripts
    )


def render_template(template: str, **values: Any) -> str:
    """Every value is escaped, unless the template says otherwise."""
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(template).render(values)


def _chunk(chunk: RecordedChunk) -> dict[str, Any]:
    return {
        "time": chunk.time,
        "steps": chunk.steps,
        "limit": chunk.limit,
        "threshold": rounded(chunk.threshold, 6),
        "scores": None if chunk.scores is None else rounded(chunk.scores, 6),
        "gate": None if chunk.gate_weights is None else rounded(chunk.gate_weights.T),
    }
