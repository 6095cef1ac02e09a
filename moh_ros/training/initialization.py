"""The model that a run starts from, new or from a bundle, with its manifest and statistics fitted to the data."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from moh_ros.data.episodes import DataLayout
from moh_ros.errors import MohError
from moh_ros.model.config import DEFAULT_HORIZONS, ConvStemConfig, ModelConfig, preset
from moh_ros.model.model import MohModel, empty_model
from moh_ros.policy.bundle import Bundle
from moh_ros.policy.cameras import order_cameras
from moh_ros.policy.manifest import Manifest, Scaling, TaskPrompt, TextPrompt, narrow_dimensions
from moh_ros.policy.processor import model_space
from moh_ros.policy.prompt import canonical
from moh_ros.training.dataset import Dataset
from moh_ros.training.settings import TrainingSettings

_SAMPLES = 20_000
_FAR = 10.0  # In normalised units.
# A dimension that barely moves would be scaled up into noise, and the least offset on the day into a huge input.
# So no scale is under these, nor under a share of the livelier dimensions' scales.
_STATE_FLOOR, _ACTION_FLOOR, _SHARE = 0.01, 0.001, 0.02
_log = logging.getLogger(__name__)


def architecture(settings: TrainingSettings, init: Bundle | None) -> ModelConfig:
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


def choose_cameras(layout: DataLayout, init: Bundle | None) -> DataLayout:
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


def make_manifest(config: ModelConfig, dataset: Dataset, steps: np.ndarray, init: Bundle | None) -> Manifest:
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
    if (body := layout.embodiment) and body.convention and body.deltas == "none":
        fields["relative_rotations"] = True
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


def report_still_dimensions(dataset: Dataset) -> None:
    """Names what the demonstrations teach nothing about, which is often a dead sensor or a wrong unit."""
    spreads = (values.std(0, dtype=float) for values in (dataset.states, dataset.actions))
    if still := _names(dataset, *map(narrow_dimensions, spreads)):
        _log.warning("Almost no spread in %s, so the model will know only one value of each", still)


def outlying_dimensions(manifest: Manifest, dataset: Dataset) -> str:
    """Names the dimensions whose values lie far outside the model's statistics; empty if none do."""
    steps, space = _sample(np.arange(len(dataset))), model_space(manifest)
    states = dataset.states[steps]
    actions = space.labels(dataset.chunks(steps, manifest.model.chunk_steps)[0], states)
    tables = (space.state(states), actions.reshape(-1, actions.shape[-1]))
    return _names(dataset, *(np.flatnonzero(np.quantile(np.abs(table), 0.95, axis=0) > _FAR) for table in tables))


def _names(dataset: Dataset, state_dims: Iterable[int], action_dims: Iterable[int]) -> str:
    if (body := dataset.layout.embodiment) is None:
        return ", ".join([*(f"state entry {i}" for i in state_dims), *(f"action {i}" for i in action_dims)])
    dimensions = dict.fromkeys([*(body.state[i] for i in state_dims), *(body.actions[i] for i in action_dims)])
    return ", ".join(f"{d.joint}:velocity" if d.quantity == "velocity" else d.joint for d in dimensions)


def _sample(steps: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).choice(steps, _SAMPLES, replace=False) if len(steps) > _SAMPLES else steps


def with_statistics(manifest: Manifest, dataset: Dataset, steps: np.ndarray) -> Manifest:
    """Replaces the identity statistics of `manifest` with those of `steps`, of the kind that its model expects.

    That is the 1st and 99th percentile for π0.5 and the mean and deviation for others. All steps of the chunk share
    one scale, or their disagreements could not be compared.
    """
    config, steps = manifest.model, _sample(steps)
    states = dataset.states[steps]
    actions = model_space(manifest).labels(dataset.chunks(steps, config.chunk_steps)[0], states)
    actions = actions.reshape(-1, actions.shape[-1])
    quantiles = config.adaptive and not config.step_embedding
    scalings = {
        "state": _scaling(states, quantiles, _STATE_FLOOR),
        "actions": _scaling(actions, quantiles, _ACTION_FLOOR),
    }
    return manifest.model_copy(update=scalings)


def _scaling(values: np.ndarray, quantiles: bool, floor: float) -> Scaling:
    centre, scale = values.mean(0, dtype=float), values.std(0, dtype=float)
    if quantiles:
        low, high = np.quantile(values, [0.01, 0.99], axis=0)
        centre, scale = (low + high) / 2, np.maximum((high - low) / 2, scale)  # A rare motion hides from percentiles.
    lively = np.quantile(scale, 0.75, method="lower")
    return Scaling.of(centre, np.maximum(scale, np.maximum(floor, _SHARE * lively)))
