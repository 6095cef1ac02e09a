"""The `cuda` back end: the model's layer loop over Triton kernels, under one CUDA graph."""

import copy
import logging
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from moh_ros.backends.base import Inputs, Outputs, Workload
from moh_ros.backends.overlap import overlapped
from moh_ros.backends.replay import DeviceInputs, Replay, capture, device_ms, text_buckets
from moh_ros.errors import MohError
from moh_ros.model.layers import Layer
from moh_ros.model.model import MohModel
from moh_ros.model.ops import Linear, Mixture
from moh_ros.model.sampler import Sampler
from moh_ros.model.vision import SigLip

if TYPE_CHECKING:
    from moh_ros.backends.kernels.card import Card

log = logging.getLogger(__name__)


class CudaBackend:
    name = "cuda"

    def __init__(self, workload: Workload) -> None:
        self.precision = workload.precision
        needed = (8, 9) if self.precision == "fp8" else (8, 0)
        if torch.cuda.get_device_capability() < needed:
            raise MohError(
                f"{self.precision} needs compute capability {needed[0]}.{needed[1]}, "
                f"which the {torch.cuda.get_device_name()} lacks"
            )
        fused = find_spec("triton") is not None
        if fused:
            from moh_ros.backends.kernels.card import Card

            self.sampler = fused_sampler(workload.model, workload.input_ranges, Card.current())
        elif self.precision == "fp8":
            raise MohError("fp8 on the cuda back end needs Triton: pip install triton")
        else:
            log.warning("Triton is not installed, so cuda runs torch's slower operations")
            self.sampler = plain_sampler(workload.model)

        self._arithmetic = partial(torch.autocast, "cuda", torch.bfloat16, enabled=not fused, cache_enabled=False)

        side = torch.cuda.Stream()

        def compute(inputs: DeviceInputs) -> Mixture:
            with self._arithmetic():
                return overlapped(self.sampler, inputs, side)

        log.info("Capturing the CUDA graphs. A first start also compiles the kernels, and takes longer")
        self.replay = Replay(workload, compute, text_buckets(workload.model.config.max_prompt_tokens))

    def run(self, inputs: Inputs) -> Outputs:
        return self.replay.run(inputs)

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
