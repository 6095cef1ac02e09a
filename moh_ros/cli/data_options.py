"""The options of every command that reads demonstrations."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from moh_ros.cli.lists import names

if TYPE_CHECKING:
    from moh_ros.data.episodes import DataOptions

Joints = Annotated[
    str | None, Option(help="A LeRobot dataset's joint for each action: NAME, NAME:velocity, or - to leave it out.")
]
StateJoints = Annotated[str | None, Option(help="The same for each entry of its state, if they are not --joints.")]
DataUnits = Annotated[
    str | None,
    Option(help="Where a LeRobot dataset does not tell: model, robot, or an SO arm's degrees, normalized, legacy."),
]
IncludeFailed = Annotated[
    bool, Option("--include-failed", help="Also take failed, faulted, dry, slowed and cut-short episodes.")
]


def parse_data_options(
    joints: str | None, state_joints: str | None, units: str | None, include_failed: bool
) -> "DataOptions":
    from moh_ros.data.episodes import DataOptions

    fields = {"joints": names(joints), "state_joints": names(state_joints), "units": units}
    return DataOptions.parse(fields | {"include_failed": include_failed}, "options")
