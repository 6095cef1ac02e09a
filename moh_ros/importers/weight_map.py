"""How the tensors of an openpi-style PyTorch checkpoint make up ours."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from moh_ros.model.config import ModelConfig, SigLipConfig
from moh_ros.model.model import empty_model

VLM = "paligemma_with_expert.paligemma"
VISION = f"{VLM}.model.vision_tower.vision_model"
LANGUAGE = f"{VLM}.model.language_model"
EXPERT = "paligemma_with_expert.gemma_expert.model"
TEXT_TABLE = f"{LANGUAGE}.embed_tokens.weight"
TIED_TABLE = f"{VLM}.lm_head.weight"
UNUSED_HEAD = "paligemma_with_expert.gemma_expert.lm_head.weight"

Shape = tuple[int, ...]
Join = Callable[[list[Tensor]], Tensor]


class WeightSource(NamedTuple):
    """The checkpoint's tensors that make one of ours: their shapes by name, and the function that joins them."""

    parts: Mapping[str, Shape]
    join: Join


def _concatenate(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _norm_names(stack: str, depth: int, names: tuple[str, str], last: str) -> list[str]:
    return [*(f"{stack}.layers.{i}.{name}" for i in range(depth) for name in names), last]


class WeightMap:
    """`used` maps each of our tensors to its source; `shapes` holds every tensor that the checkpoint must have."""

    def __init__(self, config: ModelConfig) -> None:
        assert isinstance(config.vision, SigLipConfig)
        self._ours = {name: tuple(tensor.shape) for name, tensor in empty_model(config).state_dict().items()}
        self.used: dict[str, WeightSource] = {}
        self.shapes: dict[str, Shape] = {}
        self._add("embedding.weight", {TEXT_TABLE: self._ours["embedding.weight"]})
        self._vision(config.vision)
        self._gemma(config)
        self._heads(config)

    def _add(self, ours: str, parts: Mapping[str, Shape], join: Join = _concatenate) -> None:
        self.shapes.update(parts)
        if ours in self._ours:  # Else it belongs to the backbone's last layer, whose output nothing reads.
            self.used[ours] = WeightSource(parts, join)

    def _linear(self, ours: str, *theirs: str) -> None:
        """A linear layer of ours that stacks equally sized ones of theirs, if this model has it."""
        for kind in ("weight", "bias"):
            if shape := self._ours.get(f"{ours}.{kind}"):
                self._add(
                    f"{ours}.{kind}", {f"{name}.{kind}": (shape[0] // len(theirs), *shape[1:]) for name in theirs}
                )

    def _vision(self, size: SigLipConfig) -> None:
        ours, patches = "backbone.vision", f"{VISION}.embeddings.patch_embedding"
        kernel = (size.width, 3, size.patch_size, size.patch_size)
        self._add(
            f"{ours}.patches.weight", {f"{patches}.weight": kernel}, lambda p: p[0].permute(0, 2, 3, 1).flatten(1)
        )
        self._add(f"{ours}.patches.bias", {f"{patches}.bias": (size.width,)})
        table = {f"{VISION}.embeddings.position_embedding.weight": (size.tokens, size.width)}
        self._add(f"{ours}.position_embedding", table)
        self._linear(f"{ours}.projector", f"{VLM}.model.multi_modal_projector.linear")
        for i in range(size.depth):
            layer, theirs = f"{ours}.stack.layers.{i}", f"{VISION}.encoder.layers.{i}"
            self._linear(f"{layer}.qkv", *(f"{theirs}.self_attn.{part}_proj" for part in "qkv"))
            self._linear(f"{layer}.out", f"{theirs}.self_attn.out_proj")
            self._linear(f"{layer}.up", f"{theirs}.mlp.fc1")
            self._linear(f"{layer}.down", f"{theirs}.mlp.fc2")
        norms = _norm_names(f"{VISION}.encoder", size.depth, ("layer_norm1", "layer_norm2"), f"{VISION}.post_layernorm")
        for name, kind in (("gains", "weight"), ("shifts", "bias")):
            parts: dict[str, Shape] = {f"{norm}.{kind}": (size.width,) for norm in norms}
            self._add(f"{ours}.stack.{name}", parts, lambda p: torch.stack(p).float())

    def _gemma(self, config: ModelConfig) -> None:
        head, queries = config.head_dim, config.heads * config.head_dim
        for ours, theirs, size in (("backbone", LANGUAGE, config.backbone), ("expert", EXPERT, config.expert)):
            width, wide = size.width, size.mlp_width
            for i in range(size.depth):
                layer, source = f"{ours}.stack.layers.{i}", f"{theirs}.layers.{i}"
                keys_values: dict[str, Shape] = {f"{source}.self_attn.{p}_proj.weight": (head, width) for p in "kv"}
                self._add(f"{layer}.qkv.weight", {f"{source}.self_attn.q_proj.weight": (queries, width), **keys_values})
                self._add(f"{layer}.out.weight", {f"{source}.self_attn.o_proj.weight": (width, queries)})
                self._add(
                    f"{layer}.up.weight", {f"{source}.mlp.{p}_proj.weight": (wide, width) for p in ("gate", "up")}
                )
                self._add(f"{layer}.down.weight", {f"{source}.mlp.down_proj.weight": (width, wide)})
                if i == size.depth - 1:
                    self._add(f"{ours}.last.weight", keys_values)
            norms = _norm_names(theirs, size.depth, ("input_layernorm", "post_attention_layernorm"), f"{theirs}.norm")
            if f"{ours}.stack.gains" not in self._ours:
                self._linear("timing.modulation", *(f"{norm}.dense" for norm in norms))
                continue
            self.shapes |= {f"{norm}.weight": (width,) for norm in norms}
            kept = norms[: self._ours[f"{ours}.stack.gains"][0]]
            gains: dict[str, Shape] = {f"{norm}.weight": (width,) for norm in kept}
            self._add(f"{ours}.stack.gains", gains, lambda p: 1 + torch.stack(p).float())

    def _heads(self, config: ModelConfig) -> None:
        self._linear("timing.mlp.0", "time_mlp_in")
        self._linear("timing.mlp.2", "time_mlp_out")
        self._linear("expert.time_mlp.0", "action_time_mlp_in")
        self._linear("expert.time_mlp.2", "action_time_mlp_out")
        self._linear("expert.state_in", "state_proj")
        self._linear("expert.action_in", "action_in_proj")
        self._linear("expert.action_out", "action_out_proj")
        self._linear("expert.gate", "gate_out_proj")
        self._linear("expert.gate_noise", "gate_noise_layer")
        if config.head == "regression":
            query = {"action_query_embedding": (1, 1, config.expert.width)}
            self._add("expert.query_embedding", query, lambda p: p[0].flatten())
