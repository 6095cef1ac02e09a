"""Makes a bundle of a checkpoint, and of what its tensors cannot tell."""

from itertools import product
from pathlib import Path

from moh_ros.errors import MohError
from moh_ros.model.config import preset
from moh_ros.policy.bundle import check_free, save_bundle
from moh_ros.policy.checkpoints import lerobot
from moh_ros.policy.checkpoints.description import Description
from moh_ros.policy.checkpoints.download import fetch_tokenizer, locate
from moh_ros.policy.checkpoints.foreign import check_folder
from moh_ros.policy.checkpoints.options import ImportOptions
from moh_ros.policy.checkpoints.presets import PRESETS, check_preset
from moh_ros.policy.checkpoints.weights import Checkpoint
from moh_ros.policy.prompt import Prompter


def import_checkpoint(source: str | Path, folder: Path, options: ImportOptions) -> list[str]:
    """Writes the bundle. Returns what was found and what was assumed, a line each.

    A `source` that is a string may name a Hugging Face repository.
    """
    check_free(folder)
    check_preset(options.preset)
    path = locate(source, folder, lambda small_files: _rehearse(small_files, options))
    if path.is_dir():
        check_folder(path)
    checkpoint = Checkpoint(path)
    description = Description(checkpoint.folder, checkpoint.kind, checkpoint.architecture(), options)
    weights = checkpoint.weights(description.manifest.model)
    if description.manifest.resize == "lerobot_0.4":
        weights = lerobot.with_halved_input(weights)
    save_bundle(folder, description.manifest, weights, _tokenizer(description))
    return description.notes


def _tokenizer(description: Description) -> Path:
    path = description.tokenizer or fetch_tokenizer()
    Prompter(description.manifest, path)  # Refuses a tokenizer that does not fit.
    return path


def _rehearse(folder: Path, options: ImportOptions) -> None:
    """Refuses, before its weights are fetched, an import that would fail whichever model they turn out to be."""
    named = PRESETS.get(options.preset or "")
    own_kind = lerobot.model_kind(folder)
    kinds = (own_kind,) if own_kind else named.kinds if named else ("pi05", "pi0")
    gates = (len(named.horizons) > 1,) if named else (own_kind is None,)
    faults = []
    for kind, gate, action_dim in product(kinds, gates, (32, 64)):
        try:
            description = Description(folder, kind, preset(kind, gate=gate, action_dim=action_dim), options)
        except MohError as fault:
            faults.append(fault)
        else:
            _tokenizer(description)
            return
    raise faults[0]
