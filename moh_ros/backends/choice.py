"""Opens a back end by name, or finds the fastest one that works."""

import gc
import logging
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import torch

from moh_ros.backends.base import Backend, BackendConfig, TorchBackend
from moh_ros.backends.gpu import driver_version, why_no_gpu
from moh_ros.backends.verify import probe, verify_backend
from moh_ros.errors import MohError

T = TypeVar("T")

CLASSES = {"onnx": "OnnxBackend", "tensorrt": "TensorRtBackend", "cuda": "CudaBackend"}
GPU_BACKENDS = ("tensorrt", "cuda")
# Past this size, ONNX Runtime's float32 copy costs more memory and export time than its speed is worth.
MAX_AUTO_ONNX_PARAMETERS = 100e6

log = logging.getLogger(__name__)


def open_backend(name: str, config: BackendConfig, **options: bool) -> Backend:
    """The back end `name`, warmed up and verified. Only `auto` falls back to another."""
    gpu = torch.cuda.is_available()
    if name in GPU_BACKENDS and not gpu:
        raise MohError(f"the {name} back end needs an NVIDIA GPU, and {why_no_gpu()}; valid here: auto, torch, onnx")
    if name == "auto":
        return _first_that_works(config)
    if config.precision == "fp8" and name not in GPU_BACKENDS:
        raise MohError(f"fp8 needs the cuda or tensorrt back end; {name} computes in float32")
    if name == "torch":
        return TorchBackend(config)
    backend: Backend = getattr(import_module(f"moh_ros.backends.{name}"), CLASSES[name])(config, **options)
    verify_backend(backend, config)
    return backend


def _first_that_works(config: BackendConfig) -> Backend:
    plain = replace(config, precision="bf16", input_ranges={})
    for label, reason, start in _candidates(config, plain):
        if backend := _attempt(label, start):
            log.info("Back end %s, in %s: %s", label, backend.precision, reason)
            return backend
    log.info("Back end torch, on the CPU: no faster one can run here")
    return open_backend("torch", plain)


def _candidates(config: BackendConfig, plain: BackendConfig) -> Iterator[tuple[str, str, Callable[[], Backend]]]:
    """From the fastest down: a label, why it would be taken, and how to open it. `plain` is without FP8."""
    if torch.cuda.is_available():
        for each in (config, plain) if config.precision == "fp8" else (config,):
            names, reason = _rank(each)
            yield from ((name, reason, partial(open_backend, name, each)) for name in names)
        without_kernels = partial(open_backend, "cuda", plain, kernels=False)
        yield "cuda without its kernels", "no faster one can run here", without_kernels
        log.warning("No back end can run on this GPU, so the model runs on the CPU, which is far slower")
    else:
        log.info("The model runs on the CPU, in float32: %s", why_no_gpu())
    if missing := [module for module in ("onnxruntime", "onnxscript") if not find_spec(module)]:
        log.info("onnx is left out: %s is not installed", missing[0])
    elif sum(weight.numel() for weight in config.model.parameters()) > MAX_AUTO_ONNX_PARAMETERS:
        log.info("onnx is left out: a float32 export of this model would be too large")
    else:
        yield "onnx", "ONNX Runtime is the fastest on a CPU", partial(open_backend, "onnx", plain)


def _rank(config: BackendConfig) -> tuple[list[str], str]:
    """The GPU back ends that are worth opening, the faster first, and why.

    The order is cached only if both ran: a failure may pass, as when another process held the memory.
    """
    libraries = [_installed(name) for name in ("tensorrt", "tensorrt_rtx", "triton")]
    if not any(libraries[:2]):
        return ["cuda"], "TensorRT is not installed"
    gpu = _attempt("the GPU", torch.cuda.get_device_name)
    key = (gpu, driver_version(), torch.__version__, libraries, config.precision, config.cameras)
    if (folder := config.cache.find("choice", key)) is None:
        times = {}
        for name, other in (GPU_BACKENDS, GPU_BACKENDS[::-1]):  # One at a time: a GPU may not hold both.
            if (time_ms := _attempt(name, partial(_median_ms, name, config))) is None:
                return [other], f"{name} cannot run here"
            log.info("%s takes %.1f ms a chunk", name, time_ms)
            times[name] = time_ms
        order = " ".join(sorted(times, key=times.__getitem__))
        folder = config.cache.get("choice", key, lambda new: (new / "order").write_text(order))
    return (folder / "order").read_text().split(), "it is the fastest that runs on this GPU"


def _installed(module: str) -> float | None:
    """When a library's file was written, which changes with its version, or None if it is absent."""
    spec = find_spec(module)
    return Path(spec.origin).stat().st_mtime if spec and spec.origin else None


def _attempt(label: str, work: Callable[[], T]) -> T | None:
    """The result of `work`, or None and a warning if it fails. Afterwards frees the GPU memory that is not in use."""
    try:
        return work()
    except Exception as error:  # Drivers, compilers and their bindings raise errors of every kind.
        log.warning("%s cannot run here: %s", label, str(error) if isinstance(error, MohError) else repr(error))
        return None
    finally:
        if torch.cuda.is_available():
            gc.collect()
            with suppress(RuntimeError):  # A fault on the device makes every later call fail.
                torch.cuda.empty_cache()


def _median_ms(name: str, config: BackendConfig) -> float:
    backend, inputs, times = open_backend(name, config), probe(config), []
    for _ in range(30):
        start = time.perf_counter()
        backend.run(inputs)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)
