"""`moh train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moh_ros.cli.options import (
    DataConvention,
    DataUnits,
    IncludeFailed,
    Joints,
    StateJoints,
    integers,
    parse_data_options,
)


def command(
    data: Annotated[list[Path], Argument(help="Rosbags, LeRobot datasets, or folders of them.")],
    out: Annotated[Path, Option(help="The folder of the new model. The same command resumes a killed run.")],
    init: Annotated[str | None, Option(help="A model to fine-tune. Without it, a small one starts afresh.")] = None,
    mode: Annotated[str, Option(help="What --init trains: whole, lora, expert, or auto: the most that fits.")] = "auto",
    lora_rank: Annotated[int, Option(help="The rank of the adapters.")] = 16,
    robot: Annotated[str | None, Option(help="The robot file, for data that does not carry it.")] = None,
    task: Annotated[str | None, Option(help="The instruction of every episode, in place of its own.")] = None,
    action_space: Annotated[
        str | None, Option(help="joint, or cartesian for the poses of the robot file's tool. [default: joint]")
    ] = None,
    convention: DataConvention = None,
    joints: Joints = None,
    state_joints: StateJoints = None,
    units: DataUnits = None,
    include_failed: IncludeFailed = False,
    steps: Annotated[int | None, Option(help="[default: 10000, or as many as --minutes allow]")] = None,
    minutes: Annotated[float | None, Option(help="Fit the schedule to this much time, reading not counted.")] = None,
    batch: Annotated[int | None, Option(help="Over all processes. [default: 32; 256 from scratch on a GPU]")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak. [default: 4e-3; 5e-5 with --init]")] = None,
    optimizer: Annotated[str | None, Option(help="adamw or muon. [default: muon; adamw with --init]")] = None,
    horizons: Annotated[str | None, Option(help="One alone is no MoH. [default: 6,12,18,24, or --init's]")] = None,
    head: Annotated[str | None, Option(help="From scratch: flow or regression.")] = None,
    gate: Annotated[bool, Option(help="Without the gate, the horizons are fused by their mean.")] = True,
    balance_weight: Annotated[float, Option(help="Of the loss that keeps every horizon in use.")] = 0.001,
    reweight: Annotated[bool, Option("--reweight", help="Weigh early steps more in the fused loss.")] = False,
    augment: Annotated[float, Option(help="The strength of augmentation; 0 is none.")] = 1.0,
    validation: Annotated[float, Option(help="The share of episodes that is held out.")] = 0.05,
    seed: int = 0,
    precision: Annotated[str, Option(help="bf16, fp32, or auto: bf16 on a GPU that has it.")] = "auto",
    shard: Annotated[bool, Option("--shard", help="Across processes, shard the model (FSDP).")] = False,
    cuda_graph: Annotated[bool, Option(help="Replay a small model's step as a CUDA graph.")] = True,
    checkpoint_every: Annotated[int, Option(help="Steps; 0 is never.")] = 1000,
    cache: Annotated[Path | None, Option(help="Keep the decoded frames here, for other runs to share.")] = None,
    workers: Annotated[int, Option(help="Processes that decode; 0 is one for each core.")] = 0,
) -> None:
    """Train a policy on demonstrations, or fine-tune one."""
    options = {name: value for name, value in locals().items() if name not in ("data", "out")}
    from moh_ros.training.settings import TrainingSettings

    options |= {"horizons": integers(horizons, "--horizons"), "cache": cache and cache.expanduser()}
    options |= dict(parse_data_options(joints, state_joints, units, include_failed, convention))
    options["action_space"] = action_space
    settings = TrainingSettings.parse(options, "options")
    from moh_ros.training.run import train

    train(data, out.expanduser(), settings)
