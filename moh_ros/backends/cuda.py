"""The `cuda` back end: the model's layer loop over Triton kernels, under one CUDA graph."""

import logging
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from moh_ros.backends.base import BackendConfig, ModelInputs, ModelOutputs
from moh_ros.backends.cuda_graphs import CudaGraphRunner, DeviceInputs, capture, device_ms
from moh_ros.backends.gpu import CAPABILITIES, check_gpu_memory, check_precision, plain_sampler, weight_bytes
from moh_ros.errors import MohError
from moh_ros.model.attention import AttentionContext, Packing
from moh_ros.model.ops import Linear, Mixture, Ops
from moh_ros.model.sampler import Sampler

log = logging.getLogger(__name__)


class AutocastOps(Ops):
    """Keeps the readout in float32 under autocast, where its rounding would pass for disagreement."""

    def mix(self, h: Tensor, readout: Linear, packing: Packing) -> Mixture:
        with torch.autocast(h.device.type, enabled=False):
            return super().mix(h, readout, packing)


class CudaBackend:
    name = "cuda"

    def __init__(self, config: BackendConfig, kernels: bool = True) -> None:
        """Without `kernels`, or on a system that cannot run them, it takes torch's own operations."""
        self.precision = config.precision
        if self.precision == "fp8":
            check_precision("fp8")
        elif torch.cuda.get_device_capability() < CAPABILITIES["bf16"]:
            self.precision = "float32"
        check_gpu_memory(weight_bytes(config, self.precision))
        reason = "this GPU has no bfloat16" if self.precision == "float32" else kernels and why_no_kernels()
        if reason and self.precision == "fp8":
            raise MohError(f"fp8 on the cuda back end needs its kernels, but {reason}")
        if reason:
            log.warning("cuda runs torch's slower operations in %s, as %s", self.precision, reason)
        self._fused, rounded = kernels and not reason, self.precision != "float32"
        if self._fused:
            from moh_ros.backends.kernels.ops import fused_sampler
            from moh_ros.backends.kernels.target import GpuTarget

            self.sampler = fused_sampler(config.model, config.input_ranges, GpuTarget.current())
        else:
            self.sampler = plain_sampler(config.model, dtype=torch.bfloat16 if rounded else None)
            self.sampler.ops = AutocastOps()
        autocast = rounded and not self._fused
        self._arithmetic = partial(torch.autocast, "cuda", torch.bfloat16, enabled=autocast, cache_enabled=False)
        side = torch.cuda.Stream()

        def compute(inputs: DeviceInputs) -> tuple[Mixture, Tensor]:
            with self._arithmetic():
                return run_overlapped(self.sampler, inputs, side)

        log.info("Capturing the CUDA graphs. A first start also compiles the kernels, and takes longer")
        self.runner = CudaGraphRunner(config, compute, config.text_buckets)

    def run(self, inputs: ModelInputs) -> ModelOutputs:
        return self.runner.run(inputs)

    def prefix_cache(self) -> NDArray[np.float32]:
        cache = self.runner.prefix_cache()
        if not self._fused:
            return cache
        keys, values = np.split(cache, 2, -1)  # The kernels keep the two entries of each RoPE pair side by side.
        return np.concatenate([keys[..., ::2], keys[..., 1::2], values], -1)

    @torch.inference_mode()
    def stage_ms(self, inputs: ModelInputs) -> dict[str, float]:
        """The GPU's time in each stage, when each runs alone."""
        self.run(inputs)
        sampler, (pixels, text, length, state, noise) = self.sampler, self.runner.inputs_for(len(inputs.tokens))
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


class _EventRecordingOps:
    """Wraps `ops`, and records a CUDA event as each layer's keys and values are made."""

    def __init__(self, ops: Ops) -> None:
        self._ops = ops
        self.events: list[torch.cuda.Event] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ops, name)

    def qkv_rope(self, h: Tensor, qkv: Linear, context: AttentionContext) -> Tensor:
        projected = self._ops.qkv_rope(h, qkv, context)
        self.events.append(torch.cuda.current_stream().record_event())
        return projected


class _AwaitedCache(list[Tensor]):
    """A cache whose first reader of each layer waits for that layer's event."""

    def __init__(self, layers: list[Tensor], events: list[torch.cuda.Event]) -> None:
        super().__init__(layers)
        self._pending = dict(enumerate(events))

    def __getitem__(self, layer: Any) -> Any:
        if layer in self._pending:
            torch.cuda.current_stream().wait_event(self._pending.pop(layer))
        return super().__getitem__(layer)


def run_overlapped(sampler: Sampler, inputs: DeviceInputs, side: torch.cuda.Stream) -> tuple[Mixture, Tensor]:
    """`sampler(*inputs)` and the prefix's cache, with the expert on the stream `side`.

    The first denoising step then runs beside the prefix, as an expert layer needs only the same layer's cache.
    """
    recording = _EventRecordingOps(sampler.ops)
    prefix = sampler.backbone(recording, inputs.pixels, inputs.text, inputs.text_length)
    side.wait_event(recording.events[0])
    with torch.cuda.stream(side):
        awaited = prefix._replace(cache=_AwaitedCache(prefix.cache, recording.events))
        mixture = sampler.actions(awaited, inputs.state, inputs.noise)
    cache = torch.cat(prefix.cache)  # While this stream would only wait for the expert.
    torch.cuda.current_stream().wait_stream(side)
    return mixture, cache
