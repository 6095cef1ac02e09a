"""What an import knows beyond the tensors: the user's options, and the metadata of a preset or a checkpoint's files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict

from moh_ros.policy.manifest import Scaling, read_json
from moh_ros.schema import Record

EMPTY_SLOT = "-"
RangeKind = Literal["extremes", "quantiles", "estimated"]  # The last from the mean and the deviation.
ValueRange = tuple[NDArray[np.float64], NDArray[np.float64], RangeKind]  # Low and high, (D,).


@dataclass(frozen=True)
class ImportOptions:
    """The options of `moh import`. For None, the checkpoint's files or the preset decide, or else a default."""

    tokenizer: Path | None = None
    cameras: tuple[str, ...] | None = None  # In the model's order; EMPTY_SLOT for one that was always masked.
    preset: str | None = None
    horizons: tuple[int, ...] | None = None
    state_in_prompt: bool | None = None
    delta_dims: tuple[int, ...] | None = None
    rope: str | None = None
    stats: Path | None = None
    lerobot: str | None = None
    rate: float | None = None
    action_space: str | None = None
    convention: str | None = None  # A shipped one's name, or a file.
    joints: tuple[str, ...] | None = None
    state_joints: tuple[str, ...] | None = None
    units: str | None = None  # Of an SO-100's or SO-101's training data.


class ExternalSchema(Record):
    """The part that we read of another project's file."""

    model_config = ConfigDict(extra="ignore")


class FeatureStatistics(NamedTuple):
    """How the state or the actions are normalised, and the range (D,) that they had in the training data."""

    scaling: Scaling
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    range_kind: RangeKind


class NormStatistics(NamedTuple):
    source: Path
    state: FeatureStatistics
    actions: FeatureStatistics


@dataclass(frozen=True)
class CheckpointMetadata:
    """The settings that one source states: a preset, or the files beside a checkpoint's weights."""

    source: str
    options: Mapping[str, object] = field(default_factory=dict)  # Named as in `ImportOptions`, which overrides them.
    model: Mapping[str, object] = field(default_factory=dict)  # Fields of `ModelConfig`,
    prompt: Mapping[str, object] = field(default_factory=dict)  # of `TextPrompt`,
    manifest: Mapping[str, object] = field(default_factory=dict)  # and of `Manifest`.
    statistics: NormStatistics | None = None
    action_names: tuple[str, ...] = ()
    tokenizer: Path | None = None
    notes: tuple[str, ...] = ()


def estimated_range(mean: NDArray[np.float64], std: NDArray[np.float64]) -> ValueRange:
    """From the 1st to the 99th percentile of a normal distribution."""
    return mean - 2.33 * std, mean + 2.33 * std, "estimated"


def optional_json(path: Path) -> dict[str, object]:
    """The object in a JSON file. Empty if there is no such file, or it holds something else."""
    content = read_json(path) if path.is_file() else None
    return content if isinstance(content, dict) else {}
