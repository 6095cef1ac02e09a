"""What the tensors cannot tell of a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict

from moh_ros.policy.manifest import Scaling
from moh_ros.schema import Record

DEVIATIONS_TO_Q99 = 2.33  # Of a normal distribution.
RangeKind = Literal["extremes", "quantiles", "estimated"]  # The last from the mean and the deviation.


class Foreign(Record):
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
class Facts:
    """As a preset or a checkpoint's own files give them."""

    source: str
    options: Mapping[str, object] = field(default_factory=dict)  # Named as in `ImportOptions`, which overrides them.
    model: Mapping[str, object] = field(default_factory=dict)  # Fields of `ModelConfig`,
    prompt: Mapping[str, object] = field(default_factory=dict)  # of `TextPrompt`,
    manifest: Mapping[str, object] = field(default_factory=dict)  # and of `Manifest`.
    statistics: NormStatistics | None = None
    action_names: tuple[str, ...] = ()
    tokenizer: Path | None = None
    notes: tuple[str, ...] = ()
