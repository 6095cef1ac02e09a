"""The `cuda` back end: the model's layer loop over Triton kernels, under one CUDA graph."""

import copy
import logging
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from moh_ros.backends.base import Inputs, Outputs, Workload
from moh_ros.backends.gpu import CAPABILITIES, check_gpu_memory, check_precision, weight_bytes
from moh_ros.backends.overlap import overlapped
from moh_ros.backends.replay import DeviceInputs, Replay, capture, device_ms, text_buckets
from moh_ros.errors import MohError
from moh_ros.model.layers import Layer
from moh_ros.model.model import MohModel
from moh_ros.model.ops import Linear, Mixture, Ops
from moh_ros.model.packing import Packing
from moh_ros.model.sampler import Sampler
from moh_ros.model.vision import SigLip

if TYPE_CHECKING:
    from moh_ros.backends.kernels.card import Card

log = logging.getLogger(__name__)


class AutocastOps(Ops):
    """Keeps the readout in float32 under autocast, where its rounding would pass for disagreement."""

    def mix(self, h: Tensor, readout: Linear, packing: Packing) -> Mixture:
        with torch.autocast(h.device.type, enabled=False):
            return super().mix(h, readout, packing)


class CudaBackend:
    name = "cuda"

    def __init__(self, workload: Workload, kernels: bool = True) -> None:
        """Without `kernels`, or on a system that cannot run them, it takes torch's own operations."""
        self.precision = workload.precision
        if self.precision == "fp8":
            check_precision("fp8")
        elif torch.cuda.get_device_capability() < CAPABILITIES["bf16"]:
            self.precision = "float32"
        check_gpu_memory(weight_bytes(workload, self.precision))
        obstacle = "this card has no bfloat16" if self.precision == "float32" else kernels and why_no_kernels()
        if obstacle and self.precision == "fp8":
            raise MohError(f"fp8 on the cuda back end needs its kernels, but {obstacle}")
        if obstacle:
            log.warning("cuda runs torch's slower operations in %s, as %s", self.precision, obstacle)
        self._fused, rounded = kernels and not obstacle, self.precision != "float32"
        if self._fused:
            from moh_ros.backends.kernels.card import Card

            self.sampler = fused_sampler(workload.model, workload.input_ranges, Card.current())
        else:
            self.sampler = plain_sampler(workload.model, dtype=torch.bfloat16 if rounded else None)
            self.sampler.ops = AutocastOps()
        autocast = rounded and not self._fused
        self._arithmetic = partial(torch.autocast, "cuda", torch.bfloat16, enabled=autocast, cache_enabled=False)
        side = torch.cuda.Stream()

        def compute(inputs: DeviceInputs) -> tuple[Mixture, Tensor]:
            with self._arithmetic():
                return overlapped(self.sampler, inputs, side)

        log.info("Capturing the CUDA graphs. A first start also compiles the kernels, and takes longer")
        self.replay = Replay(workload, compute, text_buckets(workload.model.config.max_prompt_tokens))

    def run(self, inputs: Inputs) -> Outputs:
        return self.replay.run(inputs)

    def prefix_cache(self) -> NDArray[np.float32]:
        cache = self.replay.prefix_cache()
        if not self._fused:
            return cache
        keys, values = np.split(cache, 2, -1)  # The kernels keep the two entries of each RoPE pair side by side.
        return np.concatenate([keys[..., ::2], keys[..., 1::2], values], -1)

    @torch.inference_mode()
    def stage_ms(self, inputs: Inputs) -> dict[str, float]:
        """The GPU's time in each stage, when each runs alone."""
        self.run(inputs)
        sampler, (pixels, text, length, state, noise) = self.sampler, self.replay.inputs_for(len(inputs.tokens))
        with self._arithmetic():
            prefix = sampler.prefix(pixels, text, length)
            vision = device_ms(capture(lambda: sampler.backbone.vision(sampler.ops, pixels.float())))
            whole_prefix = device_ms(capture(lambda: sampler.prefix(pixels, text, length)))
            actions = device_ms(capture(lambda: sampler.actions(prefix, state, noise)))
        return {"vision": vision, "backbone": whole_prefix - vision, "action expert": actions}


def why_no_kernels() -> str | None:
    """Why the kernels cannot be imported, or None if they can."""
    try:
        import_module("moh_ros.backends.kernels.ops")
    except (ImportError, AttributeError) as error:
        return f"the kernels need Triton 3.4 or later, which comes with torch 2.8 ({error})"
    return None


def plain_sampler(model: MohModel, device: str = "cuda", dtype: torch.dtype | None = torch.bfloat16) -> Sampler:
    """A sampler on `device` with the reference operations. Its products are in `dtype` only under autocast."""
    return _placed(Sampler(model), device, dtype, {})


def fused_sampler(
    model: MohModel,
    input_ranges: Mapping[str, float],
    card: "Card",
    device: str = "cuda",
    dtype: torch.dtype = torch.bfloat16,
) -> Sampler:
    """A sampler on `device` whose operations are the kernels."""
    from moh_ros.backends.kernels.ops import FusedOps
    from moh_ros.backends.kernels.weights import prepare_products

    products = prepare_products(model, input_ranges, device, dtype)
    # The kernels hold these weights in their own form. The modules stay behind, as the keys to them.
    sampler = _placed(Sampler(model), device, dtype, {id(linear): linear for linear in products})
    sampler.ops = FusedOps(products, card, dtype)
    return sampler


def _placed(sampler: Sampler, device: str, dtype: torch.dtype | None, kept: dict[int, Any]) -> Sampler:
    """A copy on `device`, made without one on the host: the large products in `dtype`, and the rest in float32."""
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
