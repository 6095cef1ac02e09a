"""The `tensorrt` back end: the two engines, with the prefix's cache between them, under one CUDA graph."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from moh_ros.backends.base import BackendConfig, ModelInputs, ModelOutputs
from moh_ros.backends.cache import ArtifactCache
from moh_ros.backends.cuda_graphs import CudaGraphRunner, DeviceInputs
from moh_ros.backends.engines import RTX, cached_engines, find_library, library_logger
from moh_ros.backends.gpu import check_gpu_memory, driver_version, weight_bytes
from moh_ros.backends.graphs import GRAPHS, INPUTS, OUTPUTS, passes, run_graphs, tensor_specs, varying_shapes
from moh_ros.errors import MohError
from moh_ros.model.ops import Mixture


class TensorRtBackend:
    name = "tensorrt"

    def __init__(self, config: BackendConfig) -> None:
        self.precision = config.precision
        trt, folder = find_library(), cached_engines(config)
        if torch.cuda.is_available():
            check_gpu_memory(weight_bytes(config, self.precision))
        runtime = trt.Runtime(library_logger(trt))
        engines = {graph: _Engine(trt, runtime, folder / f"{graph}.engine", config.cache) for graph in GRAPHS}
        buckets = config.text_buckets
        try:
            bindings = {bucket: EngineBindings(config, engines, bucket) for bucket in buckets}
            self._runner = CudaGraphRunner(
                config, lambda inputs: bindings[inputs.text.shape[1]].compute(inputs), buckets
            )
        except RuntimeError as error:
            raise MohError(f"TensorRT's engines cannot run under a CUDA graph here: {error}") from error
        for engine in engines.values():
            engine.store_kernels()
        self._kept = bindings, engines, runtime  # Freed after the graphs that point into them.

    def run(self, inputs: ModelInputs) -> ModelOutputs:
        return self._runner.run(inputs)

    def prefix_cache(self) -> NDArray[np.float32]:
        return self._runner.prefix_cache()


class _Engine:
    """TensorRT for RTX compiles an engine for the GPU as it runs. Its runtime cache spares later launches that."""

    def __init__(self, trt: Any, runtime: Any, path: Path, cache: ArtifactCache) -> None:
        self._engine = runtime.deserialize_cuda_engine(path.read_bytes())
        _check(self._engine is not None, f"load {path} (remove that folder to build it again)")
        self._options: list[Any] = []
        self._cache, self._kernels = cache, None
        if trt.__name__ != RTX:
            return
        # By default it compiles each shape's kernels in the background, and a capture would keep the slow ones.
        options = self._engine.create_runtime_config()
        options.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        self._options.append(options)
        self._kernels = options.create_runtime_cache()  # The options do not keep it alive.
        self._key = (path.parent.name, path.name, torch.cuda.get_device_name(), driver_version())
        stored = cache.find("kernels", self._key)
        if stored and not self._kernels.deserialize((stored / "runtime.cache").read_bytes()):
            shutil.rmtree(stored, ignore_errors=True)  # It is of another system, and makes way for this one's.
        _check(options.set_runtime_cache(self._kernels), "take a runtime cache")

    def new_context(self) -> Any:
        context = self._engine.create_execution_context(*self._options)
        _check(context is not None, "make an execution context")
        return context

    def store_kernels(self) -> None:
        """Caches what TensorRT for RTX has compiled. Call it once every context has run."""
        if self._kernels is not None and (compiled := self._kernels.serialize()) is not None:
            self._cache.get("kernels", self._key, lambda folder: (folder / "runtime.cache").write_bytes(compiled))


class EngineBindings:
    """Contexts and buffers for one length of text. A CUDA graph records their state, so none of it ever changes."""

    def __init__(self, config: BackendConfig, engines: Mapping[str, _Engine], bucket: int) -> None:
        specs, varying = tensor_specs(config, bucket, torch.bfloat16), varying_shapes(config, bucket)
        # One buffer for each name: the prefix writes its cache where the action transformer reads it.
        self._buffers = {name: torch.zeros(shape, dtype=dtype).cuda() for name, (shape, dtype) in specs.items()}
        self._zeros = torch.zeros_like(self._buffers["disagreement"])
        self._steps = torch.arange(passes(config.model.config)).cuda().split(1)
        self._contexts = {graph: engine.new_context() for graph, engine in engines.items()}
        for graph, context in self._contexts.items():
            for name in varying.keys() & INPUTS[graph]:
                _check(context.set_input_shape(name, varying[name]), f"give {name} the shape {varying[name]}")
            for name in (*INPUTS[graph], *OUTPUTS[graph]):
                _check(context.set_tensor_address(name, self._buffers[name].data_ptr()), f"bind {name}")

    def compute(self, inputs: DeviceInputs) -> tuple[Mixture, Tensor]:
        return Mixture(*run_graphs(self._call, inputs, self._zeros, self._steps)), self._buffers["cache"]

    def _call(self, graph: str, values: Mapping[str, Tensor]) -> Sequence[Tensor]:
        for name in INPUTS[graph]:
            if values[name] is not self._buffers[name]:
                self._buffers[name].copy_(values[name])
        _check(self._contexts[graph].execute_async_v3(torch.cuda.current_stream().cuda_stream), f"run the {graph}")
        return [self._buffers[name] for name in OUTPUTS[graph]]


def _check(succeeded: bool, action: str) -> None:
    if not succeeded:
        raise MohError(f"TensorRT cannot {action}; its reasons are logged above")
