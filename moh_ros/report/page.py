"""Puts a run, its plots and Plotly itself into one HTML file."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from moh_ros.control.robot import Robot
from moh_ros.errors import MohError
from moh_ros.report import plots, summary
from moh_ros.report.chunks import RecordedChunk, sweep_ratios
from moh_ros.report.downsampling import rounded, subsample
from moh_ros.report.reading import RecordedRun, find_bag, read_run

MAX_CHUNKS = 500  # Drawn one by one. The summary and the ratios cover all.
MAX_ROWS = 500  # Of a table.
_MARK = b"<!doctype html>\n<!-- moh report -->"


def write_report(path: Path, out: Path | None = None, robot: Robot | None = None) -> Path:
    """Write the page of the bag at `path`, by default under the bag's name. Only an earlier report is replaced."""
    bag = find_bag(path)
    out = out or Path(f"{bag.resolve().name}.html")
    _check_free(out)
    page = render(read_run(bag, robot))
    _check_free(out)
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".moh-report-{os.urandom(8).hex()}")
    try:
        draft.write_bytes(page.encode(errors="replace"))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return out


def render(run: RecordedRun) -> str:
    shown, events, sweep = subsample(run.chunks, MAX_CHUNKS), run.events, sweep_ratios(run.chunks, run.events)
    data = {
        "seconds": run.seconds,
        "films": [{"spacing": camera.spacing, "frames": camera.frames} for camera in run.thumbnails.values()],
        "chunks": [_chunk(chunk) for chunk in shown],
        "stride": -(-len(run.chunks) // MAX_CHUNKS),
        "count": len(run.chunks),
        "states": [vars(span) for span in events.states if span.subject != "running"][:MAX_ROWS],
        "changes": [vars(change) for change in events.changes[:MAX_ROWS]],
        "timeline": plots.timeline(run, shown),
        "gate": plots.gate(run),
        "ratios": plots.ratios(sweep) if sweep and sweep.estimates else None,
    }
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    return environment.get_template("page.html.j2").render(
        run=run,
        summary=summary,
        sweep=sweep,
        data=data,
        max_rows=MAX_ROWS,
        style=style,
        scripts=(get_plotlyjs(), script),
    )


def _chunk(chunk: RecordedChunk) -> dict[str, Any]:
    return {
        "time": chunk.time,
        "steps": chunk.steps,
        "limit": chunk.limit,
        "threshold": rounded(chunk.threshold, 6),
        "disagreement": None if chunk.disagreement is None else rounded(chunk.disagreement, 6),
        "gate": None if chunk.gate_weights is None else rounded(chunk.gate_weights.T),
    }


def _check_free(out: Path) -> None:
    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(_MARK)) == _MARK:
                return
    if out.exists():
        raise MohError(f"{out} exists and is no report, so it is not overwritten; give another --out")
