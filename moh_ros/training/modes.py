"""Which weights a run changes: all of them, the action expert's, or low-rank adapters; and which fit."""

import logging
import os
from collections.abc import Iterator, Mapping

import torch
from accelerate import PartialState
from torch import Tensor, nn
from torch.nn import functional as F

from moh_ros.errors import MohError
from moh_ros.model.config import ModelConfig
from moh_ros.model.layers import Stack
from moh_ros.model.model import MohModel, empty_model
from moh_ros.model.ops import Linear
from moh_ros.training.settings import Mode, TrainingSettings

LARGE_MODEL_PARAMETERS = 20e6
_LARGE_TENSOR = 2**20  # Smaller ones stay in float32, which costs nothing.
_ADAPTED = ("backbone.stack.", "backbone.last", "expert.stack.", "timing.modulation")
_GIB = 2**30
# What a sample's activations take, in GiB a camera: the peaks of `benchmarks/finetune.py` for π0.5 in bfloat16, less
# the weights and the optimiser. Other sizes are scaled by the backbone's width and depth.
_ACTIVATIONS: dict[Mode, float] = {"whole": 0.142, "lora": 0.170, "expert": 0.074}
_MEASURED_SIZE = 2048 * 18
_HEADROOM = 1.1
_log = logging.getLogger(__name__)


class LoraLinear(Linear):
    """A frozen linear layer plus a trained one of low rank, which starts at zero."""

    def __init__(self, linear: Linear, rank: int) -> None:
        super().__init__(linear.in_features, linear.out_features, bias=False, device="meta")
        self.weight, self.bias, device = linear.weight, linear.bias, linear.weight.device
        self.lora_in = nn.Parameter(torch.randn(rank, self.in_features, device=device) / self.in_features**0.5)
        self.lora_out = nn.Parameter(torch.zeros(self.out_features, rank, device=device))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        frozen, narrow = super().forward(rows), F.linear(rows, self.lora_in)
        return frozen.addmm_(narrow, self.lora_out.T.to(narrow.dtype)).unflatten(0, x.shape[:-1])


def is_large(model: MohModel) -> bool:
    return sum(weight.numel() for weight in model.parameters()) > LARGE_MODEL_PARAMETERS


def set_mode(model: MohModel, mode: Mode, settings: TrainingSettings, bf16: bool) -> None:
    """Weights become float32, but with `bf16` large frozen ones bfloat16. A large model recomputes activations."""
    model.train().requires_grad_(True)
    if mode != "whole":
        model.embedding.requires_grad_(False)
        model.backbone.requires_grad_(False)
    if mode == "lora":
        for name, module in list(model.named_modules()):
            if isinstance(module, Linear) and name.startswith(_ADAPTED):
                parent, _, child = name.rpartition(".")
                setattr(
                    model.get_submodule(parent), child, LoraLinear(module.requires_grad_(False), settings.lora_rank)
                )
    for weight in model.parameters():
        exact = weight.requires_grad or weight.numel() < _LARGE_TENSOR or settings.shard or not bf16
        weight.data = weight.data.to(torch.float32 if exact else torch.bfloat16)
    for stack in model.modules():
        if isinstance(stack, Stack):
            stack.checkpointing = is_large(model) and any(weight.requires_grad for weight in stack.parameters())


def merged_weights(initial: Mapping[str, Tensor], trained: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """A plain model's weights, with any adapters folded in. Large ones keep the type that they came in."""
    for name, before in initial.items():
        after, adapter = trained.get(name, before), name.removesuffix("weight")
        if f"{adapter}lora_in" in trained:
            after = before.float() + trained[f"{adapter}lora_out"] @ trained[f"{adapter}lora_in"]
        yield name, after.to(before.dtype) if before.numel() >= _LARGE_TENSOR else after


def free_bytes(processes: PartialState) -> int:
    """The least memory that any process has: what is free on its GPU, or else all of its host's."""
    if processes.device.type == "cuda":
        free = torch.cuda.mem_get_info(processes.device)[0]
    else:
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    least = torch.tensor(free)
    if processes.num_processes > 1:
        torch.distributed.all_reduce(least := least.to(processes.device), torch.distributed.ReduceOp.MIN)
    return int(least)


def _needed_bytes(
    config: ModelConfig, settings: TrainingSettings, mode: Mode, cameras: int, processes: int, bf16: bool
) -> tuple[float, float]:
    """An estimate for each of `processes`: for the weights, and for each sample of the whole batch."""
    model = empty_model(config)
    set_mode(model, mode, settings, bf16)
    # A trained weight also has its gradient and AdamW's two moments.
    weights = sum(weight.nbytes * (4 if weight.requires_grad else 1) for weight in model.parameters())
    size = config.backbone.width * config.backbone.depth / _MEASURED_SIZE * (1 if bf16 else 2)
    return weights / (processes if settings.shard else 1), _ACTIVATIONS[mode] * _GIB * size * cameras / processes


def fit_to_memory(
    config: ModelConfig, settings: TrainingSettings, cameras: int, batch: int, processes: int, bf16: bool, free: int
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
