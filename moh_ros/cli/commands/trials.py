"""`moh trials`."""

from pathlib import Path
from typing import Annotated

import typer

from moh_ros.cli.options import Namespace, parse_namespace
from moh_ros.ros.arguments import INTERRUPTED


def command(
    plan: Annotated[Path, typer.Argument(help="A YAML file of conditions.")],
    namespace: Namespace = "",
    check: Annotated[bool, typer.Option("--check", help="Print the conditions as read, and run none.")] = False,
) -> None:
    """Run a plan's conditions on a launched arm in a blind order, and ask for labels. Run it again to resume."""
    from moh_ros.trials.plan import read_plan

    conditions = read_plan(plan.expanduser())
    if check:
        for name, condition in conditions.items():
            given = condition.model_dump_json(exclude_unset=True, exclude={"trials"})
            print(f"{name}: {condition.trials} trials, {given}")
        return

    from moh_ros.report.tables import print_results
    from moh_ros.ros.episodes.client import connect
    from moh_ros.trials.session import run_trials

    try:
        with connect(parse_namespace(namespace)) as client:
            folder = run_trials(conditions, client)
    except KeyboardInterrupt:
        typer.echo("\nInterrupted. The same command goes on from here.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    print()
    print_results(folder)
