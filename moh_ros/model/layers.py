"""The one layer loop, which the vision tower, the backbone and the expert all run."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from moh_ros.model.attention import AttentionContext
from moh_ros.model.config import StackConfig
from moh_ros.model.ops import Linear, Norm, Ops


class Layer(nn.Module):
    """Gemma's layer (one key head, RoPE, GeGLU) or, if not `gemma`, SigLIP's (full heads, biases, GELU)."""

    def __init__(self, size: StackConfig, heads: int, head_dim: int, gemma: bool) -> None:
        super().__init__()
        self.heads, self.gemma = heads, gemma
        self.qkv = Linear(size.width, (heads + 2 if gemma else 3 * heads) * head_dim, bias=not gemma)
        self.out = Linear(heads * head_dim, size.width, bias=not gemma)
        self.up = Linear(size.width, (2 if gemma else 1) * size.mlp_width, bias=not gemma)
        self.down = Linear(size.mlp_width, size.width, bias=not gemma)

    def forward(
        self,
        ops: Ops,
        x: Tensor,
        h: Tensor,
        norms: Sequence[Norm],
        context: AttentionContext | None,
        cache: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """From the residual `x` and its norm `h`, (B, T, W), to both for the next layer, and the keys and values."""
        if context is None:
            attended, keys_values = ops.attend_patches(h, self.qkv, self.heads), None
        else:
            qkv = ops.qkv_rope(h, self.qkv, context)
            attended, keys_values = ops.attend(qkv, context, cache, self.out), qkv[..., -2 * context.head_dim :]
        x, h = ops.add_and_norm(x, attended, self.out, norms[0].gate, norms[1])
        x, h = ops.add_and_norm(x, ops.mlp_up(h, self.up, self.gemma), self.down, norms[1].gate, norms[2])
        return x, h, keys_values


class Stack(nn.Module):
    """Layers, and their norms: one before each branch and one at the end.

    Set `checkpointing` to recompute each layer's activations in the backward pass.
    """

    def __init__(self, size: StackConfig, heads: int, head_dim: int, norm: Literal["layer", "rms", "adaptive"]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(size, heads, head_dim, norm != "layer") for _ in range(size.depth))
        shape = (2 * size.depth + 1, size.width)
        self.gains = None if norm == "adaptive" else nn.Parameter(torch.ones(shape))
        self.shifts = nn.Parameter(torch.zeros(shape)) if norm == "layer" else None
        self.checkpointing = False

    def forward(
        self,
        ops: Ops,
        x: Tensor,
        context: AttentionContext | None = None,
        cache: Sequence[Tensor] | None = None,
        modulation: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """From `x` (B, T, W) to the normalised output, and each layer's keys and values (B, T, 2 * head_dim)."""
        norms = self._norms(modulation)
        h = ops.normalize(x, norms[0], next((m for m in self.modules() if isinstance(m, Linear)), None))
        written = []
        for i, layer in enumerate(self.layers):
            run = partial(checkpoint, layer, use_reentrant=False) if self.checkpointing and self.training else layer
            x, h, keys_values = run(ops, x, h, norms[2 * i : 2 * i + 3], context, None if cache is None else cache[i])
            written.append(keys_values)
        return h, written

    def _norms(self, modulation: Tensor | None) -> list[Norm]:
        if self.gains is None:
            assert modulation is not None
            return [Norm(gain, shift, gate) for gain, shift, gate in modulation[..., None, :].movedim(0, 2)]
        if self.shifts is None:
            return [Norm(gain) for gain in self.gains]
        return [Norm(gain, shift, centred=True) for gain, shift in zip(self.gains, self.shifts, strict=True)]
