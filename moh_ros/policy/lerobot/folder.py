"""The files of a LeRobot policy's folder, read without torch or `lerobot`."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ConfigDict, Field, PositiveInt
from safetensors import SafetensorError
from safetensors.numpy import load_file

from moh_ros.errors import MohError
from moh_ros.policy.cameras import trained_cameras
from moh_ros.policy.manifest import read_json
from moh_ros.schema import Record

STATE, ACTION = "observation.state", "action"


class _Lenient(Record):
    model_config = ConfigDict(extra="ignore")


class PolicyFeature(_Lenient):
    type: str
    shape: tuple[PositiveInt, ...] = Field(min_length=1)


class PolicyConfig(_Lenient):
    """`config.json`."""

    type: str
    input_features: dict[str, PolicyFeature]
    n_obs_steps: int = Field(1, ge=1, le=32)
    n_action_steps: PositiveInt | None = None
    chunk_size: PositiveInt | None = None
    temporal_ensemble_coeff: float | None = None
    action_feature_names: list[str] | None = None
    # With either of these, the policy fits any frame into a square, and its features may have a base model's shapes.
    resize_imgs_with_padding: Any = None
    image_resolution: Any = None


class _ProcessorStep(_Lenient):
    registry_name: str = ""
    config: dict[str, Any] = Field(default_factory=dict)
    state_file: str | None = None


class _Preprocessor(_Lenient):
    steps: list[_ProcessorStep]


class Spread(NamedTuple):
    """Of a feature in training, each (D,). `low` and `high` are a deviation from the mean, within what was seen."""

    mean: np.ndarray
    std: np.ndarray
    low: np.ndarray
    high: np.ndarray


class PolicyFolder:
    """Takes the folder that holds `config.json`.

    Attributes:
        cameras: the policy's feature for each key of the dataset's cameras that it was trained with.
        has_relative_actions: whether `actions` describes offsets from the state. The policy still gives positions.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / "policy_preprocessor.json").is_file():
            raise MohError(
                "policy_preprocessor.json is missing; a policy of LeRobot before 0.4 gets it from "
                "`python -m lerobot.processor.migrate_policy_normalization`"
            )
        self.config = PolicyConfig.parse(read_json(path / "config.json"), "config.json")
        pipeline = _Preprocessor.parse(read_json(path / "policy_preprocessor.json"), "policy_preprocessor.json")
        steps = {step.registry_name: step for step in pipeline.steps}
        statistics = self._read_statistics(steps.get("normalizer_processor", _ProcessorStep()).state_file)
        self.state, self.actions = _spread(statistics, STATE), _spread(statistics, ACTION)
        self.has_relative_actions = any(
            step.config.get("enabled") for name, step in steps.items() if "_actions" in name
        )
        features = self.config.input_features
        slots = [key for key, feature in features.items() if feature.type == "VISUAL"]
        renames = steps.get("rename_observations_processor", _ProcessorStep()).config.get("rename_map") or {}
        self.cameras = {own: features[slot] for own, slot in trained_cameras(slots, renames, statistics).items()}
        if others := [key for key in features if key not in (STATE, *slots)]:
            raise MohError(f"it needs {', '.join(others)}, but a robot gives only {STATE} and cameras")
        if not slots:
            raise MohError("it takes no camera")

    def _read_statistics(self, name: str | None) -> dict[str, np.ndarray]:
        try:
            return load_file(self.path / name) if name else {}
        except (SafetensorError, OSError, TypeError) as error:
            raise MohError(f"its statistics in {name} cannot be read: {error}") from None


def _spread(statistics: dict[str, np.ndarray], key: str) -> Spread:
    if not {f"{key}.mean", f"{key}.std"} <= set(statistics):
        raise MohError(f"it has no statistics of {key}; a base model must be fine-tuned on the robot's data first")
    mean, std = (statistics[f"{key}.{name}"].astype(float).ravel() for name in ("mean", "std"))
    seen = statistics.get(f"{key}.min", -np.inf), statistics.get(f"{key}.max", np.inf)
    return Spread(mean, std, np.clip(mean - std, *seen), np.clip(mean + std, *seen))
