"""The layer loop's operations, as kernel launches. Each writes its result in the type that its consumer takes."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F
from triton import cdiv, next_power_of_2
from triton.tools.tensor_descriptor import TensorDescriptor

from moh_ros.backends.fp8 import FP8_MAX
from moh_ros.backends.gpu import copy_to_device
from moh_ros.backends.kernels import attention, gemm, rowwise
from moh_ros.backends.kernels.target import GpuTarget, Tile
from moh_ros.backends.kernels.weights import Gemm, prepare_gemms
from moh_ros.model.attention import AttentionContext, Packing
from moh_ros.model.model import MohModel
from moh_ros.model.ops import NORM_EPSILON, Linear, Mixture, Norm, Ops
from moh_ros.model.sampler import Sampler


def _block(size: int) -> int:
    return max(16, next_power_of_2(size))  # The least that a tensor core takes.


def _input_of(consumer: Gemm | None, like: Tensor, *shape: int, dtype: torch.dtype) -> tuple[Tensor, float]:
    """A buffer for `consumer`'s input, with its FP8 scale; or without a consumer, one of `dtype`."""
    if consumer is None:
        return like.new_empty(shape, dtype=dtype), 1.0
    return like.new_empty(shape, dtype=consumer.weight.dtype), consumer.input_scale


def _to_prefetch(origin: Gemm, tile: Tile) -> tuple[Tensor, int]:
    later = origin.later(tile.ahead)
    return (later or origin).weight.view(torch.uint8), later.weight.nbytes if later else 0


class FusedOps(Ops):
    """For one observation at a time. `dtype` is that of the GEMMs that are not in FP8."""

    def __init__(self, gemms: Mapping[Linear, Gemm], target: GpuTarget, dtype: torch.dtype) -> None:
        self.gemms, self.target, self.dtype = gemms, target, dtype

    def linear(self, h: Tensor, linear: Linear) -> Tensor:
        if linear not in self.gemms:
            return linear(h.to(self.dtype))
        return self._gemm(h, self.gemms[linear], "none")[0]

    def embed(self, x: Tensor, linear: Linear) -> Tensor:
        return self._gemm(x.contiguous(), Gemm(linear.weight, linear.bias), "none")[0]

    def normalize(self, x: Tensor, norm: Norm, consumer: Linear | None = None) -> Tensor:
        return self._add_and_norm(x.contiguous(), None, None, norm, self.gemms[consumer] if consumer else None)[1]

    def qkv_rope(self, h: Tensor, qkv: Linear, context: AttentionContext) -> Tensor:
        own = self.gemms[qkv]
        if h.dtype != own.weight.dtype:  # A backbone of one layer has no loop to prepare this input.
            h = (h * own.input_scale).clamp(-FP8_MAX, FP8_MAX).to(own.weight.dtype)
        return self._gemm(h, own, "rope", context=context)[0]

    def attend(self, qkv: Tensor, context: AttentionContext, cache: Tensor | None, consumer: Linear) -> Tensor:
        return self._attend(qkv, qkv.shape[-1] // context.head_dim - 2, 1, context, cache, self.gemms[consumer])

    def attend_patches(self, h: Tensor, qkv: Linear, heads: int) -> Tensor:
        consumer = self.gemms[qkv].consumer
        assert consumer is not None
        return self._attend(self.linear(h, qkv), 1, heads, None, None, consumer)

    def mlp_up(self, h: Tensor, up: Linear, gated: bool) -> Tensor:
        own = self.gemms[up]
        return self._gemm(h, own, "geglu" if gated else "gelu", own.consumer)[0]

    def add_and_norm(
        self, x: Tensor, branch: Tensor, down: Linear, gate: Tensor | None, norm: Norm
    ) -> tuple[Tensor, Tensor]:
        own = self.gemms[down]
        return self._add_and_norm(x.contiguous(), self._gemm(branch, own, "parts"), gate, norm, own.consumer)

    def mix(self, h: Tensor, readout: Linear, packing: Packing) -> Mixture:
        (steps, horizons), actions = packing.slots.shape, readout.out_features - 1
        mixture = Mixture(h.new_empty(1, steps, actions), h.new_empty(1, steps), h.new_empty(1, steps, horizons))
        blocks = {"BH": _block(horizons), "BA": _block(actions + 1)}
        self.target.launch(
            rowwise.mix, (steps,), h, readout.weight, readout.bias, packing.slots, packing.active, *mixture,
            WIDTH=h.shape[-1], ACTIONS=actions, HORIZONS=horizons, **blocks, BK=max(16, 8192 // max(blocks.values())),
            num_stages=5 if self.target.hopper else 2,
        )  # fmt: skip
        return mixture

    def _gemm(
        self, h: Tensor, own: Gemm, epilogue: str, consumer: Gemm | None = None, context: AttentionContext | None = None
    ) -> Tensor:
        """`h` (B, T, K) times the weights, as (parts, B, T, N). Only the epilogue `parts` gives more than one part."""
        x, (n, k) = h.flatten(0, 1), own.weight.shape
        tile = self.target.gemm_tile(len(x), own.weight, splittable=epilogue == "parts")
        split = tile.split if epilogue == "parts" else 1
        if not tile.rows:
            y = _cublas_gemm(x, own, split, gelu=epilogue == "gelu")
            if epilogue not in ("rope", "geglu"):
                return y.view(-1, *h.shape[:2], n)
        dtype = h.dtype if h.dtype == torch.float32 else self.dtype
        out = _input_of(consumer, h, split, *h.shape[:2], n // 2 if epilogue == "geglu" else n, dtype=dtype)
        ending = (len(x), *out, *((context.cos, context.sin) if context else (None, None)))
        shape = {"N": n, "EPILOGUE": epilogue, "HEAD": context.head_dim if context else 0}
        if not tile.rows:
            height, width = (4, 1024) if n >= 8192 else (4, 256)
            grid = (cdiv(n, width), cdiv(len(x), height))
            self.target.launch(gemm.epilogue, grid, y, *ending, **shape, BM=height, BN=width)
            return out[0]
        sources = [(x, tile.rows), (x, tile.extra or tile.rows), (own.weight, tile.columns)]
        self.target.launch(
            gemm.gemm,
            (cdiv(len(x), tile.rows + tile.extra), cdiv(n, tile.columns), split),
            *(TensorDescriptor.from_tensor(t, [size, tile.depth]) if tile.tma else t for t, size in sources),
            own.bias, own.scale, *ending, *_to_prefetch(own, tile),
            **shape, K=k, BM=tile.rows, EXTRA=tile.extra, BN=tile.columns, BK=tile.depth, SPLIT=split,
            TMA=tile.tma, num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip
        return out[0]

    def _add_and_norm(
        self, x: Tensor, parts: Tensor | None, gate: Tensor | None, norm: Norm, consumer: Gemm | None
    ) -> tuple[Tensor, Tensor]:
        width, new_x = x.shape[-1], x if parts is None else torch.empty_like(x)
        h, scale = _input_of(consumer, x, *x.shape, dtype=torch.float32)
        self.target.launch(
            rowwise.add_and_norm, (x.numel() // width,), x, parts, gate, norm.gain, norm.shift, new_x, h, scale,
            WIDTH=width, SPLIT=0 if parts is None else len(parts), CENTRED=norm.centred, EPSILON=NORM_EPSILON,
            BW=_block(width), num_warps=min(16, cdiv(_block(width), 128)),
        )  # fmt: skip
        return new_x, h

    def _attend(
        self,
        qkv: Tensor,
        query_heads: int,
        key_heads: int,
        context: AttentionContext | None,
        cache: Tensor | None,
        consumer: Gemm,
    ) -> Tensor:
        sequences, tokens, width = qkv.shape
        head, packing = width // (key_heads * (query_heads + 2)), context.packing if context else None
        kind = "patches" if context is None else "actions" if packing else "prefix"
        tile = self.target.attention_tile(kind, tokens * query_heads, sequences * key_heads, head)
        count = sequences * tokens * key_heads * query_heads
        out, scale = _input_of(consumer, qkv, sequences, tokens, key_heads * query_heads * head, dtype=self.dtype)
        parts, log_sums = out, None
        if tile.split > 1:
            parts = qkv.new_empty(tile.split, count, head)
            log_sums = qkv.new_empty(tile.split, count, dtype=torch.float)
        self.target.launch(
            attention.attention,
            (cdiv(tokens * query_heads, tile.rows), tile.split * cdiv(head, tile.depth), sequences * key_heads),
            qkv, tokens, context.prefix_length if context else None, cache, 0 if cache is None else cache.stride(1),
            packing.windows if packing else None, parts, scale, log_sums, *_to_prefetch(consumer, tile),
            QUERY_HEADS=query_heads, KEY_HEADS=key_heads, HEAD=head, SHARED=packing.shared if packing else 0,
            BM=tile.rows, BN=tile.columns, BD=_block(head), BV=tile.depth, SPLIT=tile.split,
            EARLY=0 if cache is None else tile.extra, num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip
        if tile.split > 1:
            self.target.launch(
                attention.merge, (count,), parts, log_sums, out, scale,
                HEAD=head, SPLIT=tile.split, BD=_block(head), BS=next_power_of_2(tile.split), num_warps=1,
            )  # fmt: skip
        return out


def _cublas_gemm(x: Tensor, own: Gemm, split: int, gelu: bool) -> Tensor:
    if own.cublas_scales:
        scale, one = own.cublas_scales
        return torch._scaled_mm(x, own.weight.T, scale, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    if gelu:
        assert own.bias is not None
        return torch._addmm_activation(own.bias, x, own.weight.T, use_gelu=True)  # cuBLAS's GELU is the tanh form.
    if split > 1 and own.bias is None:  # `add_and_norm` sums the parts, which saves cuBLAS's own pass over them.
        return x.unflatten(1, (split, -1)).transpose(0, 1) @ own.weight.unflatten(1, (split, -1)).permute(1, 2, 0)
    return F.linear(x, own.weight, own.bias)


def fused_sampler(
    model: MohModel,
    input_ranges: Mapping[str, float],
    target: GpuTarget,
    device: str = "cuda",
    dtype: torch.dtype = torch.bfloat16,
) -> Sampler:
    """A sampler on `device` whose operations are the kernels."""
    gemms = prepare_gemms(model, input_ranges, device, dtype)
    # The kernels hold these weights in their own form. The modules stay behind, as the keys to them.
    sampler = copy_to_device(Sampler(model), device, dtype, {id(linear): linear for linear in gemms})
    sampler.ops = FusedOps(gemms, target, dtype)
    return sampler
