"""The `torch` back end: float32 on the CPU, against which all others are judged."""

import numpy as np
import torch
from numpy.typing import NDArray

from moh_ros.backends.base import BackendConfig, ModelInputs, ModelOutputs
from moh_ros.model.ops import Ops
from moh_ros.model.sampler import Sampler


class TorchBackend:
    name = "torch"
    precision = "float32"

    def __init__(self, config: BackendConfig, ops: Ops | None = None) -> None:
        self._config = config
        self._sampler = Sampler(config.model, ops)

    @torch.inference_mode()
    def run(self, inputs: ModelInputs) -> ModelOutputs:
        pixels, state, noise = (torch.tensor(array)[None] for array in (inputs.pixels, inputs.state, inputs.noise))
        text = self._config.embed(inputs.tokens)[None]
        self._prefix = self._sampler.prefix(pixels, text, torch.tensor([len(inputs.tokens)]))
        return ModelOutputs(*(tensor[0].numpy() for tensor in self._sampler.actions(self._prefix, state, noise)))

    def prefix_cache(self) -> NDArray[np.float32]:
        return torch.cat(self._prefix.cache).float().numpy()
