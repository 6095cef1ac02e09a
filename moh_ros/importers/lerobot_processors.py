"""A pipeline of LeRobot's processors: the steps that run before its model, or after it."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, PositiveInt

from moh_ros.errors import MohError, UnknownNameError
from moh_ros.importers.metadata import ExternalSchema, FeatureStatistics, ValueRange, estimated_range
from moh_ros.policy.bundle import read_safetensors
from moh_ros.policy.manifest import Scaling, read_json

STATE, ACTION = "observation.state", "action"
RELATIVE_STEPS = ("relative_actions_processor", "delta_actions_processor")
STATE_PROMPT_STEP = "pi05_prepare_state_tokenizer_processor_step"
MODES = {
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
    "MEAN_STD": ("mean", "std"),
}

_KNOWN_STEPS = (
    *RELATIVE_STEPS,
    "absolute_actions_processor",
    "device_processor",
    "normalizer_processor",
    STATE_PROMPT_STEP,
    "pi0_new_line_processor",
    "rename_observations_processor",
    "to_batch_processor",
    "tokenizer_processor",
    "unnormalizer_processor",
)
_ORDER = (("normalizer_processor", STATE_PROMPT_STEP), ("unnormalizer_processor", "absolute_actions_processor"))
# Where tensors are kept, and the batch's key for the task. Padding is masked, and we refuse a prompt that would be cut.
_WITHOUT_EFFECT = {"device", "float_dtype", "task_key", "padding", "padding_side", "truncation", "max_state_dim"}


class Feature(ExternalSchema):
    type: str
    shape: tuple[PositiveInt, ...] = Field(min_length=1)


class StepSettings(ExternalSchema):
    """The settings that we read, of any step."""

    model_config = ConfigDict(extra="allow")

    rename_map: dict[str, str] = Field(default_factory=dict)
    norm_map: dict[str, str] = Field(default_factory=dict)
    features: dict[str, Feature] | None = None
    normalize_observation_keys: list[str] | None = None
    eps: float = 1e-8
    max_length: PositiveInt | None = None
    tokenizer_name: str | None = None
    include_state_in_prompt: bool = True
    enabled: bool = False
    exclude_joints: list[str] = Field(default_factory=list)
    action_names: list[object] | None = None


class _Step(ExternalSchema):
    registry_name: str = "unnamed"
    config: StepSettings = StepSettings()
    state_file: str | None = None


class _Steps(ExternalSchema):
    steps: list[_Step]


class Pipeline:
    """The steps in the JSON file at `path`, and their statistics. Refuses what a bundle could not reproduce."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise MohError(f"{path} is missing; checkpoints of LeRobot before 0.4 are of another model, and lack it")
        self.path = path
        steps = _Steps.parse(read_json(path), path).steps
        self._steps = {step.registry_name: step for step in steps}
        self._check_steps([step.registry_name for step in steps])
        self.unknown_settings = {key for step in steps for key in step.config.model_extra or ()} - _WITHOUT_EFFECT
        self._normalizer = self._step("normalizer_processor", "unnormalizer_processor")
        file = self._normalizer.state_file
        if file and not (path.parent / file).is_file():
            raise MohError(f"{path} keeps its statistics in {file}, which is missing")
        self.statistics = read_safetensors(path.parent / file)[0] if file else {}
        if self._normalizer.config.norm_map.get("VISUAL", "IDENTITY") != "IDENTITY":
            raise MohError(f"{path} normalises images by statistics, which cannot be imported")

    def settings(self, *names: str) -> StepSettings:
        """The settings of the first of these steps that the pipeline has, or else the defaults."""
        return self._step(*names).config

    def has_statistics(self, feature: str) -> bool:
        return any(key.rpartition(".")[0] == feature for key in self.statistics)

    def feature(self, name: str, dims: int) -> FeatureStatistics:
        """How the feature `name` is normalised. `dims`, which may be a base model's, counts only without statistics."""
        mode, source, eps = self._mode(name), f"{self.path}: {name}", self._normalizer.config.eps
        if mode == "IDENTITY":
            low, high, kind = self._range(name) or (-np.ones(dims), np.ones(dims), "estimated")
            return FeatureStatistics(Scaling.identity(len(low)), low, high, kind)
        if mode not in MODES:
            raise UnknownNameError(f"normalisation in {self.path}", mode, [*MODES, "IDENTITY"])
        pair, seen = self._pair(name, mode), self._range(name)
        if pair is None or seen is None or len(pair[0]) != len(seen[0]):
            keys = " and ".join(f"{name}.{key}" for key in MODES[mode])
            raise MohError(f"{self.path}: its statistics need {keys}, of one length")
        first, second = pair
        half = np.where(second == first, eps, second - first) / 2
        centre, scale = (first, second + eps) if mode == "MEAN_STD" else (first + half, half)
        return FeatureStatistics(Scaling.of(centre, scale, source), *seen)

    def _mode(self, name: str) -> str:
        """A key of `MODES`, or IDENTITY. Actions are always normalised, an observation only if the step lists it."""
        settings, kind = self._normalizer.config, "ACTION"
        if name != ACTION:
            lists = (settings.features, settings.normalize_observation_keys)
            if any(listed is not None and name not in listed for listed in lists):
                return "IDENTITY"
            kind = settings.features[name].type if settings.features else "STATE"
        return settings.norm_map.get(kind, "IDENTITY")

    def _pair(self, name: str, mode: str) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
        first, second = (self.statistics.get(f"{name}.{key}") for key in MODES[mode])
        if first is None or second is None or first.shape != second.shape or first.ndim != 1:
            return None
        return first.double().numpy(), second.double().numpy()

    def _range(self, name: str) -> ValueRange | None:
        """The feature's low and high (D,) in training, from the first of `MODES` that there are statistics for."""
        for mode in MODES:
            if (pair := self._pair(name, mode)) and mode == "MEAN_STD":
                return estimated_range(*pair)
            if pair:
                return *pair, "extremes" if mode == "MIN_MAX" else "quantiles"
        return None

    def _step(self, *names: str) -> _Step:
        return next((self._steps[name] for name in names if name in self._steps), _Step())

    def _check_steps(self, names: list[str]) -> None:
        for name in names:
            if name not in _KNOWN_STEPS:
                raise MohError(f"{self.path}: the step {name!r} has no equal here; valid: {', '.join(_KNOWN_STEPS)}")
            if names.count(name) > 1 and name != "device_processor":
                raise MohError(f"{self.path} runs the step {name!r} twice, which cannot be imported")
        for first, second in _ORDER:
            if {first, second} <= set(names) and names.index(second) < names.index(first):
                raise MohError(f"{self.path} runs {second!r} before {first!r}, which cannot be imported")
