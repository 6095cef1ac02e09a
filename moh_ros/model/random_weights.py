"""Random weights of any size, for benchmarks and tests."""

import torch

from moh_ros.model.config import ModelConfig
from moh_ros.model.model import MohModel, empty_model
from moh_ros.progress import track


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
