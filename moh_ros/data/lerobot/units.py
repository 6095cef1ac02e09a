"""From a dataset's values to the model's units.

LeRobot has recorded the SO-100 and SO-101 in three conventions, and writes down none of them:

- `degrees` from the middle of each joint's calibrated range;
- `normalized`, under the same names: -100 to 100 over that range;
- `legacy`: joints named `main_*`, in degrees from the outstretched arm.

The gripper runs from 0 to 100 in all three. The values tell the first two apart, since they are whole counts of an
encoder: a count is 360/4095 in degrees, and 200 over the calibrated range in the other. That also gives the range.
"""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from moh_ros.control.robot import Joint, Robot, load_robot
from moh_ros.data.lerobot.dimensions import LEGACY_PREFIX, Vector
from moh_ros.data.lerobot.metadata import TABLE_DAMAGE, DatasetInfo
from moh_ros.data.ranges import model_range
from moh_ros.errors import MohError

Conversion = dict[str, tuple[float, float]]  # By joint, a gain and an offset. Other joints stay as they are.

_ARM = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
_GRIPPER = "gripper"
_LEGACY_TO_DEGREES = {"shoulder_lift": (-1.0, 90.0), "elbow_flex": (1.0, -90.0)}
_MAX_DEGREES = 135  # Further than those two joints turn from their middle.
_COUNTS = 4095  # In a turn.
_MIN_COUNTS = 800  # In a joint's range: 70 degrees.
_MIN_VALUES, _MAX_VALUES = 16, 256  # Distinct ones of a joint, from which its counts are told.
_ASK = (
    "say what its values are with --units: degrees (LeRobot's use_degrees), normalized (-100 to 100), legacy (the "
    "calibration of before June 2025), robot (the driver's, such as radians) or model (to take them as they are)"
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FixedUnits:
    """The same conversion for every episode."""

    fixed: Conversion = field(default_factory=dict)

    def conversion(self, states: np.ndarray) -> Conversion:
        return self.fixed


@dataclass(frozen=True)
class SoArmUnits:
    """A dataset's convention, which an episode's own values overrule: datasets get merged, and arms recalibrated."""

    joints: dict[str, Joint]
    columns: dict[str, int]  # Of the arm's joints, in the state.
    units: str
    ranges: dict[str, float]

    def conversion(self, states: np.ndarray) -> Conversion:
        units, ranges = _tell_by_steps({name: _thin(states[:, column]) for name, column in self.columns.items()})
        ranges |= self.ranges
        return {
            name: _convert(name, joint, units or self.units, ranges.get(name)) for name, joint in self.joints.items()
        }


def find_units(
    root: Path, tables: Iterable[Path], state: Vector, info: DatasetInfo, robot: Robot | None, given: str | None
) -> FixedUnits | SoArmUnits:
    """To the model units of `robot`, or else of the shipped so101 for its data. Raises if only `given` could tell."""
    joints = dict(zip(robot.model_names, robot.joints.values(), strict=True)) if robot else {}
    if given == "robot":
        if robot is None:
            raise MohError("--units robot needs the robot file, with --robot")
        return FixedUnits({name: (joint.sign * joint.scale, joint.offset) for name, joint in joints.items()})
    columns = {d.joint: i for i, d in enumerate(state.dimensions) if d and d.quantity == "position" and _role(d.joint)}
    if not set(_ARM) <= set(map(_role, columns)):
        if given not in (None, "model"):
            raise MohError(f"--units {given} is for the joints {', '.join(_ARM)}; others take model or robot")
        return FixedUnits()
    shipped = load_robot("so101").joints
    joints = {name: joints.get(name) or shipped[_role(name)] for name in columns}
    arm = {name: column for name, column in columns.items() if _role(name) != _GRIPPER}
    # Such a robot file has its own account of the units: it names the old joints, or its driver gives no radians.
    has_own_units = any(name.startswith(LEGACY_PREFIX) or joints[name].max - joints[name].min > 20 for name in arm)
    if given == "model" or (not given and (has_own_units or (info.is_like_so_arm and robot is None))):
        return FixedUnits()
    if info.is_like_so_arm and not given:
        raise MohError(f"it was recorded on a {info.robot_type}. If the robot file is for that arm, {_ASK}")
    values = _distinct_values(tables, state, arm)
    if not given and all(joints[name].scale == 1 and np.all(np.abs(values[name]) < 2 * math.pi) for name in arm):
        return FixedUnits()  # Radians, for a model in radians.
    (units, ranges), why = _tell_by_steps(values), "its values are whole counts of the encoders"
    if units is None:
        has_legacy_names = f"{LEGACY_PREFIX}shoulder_lift" in state.names and not info.is_like_so_arm
        units, why = (
            ("legacy", f"its joints are named {LEGACY_PREFIX}*")
            if has_legacy_names
            else _tell_by_extremes(values, given)
        )
    if units is None:
        return FixedUnits()
    if units == "normalized" and (guessed := [name for name in arm if name not in ranges]):
        why += f". Where the calibrated range of {', '.join(guessed)} does not show, the robot file's stands in"
    _log.info("%s: read as --units %s, since %s", root, units, why)
    return SoArmUnits(joints, arm, units, ranges)


def _role(joint: str) -> str:
    """Which of the arm's joints it is, under any prefix; empty if none."""
    return next(filter(joint.endswith, (*_ARM, _GRIPPER)), "")


def _tell_by_steps(values: dict[str, np.ndarray]) -> tuple[str | None, dict[str, float]]:
    """The units that the joints' steps prove, if any, and half of each calibrated range that shows, in degrees."""
    telling = list(filter(_is_telling, values.values()))
    if len(telling) > len(values) / 2 and _are_whole(np.concatenate(telling) * _COUNTS / 180):
        return "degrees", {}
    ranges = {name: counts * 180 / _COUNTS for name, each in values.items() if (counts := _calibrated_counts(each))}
    return "normalized" if len(ranges) > len(values) / 2 else None, ranges


def _tell_by_extremes(values: dict[str, np.ndarray], given: str | None) -> tuple[str | None, str]:
    """The units and the reason. What the files prove goes before `given`, so that one run can mix datasets."""
    peaks = {name: np.abs(column).max(initial=0) for name, column in values.items()}
    widest = max(peaks, key=peaks.__getitem__)
    beyond = [name for name, peak in peaks.items() if _role(name) in _LEGACY_TO_DEGREES and peak > _MAX_DEGREES]
    if beyond and not given:
        raise MohError(f"{beyond[0]} reaches {peaks[beyond[0]]:.0f}, which is out of range for degrees; {_ASK}")
    if peaks[widest] > 100.001 and given != "legacy":
        return "degrees", f"{widest} passes 100"
    if given:
        return given, "that was given"
    if peaks[widest] == 100:
        return "normalized", f"{widest} stops at exactly 100"
    if peaks[widest] < 1:  # Here the conventions agree to within a degree.
        return None, ""
    raise MohError(f"LeRobot records this arm in several units under the same names, and its files do not tell; {_ASK}")


def _convert(name: str, joint: Joint, units: str, calibrated_degrees: float | None) -> tuple[float, float]:
    """`calibrated_degrees` is half of the range that the dataset's arm had."""
    low, high = model_range(joint)
    role, per_degree = _role(name), math.radians(joint.scale)
    if role == _GRIPPER:
        return (1.0, 0.0) if np.allclose((low, high), (0, 100), atol=1) else ((high - low) / 100, low)
    if units == "normalized":
        return (per_degree * calibrated_degrees if calibrated_degrees else (high - low) / 2) / 100, 0.0
    gain, offset = _LEGACY_TO_DEGREES.get(role, (1.0, 0.0)) if units == "legacy" else (1.0, 0.0)
    return per_degree * gain, per_degree * offset


def _distinct_values(tables: Iterable[Path], state: Vector, columns: dict[str, int]) -> dict[str, np.ndarray]:
    """Some of each joint's measured values. The actions are another arm's."""
    values = dict.fromkeys(columns, np.empty(0))
    for file in tables:
        try:
            rows = np.array(pq.read_table(file, columns=[state.key])[0].to_pylist(), float).reshape(-1, state.width)
        except (*TABLE_DAMAGE, ValueError, TypeError):  # Its episodes are named when they are read.
            continue
        for name, column in columns.items():
            values[name] = _thin(np.concatenate([values[name], rows[:, column]]))
    return values


def _thin(values: np.ndarray) -> np.ndarray:
    """Up to `_MAX_VALUES` distinct ones, with the least and the greatest."""
    pool = np.unique(values[np.isfinite(values)]).astype(float)
    return pool[np.linspace(0, len(pool) - 1, min(len(pool), _MAX_VALUES)).round().astype(int)]


def _calibrated_counts(values: np.ndarray) -> int | None:
    """The encoder's counts in a joint's range, if `values` are whole steps of that many from -100 to 100."""
    if not _is_telling(values) or np.abs(values).max() > 100:
        return None
    counts = np.arange(1, _COUNTS + 1)
    fewest = counts[_are_whole(counts[:, None] * (values + 100) / 200)].min(initial=_COUNTS + 1)
    return int(fewest) if _MIN_COUNTS <= fewest <= _COUNTS else None


def _is_telling(values: np.ndarray) -> bool:
    """Few values fit any step by chance, and rounded ones fit a step that is not the encoder's."""
    return len(values) >= _MIN_VALUES and not _are_whole(values * 100)


def _are_whole(values: np.ndarray) -> np.ndarray:
    """Along the last axis, to within the rounding of float32."""
    return (np.abs(values - values.round()) < 2e-3).all(-1)
