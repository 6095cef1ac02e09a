"""The options that several commands share, and their parsers."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from moh_ros.errors import MohError
from moh_ros.ros.arguments import ARGUMENTS

if TYPE_CHECKING:
    from moh_ros.data.episodes import DataOptions
    from moh_ros.policy.consensus import Consensus

Model = Annotated[str, Argument(help="A shipped model's name, or a bundle's folder.")]
Namespace = Annotated[str, Option(help=ARGUMENTS["namespace"][1])]
Ratio = Annotated[float | None, Option(help="Of the consensus rule. [default: 1.1]")]
Joints = Annotated[
    str | None, Option(help="A LeRobot dataset's joint for each action: NAME, NAME:velocity, or - to leave it out.")
]
StateJoints = Annotated[str | None, Option(help="The same for each entry of its state, if they are not --joints.")]
DataUnits = Annotated[
    str | None,
    Option(help="Where a LeRobot dataset does not tell: model, robot, or an SO arm's degrees, normalized, legacy."),
]
DataConvention = Annotated[
    str | None, Option(help="How a LeRobot dataset writes poses, if not absolute in metres: libero, or a YAML file.")
]
IncludeFailed = Annotated[
    bool, Option("--include-failed", help="Also take failed, faulted, dry, slowed and cut-short episodes.")
]


def names(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(filter(None, (part.strip() for part in text.split(","))))


def integers(text: str | None, flag: str) -> tuple[int, ...] | None:
    if text is not None and text.strip().lower() == "none":
        return ()
    try:
        return None if text is None else tuple(map(int, names(text) or ()))
    except ValueError:
        raise MohError(f"{flag} takes whole numbers with commas between them, not {text!r}") from None


def parse_namespace(text: str) -> str:
    from moh_ros.ros.bringup.plan import read_arguments

    return str(read_arguments([f"namespace:={text}"]).get("namespace", ""))


def parse_data_options(
    joints: str | None, state_joints: str | None, units: str | None, include_failed: bool, convention: str | None = None
) -> "DataOptions":
    from moh_ros.convention import load_convention
    from moh_ros.data.episodes import DataOptions

    fields = {"joints": names(joints), "state_joints": names(state_joints), "units": units}
    file = None if convention is None else load_convention(convention)
    return DataOptions.parse(fields | {"include_failed": include_failed, "convention": file}, "options")


def parse_consensus(**options: float | None) -> "Consensus":
    """Takes the fields of `Consensus`. None leaves one at its default."""
    from moh_ros.policy.consensus import Consensus

    if options.get("ratio") is not None and options.get("fixed_steps"):
        raise MohError("give --ratio or --fixed-steps, not both")
    return Consensus.parse({name: value for name, value in options.items() if value is not None}, "options")
