"""The whole network, in the order in which data flows, and its training pass.

Shapes, here and in the back ends: B observations; S pixels a side; L text tokens; P prefix tokens, of images and text;
T tokens of the expert; W a stack's width; H steps of a chunk; N horizons; A action dimensions, with their padding.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from moh_ros.model.attention import AttentionContext, Packing, RotaryEmbedding
from moh_ros.model.config import ConvStemConfig, ModelConfig, SigLipConfig
from moh_ros.model.layers import Stack
from moh_ros.model.loss import Loss, LossOptions, moh_loss
from moh_ros.model.ops import Linear, Ops, learned_table
from moh_ros.progress import track

SHORTEST_PERIOD, LONGEST_PERIOD = 0.004, 4.0


class SigLip(nn.Module):
    """PaliGemma's vision tower: `pixels` (B, cameras, S, S, 3) in [-1, 1] to image tokens (B, tokens, W)."""

    def __init__(self, config: SigLipConfig, out_width: int) -> None:
        super().__init__()
        self.patch_size = config.patch_size
        self.patches = Linear(3 * config.patch_size**2, config.width)
        self.position_embedding = learned_table(config.tokens, config.width, deviation=0.02)
        self.stack = Stack(config, config.heads, config.width // config.heads, "layer")
        self.projector = Linear(config.width, out_width)

    def forward(self, ops: Ops, pixels: Tensor) -> Tensor:
        size, side = self.patch_size, pixels.shape[2] // self.patch_size
        patches = pixels.reshape(-1, side, size, side, size * 3).transpose(2, 3).reshape(-1, side**2, 3 * size**2)
        h, _ = self.stack(ops, ops.linear(patches, self.patches).float() + self.position_embedding)
        return ops.linear(h, self.projector).reshape(len(pixels), -1, self.projector.out_features)


class ConvStem(nn.Module):
    """A small encoder in place of `SigLip`. Unlike plain patches, it learns from a few hundred demonstrations."""

    def __init__(self, config: ConvStemConfig, out_width: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for before, after in pairwise((3, *config.channels)):
            convolution = nn.Conv2d(before, after, 3, stride=2, padding=1)
            self.convolutions.extend([convolution, nn.GroupNorm(math.gcd(after, 4), after), nn.ReLU()])
        self.projector = Linear(config.channels[-1], out_width)
        self.position_embedding = learned_table(config.cameras * config.tokens, out_width, deviation=0.2)

    def forward(self, ops: Ops, pixels: Tensor) -> Tensor:
        features = self.convolutions(pixels.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.projector(features.reshape(len(pixels), -1, features.shape[-1])) + self.position_embedding


class TextEmbedding(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.weight = learned_table(vocabulary, width, deviation=width**-0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.weight).float() * self.weight.shape[1] ** 0.5


class Prefix(NamedTuple):
    """All that the expert reads of an observation, for every horizon and denoising step."""

    cache: list[Tensor]  # For each layer, (B, P, 2 * head_dim): keys, then values.
    context: AttentionContext


class Backbone(nn.Module):
    """The vision-language model. It runs once a chunk, and gives the `Prefix`."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        vision, size = config.vision, config.backbone
        self.vision = SigLip(vision, size.width) if isinstance(vision, SigLipConfig) else ConvStem(vision, size.width)
        self.rope = RotaryEmbedding(config)
        # Nothing reads the last layer's output, so its keys and values are all that is left of it.
        self.stack = Stack(size.model_copy(update={"depth": size.depth - 1}), config.heads, config.head_dim, "rms")
        self.last = Linear(size.width, 2 * config.head_dim, bias=False)

    def forward(self, ops: Ops, pixels: Tensor, text: Tensor, text_length: Tensor) -> Prefix:
        """Takes `pixels` (B, cameras, S, S, 3) from 0 to 255, and embedded `text` (B, L, W), padded at its end."""
        images = self.vision(ops, pixels.float() / 127.5 - 1.0)
        x = torch.cat([images.float(), text], 1)
        context = self.rope.prefix_context(x.shape[1], images.shape[1] + text_length)
        h, cache = self.stack(ops, x, context)
        return Prefix([*cache, ops.qkv_rope(h, self.last, context)], context)


class TimeEmbedding(nn.Module):
    """What the expert is told of flow time. It depends on no observation, so inference computes it once."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.width = width = config.expert.width
        self.modulation = None
        if config.adaptive:
            self.mlp = nn.Sequential(Linear(width, width), nn.SiLU(), Linear(width, width), nn.SiLU())
            self.modulation = Linear(width, (2 * config.expert.depth + 1) * 3 * width)

    def forward(self, time: Tensor) -> Tensor:
        """(B,) to the gain, shift and gate of every norm, (B, norms, 3, W), or for π0 to an embedding, (B, W)."""
        fraction = torch.linspace(0, 1, self.width // 2, dtype=torch.float64, device=time.device)
        angles = 2 * math.pi * time[:, None] / (SHORTEST_PERIOD * (LONGEST_PERIOD / SHORTEST_PERIOD) ** fraction)
        embedding = torch.cat([angles.sin(), angles.cos()], -1).float()
        if self.modulation is None:
            return embedding
        scale, shift, gate = self.modulation(self.mlp(embedding)).float().unflatten(-1, (-1, 3, self.width)).unbind(2)
        return torch.stack([1 + scale, shift, gate], 2)


class ActionExpert(nn.Module):
    """The action transformer: every horizon in one packed sequence, over the cached prefix."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        width, flow = config.expert.width, config.head == "flow"
        self.packing = Packing(config.horizons, shared=int(config.state_token))
        self.stack = Stack(config.expert, config.heads, config.head_dim, "adaptive" if config.adaptive else "rms")
        self.action_out = Linear(width, config.action_dim)
        if config.state_token:
            self.state_in = Linear(config.action_dim, width)
        if flow:
            self.action_in = Linear(config.action_dim, width)
        else:
            self.query_embedding = learned_table(width, deviation=0.02)
        if flow and not config.adaptive:
            self.time_mlp = nn.Sequential(Linear(2 * width, width), nn.SiLU(), Linear(width, width))
        if config.step_embedding:
            self.step_embedding = learned_table(config.chunk_steps, width, deviation=0.2)
        if config.gate:
            self.gate = Linear(width, 1)
            self.gate_noise = Linear(width, 1)

    def forward(
        self,
        ops: Ops,
        cache: Sequence[Tensor],
        context: AttentionContext,
        state: Tensor,
        sample: Tensor,
        time_embedding: Tensor | None,
    ) -> Tensor:
        """One pass, from `state` (B, A) and a flow head's `sample` (B, H, A) to normalised tokens (B, T, W)."""
        tokens = self._embed(ops, sample, time_embedding).index_select(1, self.packing.steps).float()
        if self.config.state_token:
            tokens = torch.cat([ops.embed(state[:, None], self.state_in).float(), tokens], 1)
        return self.stack(ops, tokens, context, cache, time_embedding if self.config.adaptive else None)[0]

    def _embed(self, ops: Ops, sample: Tensor, time_embedding: Tensor | None) -> Tensor:
        if time_embedding is None:
            steps = self.query_embedding.expand(*sample.shape[:2], -1)
        else:
            steps = ops.embed(sample, self.action_in)
            if not self.config.adaptive:
                first, second = (layer for layer in self.time_mlp if isinstance(layer, Linear))
                timed = torch.cat([steps, time_embedding[:, None].expand_as(steps)], -1)
                steps = ops.embed(F.silu(ops.embed(timed, first)), second)
        return steps + self.step_embedding if self.config.step_embedding else steps


class MohModel(nn.Module):
    """π0.5, π0, πreg or the small policy, as `config` says. Calling it gives the loss; `Sampler` gives actions."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = TextEmbedding(config.vocabulary, config.backbone.width)
        self.backbone = Backbone(config)
        self.timing = TimeEmbedding(config)
        self.expert = ActionExpert(config)

    def forward(
        self,
        pixels: Tensor,
        tokens: Tensor,
        token_counts: Tensor,
        state: Tensor,
        actions: Tensor,
        options: LossOptions | None = None,
        noise: Tensor | None = None,
        time: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Loss:
        """The loss of a batch. The gate's logits get noise only in training mode.

        Args:
            pixels: (B, cameras, S, S, 3), from 0 to 255, of any type.
            tokens: (B, L), of which the first `token_counts` (B,) are real.
            state: (B, A), normalised and padded.
            actions: (B, H, A), normalised and padded.
            noise: (B, H, A), and `time` (B,), for a flow head; drawn if not given.
            known: (B, H), which of the actions count; by default all.
        """
        config, expert, ops = self.config, self.expert, Ops()
        sample, target, time_embedding = actions, actions, None
        if config.head == "flow":
            noise = torch.randn_like(actions) if noise is None else noise
            if time is None:  # Beta(1.5, 1), by its inverse distribution function.
                time = 0.999 * torch.rand(len(actions), device=actions.device) ** (1 / 1.5) + 0.001
            sample, time_embedding = torch.lerp(actions, noise, time[:, None, None]), self.timing(time)
            target = noise - actions if config.flow_target == "velocity" else actions
        prefix = self.backbone(ops, pixels, self.embedding(tokens), token_counts)
        context = self.backbone.rope.action_context(prefix.context, expert.packing)
        h = expert(ops, prefix.cache, context, state, sample, time_embedding).float()
        with torch.autocast(h.device.type, enabled=False):
            predictions = expert.packing.by_step(expert.action_out(h))
            logits = expert.packing.by_step(self._gate_logits(h))[..., 0]
            if known is not None:  # A prediction that is its target has no error, and gets no gradient.
                predictions = torch.where(known[..., None, None], predictions, target[:, :, None])
            power = 2 if config.head == "flow" else 1
            return moh_loss(predictions, logits, target, expert.packing.active, power, options or LossOptions())

    def _gate_logits(self, h: Tensor) -> Tensor:
        if not self.config.gate:
            return torch.zeros_like(h[..., :1])
        logits = self.expert.gate(h)
        if self.training:
            logits = logits + torch.randn_like(logits) * (F.softplus(self.expert.gate_noise(h)) + 0.01)
        return logits


def empty_model(config: ModelConfig) -> MohModel:
    """A model whose weights take no memory, to be filled by `load_state_dict(..., assign=True)`."""
    with torch.device("meta"):
        return MohModel(config)


def random_model(config: ModelConfig, seed: int = 0, device: str = "cpu") -> MohModel:
    """A model whose matrices are bfloat16, as a checkpoint's are. A GPU draws them, if there is one."""
    source = "cuda" if torch.cuda.is_available() else "cpu"
    generator, model, weights = torch.Generator(source).manual_seed(seed), empty_model(config), {}
    for name, empty in track(model.state_dict().items(), "Drawing random weights"):
        matrix = name.endswith(".weight") and empty.ndim == 2
        bound = empty[0].numel() ** -0.5 if name.endswith(".weight") and empty.ndim > 1 else 0.1
        bound = 1.0 if name == "timing.modulation.bias" else bound  # Or the gates would all but shut the expert off.
        centre = float(name.endswith("gains") or (name.endswith(".weight") and empty.ndim == 1))
        weight = torch.empty(empty.shape, dtype=torch.bfloat16 if matrix else torch.float32, device=source)
        weights[name] = weight.uniform_(centre - bound, centre + bound, generator=generator).to(device)
    model.load_state_dict(weights, assign=True)
    return model.eval().requires_grad_(False)
