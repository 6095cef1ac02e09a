"""The FP8 scheme in plain torch: e4m3, one scale a tensor, saturating. Its ranges are measured here too."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from moh_ros.backends.base import BackendConfig, ModelInputs, TorchBackend
from moh_ros.backends.gpu import plain_sampler
from moh_ros.errors import MohError
from moh_ros.model.model import MohModel
from moh_ros.model.ops import Linear, Ops
from moh_ros.model.sampler import Sampler

FP8_MAX = 448.0
HEADROOM = 2.0  # Over the largest input seen. In a floating-point type it costs range at the bottom, not precision.
SMALLEST_RANGE = 1e-6  # Keeps the scale of an all-zero tensor above zero.


def fp8_linears(model: nn.Module) -> dict[str, Linear]:
    """The linear layers that run in FP8, by module name. The vision tower stays in bfloat16."""
    parts = ("backbone.stack.", "backbone.last", "expert.stack.")
    return {name: m for name, m in model.named_modules() if isinstance(m, Linear) and name.startswith(parts)}


@torch.library.custom_op("moh_ros::round_to_fp8", mutates_args=())
def round_to_fp8(x: Tensor, scale: float) -> Tensor:
    """`x` after a trip through FP8. It is one operator so that an export can make a Q/DQ pair of it."""
    return (x / scale).clamp_(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn).to(x.dtype).mul_(scale)


round_to_fp8.register_fake(lambda x, scale: torch.empty_like(x))


class RoundedOps(Ops):
    """GEMMs in `dtype`. Those that `input_ranges` names have both operands rounded to FP8 first.

    With `emulate`, only operands and results are rounded to `dtype`, since most CPUs multiply it very slowly.
    """

    def __init__(
        self, model: MohModel, dtype: torch.dtype, input_ranges: Mapping[str, float], emulate: bool = False
    ) -> None:
        self._dtype, self._emulate = dtype, emulate
        self._scales = {
            linear: (input_ranges[name] / FP8_MAX, max(_largest(linear.weight).item(), SMALLEST_RANGE) / FP8_MAX)
            for name, linear in (fp8_linears(model) if input_ranges else {}).items()
        }

    def linear(self, h: Tensor, linear: Linear) -> Tensor:
        # In two dimensions it exports as one Gemm, which needs no transposed copy of the weights.
        rows, weight = h.to(self._dtype).flatten(0, -2), linear.weight.to(self._dtype)
        if scales := self._scales.get(linear):
            rows, weight = round_to_fp8(rows, scales[0]), round_to_fp8(weight, scales[1])
        bias = None if linear.bias is None else linear.bias.to(self._dtype)
        if self._emulate:
            result = F.linear(rows.float(), weight.float(), None if bias is None else bias.float())
            result = result.to(self._dtype).float()
        else:
            result = F.linear(rows, weight, bias)
        return result.reshape(len(h), -1, linear.out_features)


class EmulatedBackend(TorchBackend):
    """The `torch` back end with FP8's rounding, on the CPU."""

    name = "emulated"
    precision = "fp8"

    def __init__(self, config: BackendConfig) -> None:
        super().__init__(config, RoundedOps(config.model, torch.float32, config.input_ranges))


class _RangeRecorder(Ops):
    """The reference operations, which note the largest input of each GEMM. It stays on the device."""

    def __init__(self) -> None:
        self.largest: dict[Linear, Tensor] = {}

    def linear(self, h: Tensor, linear: Linear) -> Tensor:
        largest = _largest(h)
        self.largest[linear] = torch.maximum(largest, self.largest.get(linear, largest))
        return super().linear(h, linear)


@torch.inference_mode()
def measure_input_ranges(config: BackendConfig, inputs: Iterable[ModelInputs], device: str = "cpu") -> dict[str, float]:
    """The range of each FP8 GEMM's input: the largest value that `inputs` give it, with headroom."""
    on_gpu = device != "cpu"
    sampler = plain_sampler(config.model, device) if on_gpu else Sampler(config.model)
    sampler.ops = recorder = _RangeRecorder()
    for pixels, tokens, state, noise in inputs:
        batch = [torch.asarray(x, copy=True)[None] for x in (pixels, config.embed(tokens), len(tokens), state, noise)]
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=on_gpu, cache_enabled=False):
            sampler(*(tensor.to(device) for tensor in batch))
    ranges = {}
    for name, linear in fp8_linears(sampler).items():
        if not (largest := recorder.largest[linear]).isfinite():
            raise MohError(f"the input of {name} is not finite on these observations")
        ranges[name] = max(HEADROOM * largest.item(), SMALLEST_RANGE)
    return ranges


def _largest(x: Tensor) -> Tensor:
    low, high = x.detach().aminmax()
    return torch.maximum(-low, high).float()
