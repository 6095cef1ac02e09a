"""From a dataset's values to the model's units.

An SO arm's values tell degrees from -100 to 100 (see `control.so_arm`), since they are whole counts of an encoder: a
count is 360/4095 in degrees, and 200 over the calibrated range in the other. That also gives the range.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from moh_ros.control import so_arm
from moh_ros.control.robot import Joint, Robot, load_robot
from moh_ros.control.so_arm import ASK_FOR_UNITS, LEGACY_PREFIX
from moh_ros.data.lerobot.dimensions import VectorFeature
from moh_ros.data.lerobot.metadata import TABLE_DAMAGE, DatasetInfo
from moh_ros.embodiment import Dimension
from moh_ros.errors import MohError

Conversion = dict[str, tuple[float, float]]  # By joint, a gain and an offset. Other joints stay as they are.

_MIN_COUNTS = 800  # In a joint's range: 70 degrees.
_MIN_VALUES, _MAX_VALUES = 16, 256  # Distinct ones of a joint, from which its counts are told.
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetUnits:
    """A `fixed` conversion or, for an SO arm's `joints`, the dataset's convention. An episode's own values overrule
    that: datasets get merged, and arms recalibrated."""

    fixed: Conversion = field(default_factory=dict)
    joints: dict[str, Joint] = field(default_factory=dict)
    columns: dict[str, int] = field(default_factory=dict)  # Of the arm's joints, in the state.
    units: str = ""
    ranges: dict[str, float] = field(default_factory=dict)  # Half of each calibrated range, in degrees.

    def conversion(self, states: np.ndarray) -> Conversion:
        """For the episode with these (T, S) states."""
        units, ranges = _units_from_quantization(
            {name: _subsample(states[:, column]) for name, column in self.columns.items()}
        )
        ranges |= self.ranges
        return self.fixed | {
            name: so_arm.convert(name, joint, units or self.units, ranges.get(name))
            for name, joint in self.joints.items()
        }


def gains_and_offsets(conversion: Conversion, dimensions: Sequence[Dimension]) -> tuple[np.ndarray, np.ndarray]:
    """One of each for each dimension. A velocity has no offset."""
    gains, offsets = np.array([conversion.get(dimension.joint, (1.0, 0.0)) for dimension in dimensions]).T
    return gains, offsets * [dimension.quantity == "position" for dimension in dimensions]


def find_units(
    root: Path, tables: Iterable[Path], state: VectorFeature, info: DatasetInfo, robot: Robot | None, given: str | None
) -> DatasetUnits:
    """To the model units of `robot`, or else of the shipped so101 for its data. Raises if only `given` could tell."""
    joints = dict(zip(robot.model_names, robot.joints.values(), strict=True)) if robot else {}
    if given == "robot":
        if robot is None:
            raise MohError("--units robot needs the robot file, with --robot")
        return DatasetUnits({name: (joint.sign * joint.scale, joint.offset) for name, joint in joints.items()})
    columns = {
        d.joint: i for i, d in enumerate(state.dimensions) if d and d.quantity == "position" and so_arm.role(d.joint)
    }
    if not set(so_arm.ARM) <= set(map(so_arm.role, columns)):
        if given not in (None, "model"):
            raise MohError(f"--units {given} is for the joints {', '.join(so_arm.ARM)}; others take model or robot")
        return DatasetUnits()
    shipped = load_robot("so101").joints
    joints = {name: joints.get(name) or shipped[so_arm.role(name)] for name in columns}
    arm = {name: column for name, column in columns.items() if so_arm.role(name) != so_arm.GRIPPER}
    # Such a robot file has its own account of the units: it names the old joints, or its driver gives no radians.
    has_own_units = any(name.startswith(LEGACY_PREFIX) or joints[name].max - joints[name].min > 20 for name in arm)
    if given == "model" or (not given and (has_own_units or (info.is_like_so_arm and robot is None))):
        return DatasetUnits()
    if info.is_like_so_arm and not given:
        raise MohError(f"it was recorded on a {info.robot_type}. If the robot file is for that arm, {ASK_FOR_UNITS}")
    values = _distinct_values(tables, state, arm)
    if not given and all(joints[name].scale == 1 and np.all(np.abs(values[name]) < 2 * math.pi) for name in arm):
        return DatasetUnits()  # Radians, for a model in radians.
    (units, ranges), why = _units_from_quantization(values), "its values are whole counts of the encoders"
    if units is None:
        has_legacy_names = f"{LEGACY_PREFIX}shoulder_lift" in state.names and not info.is_like_so_arm
        legacy = "legacy", f"its joints are named {LEGACY_PREFIX}*"
        units, why = legacy if has_legacy_names else _units_from_extremes(values, given)
    if units is None:
        return DatasetUnits()
    if units == "normalized" and (guessed := [name for name in arm if name not in ranges]):
        why += f". Where the calibrated range of {', '.join(guessed)} does not show, the robot file's stands in"
    _log.info("%s: read as --units %s, since %s", root, units, why)
    return DatasetUnits({}, joints, arm, units, ranges)


def _units_from_quantization(values: dict[str, np.ndarray]) -> tuple[str | None, dict[str, float]]:
    """The units that the joints' steps prove, if any, and half of each calibrated range that shows, in degrees."""
    informative = list(filter(_is_informative, values.values()))
    if len(informative) > len(values) / 2 and so_arm.are_counts_in_degrees(np.concatenate(informative)):
        return "degrees", {}
    ranges = {
        name: counts * 180 / so_arm.COUNTS for name, each in values.items() if (counts := _calibrated_counts(each))
    }
    return "normalized" if len(ranges) > len(values) / 2 else None, ranges


def _units_from_extremes(values: dict[str, np.ndarray], given: str | None) -> tuple[str | None, str]:
    """The units and the reason. What the files prove goes before `given`, so that one run can mix datasets."""
    peaks = {name: np.abs(column).max(initial=0) for name, column in values.items()}
    widest = max(peaks, key=peaks.__getitem__)
    shifted = [name for name in peaks if so_arm.role(name) in so_arm.LEGACY_TO_DEGREES]
    beyond = [name for name in shifted if peaks[name] > so_arm.MAX_DEGREES]
    if beyond and not given:
        raise MohError(
            f"{beyond[0]} reaches {peaks[beyond[0]]:.0f}, which is out of range for degrees; {ASK_FOR_UNITS}"
        )
    if peaks[widest] > 100.001 and given != "legacy":
        return "degrees", f"{widest} passes 100"
    if given:
        return given, "that was given"
    if peaks[widest] == 100:
        return "normalized", f"{widest} stops at exactly 100"
    if peaks[widest] < 1:  # Here the conventions agree to within a degree.
        return None, ""
    raise MohError(
        f"LeRobot records this arm in several units under the same names, and its files do not tell; {ASK_FOR_UNITS}"
    )


def _distinct_values(tables: Iterable[Path], state: VectorFeature, columns: dict[str, int]) -> dict[str, np.ndarray]:
    """Some of each joint's measured values. The actions are another arm's."""
    values = dict.fromkeys(columns, np.empty(0))
    for file in tables:
        try:
            rows = np.array(pq.read_table(file, columns=[state.key])[0].to_pylist(), float).reshape(-1, state.width)
        except (*TABLE_DAMAGE, ValueError, TypeError):  # Its episodes are named when they are read.
            continue
        for name, column in columns.items():
            values[name] = _subsample(np.concatenate([values[name], rows[:, column]]))
    return values


def _subsample(values: np.ndarray) -> np.ndarray:
    """Up to `_MAX_VALUES` distinct ones, with the least and the greatest."""
    pool = np.unique(values[np.isfinite(values)]).astype(float)
    return pool[np.linspace(0, len(pool) - 1, min(len(pool), _MAX_VALUES)).round().astype(int)]


def _calibrated_counts(values: np.ndarray) -> int | None:
    """The encoder's counts in a joint's range, if `values` are whole steps of that many from -100 to 100."""
    if not _is_informative(values) or np.abs(values).max() > 100:
        return None
    counts = np.arange(1, so_arm.COUNTS + 1)
    fewest = counts[so_arm.are_whole(counts[:, None] * (values + 100) / 200)].min(initial=so_arm.COUNTS + 1)
    return int(fewest) if _MIN_COUNTS <= fewest <= so_arm.COUNTS else None


def _is_informative(values: np.ndarray) -> bool:
    """Whether `values` can show an encoder's step. Few fit any step by chance, and rounded ones fit a wrong one."""
    return len(values) >= _MIN_VALUES and not so_arm.are_whole(values * 100)
