"""Builds strongly typed TensorRT engines from the ONNX graphs, with TensorRT 10 or later, or TensorRT for RTX."""

import logging
import re
import shutil
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from moh_ros.backends.base import BackendConfig
from moh_ros.backends.gpu import check_gpu_memory, check_host_memory, check_precision, driver_version, weight_bytes
from moh_ros.backends.graphs import GRAPHS, graph_key, varying_shapes
from moh_ros.backends.onnx import cached_graphs
from moh_ros.errors import MohError
from moh_ros.progress import track

FULL, RTX = "tensorrt", "tensorrt_rtx"

log = logging.getLogger(__name__)


def find_library() -> Any:
    """Full TensorRT if it can work here, and else TensorRT for RTX, which builds with no GPU."""
    gpu = torch.cuda.is_available()
    if gpu and find_spec(FULL) and int(_load(FULL).__version__.split(".")[0]) >= 10:
        _check_driver(FULL)
        return _load(FULL)
    if not find_spec(RTX):
        raise MohError(
            "engines need TensorRT 10 or later and a GPU, or else TensorRT for RTX; "
            "the tensorrt extra of moh_ros brings that"
        )
    trt = _load(RTX)
    if gpu:  # Said now, and not after minutes of building. GPUs that are newer than the library are served.
        _check_driver(RTX)
        major, minor = torch.cuda.get_device_capability()
        if major < 12 and f"SM{major}{minor}" not in trt.ComputeCapability.__members__:
            raise MohError(
                f"TensorRT for RTX does not run on the {torch.cuda.get_device_name()}; "
                "install full TensorRT, or use the cuda back end"
            )
    return trt


def _check_driver(name: str) -> None:
    """Refuses a driver older than the CUDA release in the wheel's name. A system's own packages fit its driver."""
    wheels = (re.fullmatch(rf"{name}_cu(\d+)_libs", (each.name or "").replace("-", "_")) for each in distributions())
    needed, driver = min((int(wheel[1]) for wheel in wheels if wheel), default=0), driver_version()
    if driver and driver[0] < needed:
        raise MohError(
            f"this {name} is built for CUDA {needed}, and the driver runs only {driver[0]}.{driver[1]}; "
            f"update the driver, or install {name}_cu{driver[0]} in its place"
        )


def _load(name: str) -> Any:
    try:
        return import_module(name)
    except (ImportError, OSError) as error:  # Such as bindings without their libraries. `auto` then goes on to cuda.
        raise MohError(f"{name} is installed, but does not load: {error}") from None


@cache
def library_logger(trt: Any) -> Any:
    """Passes the library's messages to Python's logging. The library takes just one, for the life of the process."""

    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            level = logging.ERROR if int(severity) <= int(trt.ILogger.ERROR) else logging.DEBUG
            log.log(level, "TensorRT: %s", message)

    return Logger()


def cached_engines(config: BackendConfig) -> Path:
    """The folder of `prefix.engine` and `actions.engine`."""
    trt = find_library()
    if torch.cuda.is_available():  # The builder would only warn.
        check_precision(config.precision)

    def build(folder: Path) -> None:
        _check_room(config, folder)
        graphs = cached_graphs(config, config.precision)
        for graph in track(GRAPHS, "Building"):
            log.info("Building the %s engine with %s %s, once", graph, trt.__name__, trt.__version__)
            (folder / f"{graph}.engine").write_bytes(build_engine(trt, graphs / f"{graph}.onnx", config))

    # An engine of TensorRT for RTX serves every GPU that the library does, and is compiled for one as it loads.
    gpu = None if trt.__name__ == RTX else torch.cuda.get_device_name()
    key = (graph_key(config, config.precision), gpu, trt.__name__, trt.__version__)
    return config.cache.get(f"tensorrt-{config.precision}", key, build)


def _check_room(config: BackendConfig, folder: Path) -> None:
    """Refuses too little memory or disk: the graphs' weights and the engines' are held at once, and both stored."""
    engines = weight_bytes(config, config.precision)
    needed = engines + weight_bytes(config, "bf16")
    if torch.cuda.is_available():
        check_gpu_memory(engines)
    check_host_memory(needed)
    if config.cache.find(f"onnx-{config.precision}", graph_key(config, config.precision)):
        needed = engines
    if (free := shutil.disk_usage(folder).free) < needed:
        raise MohError(f"the engines need {needed / 1e9:.1f} GB on the disk of {folder}, which has {free / 1e9:.1f}")


def build_engine(trt: Any, graph: Path, config: BackendConfig) -> Any:
    """The serialised engine of a graph, for every text bucket. Its precision comes from the graph's types alone."""
    builder = trt.Builder(library_logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, library_logger(trt))
    if not parser.parse_from_file(str(graph)):
        faults = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise MohError(f"TensorRT cannot read {graph}; if it is damaged, remove that folder: {faults}")

    builder_config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    buckets = config.text_buckets
    least, usual, most = (varying_shapes(config, buckets[index]) for index in (0, len(buckets) // 2, -1))
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.name in most:
            profile.set_shape(tensor.name, least[tensor.name], usual[tensor.name], most[tensor.name])
    builder_config.add_optimization_profile(profile)
    if trt.__name__ == RTX:  # Else it may allocate under a CUDA graph's capture.
        builder_config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    if (engine := builder.build_serialized_network(network, builder_config)) is None:
        raise MohError(f"TensorRT cannot build an engine from {graph}; its reasons are logged above")
    return engine
