"""Inference: the prefix once, then the denoising steps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from moh_ros.model.attention import AttentionContext
from moh_ros.model.model import MohModel, Prefix
from moh_ros.model.ops import Linear, Mixture, Ops


class Sampler(nn.Module):
    """Runs a model for inference. It shares the weights, less the text table and the time embedding's layers."""

    time_embeddings: Tensor | None

    @torch.no_grad()
    def __init__(self, model: MohModel, ops: Ops | None = None) -> None:
        super().__init__()
        self.config = config = model.config
        self.ops = ops or Ops()
        self.backbone, self.expert = model.backbone, model.expert
        weight, bias = self.expert.action_out.weight, self.expert.action_out.bias
        self.times = [1 - step / config.denoising_steps for step in range(config.denoising_steps)]
        flow = config.head == "flow"
        embeddings = model.timing(torch.tensor(self.times, device=weight.device)) if flow else None
        self.register_buffer("time_embeddings", embeddings)

        self.readout = Linear(config.expert.width, config.action_dim + 1, device=weight.device)
        self.readout.weight[:-1], self.readout.bias[:-1] = weight, bias
        self.readout.weight[-1:] = self.expert.gate.weight if config.gate else 0
        self.readout.bias[-1:] = self.expert.gate.bias if config.gate else 0

    def forward(self, pixels: Tensor, text: Tensor, text_length: Tensor, state: Tensor, noise: Tensor) -> Mixture:
        """Normalised actions (B, H, A), with their disagreement and the last pass's gate weights."""
        return self.actions(self.prefix(pixels, text, text_length), state, noise)

    def prefix(self, pixels: Tensor, text: Tensor, text_length: Tensor) -> Prefix:
        return self.backbone(self.ops, pixels, text, text_length)

    def actions(self, prefix: Prefix, state: Tensor, noise: Tensor) -> Mixture:
        """Denoises `noise` (B, H, A), given `state` (B, A). A regression head takes one pass, and ignores the noise."""
        context = self.backbone.rope.action_context(prefix.context, self.expert.packing)
        if self.time_embeddings is None:
            return self.step(prefix.cache, context, state, noise)
        sample, disagreements = noise, []
        for time, time_embedding in zip(self.times, self.time_embeddings, strict=True):
            sample, disagreement, gate_weights = self.step(
                prefix.cache, context, state, sample, time_embedding[None], time
            )
            disagreements.append(disagreement)
        return Mixture(sample, torch.stack(disagreements).mean(0), gate_weights)

    def step(
        self,
        cache: Sequence[Tensor],
        context: AttentionContext,
        state: Tensor,
        sample: Tensor,
        time_embedding: Tensor | None = None,
        time: float | Tensor = 1.0,
    ) -> Mixture:
        """One pass. A flow head gives its next sample, and the disagreement of this step's velocities."""
        h = self.expert(self.ops, cache, context, state, sample, time_embedding)
        mixture = self.ops.mix(h, self.readout, self.expert.packing)
        if time_embedding is None:
            return mixture
        velocity, disagreement, gate_weights = mixture
        if self.config.flow_target == "clean":
            velocity, disagreement = (sample - velocity) / time, disagreement / time
        return Mixture(sample.add(velocity, alpha=-1 / len(self.times)), disagreement, gate_weights)
