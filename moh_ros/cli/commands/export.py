"""`moh export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moh_ros.cli.options import DataConvention, DataUnits, Joints, Model, StateJoints, parse_data_options
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.tasks import instruction

BACKENDS = {"bf16": ("onnx", "tensorrt"), "fp8": ("cuda", "tensorrt")}  # The first of each is its default.


def command(
    model: Model,
    more_data: Annotated[
        list[Path] | None, Argument(metavar="DATA", help="More of --data, as a glob gives it.")
    ] = None,
    backend: Annotated[str | None, Option(help="onnx (the default) or tensorrt; for fp8, cuda or tensorrt.")] = None,
    precision: Annotated[str, Option(help="Of the GEMMs on a GPU: bf16 or fp8.")] = "bf16",
    data: Annotated[list[Path] | None, Option(help="Bags, datasets or folders of them, to calibrate fp8 on.")] = None,
    robot: Annotated[str | None, Option(help="The robot file, if it masks cameras or the data lacks it.")] = None,
    task: Annotated[str | None, Option(help="A task's key or an instruction, in place of each episode's.")] = None,
    joints: Joints = None,
    state_joints: StateJoints = None,
    units: DataUnits = None,
    convention: DataConvention = None,
    samples: Annotated[int, Option(min=8, max=4096, help="Observations to use; a third are held out.")] = 96,
) -> None:
    """Export a model ahead of its first launch, or calibrate it for FP8."""
    if precision not in BACKENDS:
        raise UnknownNameError("precision", precision, BACKENDS)
    backend = backend or BACKENDS[precision][0]
    if backend not in BACKENDS[precision]:
        raise UnknownNameError(f"back end for a {precision} export", backend, BACKENDS[precision])
    if more_data and not data:
        raise MohError(f"there is one model to export; to calibrate on {more_data[0]}, put --data before it")
    if data and precision != "fp8":
        raise MohError("--data is for calibration, so it needs --precision fp8")
    if not data and backend == "cuda":
        raise MohError("--precision fp8 needs --data: recorded observations to calibrate on")

    import torch

    from moh_ros.backends.choice import open_backend
    from moh_ros.backends.engines import cached_engines, find_library
    from moh_ros.backends.onnx import cached_graphs
    from moh_ros.backends.verify import cached_reference, cached_rounding
    from moh_ros.control.robot import load_robot
    from moh_ros.policy.bundle import load_bundle
    from moh_ros.policy.calibration import CALIBRATION_FILE
    from moh_ros.policy.policy import make_backend_config
    from moh_ros.policy.processor import Processor

    bundle, arm = load_bundle(model), None if robot is None else load_robot(robot)
    processor = Processor(bundle, arm.masked_cameras if arm else (), seed=0)
    if backend == "tensorrt":
        find_library()  # Before any long work.
    if data:
        from moh_ros.data.discovery import find_sources
        from moh_ros.training.quantization import calibrate

        # Only the observations count here, so a failed rollout serves as well as any.
        options = parse_data_options(joints, state_joints, units, True, convention).for_model(
            bundle.manifest.embodiment
        )
        sources = find_sources([*data, *(more_data or ())], arm, task and instruction(task), options)
        print(calibrate(bundle, processor, sources, backend, samples))
        print(f"Wrote {bundle.folder / CALIBRATION_FILE}")
    backend_config = make_backend_config(bundle, len(processor.cameras), precision)
    if backend == "onnx":
        print(f"ONNX graphs: {cached_graphs(backend_config, 'float32')}")
    elif backend == "tensorrt":
        print(f"TensorRT engines: {cached_engines(backend_config)}")
        if torch.cuda.is_available():
            open_backend(backend, backend_config)
            print("They match torch on this GPU.")
        else:
            print("There is no GPU here, so they have not run. They are checked against torch whenever they load.")
    cached_reference(backend_config)  # What that check compares with.
    cached_rounding(backend_config, "float32" if backend == "onnx" else precision)
