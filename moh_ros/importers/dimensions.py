"""What a checkpoint's state and action dimensions mean.

Their joints are named in the order in which it was trained. Its statistics tell whether the state was subtracted from
its actions, and the units of an SO-100 or SO-101, which become those of the shipped robot file: degrees.
"""

import re
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from moh_ros.control import so_arm
from moh_ros.control.robot import load_robot
from moh_ros.embodiment import Dimension, Embodiment
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.importers.metadata import CheckpointMetadata, FeatureStatistics, ImportOptions, NormStatistics
from moh_ros.policy.manifest import Scaling

ACTION_SPACES = {"joint_position": "position", "joint_velocity": "velocity", "cartesian": "cartesian"}
_SUFFIXES = {"pos": "position", "vel": "velocity"}  # Of LeRobot's names.

Verdict = Literal["absolute", "relative", "like the state", "unclear"]

UNITS = ("degrees", "normalized", "legacy", "robot", "model")


def read_embodiment(options: ImportOptions, own_names: Sequence[str]) -> tuple[Embodiment | None, list[str]]:
    """The embodiment that the options give, if any, and notes for the user.

    `own_names` are the checkpoint's names for its actions, or empty. They set the order of the joints, whatever that of
    `--joints`, and stand in for that option.
    """
    arm = (options.rate, options.action_space, options.joints, options.state_joints, options.units)
    if all(value is None for value in arm):
        return None, []
    given = options.joints or tuple(map(_strip_affixes, own_names)) or None
    parts = {"--rate": options.rate, "--action-space": options.action_space, "--joints": given}
    if (missing := [flag for flag, value in parts.items() if value is None]) or given is None:
        raise MohError(f"{', '.join(parts)} go together; {' and '.join(missing)} is missing")
    if options.action_space not in ACTION_SPACES:
        raise UnknownNameError("action space", options.action_space, ACTION_SPACES)
    space = ACTION_SPACES[options.action_space]
    joints = _in_own_order(given, own_names) if own_names else given
    state = options.state_joints
    if state is None or list(map(_joint, state)) == list(map(_joint, given)):
        by_joint = {_joint(name): name for name in state or ()}
        state = tuple(by_joint.get(_joint(name), _joint(name)) for name in joints)
    quantities = [_SUFFIXES.get(name.rpartition(".")[2], space) for name in own_names if space != "cartesian"]
    fields = {
        "rate_hz": options.rate,
        "state": [_dimension(name, "cartesian" if space == "cartesian" else "position") for name in state],
        "actions": list(map(_dimension, joints, quantities or [space] * len(joints))),
    }
    embodiment = Embodiment.parse(fields, "import options")
    listed = ", ".join(f"{action.joint} ({action.quantity})" for action in embodiment.actions)
    notes = [f"Took the actions {','.join(own_names)} as {listed}, in the checkpoint's own order"] if own_names else []
    return embodiment, notes


def _in_own_order(given: tuple[str, ...], own_names: Sequence[str]) -> tuple[str, ...]:
    """`given`, in the checkpoint's order. A name that matches none keeps its place, or takes the one left over."""
    theirs = ",".join(own_names)
    if len(given) != len(own_names):
        raise MohError(f"--joints names {len(given)} joints, but the checkpoint has {len(own_names)}: {theirs}")
    places = [_place(_joint(name), own_names) for name in given]
    if all(place in (None, index) for index, place in enumerate(places)):
        return given
    matched = [place for place in places if place is not None]
    if len(set(matched)) < len(matched) or len(matched) < len(given) - 1:
        raise MohError(f"--joints must name the checkpoint's joints in its own order, which is {theirs}")
    at = dict(zip(places, given, strict=True))
    return tuple(at.get(index) or at[None] for index in range(len(given)))


def _place(joint: str, own_names: Sequence[str]) -> int | None:
    """The index of the one name whose words are the joint's, as those of `elbow.pos` are in `left_elbow_joint`."""
    words, theirs = _words(joint), [_words(name) for name in own_names]
    same = [index for index, own in enumerate(theirs) if own == words]
    found = same or [index for index, own in enumerate(theirs) if own and words and (own < words or words < own)]
    return found[0] if len(found) == 1 else None


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|\d+", _strip_affixes(name).lower())) - {"joint"}


def _strip_affixes(name: str) -> str:
    return re.sub(r"^main_|\.(pos|vel)$", "", name)


def _joint(entry: str) -> str:
    return entry.partition(":")[0]


def _dimension(entry: str, usual: str) -> dict[str, str]:
    joint, _, quantity = entry.partition(":")
    return {"joint": joint, "quantity": quantity or usual}


def infer_delta_dims(statistics: NormStatistics, embodiment: Embodiment) -> tuple[int, ...] | None:
    """The actions that are relative positions, or None if the statistics leave that open.

    An absolute position has the centre and spread of its joint's state. A relative one is centred on zero.
    """
    state, actions = statistics.state.scaling, statistics.actions.scaling
    verdicts: dict[int, Verdict] = {}
    for dim, action in enumerate(embodiment.actions):
        if action.quantity != "velocity":
            verdicts[dim] = "unclear"
            if action in embodiment.state:
                entry = embodiment.state.index(action)
                pair = state.centre[0][entry], state.scale[0][entry], actions.centre[0][dim], actions.scale[0][dim]
                verdicts[dim] = _judge(*pair)
    relative = tuple(dim for dim, verdict in verdicts.items() if verdict == "relative")
    found = list(verdicts.values())
    if not relative:  # An arm's joints are treated alike, so most of them speak for a gripper in other units.
        return () if 2 * found.count("unclear") < len(found) or not found else None
    return relative if 2 * len(relative) > len(found) and set(found) <= {"absolute", "relative"} else None


def _judge(state_centre: float, state_spread: float, centre: float, spread: float) -> Verdict:
    centred = abs(centre) < spread / 2
    if abs(state_centre) > max(state_spread, spread) / 2:  # Then the centres can be told apart.
        if abs(centre - state_centre) < abs(state_centre) / 3:
            return "absolute"
        return "relative" if abs(centre) < abs(state_centre) / 3 and (centred or spread < 0.01) else "unclear"
    if centred and spread < 0.7 * state_spread:
        return "relative"
    alike = abs(centre - state_centre) < 0.2 * state_spread and 0.9 < spread / state_spread < 1.25
    return "like the state" if alike else "unclear"


def check_offset_statistics(statistics: NormStatistics, delta_dims: Collection[int], preset: str) -> None:
    """For a robot whose own commands are offsets, as LIBERO's are: refuses statistics that do not fit `delta_dims`.

    Subtracting the state moves such an action's centre from zero to minus the state's, and adds the state's spread.
    """
    state, actions = statistics.state.scaling, statistics.actions.scaling
    for dim in range(min(state.dims, actions.dims)):
        origin, width = state.centre[0][dim], state.scale[0][dim]
        centre, spread = actions.centre[0][dim], actions.scale[0][dim]
        plain = abs(centre) < spread < width / 2
        subtracted = bool(np.allclose([centre, spread], [-origin, width], rtol=0.1))
        if abs(origin) > 2 * width and (plain if dim in delta_dims else subtracted):
            theirs, ours = ("without", "with") if plain else ("with", "without")
            raise MohError(
                f"{statistics.source} was computed {theirs} the state subtracted from the actions (action {dim} is "
                f"centred on {centre:.2f}, and the state on {origin:.2f}), but {preset} was trained {ours} that; name "
                f"other statistics with --stats, such as openpi's or those of `scripts/compute_norm_stats.py`, for the "
                f"configuration {'pi0' if plain else 'pi05'}_libero; or overrule the preset with --delta-dims"
            )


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
