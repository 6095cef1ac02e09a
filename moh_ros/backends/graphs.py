"""The two ONNX graphs of a model: their inputs and outputs, and the order in which they run."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch

from moh_ros.backends.base import BackendConfig
from moh_ros.model.config import ModelConfig

T = TypeVar("T")

PREFIX, ACTIONS = GRAPHS = ("prefix", "actions")
INPUTS = {
    PREFIX: ("pixels", "text", "text_length"),
    ACTIONS: ("cache", "text_length", "state", "sample", "disagreement", "step"),
}
OUTPUTS = {PREFIX: ("cache",), ACTIONS: ("next_sample", "next_disagreement", "gate_weights")}


def passes(config: ModelConfig) -> int:
    """How often the action graph runs for one chunk."""
    return config.denoising_steps if config.head == "flow" else 1


def varying_shapes(config: BackendConfig, text: int) -> dict[str, tuple[int, ...]]:
    """The shapes that follow the length of the padded text, along axis 1."""
    model_config = config.model.config
    cache = (model_config.backbone.depth, config.cameras * model_config.vision.tokens + text, 2 * model_config.head_dim)
    return {"text": (1, text, model_config.backbone.width), "cache": cache}


def tensor_specs(
    config: BackendConfig, text: int, dtype: torch.dtype
) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    """The shape and type of every input and output, in graphs whose GEMMs give `dtype`."""
    model_config, varying = config.model.config, varying_shapes(config, text)
    size, chunk = model_config.vision.image_size, (1, model_config.chunk_steps)
    return {
        "pixels": ((1, config.cameras, size, size, 3), torch.uint8),
        "text": (varying["text"], torch.float32),
        "cache": (varying["cache"], dtype),
        "state": ((1, model_config.action_dim), torch.float32),
        "gate_weights": ((*chunk, len(model_config.horizons)), torch.float32),
        **dict.fromkeys(("text_length", "step"), ((1,), torch.int64)),
        **dict.fromkeys(("sample", "next_sample"), ((*chunk, model_config.action_dim), torch.float32)),
        **dict.fromkeys(("disagreement", "next_disagreement"), (chunk, torch.float32)),
    }


def graph_key(config: BackendConfig, precision: str) -> tuple[object, ...]:
    """All that the graphs depend on, besides the model."""
    return config.cameras, precision, sorted(config.input_ranges.items()) if precision == "fp8" else None


def run_graphs(
    call: Callable[[str, Mapping[str, T]], Sequence[T]], observation: Sequence[T], zeros: T, steps: Sequence[T]
) -> tuple[T, T, T]:
    """A chunk's actions, disagreement and gate weights.

    Args:
        call: runs a graph on those of the values that it names as inputs, and gives its `OUTPUTS`.
        observation: as `Sampler` takes it, in a batch of one.
        zeros: (1, H).
        steps: [0], [1] and so on, one for each pass.
    """
    values = dict(zip((*INPUTS[PREFIX], "state", "sample"), observation, strict=True), disagreement=zeros)
    (values["cache"],) = call(PREFIX, values)
    for step in steps:
        values["step"] = step
        values["sample"], values["disagreement"], gate_weights = call(ACTIONS, values)
    return values["sample"], values["disagreement"], gate_weights
