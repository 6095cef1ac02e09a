"""`moh demos`."""

from pathlib import Path
from typing import Annotated

import typer

from moh_ros.cli.options import Spread, Workers


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Gets one rosbag for each episode.")],
    episodes: Annotated[int, typer.Option(min=1, max=100_000, help="Successful episodes of each task.")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="No seed gives a layout that `moh eval` uses.")] = 0,
    task: Annotated[list[str] | None, typer.Option(help="Only this task; may be repeated.")] = None,
    spread: Spread = 1.0,
    workers: Workers = 0,
) -> None:
    """Record the simulator's scripted experts as rosbags for `moh train`."""
    from moh_ros.sim.demos import write_demos
    from moh_ros.sim.success import TASKS

    bags, attempts = write_demos(folder.expanduser(), episodes, seed, task or TASKS, spread, workers)
    typer.echo(f"Wrote {bags} episodes to {folder}; {attempts - bags} failed attempts were left out.")
