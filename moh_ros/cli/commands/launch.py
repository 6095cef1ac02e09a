"""`moh launch`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from moh_ros.ros.arguments import ARGUMENTS


def command(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="NAME:=VALUE...", show_default=False)] = None,
    plan: Annotated[bool, typer.Option("--plan", help="Check the arguments, print the processes, run none.")] = False,
) -> None:
    from moh_ros.ros.bringup import launcher
    from moh_ros.ros.bringup.plan import plan as make_plan

    processes = make_plan(arguments or [])
    if plan:
        print(json.dumps([asdict(process) for process in processes], indent=1))
    else:
        raise typer.Exit(launcher.run(processes))


command.__doc__ = "Run the nodes, as `ros2 launch moh_ros arm.launch.py` does.\n\n\b\n" + "\n".join(
    f"{f'{name}:={default}':16}{description}" for name, (default, description) in ARGUMENTS.items()
)
