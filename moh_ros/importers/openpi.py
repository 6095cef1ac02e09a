"""The files that openpi and the MoH authors keep beside the weights."""

from pathlib import Path

import numpy as np
from pydantic import PositiveInt

from moh_ros.errors import MohError
from moh_ros.importers.metadata import (
    CheckpointMetadata,
    ExternalSchema,
    FeatureStatistics,
    NormStatistics,
    estimated_range,
)
from moh_ros.policy.manifest import Scaling, read_json

EPSILON = 1e-6
STATISTICS_FILE = "norm_stats.json"


class _Conversion(ExternalSchema):
    action_horizon: PositiveInt | None = None
    paligemma_variant: str | None = None


class _Statistics(ExternalSchema):
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    q01: tuple[float, ...] | None = None
    q99: tuple[float, ...] | None = None

    def read(self, quantiles: bool, padded_dims: int, named_dims: int, source: str) -> FeatureStatistics:
        keys = ("q01", "q99") if quantiles else ("mean", "std")
        first, second = (np.array(getattr(self, key) or ()) for key in keys)
        if not 0 < len(first) == len(second):
            raise MohError(f"{source}: this model needs {' and '.join(keys)}, of one length")
        dims = len(first)
        if dims == padded_dims:  # Older files pad with zeros, as a joint that never left zero would have.
            dims = max(len(np.trim_zeros(np.abs(first) + np.abs(second), "b")), named_dims, 1)
        half = (second - first + EPSILON) / 2
        centre, scale = (first + half, half) if quantiles else (first, second + EPSILON)
        scaling = Scaling.of(centre[:dims], scale[:dims], source)
        if self.q01 and self.q99 and len(self.q01) == len(self.q99) == len(first):
            return FeatureStatistics(scaling, np.array(self.q01[:dims]), np.array(self.q99[:dims]), "quantiles")
        return FeatureStatistics(scaling, *estimated_range(first[:dims], second[:dims]))


class _NormStats(ExternalSchema):
    state: _Statistics
    actions: _Statistics


class _StatisticsFile(ExternalSchema):
    norm_stats: _NormStats


def read_conversion(path: Path, gate: bool) -> CheckpointMetadata:
    """The settings in the config.json of openpi's JAX converter. Ignored with a gate, which was trained later."""
    config = _Conversion.parse(read_json(path), path) if path.is_file() and not gate else _Conversion()
    horizons = {"horizons": (config.action_horizon,)} if config.action_horizon else {}
    return CheckpointMetadata(str(path), horizons | ({"rope": "exact"} if config.paligemma_variant else {}))


def find_statistics(folder: Path, asset: str | None) -> Path:
    """Under `assets`, else beside the weights, else beside their folder, as in the MoH authors' repository.

    A base model has statistics for many robots, of which `asset` names one.
    """
    found = sorted(folder.glob(f"assets/**/{STATISTICS_FILE}"))
    nearby = [path for place in (folder, folder.absolute().parent) if (path := place / STATISTICS_FILE).is_file()]
    found = [path for path in found if path.parent.name == asset] or found or nearby[:1]
    if len(found) != 1:
        listed = ", ".join(map(str, found)) or "none"
        raise MohError(
            f"{folder} needs just one {STATISTICS_FILE}, in it, under assets/ or beside it, and has {listed}; "
            "name one with --stats or, for a model that is only to be fine-tuned, pass --preset base"
        )
    return found[0]


def read_statistics(path: Path, quantiles: bool, padded_dims: int, named_dims: tuple[int, int]) -> NormStatistics:
    """Reads openpi's norm_stats.json, or a LeRobot dataset's stats.json.

    The state's and the actions' `named_dims`, if not 0, are never taken for padding.
    """
    content = read_json(path)
    if isinstance(content, dict) and "observation.state" in content:
        content = {"norm_stats": {"state": content["observation.state"], "actions": content.get("action")}}
    both = _StatisticsFile.parse(content, path).norm_stats
    state, actions = (
        statistics.read(quantiles, padded_dims, dims, f"{path}: {name}")
        for (name, statistics), dims in zip(both, named_dims, strict=True)
    )
    return NormStatistics(path, state, actions)
