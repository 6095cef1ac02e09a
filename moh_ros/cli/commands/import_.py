"""`moh import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moh_ros.cli.options import integers, names


def command(
    source: Annotated[str, Argument(help="A checkpoint's folder or weights file, or owner/name[/folder] on the Hub.")],
    destination: Annotated[Path, Argument(help="The folder of the new bundle.")],
    preset: Annotated[str | None, Option(help="A published checkpoint's settings, such as pi05_moh_libero.")] = None,
    tokenizer: Annotated[Path | None, Option(help="The SentencePiece model; by default PaliGemma's, fetched.")] = None,
    cameras: Annotated[str | None, Option(help="Names in the model's order; - for a slot always masked.")] = None,
    horizons: Annotated[str | None, Option(help="Such as 3,6,9.")] = None,
    state_in_prompt: Annotated[bool | None, Option(help="Whether the prompt holds the state.")] = None,
    delta_dims: Annotated[str | None, Option(help="Action dimensions that are relative to the state, or none.")] = None,
    rope: Annotated[str | None, Option(help="bf16 if trained in PyTorch (the default), exact if in JAX.")] = None,
    stats: Annotated[Path | None, Option(help="The norm_stats.json, if the checkpoint has not just one.")] = None,
    lerobot: Annotated[str | None, Option(help="The LeRobot that trained it: 0.4, or 0.5 for any later.")] = None,
    rate: Annotated[float | None, Option(help="Model steps a second.")] = None,
    action_space: Annotated[str | None, Option(help="joint_position, joint_velocity or cartesian.")] = None,
    convention: Annotated[
        str | None, Option(help="How a Cartesian model writes poses: libero, or a YAML file.")
    ] = None,
    joints: Annotated[str | None, Option(help="Each action's joint; name:position overrides the space.")] = None,
    state_joints: Annotated[str | None, Option(help="Each state entry's joint, if they are not --joints.")] = None,
    units: Annotated[
        str | None, Option(help="An SO arm's in training: degrees, normalized, legacy, robot; or model to keep them.")
    ] = None,
) -> None:
    """Make a model bundle of a π0, π0.5 or πreg checkpoint: the MoH authors', openpi's or LeRobot's."""
    options = {name: value for name, value in locals().items() if name not in ("source", "destination")}
    from moh_ros.importers.convert import ImportOptions, import_checkpoint

    options |= {name: names(options[name]) for name in ("cameras", "joints", "state_joints")}
    options |= {"horizons": integers(horizons, "--horizons"), "delta_dims": integers(delta_dims, "--delta-dims")}
    print(*import_checkpoint(source, destination, ImportOptions(**options)), f"Wrote {destination}", sep="\n")
