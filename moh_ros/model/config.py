"""The sizes and options of a model. Needs no torch, so that a manifest is quick to read."""

from itertools import pairwise
from typing import Literal

from pydantic import Field, PositiveInt, field_validator, model_validator

from moh_ros.errors import UnknownNameError
from moh_ros.schema import Record

DEFAULT_HORIZONS = tuple(range(3, 31, 3))
MAX_ACTION_TOKENS = 4096


class StackConfig(Record):
    """The size of a stack of transformer layers."""

    width: PositiveInt
    depth: int = Field(ge=0)
    mlp_width: PositiveInt


class SigLipConfig(StackConfig):
    kind: Literal["siglip"] = "siglip"
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 14
    heads: PositiveInt = 16

    @property
    def tokens(self) -> int:
        """Tokens for each camera."""
        return (self.image_size // self.patch_size) ** 2


class ConvStemConfig(Record):
    """A small vision encoder: each entry of `channels` is one convolution that halves the image."""

    kind: Literal["conv"] = "conv"
    image_size: PositiveInt = 64
    channels: tuple[PositiveInt, ...] = (16, 32, 64, 64)
    cameras: PositiveInt = 2

    @property
    def tokens(self) -> int:
        """Tokens for each camera."""
        return (-(-self.image_size // 2 ** len(self.channels))) ** 2


class ModelConfig(Record):
    """A whole model. The defaults are π0.5 with MoH."""

    vision: SigLipConfig | ConvStemConfig = Field(
        SigLipConfig(width=1152, depth=27, mlp_width=4304), discriminator="kind"
    )
    backbone: StackConfig = StackConfig(width=2048, depth=18, mlp_width=16384)
    expert: StackConfig = StackConfig(width=1024, depth=18, mlp_width=4096)
    heads: PositiveInt = Field(8, description="Query heads. There is one key and value head.")
    head_dim: PositiveInt = 256
    vocabulary: PositiveInt = 257152
    max_prompt_tokens: int = Field(200, ge=1, le=1024)
    action_dim: PositiveInt = Field(32, description="States and actions are zero-padded to this.")
    horizons: tuple[PositiveInt, ...] = Field(DEFAULT_HORIZONS, min_length=1)
    gate: bool = Field(True, description="Without a gate, the horizons weigh the same.")
    head: Literal["flow", "regression"] = "flow"
    flow_time: Literal["norm", "token"] = Field("norm", description="Where flow time enters: π0.5's way, or π0's.")
    flow_target: Literal["velocity", "clean"] = "velocity"
    denoising_steps: int = Field(10, ge=1, le=100)
    state_token: bool = False
    step_embedding: bool = Field(False, description="A learned position for each step, besides RoPE.")
    rope: Literal["bf16", "exact"] = Field("exact", description="The rounding of RoPE's frequencies in training.")
    expert_position: PositiveInt | None = Field(
        None, description="The position of the expert's first token; by default, the one after the prefix."
    )

    @field_validator("horizons")
    @classmethod
    def _check_horizons(cls, horizons: tuple[int, ...]) -> tuple[int, ...]:
        if any(a >= b for a, b in pairwise(horizons)):
            raise ValueError(f"must rise strictly, and {list(horizons)} do not")
        if sum(horizons) > MAX_ACTION_TOKENS:
            raise ValueError(f"may add up to {MAX_ACTION_TOKENS} steps at most")
        return horizons

    @model_validator(mode="after")
    def _check_depths(self) -> "ModelConfig":
        if not self.backbone.depth == self.expert.depth > 0:
            raise ValueError("the backbone and the expert need the same number of layers, at least one")
        return self

    @property
    def chunk_steps(self) -> int:
        return self.horizons[-1]

    @property
    def adaptive(self) -> bool:
        """Whether flow time modulates the expert's norms."""
        return self.head == "flow" and self.flow_time == "norm"

    def with_options(self, **options: object) -> "ModelConfig":
        """A validated copy with some fields changed."""
        return ModelConfig.parse(self.model_dump() | options, "model options")


_SMALL_STACK = StackConfig(width=64, depth=3, mlp_width=128)
PRESETS = {
    "pi05": ModelConfig(),
    "pi0": ModelConfig(flow_time="token", state_token=True, max_prompt_tokens=48),
    "pireg": ModelConfig(head="regression", state_token=True, max_prompt_tokens=48),
    "small": ModelConfig(
        vision=ConvStemConfig(),
        backbone=_SMALL_STACK,
        expert=_SMALL_STACK,
        heads=2,
        head_dim=32,
        vocabulary=3,
        max_prompt_tokens=1,
        action_dim=16,
        horizons=(6, 12, 18, 24),  # The paper's ten would take twice as long to train.
        head="regression",
        flow_target="clean",
        denoising_steps=4,
        state_token=True,
        step_embedding=True,
    ),
}


def preset(name: str, **options: object) -> ModelConfig:
    if name not in PRESETS:
        raise UnknownNameError("preset", name, PRESETS)
    return PRESETS[name].with_options(**options)
