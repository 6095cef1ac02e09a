"""What attention needs besides its tokens: how the horizons are packed, the positions for RoPE, and the masks."""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn

from moh_ros.model.config import ModelConfig

ROPE_BASE = 10000.0


class Packing(nn.Module):
    """Index tables for the expert's T tokens: `shared` state tokens, then every step of each of N horizons.

    Attributes:
        steps: (T - shared,) the chunk step of each action token.
        positions: (T,) each token's position, from the expert's first.
        windows: (T, 2) the start and end of the tokens that each token sees, besides the shared ones.
        visible: (T, T) the same as a mask.
        slots: (H, N) the token that holds step k of horizon n; any token where `active` is false.
        active: (H, N) whether horizon n reaches step k.
    """

    steps: Tensor
    positions: Tensor
    windows: Tensor
    visible: Tensor
    slots: Tensor
    active: Tensor

    def __init__(self, horizons: tuple[int, ...], shared: int) -> None:
        super().__init__()
        self.shared = shared
        starts = list(accumulate(horizons[:-1], initial=shared))
        spans = [(start, start + h) for start, h in zip(starts, horizons, strict=True) for _ in range(h)]
        with torch.device("cpu"):  # Not weights: they must be real even in a model that is built on "meta".
            steps = torch.tensor([step for h in horizons for step in range(h)])
            windows = torch.tensor([(shared, shared)] * shared + spans, dtype=torch.int32)
            token = torch.arange(len(windows))
            step = torch.arange(horizons[-1])[:, None]
            active = step < torch.tensor(horizons)
            tables = {
                "steps": steps,
                "positions": torch.cat([torch.arange(shared), shared + steps]),
                "windows": windows,
                "visible": (token < shared) | ((windows[:, :1] <= token) & (token < windows[:, 1:])),
                "slots": (torch.tensor(starts) + step) * active,
                "active": active,
            }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def by_step(self, tokens: Tensor) -> Tensor:
        """Unpacks `tokens` (B, T, C) by step and horizon, to (B, H, N, C)."""
        return tokens.index_select(1, self.slots.flatten()).unflatten(1, self.slots.shape)


class AttentionContext(NamedTuple):
    """The positions and the mask of T tokens. The same for every layer and denoising step."""

    cos: Tensor  # (B or 1, T, head_dim / 2)
    sin: Tensor
    prefix_length: Tensor  # (B,) real tokens of the prefix; the rest is padding.
    packing: Packing | None  # None for the prefix itself.
    mask: Tensor  # (B, 1, T * heads or 1, keys): the two fields above, as one mask.

    @property
    def head_dim(self) -> int:
        return 2 * self.cos.shape[-1]


class RotaryEmbedding(nn.Module):
    """Holds RoPE's frequencies, and makes the attention contexts of the prefix and of the action tokens."""

    frequencies: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        frequencies = 1.0 / ROPE_BASE ** (torch.arange(0, config.head_dim, 2, device="cpu") / config.head_dim)
        if config.rope == "bf16":
            frequencies = frequencies.bfloat16().float()
        self.register_buffer("frequencies", frequencies, persistent=False)

    def prefix_context(self, size: int, length: Tensor) -> AttentionContext:
        """For `size` tokens, of which the first `length` (B,) are real."""
        positions = torch.arange(size, device=length.device)[None]
        return self._context(positions, length, None, (positions < length[:, None])[:, None])

    def action_context(self, prefix: AttentionContext, packing: Packing) -> AttentionContext:
        length, first = prefix.prefix_length, self.config.expert_position
        positions = packing.positions[None] + (length[:, None] if first is None else first)
        own = packing.visible.repeat_interleave(self.config.heads, 0).expand(len(length), -1, -1)
        mask = torch.cat([prefix.mask[:, 0].expand(-1, own.shape[1], -1), own], -1)
        return self._context(positions, length, packing, mask)

    def _context(self, positions: Tensor, length: Tensor, packing: Packing | None, mask: Tensor) -> AttentionContext:
        angles = positions[..., None] * self.frequencies
        return AttentionContext(angles.cos(), angles.sin(), length, packing, mask[:, None])
