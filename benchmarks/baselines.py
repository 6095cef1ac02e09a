"""The same model in plainer forms, which `moh bench` times beside a back end."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from moh_ros.backends.base import BackendConfig, ModelInputs, ModelOutputs
from moh_ros.backends.cuda_graphs import CudaGraphRunner, DeviceInputs
from moh_ros.backends.gpu import plain_sampler
from moh_ros.model.attention import AttentionContext, Packing
from moh_ros.model.layers import Stack
from moh_ros.model.ops import Mixture, Ops


class PaddedStack(nn.Module):
    """Runs the horizons as a batch, each padded to the longest and with its own copy of the cache."""

    def __init__(self, stack: Stack, packing: Packing, heads: int) -> None:
        super().__init__()
        self.stack = stack
        shared = packing.positions[: packing.shared].expand(packing.slots.shape[1], -1)
        self.tokens = torch.cat([shared, packing.slots.T], 1)  # The packed token in each padded place.
        real = torch.cat([shared >= 0, packing.active.T], 1)
        visible = packing.visible[self.tokens[:, :, None], self.tokens[:, None]] & real[:, None]
        self.visible = visible.repeat_interleave(heads, 1)[:, None]
        self.places = torch.empty_like(packing.positions)  # A padded place of each packed token.
        self.places[self.tokens[real]] = real.flatten().nonzero()[:, 0]

    def forward(
        self, ops: Ops, x: Tensor, context: AttentionContext, cache: Sequence[Tensor], time_embedding: Tensor | None
    ) -> list[Tensor]:
        prefix = context.mask[:, :, :1, : cache[0].shape[1]].expand(*self.visible.shape[:3], -1)
        mask = torch.cat([prefix, self.visible], -1)
        context = context._replace(cos=context.cos[0, self.tokens], sin=context.sin[0, self.tokens], mask=mask)
        copies = [layer.repeat(len(self.tokens), 1, 1) for layer in cache]
        h, _ = self.stack(ops, x[0, self.tokens], context, copies, time_embedding)
        return [h.flatten(0, 1)[self.places][None]]


class Padded:
    """Eager PyTorch, with the prompt padded to its limit and the horizons to the longest. In bfloat16 on a GPU."""

    def __init__(self, config: BackendConfig, inputs: ModelInputs) -> None:
        self.config, self.gpu = config, torch.cuda.is_available()
        self.sampler = plain_sampler(config.model, *(("cuda", torch.bfloat16) if self.gpu else ("cpu", None)))
        expert = self.sampler.expert
        expert.stack = PaddedStack(expert.stack, expert.packing, config.model.config.heads)

    @torch.inference_mode()
    def run(self, inputs: ModelInputs) -> ModelOutputs:
        padding = [0] * (self.config.model.config.max_prompt_tokens - len(inputs.tokens))
        text = self.config.embed(inputs.tokens + padding)
        arrays = (inputs.pixels, text, len(inputs.tokens), inputs.state, inputs.noise)
        with torch.autocast("cuda", torch.bfloat16, enabled=self.gpu, cache_enabled=False):
            mixture = self.sampler(
                *(torch.as_tensor(array, device="cuda" if self.gpu else "cpu")[None] for array in arrays)
            )
        return ModelOutputs(*(tensor[0].cpu().numpy() for tensor in mixture))


class Compiled(CudaGraphRunner):
    """Packed horizons and an unpadded prompt, through `torch.compile`, under one CUDA graph."""

    def __init__(self, config: BackendConfig, inputs: ModelInputs) -> None:
        sampler = plain_sampler(config.model)
        sampler.prefix = torch.compile(sampler.prefix, dynamic=False)
        sampler.expert.forward = torch.compile(sampler.expert.forward, dynamic=False)
        sampler.ops.mix = torch.compile(sampler.ops.mix, dynamic=False)

        def compute(inputs: DeviceInputs) -> tuple[Mixture, torch.Tensor]:
            with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
                return sampler(*inputs), torch.empty(0)  # No check reads its cache.

        buckets = config.text_buckets
        super().__init__(config, compute, [min(size for size in buckets if size >= len(inputs.tokens))])


BASELINES = {"padded": Padded, "compiled": Compiled}
