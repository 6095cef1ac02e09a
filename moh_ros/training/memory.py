"""The mode and the batch that fit the device's memory."""

import logging
import os

import torch
from accelerate import PartialState

from moh_ros.errors import MohError
from moh_ros.model.config import ModelConfig
from moh_ros.model.model import empty_model
from moh_ros.training.modes import is_large, set_mode
from moh_ros.training.settings import Mode, Settings

_GIB = 2**30
# What a sample's activations take, in GiB a camera: the peaks of `benchmarks/finetune.py` for π0.5 in bfloat16, less
# the weights and the optimiser. Other sizes are scaled by the backbone's width and depth.
_ACTIVATIONS: dict[Mode, float] = {"whole": 0.142, "lora": 0.170, "expert": 0.074}
_MEASURED_SIZE = 2048 * 18
_HEADROOM = 1.1
_log = logging.getLogger(__name__)


def free_bytes(processes: PartialState) -> int:
    """The least that any process has: what is free on its GPU, or else all that its host has."""
    if processes.device.type == "cuda":
        free = torch.cuda.mem_get_info(processes.device)[0]
    else:
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    least = torch.tensor(free)
    if processes.num_processes > 1:
        torch.distributed.all_reduce(least := least.to(processes.device), torch.distributed.ReduceOp.MIN)
    return int(least)


def _needed_bytes(
    config: ModelConfig, settings: Settings, mode: Mode, cameras: int, processes: int, bf16: bool
) -> tuple[float, float]:
    """An estimate for each of `processes`: for the weights, and for each sample of the whole batch."""
    model = empty_model(config)
    set_mode(model, mode, settings.lora_rank, torch.bfloat16 if bf16 and not settings.shard else torch.float32)
    # A trained weight also has its gradient and AdamW's two moments.
    weights = sum(weight.nbytes * (4 if weight.requires_grad else 1) for weight in model.parameters())
    size = config.backbone.width * config.backbone.depth / _MEASURED_SIZE * (1 if bf16 else 2)
    return weights / (processes if settings.shard else 1), _ACTIVATIONS[mode] * _GIB * size * cameras / processes


def fit_to_memory(
    config: ModelConfig, settings: Settings, cameras: int, batch: int, processes: int, bf16: bool, free: int
) -> tuple[Mode, int]:
    """The mode that trains the most and fits in `free` bytes. Failing that, the batch is halved, unless it was given.

    A mode that the user named stands, with its batch.
    """
    if settings.mode != "auto":
        return settings.mode, batch
    if settings.init is None or not is_large(empty_model(config)):
        return "whole", batch
    modes: list[Mode] = ["whole", "expert"] if settings.optimizer == "muon" else ["whole", "lora", "expert"]
    batches = [batch >> halvings for halvings in range(1 if settings.batch else batch.bit_length())]
    costs = {mode: _needed_bytes(config, settings, mode, cameras, processes, bf16) for mode in modes}
    needs = {
        (mode, size): _HEADROOM * (weights + size * sample)
        for size in batches
        for mode, (weights, sample) in costs.items()
        if size % processes == 0
    }
    mode, size = next((choice for choice, need in needs.items() if need <= free), min(needs, key=needs.__getitem__))
    figures = f"about {needs[mode, size] / _GIB:.0f} GiB, and {free / _GIB:.0f} are free"
    if needs[mode, size] > free:
        fix = "lower --batch" if size > processes else "free the device, or use several with --shard"
        raise MohError(f"even --mode {mode} with a batch of {size} needs {figures}; {fix}, or name a --mode to try it")
    _log.info("Training with --mode %s and --batch %d, which needs %s", mode, size, figures)
    return mode, size
