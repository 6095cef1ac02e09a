"""The options that several commands share, and their parsers."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Context, Option

from moh_ros.errors import MohError
from moh_ros.ros.arguments import ARGUMENTS

if TYPE_CHECKING:
    from moh_ros.data.episodes import DataOptions
    from moh_ros.policy.consensus import Consensus

T = TypeVar("T")

Model = Annotated[str, Argument(help="A shipped model's name, or a bundle's folder.")]
Namespace = Annotated[str, Option(help=ARGUMENTS["namespace"][1])]
Episodes = Annotated[int, Option(min=1, max=100_000, help="Of each task.")]
LayoutSeed = Annotated[int, Option(min=0, help="No seed gives a layout that `moh demos` uses.")]
Tasks = Annotated[list[str] | None, Option(help="May be repeated. [default: all that the model knows]")]
LatencySteps = Annotated[float, Option(help="Model steps from an observation to its chunk.")]
Spread = Annotated[float, Option(help="Scales the ranges of the objects' places and angles.")]
Workers = Annotated[int, Option(min=0, max=256, help="Processes; 0 is one for each core.")]
DataRobot = Annotated[str | None, Option(help="With --data: the robot file, for bags that do not carry it.")]
Rule = Annotated[str | None, Option(help="The consensus rule: paper or gripper. [default: the model's]")]
MinSteps = Annotated[int | None, Option(help="Steps of each chunk that always run. [default: 5]")]
MinHorizons = Annotated[int | None, Option(help="Under the paper's rule: horizons that must reach a step.")]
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


def numbers(text: str | None, flag: str, kind: Callable[[str], T]) -> tuple[T, ...] | None:
    if text is not None and text.strip().lower() == "none":
        return ()
    try:
        return None if text is None else tuple(map(kind, names(text) or ()))
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise MohError(f"{flag} takes {wanted} with commas between them, not {text!r}") from None


def integers(text: str | None, flag: str) -> tuple[int, ...] | None:
    return numbers(text, flag, int)


def refuse_other_mode(context: Context, has_data: bool, simulated: Collection[str], recorded: Collection[str]) -> None:
    """Takes the names of the options that are only for the simulator, and of those that are only for --data."""
    refused = simulated if has_data else recorded
    for parameter in context.command.params:
        if parameter.name in refused and context.params[parameter.name] != parameter.default:
            raise MohError(f"{parameter.opts[0]} {'does not go with' if has_data else 'needs'} --data")


def one_task(tasks: list[str] | None) -> str | None:
    if tasks and len(tasks) > 1:
        raise MohError("with --data, --task is the one instruction of every episode")
    return tasks[0] if tasks else None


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


def parse_consensus(
    rule: str | None, ratio: float | None, min_steps: int | None, min_horizons: int | None, fixed_steps: int = 0
) -> "Consensus":
    """None, or no `fixed_steps`, leaves a setting to the model."""
    from moh_ros.policy.consensus import Consensus

    options = {"rule": rule, "ratio": ratio, "min_steps": min_steps, "min_horizons": min_horizons}
    if ratio is not None and fixed_steps:
        raise MohError("give --ratio or --fixed-steps, not both")
    options["fixed_steps"] = fixed_steps or None
    return Consensus.parse({name: value for name, value in options.items() if value is not None}, "options")
