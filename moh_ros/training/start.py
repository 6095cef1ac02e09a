"""The model that a run starts from: a new small one, or a bundle fitted to the demonstrations and given a gate."""

import logging
from dataclasses import replace

import numpy as np
import torch

from moh_ros.data.episodes import Layout
from moh_ros.errors import MohError
from moh_ros.model.config import DEFAULT_HORIZONS, ConvStemConfig, ModelConfig, preset
from moh_ros.model.model import MohModel, empty_model
from moh_ros.policy.bundle import Bundle
from moh_ros.policy.cameras import order_cameras
from moh_ros.policy.manifest import Manifest, Scaling, TaskPrompt, TextPrompt
from moh_ros.policy.prompt import canonical
from moh_ros.training.dataset import Dataset
from moh_ros.training.settings import Settings
from moh_ros.training.statistics import outlying_dimensions, report_still_dimensions, with_statistics

_log = logging.getLogger(__name__)


def architecture(settings: Settings, init: Bundle | None) -> ModelConfig:
    """All of the configuration that does not depend on the data."""
    config = init.manifest.model if init else preset("small")
    if init is None and settings.mode not in ("auto", "whole"):
        raise MohError(f"--mode {settings.mode} keeps most weights as they are, so it needs --init")
    if init and settings.head not in (None, config.head):
        raise MohError(f"--init has a {config.head} head, which --head cannot change")
    horizons = settings.horizons or (config.horizons if len(config.horizons) > 1 else DEFAULT_HORIZONS)
    if init and config.step_embedding and horizons[-1] != config.chunk_steps:
        raise MohError(f"--init has learnt chunks of {config.chunk_steps} steps; --horizons must end there too")
    gate = settings.gate and len(horizons) > 1
    return config.with_options(horizons=horizons, gate=gate, head=settings.head or config.head)


def choose_cameras(layout: Layout, init: Bundle | None) -> Layout:
    """The data's cameras, in the order of the model's cameras of their names or kinds."""
    if init is None:
        return layout
    theirs = init.manifest.cameras
    if set(theirs) <= set(layout.cameras):
        return replace(layout, cameras=theirs)
    if isinstance(init.manifest.model.vision, ConvStemConfig) and len(layout.cameras) != len(theirs):
        raise MohError(f"--init needs the cameras {', '.join(theirs)}, but the data has {', '.join(layout.cameras)}")
    cameras = order_cameras(theirs, layout.cameras)
    _log.info("The cameras %s take the place of the model's %s", ", ".join(cameras), ", ".join(theirs))
    return replace(layout, cameras=cameras)


def describe(config: ModelConfig, dataset: Dataset, steps: np.ndarray, init: Bundle | None) -> Manifest:
    """The manifest of the model to be trained on `steps`.

    A small model that stays on its robot keeps its statistics, if the data fits them. A pretrained one's may be those
    of any robot.
    """
    layout, old = dataset.layout, init.manifest if init else None
    report_still_dimensions(dataset)
    state_dims, action_dims = dataset.states.shape[1], dataset.actions.shape[1]
    prompt: TextPrompt | TaskPrompt | None = old.prompt if old else None
    if not isinstance(prompt, TextPrompt):
        known: dict[str, str] = {}
        for text in (*(prompt.instructions if prompt else ()), *dataset.instructions):
            known.setdefault(canonical(text), text.strip())
        prompt = TaskPrompt(instructions=tuple(known.values()))
        config = config.with_options(vocabulary=max(len(known), config.vocabulary if old else 0))
    if old is None:
        config = config.with_options(
            vision=config.vision.model_dump() | {"cameras": len(layout.cameras)},
            action_dim=-(-max(state_dims, action_dims) // config.action_dim) * config.action_dim,
        )
    fields = {"model": config, "cameras": layout.cameras, "prompt": prompt, "embodiment": layout.embodiment}
    if old and isinstance(prompt, TaskPrompt) and old.embodiment and old.embodiment == layout.embodiment:
        kept = Manifest.parse(dict(old) | fields, "the model for this data")
        if not (outlying := outlying_dimensions(kept, dataset)):
            return kept
        _log.warning("The data lies far outside the statistics of --init in %s, so they are measured anew", outlying)
    fields |= {"state": Scaling.identity(state_dims), "actions": Scaling.identity(action_dims)}
    fields |= {"delta_dims": layout.delta_dims, "resize": dataset.resize}
    return with_statistics(Manifest.parse(fields, "the model for this data"), dataset, steps)


@torch.no_grad()
def build_model(manifest: Manifest, init: Bundle | None) -> MohModel:
    if init is None:
        model = MohModel(manifest.model)
        # Padding dimensions then stay exactly zero, and add neither gradient noise nor disagreement.
        for weight in model.expert.action_out.parameters():
            weight[manifest.actions.dims :] = 0
        return model
    model, weights = empty_model(manifest.model), init.model.state_dict()
    table = weights["embedding.weight"]
    if added := manifest.model.vocabulary - len(table):
        weights["embedding.weight"] = torch.cat([table, torch.randn(added, table.shape[1]) * table.std()])
    # A new gate is zero, and so weighs the horizons alike.
    wanted = model.state_dict().items()
    model.load_state_dict(
        {name: weights[name] if name in weights else torch.zeros(w.shape) for name, w in wanted}, assign=True
    )
    return model
