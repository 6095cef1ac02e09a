"""`moh sweep`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from moh_ros.cli import options
from moh_ros.errors import MohError, UnknownNameError

_CLOSED_LOOP = ("episodes", "seed", "latency_steps", "spread", "workers")
_OPEN_LOOP = ("calibrate", "robot", "joints", "state_joints", "units", "convention", "include_failed")
_PLOTS = (".png", ".svg", ".pdf")


def command(
    context: typer.Context,
    model: options.Model,
    episodes: options.Episodes = 50,
    seed: options.LayoutSeed = 0,
    task: options.Tasks = None,
    fixed_steps: Annotated[str | None, Option(help="The fixed lengths. [default: 5,8,11,16]")] = None,
    ratios: Annotated[str | None, Option(help="[default: the model's, one below it and one above]")] = None,
    rule: options.Rule = None,
    min_steps: options.MinSteps = None,
    min_horizons: options.MinHorizons = None,
    latency_steps: options.LatencySteps = 1.0,
    spread: options.Spread = 1.0,
    backend: str = "auto",
    workers: options.Workers = 0,
    plot: Annotated[Path | None, Option(help="A .png, .svg or .pdf to draw.")] = None,
    data: Annotated[list[Path] | None, Option(help="Held-out bags or a dataset, in place of the simulator.")] = None,
    calibrate: Annotated[
        bool, Option("--calibrate", help="With --data: first store in the bundle which way its grippers open.")
    ] = False,
    robot: options.DataRobot = None,
    joints: options.Joints = None,
    state_joints: options.StateJoints = None,
    units: options.DataUnits = None,
    convention: options.DataConvention = None,
    include_failed: options.IncludeFailed = False,
    as_json: Annotated[bool, Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Compare fixed chunk lengths and consensus ratios: by success in the simulator or, with --data, by error."""
    from rich.console import Console

    from moh_ros.sweep import display
    from moh_ros.sweep.settings import choose_settings

    options.refuse_other_mode(context, bool(data), _CLOSED_LOOP, _OPEN_LOOP)
    if plot is not None:
        if (plot := plot.expanduser()).suffix.lower() not in _PLOTS:
            raise UnknownNameError("plot format", plot.suffix, _PLOTS)
        if plot.is_dir() or not plot.parent.is_dir():
            raise MohError(f"--plot {plot} must be a file in a folder that exists")
    given = options.parse_consensus(rule, None, min_steps, min_horizons)
    lengths, values = options.integers(fixed_steps, "--fixed-steps"), options.numbers(ratios, "--ratios", float)
    if data:
        from moh_ros.policy.manifest import read_manifest
        from moh_ros.sweep import open_loop
        from moh_ros.training.grippers import store_grippers
        from moh_ros.training.open_loop import recorded_episodes

        reading = options.parse_data_options(joints, state_joints, units, include_failed, convention)
        with recorded_episodes(model, data, robot, options.one_task(task), reading) as (dataset, load):
            if calibrate:
                store_grippers(model, dataset)
            manifest = read_manifest(model)
            settings = choose_settings(manifest.consensus_with(given), manifest.model.horizons, lengths, values)
            rows = open_loop.sweep(load(backend), dataset, settings)
    else:
        from moh_ros.sim.evaluation import Condition, deploy
        from moh_ros.sweep import closed_loop

        deployment = deploy(model)
        settings = choose_settings(deployment.consensus(given), deployment.horizons, lengths, values)
        condition = Condition(model, backend, latency_steps=latency_steps, spread=spread)
        rows = closed_loop.sweep(condition, settings, episodes, seed, task, workers)
    if as_json:
        print(json.dumps({"rows": rows}))
    else:
        Console().print(display.error_table(rows) if data else display.success_table(rows))
    if plot is not None:
        display.plot(rows, plot)
