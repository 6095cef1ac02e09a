"""`moh dataset`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    bags: Annotated[list[Path], Argument(help="Bags, or folders that hold them.")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    robot: Annotated[str | None, Option(help="The robot file, for bags that do not carry it.")] = None,
    task: Annotated[str | None, Option(help="The instruction, in place of the bags' own.")] = None,
    skip_failed: Annotated[
        bool, Option("--skip-failed", help="Leave out failed, faulted, dry, slowed and cut-short episodes.")
    ] = False,
    workers: Annotated[int, Option(min=0, max=256, help="Processes; 0 is one for each core.")] = 0,
) -> None:
    """Write bags as a LeRobot v3 dataset, with their outcomes and takeovers."""
    from moh_ros.control.robot import load_robot
    from moh_ros.data.export import export_dataset
    from moh_ros.data.lerobot.metadata import DEFECT_COLUMN
    from moh_ros.tasks import instruction

    given = (load_robot(robot) if robot else None, task and instruction(task))
    episodes = export_dataset(bags, out.expanduser(), *given, not skip_failed, workers)
    print(f"Wrote {len(episodes)} episodes of {sum(len(each.instructions) for each in episodes)} steps in all to {out}")
    if bad := [index for index, episode in enumerate(episodes) if episode.details[DEFECT_COLUMN]]:
        print(
            f"{len(bad)} of them are marked as bad examples, which `moh train` leaves out. "
            f"For lerobot-train, pass --dataset.exclude_episodes='{json.dumps(bad)}'"
        )
