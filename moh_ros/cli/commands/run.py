"""`moh run`."""

import json
from typing import Annotated

import typer

from moh_ros.cli.options import Namespace, parse_namespace
from moh_ros.ros.arguments import ARGUMENTS, INTERRUPTED


def command(
    task: Annotated[str, typer.Argument(help=ARGUMENTS["task"][1])],
    timeout: Annotated[float | None, typer.Option(help="In seconds. [default: the launch's, or else 60]")] = None,
    home: Annotated[bool, typer.Option("--home", help="Send the arm home first.")] = False,
    namespace: Namespace = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Run one task on a launched arm, and wait for its end. Ctrl-C stops the arm.

    The status is 0 if the task succeeded or the policy came to rest.
    """
    from moh_ros.ros.episodes.client import connect
    from moh_ros.ros.episodes.goals import Goal

    if timeout is not None and not timeout > 0:
        raise typer.BadParameter("it must be above 0", param_hint="--timeout")
    goal = Goal.parse({"task": task, "timeout": timeout or 0.0, "home": home}, "options")
    activities = [""]

    def show(activity: str) -> None:
        if activity != activities[-1]:
            activities.append(activity)
            typer.echo(activity, err=True)

    with connect(parse_namespace(namespace)) as client:
        result = client.send(goal, lambda reply: None if as_json else show(reply.activity))
    if as_json:
        shown = result.model_dump(include={"outcome", "reason", "seconds", "takeovers"})
        print(json.dumps(shown | {"bag": result.bag or None}))
    else:
        print(result.summary, *([f"bag: {result.bag}"] if result.bag else []), sep="\n")
    raise typer.Exit(INTERRUPTED if client.was_interrupted else int(not result.is_good))
