"""`moh report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    bag: Annotated[Path, Argument(help="A bag's folder, or its .mcap or .db3 file.")],
    out: Annotated[Path | None, Option(help="A new file, or an earlier report. [default: BAG.html, here]")] = None,
    robot: Annotated[str | None, Option(help="The robot file, for a bag that does not carry it.")] = None,
) -> None:
    """Write one HTML page about a bag: frames, joints, chunks, holds, and what other ratios would have given."""
    from moh_ros.control.robot import load_robot
    from moh_ros.report.page import write_report

    print(write_report(bag.expanduser(), out and out.expanduser(), load_robot(robot) if robot else None))
