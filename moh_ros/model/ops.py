"""The few operations under the layer loop, in plain torch. A back end swaps them by subclassing `Ops`."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from moh_ros.model.attention import AttentionContext, Packing

NORM_EPSILON = 1e-6


class Linear(nn.Linear):
    """Computes in its input's type, so that float32 arithmetic needs no float32 copy of a bfloat16 model."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_meta and torch.is_autocast_enabled(x.device.type):
            return super().forward(x)
        return F.linear(x, self.weight.to(x.dtype), None if self.bias is None else self.bias.to(x.dtype))


def learned_table(*shape: int, deviation: float) -> nn.Parameter:
    """A uniformly random parameter. On the meta device, `randn` would cost over a second of imports."""
    return nn.Parameter(torch.empty(shape).uniform_(-(3**0.5) * deviation, 3**0.5 * deviation))


class Norm(NamedTuple):
    """RMSNorm, adaptive RMSNorm or, if `centred`, LayerNorm. Each tensor is (W,) or (B, 1, W)."""

    gain: Tensor
    shift: Tensor | None = None
    gate: Tensor | None = None  # Scales the branch that reads this norm, before it is added to the residual.
    centred: bool = False


class Mixture(NamedTuple):
    """The horizons' predictions, fused step by step."""

    fused: Tensor  # (B, H, A)
    disagreement: Tensor  # (B, H)
    gate_weights: Tensor  # (B, H, N)


class Ops:
    """The reference operations. The residual stream `x` is float32; `h` is its normalised form, (B, T, W)."""

    def linear(self, h: Tensor, linear: Linear) -> Tensor:
        """Every large GEMM goes through here."""
        return linear(h)

    def embed(self, x: Tensor, linear: Linear) -> Tensor:
        """A small GEMM that makes the expert's tokens, in float32."""
        return linear(x)

    def normalize(self, x: Tensor, norm: Norm, consumer: Linear | None = None) -> Tensor:
        """Applies `norm`. The kernels write the result in the type of its `consumer`, the next linear layer."""
        width = x.shape[-1:]
        plain = F.layer_norm(x, width, eps=NORM_EPSILON) if norm.centred else F.rms_norm(x, width, eps=NORM_EPSILON)
        return plain * norm.gain if norm.shift is None else plain * norm.gain + norm.shift

    def qkv_rope(self, h: Tensor, qkv: Linear, context: AttentionContext) -> Tensor:
        """Projects `h` to any query heads, the key and the value, side by side, with RoPE on all but the value."""
        heads = self.linear(h, qkv).unflatten(-1, (-1, context.head_dim))
        first, second = heads[:, :, :-1].chunk(2, -1)
        cos, sin = context.cos[:, :, None], context.sin[:, :, None]
        rotated = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
        return torch.cat([rotated.to(heads.dtype), heads[:, :, -1:]], 2).flatten(2)

    def attend(self, qkv: Tensor, context: AttentionContext, cache: Tensor | None, consumer: Linear) -> Tensor:
        """Attention over a layer's `cache` of prefix keys and values, (B, P, 2 * head_dim), and the tokens' own."""
        size = context.head_dim
        own = qkv[..., -2 * size :]
        keys, values = (own if cache is None else torch.cat([cache, own], 1))[:, None].chunk(2, -1)
        # With one key head, the query heads are just more rows.
        queries = qkv[..., : -2 * size].reshape(len(qkv), 1, -1, size)
        return F.scaled_dot_product_attention(queries, keys, values, context.mask).reshape(*qkv.shape[:2], -1)

    def attend_patches(self, h: Tensor, qkv: Linear, heads: int) -> Tensor:
        """Plain multi-head attention within each image."""
        queries, keys, values = self.linear(h, qkv).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)

    def mlp_up(self, h: Tensor, up: Linear, gated: bool) -> Tensor:
        """The first half of the MLP, to (B, T, mlp_width): GeGLU if `gated`, else GELU."""
        wide = self.linear(h, up)
        if not gated:
            return F.gelu(wide, approximate="tanh")
        gate, value = wide.chunk(2, -1)
        return F.gelu(gate, approximate="tanh") * value

    def add_and_norm(
        self, x: Tensor, branch: Tensor, down: Linear, gate: Tensor | None, norm: Norm
    ) -> tuple[Tensor, Tensor]:
        """Adds `down(branch)`, times any `gate`, to the residual `x`. Returns the sum, and its `norm`."""
        update = self.linear(branch, down)
        x = x + (update if gate is None else update * gate)
        return x, self.normalize(x, norm)

    def mix(self, h: Tensor, readout: Linear, packing: Packing) -> Mixture:
        """Reads each token's prediction and, last, its gate logit, and fuses the horizons."""
        outputs = packing.by_step(readout(h.float()))
        return fuse(outputs[..., :-1], outputs[..., -1], packing.active)


def fuse(predictions: Tensor, logits: Tensor, active: Tensor) -> Mixture:
    """Weighs `predictions` (B, H, N, A) by a softmax of `logits` (B, H, N) over the `active` horizons."""
    weights = logits.masked_fill(~active, -torch.inf).softmax(-1)
    fused = (weights[..., None] * predictions).sum(2)
    disagreement = (weights * (predictions - fused[:, :, None]).abs().sum(-1)).sum(-1)
    return Mixture(fused, disagreement, weights)
