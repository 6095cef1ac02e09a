"""Checks what a model needs of the GPU, its driver and the host, and copies the model to the GPU."""

import copy
import ctypes
import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from moh_ros.backends.base import BackendConfig
from moh_ros.errors import MohError
from moh_ros.model.layers import Layer
from moh_ros.model.model import MohModel, SigLip
from moh_ros.model.ops import Linear
from moh_ros.model.sampler import Sampler

CAPABILITIES = {"bf16": (8, 0), "fp8": (8, 9)}  # Ampere and Ada.


def check_precision(precision: str) -> None:
    if torch.cuda.get_device_capability() < (needed := CAPABILITIES[precision]):
        raise MohError(
            f"{precision} needs compute capability {needed[0]}.{needed[1]}, "
            f"which the {torch.cuda.get_device_name()} lacks"
        )


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the installed driver runs, or None without a driver."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if failed else (version.value // 1000, version.value % 1000 // 10)


def why_no_gpu() -> str:
    """The reason, for a message, that `torch.cuda.is_available()` is false."""
    driver, built = driver_version(), torch.version.cuda
    if driver and not built:
        return f"torch {torch.__version__} was built without CUDA"
    if driver and built and driver[0] < int(built.split(".")[0]):
        return f"torch {torch.__version__} needs a driver for CUDA {built}, and this one is for {driver[0]}.{driver[1]}"
    return f"torch {torch.__version__} sees no GPU"


def weight_bytes(config: BackendConfig, precision: str) -> int:
    """About the least that the weights take on a GPU. The text table and flow time's layers stay on the host."""
    parts = (config.model.backbone, config.model.expert)
    return sum(weight.numel() for part in parts for weight in part.parameters()) * (1 if precision == "fp8" else 2)


def check_gpu_memory(needed: int) -> None:
    """Refuses a GPU without `needed` bytes free. A Jetson's are the host's, as CUDA counts its page cache as taken."""
    torch.cuda.empty_cache()
    shared = torch.cuda.get_device_properties(torch.cuda.current_device()).is_integrated
    free = _host_bytes("MemAvailable") if shared else torch.cuda.mem_get_info()[0]
    _check_memory("the model's weights need", needed, f"the {torch.cuda.get_device_name()}", free)


def check_host_memory(needed: int) -> None:
    _check_memory(
        "building the engines needs", needed, "this host, with swap,", _host_bytes("MemAvailable", "SwapFree")
    )


def _host_bytes(*fields: str) -> int:
    kilobytes = dict(re.findall(r"(\w+): +(\d+)", Path("/proc/meminfo").read_text()))
    return 1024 * sum(int(kilobytes[field]) for field in fields)


def _check_memory(what: str, needed: int, where: str, free: int) -> None:
    if free < needed:
        raise MohError(f"{what} {needed / 1e9:.1f} GB of memory, and {where} has {free / 1e9:.1f} GB free")


def plain_sampler(model: MohModel, device: str = "cuda", dtype: torch.dtype | None = torch.bfloat16) -> Sampler:
    """A sampler on `device` with the reference operations. Its GEMMs are in `dtype` only under autocast."""
    return copy_to_device(Sampler(model), device, dtype, {})


def copy_to_device(sampler: Sampler, device: str, dtype: torch.dtype | None, kept: dict[int, Any]) -> Sampler:
    """A copy on `device`, with the large GEMMs in `dtype` and the rest in float32. Modules in `kept` are shared."""
    owners = [module for module in sampler.modules() if isinstance(module, Layer | SigLip)]
    large = {sampler.backbone.last, *(m for owner in owners for m in owner.children() if isinstance(m, Linear))}
    memo = dict(kept)
    for module in sampler.modules():
        if id(module) not in kept:
            for weight in module.parameters(recurse=False):
                placed = weight.to(device, dtype if module in large else torch.float32)
                memo[id(weight)] = nn.Parameter(placed, requires_grad=False)
            memo |= {id(buffer): buffer.to(device) for buffer in module.buffers(recurse=False)}
    return copy.deepcopy(sampler, memo)
