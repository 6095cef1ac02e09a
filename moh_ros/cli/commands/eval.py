"""`moh eval`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from moh_ros.cli import options
from moh_ros.errors import MohError

_CLOSED_LOOP = ("episodes", "seed", "ratio", "fixed_steps", "latency_steps", "spread", "workers", "video")
_OPEN_LOOP = ("plots", "robot", "joints", "state_joints", "units", "convention", "include_failed")


def command(
    context: typer.Context,
    model: options.Model,
    episodes: Annotated[int, Option(min=1, max=100_000, help="Of each task.")] = 50,
    seed: Annotated[int, Option(min=0, help="No seed gives a layout that `moh demos` uses.")] = 0,
    task: Annotated[list[str] | None, Option(help="May be repeated. [default: all that the model knows]")] = None,
    ratio: options.Ratio = None,
    fixed_steps: Annotated[int, Option(help="Execute this many steps of each chunk, in place of consensus.")] = 0,
    latency_steps: Annotated[float, Option(help="Model steps from an observation to its chunk.")] = 1.0,
    spread: Annotated[float, Option(help="Scales the ranges of the objects' places and angles.")] = 1.0,
    backend: str = "auto",
    workers: Annotated[int, Option(min=0, max=256, help="Processes; 0 is one for each core.")] = 0,
    video: Annotated[Path | None, Option(help="A new .mp4 or .gif, of each task's first episode.")] = None,
    data: Annotated[list[Path] | None, Option(help="Bags or a dataset: compare with them, in open loop.")] = None,
    plots: Annotated[Path | None, Option(help="With --data: a folder for plots of the errors.")] = None,
    robot: Annotated[str | None, Option(help="With --data: the robot file, for bags that do not carry it.")] = None,
    joints: options.Joints = None,
    state_joints: options.StateJoints = None,
    units: options.DataUnits = None,
    convention: options.DataConvention = None,
    include_failed: options.IncludeFailed = False,
    as_json: Annotated[bool, Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Score a model: on the simulator's tasks or, with --data, against demonstrations."""
    from rich.console import Console

    for parameter in context.command.params:
        if (
            parameter.name in (_CLOSED_LOOP if data else _OPEN_LOOP)
            and context.params[parameter.name] != parameter.default
        ):
            raise MohError(f"{parameter.opts[0]} {'does not go with' if data else 'needs'} --data")
    if data:
        from moh_ros.training import open_loop

        if task and len(task) > 1:
            raise MohError("with --data, --task is the one instruction of every episode")
        given = options.parse_data_options(joints, state_joints, units, include_failed, convention)
        folder = plots and plots.expanduser()
        report = open_loop.evaluate(model, data, folder, robot, next(iter(task or ()), None), backend, given)
        print(json.dumps(report.as_json())) if as_json else Console().print(report.table())
        return

    from moh_ros.sim.evaluation import Condition, evaluate, film

    consensus = options.parse_consensus(ratio=ratio, fixed_steps=fixed_steps)
    condition = Condition(model, backend, consensus, latency_steps, spread)
    if video is not None:
        film(condition, video.expanduser(), seed, task)
    [score] = evaluate([condition], episodes, seed, task, workers)
    print(json.dumps(score) if as_json else _describe(score))


def _describe(score: dict[str, Any]) -> str:
    lines = [f"{task:<14} {result['successes']} of {result['episodes']}" for task, result in score["tasks"].items()]
    summary = (
        "{mean_steps:.1f} steps a chunk, {mean_seconds:.1f} s an episode, "
        "standing still for {standing_still:.1%} of the time, {faults} faults"
    )
    return "\n".join([*lines, summary.format(**score), *score["fault_reasons"]])
