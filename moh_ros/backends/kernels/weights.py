"""A layer's GEMMs, in the form that the kernels read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor

from moh_ros.backends.fp8 import FP8_MAX
from moh_ros.model.layers import Layer
from moh_ros.model.model import MohModel
from moh_ros.model.ops import Linear


@dataclass
class Gemm:
    weight: Tensor  # (N, K)
    bias: Tensor | None
    input_scale: float = 1.0  # An input times this is its FP8 form.
    scale: float = 1.0  # Undoes that, and the weight's scale.
    cublas_scales: tuple[Tensor, ...] = ()  # `scale` and 1, as cuBLAS takes them.
    consumer: "Gemm | None" = field(default=None, repr=False)  # The GEMM that comes next.

    def later(self, count: int | None) -> "Gemm | None":
        gemm = None if count is None else self
        for _ in range(count or 0):
            gemm = gemm and gemm.consumer
        return gemm


def prepare_gemms(
    model: MohModel, input_ranges: Mapping[str, float], device: str, dtype: torch.dtype
) -> dict[Linear, Gemm]:
    """Every GEMM of the layer loop, on `device`. Those named in `input_ranges` are in FP8."""
    names = {module: name for name, module in model.named_modules()}
    head_dim, gemms = model.config.head_dim, {}

    def prepare(linear: Linear, pair_block: int = 0, unpaired_rows: int = 0) -> Linear:
        weight = linear.weight.to(device).to(dtype)
        if pair_block:  # Row i of a block's first half goes beside row i of its second half.
            paired, rest = weight.split([len(weight) - unpaired_rows, unpaired_rows])
            weight = torch.cat([paired.unflatten(0, (-1, 2, pair_block // 2)).transpose(1, 2).flatten(0, 2), rest])
        gemm = gemms[linear] = Gemm(weight, None if linear.bias is None else linear.bias.to(device, dtype))
        if names[linear] in input_ranges:
            _quantize(gemm, input_ranges[names[linear]])
        return linear

    def chain(root: torch.nn.Module) -> list[Linear]:
        linears = []
        for layer in (module for module in root.modules() if isinstance(module, Layer)):
            # Interleaving queries and keys alike leaves their dot products as they were.
            linears.append(prepare(layer.qkv, head_dim * layer.gemma, head_dim))
            linears += [prepare(layer.out), prepare(layer.up, layer.up.out_features * layer.gemma), prepare(layer.down)]
        return linears

    prefix = [*chain(model.backbone.stack), prepare(model.backbone.last, head_dim, head_dim)]
    for linears in (chain(model.backbone.vision), prefix, chain(model.expert)):
        for linear, consumer in pairwise(linears):
            gemms[linear].consumer = gemms[consumer]
    return gemms


def _quantize(gemm: Gemm, input_range: float) -> None:
    weight = gemm.weight.float()
    largest = 1.0 if weight.is_meta else max(weight.abs().max().item(), 1e-12)
    gemm.weight = weight.mul(FP8_MAX / largest).to(torch.float8_e4m3fn)
    gemm.input_scale = FP8_MAX / input_range
    gemm.scale = largest / FP8_MAX / gemm.input_scale
    gemm.cublas_scales = tuple(torch.tensor(value, device=weight.device) for value in (gemm.scale, 1.0))
