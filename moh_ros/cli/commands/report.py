"""`moh report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    bags: Annotated[Path, Argument(help="A bag's folder, its .mcap or .db3 file, or a folder of many bags.")],
    out: Annotated[Path | None, Option(help="A new file, or an earlier report. [default: BAGS.html, here]")] = None,
    robot: Annotated[str | None, Option(help="The robot file, for one bag that does not carry it.")] = None,
    workers: Annotated[int, Option(min=0, help="Processes that read many bags. 0 is up to four.")] = 0,
) -> None:
    """Write an HTML page. Of one bag: frames, joints, chunks and holds. Of many: success by condition, also as CSV."""
    from moh_ros.control.robot import load_robot
    from moh_ros.report.bags import find_bags
    from moh_ros.report.page import write_report
    from moh_ros.report.results_page import write_results
    from moh_ros.report.tables import print_results

    folder, out = bags.expanduser(), out and out.expanduser()
    first, *others = find_bags(folder)
    if others or (out and out.suffix.lower() == ".csv"):
        results, files = write_results(folder, out, workers)
        print_results(results)
        print(*files, sep="\n")
    else:
        print(write_report(first, out, load_robot(robot) if robot else None))
