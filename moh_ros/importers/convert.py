"""Makes a bundle of a checkpoint: its tensors, and a manifest from the options, its files and the preset."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError
from moh_ros.importers import lerobot, openpi
from moh_ros.importers.checkpoint import Checkpoint, check_folder
from moh_ros.importers.dimensions import (
    check_offset_statistics,
    find_units,
    infer_delta_dims,
    read_embodiment,
    to_degrees,
)
from moh_ros.importers.download import fetch_tokenizer, locate
from moh_ros.importers.metadata import EMPTY_SLOT, CheckpointMetadata, ImportOptions, NormStatistics
from moh_ros.importers.poses import centre_rotations, find_misfits, read_pose_embodiment
from moh_ros.importers.presets import BASE, PRESETS, check_preset, preset_metadata
from moh_ros.model.config import DEFAULT_HORIZONS, ModelConfig, preset
from moh_ros.policy.bundle import check_free, save_bundle
from moh_ros.policy.cameras import order_cameras
from moh_ros.policy.manifest import Manifest, Scaling, is_lerobot, narrow_dimensions
from moh_ros.policy.prompt import PromptTokenizer

OPENPI_CHUNK_STEPS = 50


class ManifestBuilder:
    """Takes each setting from an option, else from the checkpoint's files or the preset, else by assumption.

    Args:
        folder: holds the checkpoint's small files. Its weights are not read.
        kind: pi05, pi0 or pireg.
        config: the architecture of the weights.
    """

    def __init__(self, folder: Path, kind: str, config: ModelConfig, options: ImportOptions) -> None:
        self._folder, self._kind, self._config, self._options = folder, kind, config, options
        preset = preset_metadata(options.preset, kind, config.gate)
        self._preset, self._is_lerobot = PRESETS.get(options.preset or ""), is_lerobot(folder)
        if self._is_lerobot:
            # It takes a preset only for weights that came from openpi, whose settings it then gives wrongly.
            self._own = lerobot.read_lerobot(folder, kind, config, options)
            self._sources = [preset, self._own]
        elif options.lerobot:
            raise MohError(f"--lerobot needs LeRobot's config.json in {folder}")
        else:
            self._own = openpi.read_conversion(folder / "config.json", config.gate)
            self._sources = [self._own, preset]
        self.tokenizer = options.tokenizer or self._own.tokenizer
        self.notes = [
            f"Found {kind} {'with' if config.gate else 'without'} a gate: {config.expert.depth} layers, "
            f"backbone width {config.backbone.width}, expert width {config.expert.width}",
            *self._own.notes,
        ]
        self.manifest = self._manifest(preset)

    def _manifest(self, preset: CheckpointMetadata) -> Manifest:
        config, own = self._config, self._own
        embodiment = self._embodiment()
        slots = self._camera_slots()
        horizons = self._resolve("horizons", DEFAULT_HORIZONS if config.gate else (OPENPI_CHUNK_STEPS,))
        if len(horizons) > 1 and not config.gate:
            raise MohError("this checkpoint has no gate, so it has one horizon; `moh train --init` adds a gate")
        rope, position = self._resolve("rope", "bf16"), _expert_position(config, len(slots))
        with_state = self._resolve("state_in_prompt", self._kind == "pi05")
        statistics, identity = own.statistics or self._find_statistics(embodiment), Scaling.identity(config.action_dim)
        fields = {
            "model": config.with_options(horizons=horizons, rope=rope, expert_position=position, **own.model),
            "cameras": [name for name in slots if name != EMPTY_SLOT],
            "prompt": {"kind": "text", "with_state": with_state, **own.prompt},
            "state": statistics.state.scaling if statistics else identity,
            "actions": statistics.actions.scaling if statistics else identity,
            "embodiment": embodiment,
            **own.manifest,
            **preset.manifest,
        }
        manifest = Manifest.parse(fields, "import options")  # What follows relies on its parts fitting each other.
        self.notes.append(f"The bundle has {manifest.state.dims} state and {manifest.actions.dims} action dimensions")
        fields["delta_dims"] = delta_dims = self._delta_dims(statistics, embodiment)
        if statistics and embodiment and embodiment.convention:
            if misfits := ", ".join(find_misfits(embodiment, statistics)):
                self.notes.append(f"Warning: the statistics of {misfits} do not fit the convention; see --convention")
            fields["embodiment"] = centre_rotations(embodiment, statistics)
        elif statistics and embodiment:
            units, note = find_units(statistics, embodiment, own, self._options.units)
            self.notes += filter(None, [note])
            statistics = to_degrees(statistics, embodiment, delta_dims, units)
            fields |= {"state": statistics.state.scaling, "actions": statistics.actions.scaling}
        if statistics:
            fields["state_limits"] = self._limit_narrow_dimensions(statistics, embodiment)
        if embodiment is None:
            self.notes.append("Without --rate, --action-space and --joints it predicts and serves, but drives no arm")
        elif not embodiment.convention and self._options.action_space == "cartesian":
            self.notes.append("Without --convention it predicts and serves, but drives no arm")
        return Manifest.parse(fields, "import options")

    def _embodiment(self) -> Embodiment | None:
        """A preset's convention holds unless the options describe the actions."""
        options, names = self._options, self._own.action_names
        is_free = not (options.joints or options.state_joints) and options.action_space in (None, "cartesian")
        if convention := options.convention or (self._preset.robot.convention if self._preset and is_free else None):
            self.notes.append(f"Took the convention {convention}: it drives an arm whose robot file has a `tool`")
            return read_pose_embodiment(convention, options, names)
        embodiment, notes = read_embodiment(options, names)
        self.notes += notes
        return embodiment

    def _source(self, name: str) -> CheckpointMetadata | None:
        return next((origin for origin in self._sources if name in origin.options), None)

    def _resolve(self, name: str, usual: object) -> Any:
        if (given := getattr(self._options, name)) is not None:
            return given
        origin = self._source(name)
        value, flag = origin.options[name] if origin else usual, name.replace("_", "-")
        what, how = f"{flag.replace('-', ' ')}: {_text(value)}", f"--{'[no-]' * isinstance(value, bool)}{flag}"
        self.notes.append(f"Took {what} (from {origin.source})" if origin else f"Assumed {what} (set it with {how})")
        return value

    def _camera_slots(self) -> tuple[str, ...]:
        """The camera in each slot. `--cameras` renames known slots by meaning; only a base model's count may change."""
        slots, origin = self._resolve("cameras", ()), self._source("cameras")
        names = [name for name in slots if name != EMPTY_SLOT]
        if not names:
            raise MohError("give --cameras, with their names in the model's order, or a --preset")
        if origin is None or self._options.cameras is None or not isinstance(known := origin.options["cameras"], tuple):
            return slots
        if len(names) != len(known) and (self._preset or self._own.statistics):
            raise MohError(f"--cameras must rename {','.join(known)}, as in {origin.source}")
        ordered = order_cameras(known, names)
        self.notes.append(f"Took cameras: {_text(ordered)}, in the order of the slots {_text(known)}")
        remaining = iter(ordered)
        return tuple(name if name == EMPTY_SLOT else next(remaining) for name in slots)

    def _find_statistics(self, embodiment: Embodiment | None) -> NormStatistics | None:
        options, size = self._options, self._config.action_dim
        if not options.stats and (options.preset == BASE or (self._is_lerobot and not options.preset)):
            if embodiment:
                raise MohError(
                    "a model without statistics must not drive an arm; name them with --stats, "
                    "or fine-tune it with `moh train --init`"
                )
            self.notes.append("Without statistics, the bundle is of use only to `moh train --init`")
            return None
        robot = self._preset.robot if self._preset else None
        path = options.stats or openpi.find_statistics(self._folder, robot.asset if robot else None)
        named = robot.dims if robot else (len(embodiment.state), len(embodiment.actions)) if embodiment else (0, 0)
        statistics = openpi.read_statistics(path, self._kind == "pi05", size, named)
        if robot and (found := (statistics.state.scaling.dims, statistics.actions.scaling.dims)) != robot.dims:
            raise MohError(f"{path} has {found} state and action dimensions, but preset {options.preset} {robot.dims}")
        self.notes.append(f"Took the statistics from {path}")
        return statistics

    def _delta_dims(self, statistics: NormStatistics | None, embodiment: Embodiment | None) -> tuple[int, ...]:
        """The relative actions. Taken as absolute, they would send an arm to zero, so for an arm none is assumed."""
        given, origin = self._options.delta_dims, self._source("delta_dims")
        if statistics is None:
            return self._resolve("delta_dims", ())
        if (preset := self._preset) and preset.robot.convention and given is None:
            check_offset_statistics(statistics, preset.delta_dims, f"preset {self._options.preset}")
        is_cartesian = embodiment and any(action.quantity == "cartesian" for action in embodiment.actions)
        if embodiment is None or (is_cartesian and (embodiment.convention is None or embodiment.deltas != "none")):
            return self._resolve("delta_dims", ())
        inferred = infer_delta_dims(statistics, embodiment)
        advice = "name the relative ones with --delta-dims, such as 0,1,2,3,4,5, or pass --delta-dims none"
        if given is not None:
            if inferred is not None and set(inferred) != set(given):
                self.notes.append(f"Warning: the statistics look as if --delta-dims were {_text(inferred)}")
            return given
        if origin is None:
            if is_cartesian and inferred != ():
                raise MohError(
                    f"{statistics.source} does not show absolute poses; if the actions are motions of the tool, set "
                    f"`deltas` in the convention. If training subtracted the state from poses, {advice}"
                )
            if inferred is None:
                raise MohError(
                    f"{statistics.source} does not tell whether the actions are relative to the state; {advice}"
                )
            self.notes.append(f"Took delta dims: {_text(inferred)} (from the statistics)")
            return inferred
        stated = self._resolve("delta_dims", ())
        if missed := tuple(dim for dim in inferred or () if dim not in stated):
            raise MohError(
                f"by {origin.source}, actions {_text(missed)} are absolute, but their statistics are centred on zero "
                f"as those of relative ones are; {advice}"
            )
        return stated

    def _limit_narrow_dimensions(
        self, statistics: NormStatistics, embodiment: Embodiment | None
    ) -> dict[int, tuple[float, float]]:
        """The manifest's `state_limits`. Names each state and action dimension that hardly varied."""
        state, actions = statistics.state, statistics.actions
        limits = {dim: (state.low[dim], state.high[dim]) for dim in narrow_dimensions(state.scaling.scale)}
        for dim, (low, high) in limits.items():
            joint = f" ({embodiment.state[dim].joint})" if embodiment else ""
            self.notes.append(
                f"Warning: state dimension {dim}{joint} hardly varied in training, from {low:.5g} to {high:.5g}. "
                "The model is given the nearest value in that range, so start the arm there"
            )
        for dim in np.setdiff1d(narrow_dimensions(actions.scaling.scale), list(limits)).astype(int):
            joint = f" ({embodiment.actions[dim].joint})" if embodiment else ""
            self.notes.append(f"Warning: action dimension {dim}{joint} hardly varied in training, and will not now")
        return limits


def _text(value: object) -> object:
    return (",".join(map(str, value)) or "none") if isinstance(value, tuple) else value


def _expert_position(config: ModelConfig, camera_slots: int) -> int | None:
    """The first action token's position: after the padded prefix in the MoH authors' code, and None in openpi's."""
    return config.vision.tokens * camera_slots + config.max_prompt_tokens if config.gate else None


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
