"""What a model needs of the GPU, its driver and the host, checked before minutes of building."""

import ctypes
import re
from pathlib import Path

import torch

from moh_ros.backends.base import Workload
from moh_ros.errors import MohError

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
    """For when `torch.cuda.is_available()` is false."""
    driver, built = driver_version(), torch.version.cuda
    if driver and not built:
        return f"torch {torch.__version__} was built without CUDA"
    if driver and built and driver[0] < int(built.split(".")[0]):
        return f"torch {torch.__version__} needs a driver for CUDA {built}, and this one is for {driver[0]}.{driver[1]}"
    return f"torch {torch.__version__} sees no GPU"


def weight_bytes(workload: Workload, precision: str) -> int:
    """About the least that the weights take on a GPU. The text table and flow time's layers stay on the host."""
    parts = (workload.model.backbone, workload.model.expert)
    return sum(weight.numel() for part in parts for weight in part.parameters()) * (1 if precision == "fp8" else 2)


def check_gpu_memory(needed: int) -> None:
    """A Jetson's GPU shares the host's memory, and CUDA counts the page cache there as taken."""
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
