"""Makes a bundle of a checkpoint, and of what its tensors cannot tell."""

from itertools import product
from pathlib import Path

from moh_ros.errors import MohError
from moh_ros.importers import lerobot
from moh_ros.importers.checkpoint import Checkpoint, check_folder
from moh_ros.importers.download import fetch_tokenizer, locate
from moh_ros.importers.manifest_builder import ManifestBuilder
from moh_ros.importers.metadata import ImportOptions
from moh_ros.importers.presets import PRESETS, check_preset
from moh_ros.model.config import preset
from moh_ros.policy.bundle import check_free, save_bundle
from moh_ros.policy.prompt import PromptTokenizer


def import_checkpoint(source: str | Path, folder: Path, options: ImportOptions) -> list[str]:
    """Writes the bundle. Returns what was found and what was assumed, a line each.

    A `source` that is a string may name a Hugging Face repository.
    """
    check_free(folder)
    check_preset(options.preset)
    path = locate(source, folder, lambda small_files: _check_before_download(small_files, options))
    if path.is_dir():
        check_folder(path)
    checkpoint = Checkpoint(path)
    builder = ManifestBuilder(checkpoint.folder, checkpoint.kind, checkpoint.architecture(), options)
    weights = checkpoint.weights(builder.manifest.model)
    if builder.manifest.resize == "lerobot_0.4":
        weights = lerobot.with_halved_input(weights)
    save_bundle(folder, builder.manifest, weights, _tokenizer(builder))
    return builder.notes


def _tokenizer(builder: ManifestBuilder) -> Path:
    path = builder.tokenizer or fetch_tokenizer()
    PromptTokenizer(builder.manifest, path)  # Refuses a tokenizer that does not fit.
    return path


def _check_before_download(folder: Path, options: ImportOptions) -> None:
    """Refuses, before its weights are fetched, an import that would fail whichever model they turn out to be."""
    named = PRESETS.get(options.preset or "")
    own_kind = lerobot.model_kind(folder)
    kinds = (own_kind,) if own_kind else named.kinds if named else ("pi05", "pi0")
    gates = (len(named.horizons) > 1,) if named else (own_kind is None,)
    faults = []
    for kind, gate, action_dim in product(kinds, gates, (32, 64)):
        try:
            builder = ManifestBuilder(folder, kind, preset(kind, gate=gate, action_dim=action_dim), options)
        except MohError as fault:
            faults.append(fault)
        else:
            _tokenizer(builder)
            return
    raise faults[0]
