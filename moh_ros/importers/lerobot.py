"""The files that LeRobot keeps beside a π0 or π0.5: its configuration, and its two pipelines of processors."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import ConfigDict, Field, PositiveInt
from torch import Tensor

from moh_ros.errors import MohError, UnknownNameError
from moh_ros.importers.lerobot_processors import ACTION, RELATIVE_STEPS, STATE, STATE_PROMPT_STEP, Feature, Pipeline
from moh_ros.importers.metadata import CheckpointMetadata, ExternalSchema, ImportOptions, NormStatistics, optional_json
from moh_ros.model.config import ModelConfig
from moh_ros.policy.cameras import trained_cameras
from moh_ros.policy.manifest import is_lerobot, read_json

RELEASES = ("0.4", "0.5")  # The second stands for later ones too.
IMAGES = "observation.images."
SOURCE = "LeRobot's files"

# The beginnings of the names of the settings that cannot change a chunk, by the reason.
_WITHOUT_EFFECT = (
    *("paligemma_variant", "action_expert_variant", "max_action_dim", "image_resolution"),  # The tensors tell.
    *("normalization_mapping", "relative_exclude_joints"),  # The processors tell, and they are what ran.
    *("n_obs_steps", "empty_cameras", "memory_"),  # Unread, masked, or of a memory that is off.
    *("n_action_steps", "rtc_"),  # How much of a chunk is executed, and how it joins the last: the executor's job.
    *("optimizer_", "scheduler_", "gradient_", "time_sampling_"),  # How it was trained,
    *("freeze_", "train_expert_only", "use_peft"),  # and which weights.
    *("device", "use_amp", "compile_"),  # Speed.
    *("push_to_hub", "repo_id", "private", "tags", "license", "pretrained_", "trust_remote_code"),  # The Hub.
)


class _LeRobotConfig(ExternalSchema):
    model_config = ConfigDict(extra="allow")

    type: Literal["pi0", "pi05"]
    input_features: dict[str, Feature] | None
    output_features: dict[str, Feature] | None
    chunk_size: PositiveInt
    dtype: str = "float32"
    max_state_dim: PositiveInt = 32
    num_inference_steps: PositiveInt = 10
    text_tokenizer_name: str = "paligemma"
    tokenizer_max_length: PositiveInt | None = None
    use_relative_actions: bool | None = None  # Written since 0.5.1.
    action_feature_names: list[object] | None = None
    # Other values of these make a model that ours is not.
    min_period: float = Field(default=0.004, ge=0.004, le=0.004)
    max_period: float = Field(default=4.0, ge=4.0, le=4.0)
    use_visual_memory: Literal[False] = False
    use_proprioceptive_memory: Literal[False] = False


def model_kind(folder: Path) -> str | None:
    """pi0 or pi05, if LeRobot's configuration is there to tell."""
    return _read_config(folder).type if is_lerobot(folder) else None


def read_lerobot(folder: Path, kind: str, architecture: ModelConfig, options: ImportOptions) -> CheckpointMetadata:
    """The settings in a checkpoint's `folder`. `kind` and `architecture` are those of its tensors.

    Training leaves statistics. A folder without any, such as lerobot/pi05_base, holds weights that openpi trained, and
    so gets none of LeRobot's own handling of images and prompts.
    """
    config = _read_config(folder)
    before, after = (Pipeline(folder / f"policy_{stage}processor.json") for stage in ("pre", "post"))
    if (config.type, False) != (kind, architecture.gate):
        found = f"{kind}{' with a gate' * architecture.gate}"
        raise MohError(f"{folder / 'config.json'} describes {config.type}, but the weights are those of {found}")
    if not before.settings(STATE_PROMPT_STEP).include_state_in_prompt:
        raise MohError(f"{before.path}: include_state_in_prompt is off, as for π0.5's memory, which cannot be imported")
    limit = before.settings("tokenizer_processor").max_length or config.tokenizer_max_length
    unknown = {key for key in config.model_extra or () if not key.startswith(_WITHOUT_EFFECT)}
    unknown |= before.unknown_settings | after.unknown_settings
    metadata = CheckpointMetadata(
        SOURCE,
        options={"cameras": _cameras(config, before), "horizons": (config.chunk_size,), "rope": "exact"},
        model={"denoising_steps": config.num_inference_steps} | ({"max_prompt_tokens": limit} if limit else {}),
        tokenizer=options.tokenizer or _find_tokenizer(folder, config, before),
        notes=(f"Warning: ignored {', '.join(sorted(unknown))}, which LeRobot 0.7 does not have",) * bool(unknown),
    )
    statistics = _statistics(config, before, after)
    if statistics is None and not options.lerobot and not (folder / "train_config.json").is_file():
        note = "Found no statistics, so took the weights for openpi's (if LeRobot trained them, pass --lerobot)"
        return replace(metadata, notes=(*metadata.notes, note))
    if statistics and (options.preset or options.stats):
        raise MohError("this LeRobot checkpoint has its own settings and statistics; drop --preset and --stats")
    release, notes = (options.lerobot, ()) if options.lerobot else _find_release(folder, config)
    if release not in RELEASES:
        raise UnknownNameError("LeRobot release", release, RELEASES)
    old, pi05 = release == "0.4", config.type == "pi05"
    dims = statistics.actions.scaling.dims if statistics else _dims(config, ACTION)
    trained: dict[str, object] = {"state_in_prompt": pi05, "rope": "bf16" if config.dtype == "bfloat16" else "exact"}
    if options.delta_dims is None:
        trained["delta_dims"] = _delta_dims(config, before, dims)
    return replace(
        metadata,
        options={**metadata.options, **trained},
        prompt={"state_entries": config.max_state_dim if old and pi05 else 0, "verbatim": not pi05},
        manifest={"resize": "lerobot_0.4" if old else "lerobot"},
        statistics=statistics,
        action_names=_action_names(config, before, dims),
        notes=(*metadata.notes, *notes),
    )


def with_halved_input(weights: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """Makes the first layer take (x + 1) / 2 for x, as `letterbox` gives it for LeRobot 0.4."""
    for name, tensor in weights:
        if name == "backbone.vision.patches.weight":
            sums, tensor = tensor.float().sum(1), 2 * tensor
        elif name == "backbone.vision.patches.bias":
            tensor = tensor.float() - sums
        yield name, tensor


def _read_config(folder: Path) -> _LeRobotConfig:
    return _LeRobotConfig.parse(read_json(folder / "config.json"), folder / "config.json")


def _find_tokenizer(folder: Path, config: _LeRobotConfig, before: Pipeline) -> Path | None:
    """The SentencePiece model that was saved with the checkpoint, or None for PaliGemma's."""
    step = before.settings("tokenizer_processor").tokenizer_name
    if step == "tokenizer" and (saved := folder / step / "tokenizer.model").is_file():
        return saved
    # Newer releases save the tokenizer in that folder, and name the folder in its place.
    for name in (config.text_tokenizer_name, None if step == "tokenizer" else step):
        if name and "paligemma" not in name.lower():
            raise MohError(f"{folder} was trained with the tokenizer {name}; name it with --tokenizer")
    return None


def _dims(config: _LeRobotConfig, feature: str) -> int:
    features = (config.input_features or {}) | (config.output_features or {})
    return features[feature].shape[0] if feature in features else config.max_state_dim


def _statistics(config: _LeRobotConfig, before: Pipeline, after: Pipeline) -> NormStatistics | None:
    if not before.statistics and not after.statistics:
        return None
    actions = after.feature(ACTION, _dims(config, ACTION))
    if before.has_statistics(ACTION):
        trained = before.feature(ACTION, _dims(config, ACTION)).scaling
        rows = [np.array([*each.centre, *each.scale]) for each in (trained, actions.scaling)]
        if trained.dims != actions.scaling.dims or not np.allclose(rows[0], rows[1], rtol=0.01, atol=1e-6):
            raise MohError(f"{after.path} does not undo the normalisation of the actions in {before.path}")
    return NormStatistics(after.path, before.feature(STATE, _dims(config, STATE)), actions)


def _action_names(config: _LeRobotConfig, before: Pipeline, dims: int) -> tuple[str, ...]:
    """A name for each of the `dims` actions. Empty if the dataset's names were nested or missing."""
    lists = (config.action_feature_names, before.settings(*RELATIVE_STEPS).action_names)
    return next((tuple(map(str, names)) for names in lists if names and len(names) == dims), ())


def _find_release(folder: Path, config: _LeRobotConfig) -> tuple[str, tuple[str, ...]]:
    """One of `RELEASES`, and a note on it. No file names the release, but 0.5.0 and 0.5.1 each added a setting."""
    training = optional_json(folder / "train_config.json")
    new = config.use_relative_actions is not None or "cudnn_deterministic" in training
    known = "Found" if new or training else "Assumed"
    name = "0.5 or later" if new else "0.4"
    return RELEASES[new], (f"{known} that LeRobot {name} trained it (set it with --lerobot {' or '.join(RELEASES)})",)


def _cameras(config: _LeRobotConfig, pipeline: Pipeline) -> tuple[str, ...]:
    """The dataset's names for the cameras, in the model's order, less the slots that it did not fill."""
    slots = [key for key, feature in (config.input_features or {}).items() if feature.type == "VISUAL"]
    filled = trained_cameras(slots, pipeline.settings("rename_observations_processor").rename_map, pipeline.statistics)
    return tuple(key.removeprefix(IMAGES).removeprefix("observation.") for key in filled)


def _delta_dims(config: _LeRobotConfig, before: Pipeline, dims: int) -> tuple[int, ...]:
    settings = before.settings(*RELATIVE_STEPS)
    if config.use_relative_actions and not settings.enabled:
        raise MohError(
            f"config.json has use_relative_actions, but {before.path} has no such step on; "
            "name the relative actions with --delta-dims, or pass --delta-dims none"
        )
    words = [word.lower() for word in settings.exclude_joints if word]
    names = [str(name).lower() for name in settings.action_names or ()]
    absolute = [i for i, name in enumerate(names) if any(word in name for word in words)]
    return tuple(i for i in range(dims) if settings.enabled and i not in absolute)
