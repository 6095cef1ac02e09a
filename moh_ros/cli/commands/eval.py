"""`moh eval`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from moh_ros.cli import options
from moh_ros.intervals import wilson

_CONSENSUS = ("rule", "ratio", "min_steps", "min_horizons", "fixed_steps")
_CLOSED_LOOP = (*_CONSENSUS, "episodes", "seed", "latency_steps", "spread", "workers", "video")
_OPEN_LOOP = ("plots", "robot", "joints", "state_joints", "units", "convention", "include_failed")


def command(
    context: typer.Context,
    model: options.Model,
    episodes: options.Episodes = 50,
    seed: options.LayoutSeed = 0,
    task: options.Tasks = None,
    rule: options.Rule = None,
    ratio: options.Ratio = None,
    min_steps: options.MinSteps = None,
    min_horizons: options.MinHorizons = None,
    fixed_steps: Annotated[int, Option(help="Execute this many steps of each chunk, in place of consensus.")] = 0,
    latency_steps: options.LatencySteps = 1.0,
    spread: options.Spread = 1.0,
    backend: str = "auto",
    workers: options.Workers = 0,
    video: Annotated[Path | None, Option(help="A new .mp4 or .gif, of each task's first episode.")] = None,
    data: Annotated[list[Path] | None, Option(help="Bags or a dataset: compare with them, in open loop.")] = None,
    plots: Annotated[Path | None, Option(help="With --data: a folder for plots of the errors.")] = None,
    robot: options.DataRobot = None,
    joints: options.Joints = None,
    state_joints: options.StateJoints = None,
    units: options.DataUnits = None,
    convention: options.DataConvention = None,
    include_failed: options.IncludeFailed = False,
    as_json: Annotated[bool, Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Score a model: on the simulator's tasks or, with --data, against demonstrations."""
    from rich.console import Console

    options.refuse_other_mode(context, bool(data), _CLOSED_LOOP, _OPEN_LOOP)
    if data:
        from moh_ros.training import open_loop

        given = options.parse_data_options(joints, state_joints, units, include_failed, convention)
        folder = plots and plots.expanduser()
        report = open_loop.evaluate(model, data, folder, robot, options.one_task(task), backend, given)
        print(json.dumps(report.as_json())) if as_json else Console().print(report.table())
        return

    from moh_ros.sim.evaluation import Condition, evaluate, film

    consensus = options.parse_consensus(rule, ratio, min_steps, min_horizons, fixed_steps)
    condition = Condition(model, backend, consensus, latency_steps, spread)
    if video is not None:
        film(condition, video.expanduser(), seed, task)
    [score] = evaluate([condition], episodes, seed, task, workers)
    print(json.dumps(score) if as_json else _describe(score))


def _describe(score: dict[str, Any]) -> str:
    lines = []
    for task, result in score["tasks"].items():
        low, high = wilson(result["successes"], result["episodes"])
        lines.append(f"{task:<14} {result['successes']} of {result['episodes']} ({low:.0%} to {high:.0%})")
    summary = (
        "{success_rate:.1%} in all (95% interval: {interval[0]:.1%} to {interval[1]:.1%})\n"
        "{mean_steps:.1f} steps a chunk, {mean_inferences:.1f} inferences and {mean_seconds:.1f} s an episode, "
        "standing still for {standing_still:.1%} of the time, {faults} faults"
    )
    return "\n".join([*lines, summary.format(**score), *score["fault_reasons"]])
