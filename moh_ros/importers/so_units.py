"""Gives a checkpoint of an SO-100 or SO-101 the units of the shipped robot file: degrees."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from moh_ros.control import so_arm
from moh_ros.control.robot import load_robot
from moh_ros.embodiment import Dimension, Embodiment
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.importers.metadata import CheckpointMetadata, FeatureStatistics, NormStatistics
from moh_ros.policy.manifest import Scaling

UNITS = ("degrees", "normalized", "legacy", "robot", "model")


def find_units(
    statistics: NormStatistics, embodiment: Embodiment, own: CheckpointMetadata, given: str | None
) -> tuple[str, str]:
    """One of `UNITS`, and a note for the user or an empty text. Raises if only the user could tell."""
    if given not in (None, *UNITS):
        raise UnknownNameError("units", given, UNITS)
    names = {i: entry.joint for i, entry in enumerate(embodiment.state) if entry.quantity == "position"}
    arm = {i: name for i, name in names.items() if so_arm.role(name) in so_arm.ARM}
    if {so_arm.role(name) for name in arm.values()} != set(so_arm.ARM):
        if given not in (None, "model"):
            raise MohError(f"--units {given} is for the joints {', '.join(so_arm.ARM)}")
        return "model", ""
    # A robot file that names the old joints has its own account of their units.
    if given or any(name.startswith(so_arm.LEGACY_PREFIX) for name in arm.values()):
        return given or "model", ""
    if any(name.startswith(so_arm.LEGACY_PREFIX) for name in own.action_names):
        return "legacy", f"Took units: legacy (from the names {so_arm.LEGACY_PREFIX}*); the bundle is in degrees"
    state = statistics.state
    ranges = np.array([[state.low[i], state.high[i]] for i in arm])
    bent = ranges[[so_arm.role(name) in so_arm.LEGACY_TO_DEGREES for name in arm.values()]]
    if state.range_kind != "estimated" and (units := _tell_by_range(ranges, bent, state.range_kind == "extremes")):
        return units, f"Took units: {units} (from the statistics); the bundle is in degrees"
    # Without the extremes, only LeRobot's default speaks: degrees since 0.4.4, in a range that fits no other better.
    if state.range_kind != "extremes" and own.manifest.get("resize") == "lerobot" and 7 < np.abs(ranges).max() < 95:
        return "degrees", "Assumed units: degrees, as this LeRobot records by default (set it with --units)"
    raise MohError(
        f"this arm is recorded in several units under the same names, and {statistics.source}, whose joints run from "
        f"{ranges.min():.4g} to {ranges.max():.4g}, does not tell which; {so_arm.ASK_FOR_UNITS}"
    )


def _tell_by_range(ranges: np.ndarray, bent: np.ndarray, exact: bool) -> Literal["legacy", "degrees", "normalized", ""]:
    """The units that fit `ranges` (joints, 2), or none. `bent` has the rows that the legacy units offset by 90°."""
    peak, may_be_legacy = np.abs(ranges).max(), bent.min() > -30
    if may_be_legacy and bent.max() > so_arm.MAX_DEGREES:
        return "legacy"
    if exact and so_arm.are_counts_in_degrees(ranges.ravel()) and not so_arm.are_whole(ranges.ravel()):
        return "degrees"
    if peak > 100.001:
        return "" if may_be_legacy else "degrees"
    return "normalized" if peak > 99.999 else ""


def to_degrees(
    statistics: NormStatistics, embodiment: Embodiment, delta_dims: Collection[int], units: str
) -> NormStatistics:
    """The statistics under which the model, given degrees, sees and gives what it was trained on."""
    if units in ("model", "degrees"):
        return statistics
    state = _convert(statistics.state, embodiment.state, (), units)
    return statistics._replace(state=state, actions=_convert(statistics.actions, embodiment.actions, delta_dims, units))


def _convert(
    feature: FeatureStatistics, dimensions: Sequence[Dimension], relative: Collection[int], units: str
) -> FeatureStatistics:
    joints, gain, offset = load_robot("so101").joints, np.ones(len(dimensions)), np.zeros(len(dimensions))
    for i, dimension in enumerate(dimensions):
        if joint := joints.get(so_arm.role(dimension.joint)):
            own = (joint.scale, joint.offset)
            gain[i], shift = own if units == "robot" else so_arm.convert(dimension.joint, joint, units)
            offset[i] = shift if dimension.quantity == "position" and i not in relative else 0
    rows = {"centre": gain * feature.scaling.centre + offset, "scale": gain * feature.scaling.scale}
    low, high = np.sort([gain * feature.low + offset, gain * feature.high + offset], axis=0)
    scaling = Scaling.parse({name: values.tolist() for name, values in rows.items()}, "statistics")
    return feature._replace(scaling=scaling, low=low, high=high)
