"""How a robot file changes the shipped one that is its `base`, also if it was written for an earlier release's."""

from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any

from moh_ros.errors import MohError, UnknownNameError

# The ranges that shipped files once had, where they are narrower now.
EARLIER_RANGES = {
    "fr3_joint1": (-2.7437, 2.7437),
    "fr3_joint2": (-1.7837, 1.7837),
    "fr3_joint3": (-2.9007, 2.9007),
    "fr3_joint4": (-3.0421, -0.1518),
    "fr3_joint5": (-2.8065, 2.8065),
    "fr3_joint6": (0.5445, 4.5169),
    "fr3_joint7": (-3.0159, 3.0159),
    "elbow_flex": (-1.745, 1.57),
    "wrist_roll": (-2.792, 2.792),
    "left_left_finger": (0.021, 0.057),
    "right_left_finger": (0.021, 0.057),
}
# The outputs of shipped grippers that once took trajectories, and so more than one joint.
ONCE_TRAJECTORIES = ("parallel_gripper_command", "interbotix_single")


def upgraded_base(base: str, changes: dict[str, Any]) -> str:
    """The shipped file that `base` means. `aloha` once had fingers, which only its ros2_control variant still has."""
    sections = [*_mapping(changes, "poses").values(), *_joint_sections(changes)]
    named = {name: value for section in sections if isinstance(section, dict) for name, value in section.items()}
    has_fingers = base == "aloha" and named.keys() & {"left_left_finger", "right_left_finger"}
    replaces_servos = any(named.get(name, True) is None for name in ("left_gripper", "right_gripper"))
    return "aloha_ros2_control" if has_fingers and not replaces_servos else base


def inherit(base: dict[str, Any], changes: dict[str, Any], path: Path) -> dict[str, Any]:
    """The data of the file at `path`, from its own `changes` and the dump of its base with every key."""
    for key in ("cameras", "poses"):
        _check_new_names(base[key], _mapping(changes, key), f"{path}: {key}")
    joints = [name for section in _joint_sections(base) for name in section]
    poses = dict(base["poses"])
    for name in poses:
        if _mapping(_mapping(changes, "poses"), name):
            poses[name] = dict.fromkeys(joints) | poses[name]  # Null may name a joint that the pose leaves out.
    merged = _overlay(base | {"poses": poses}, changes, f"{path}:")
    written = {name: _mapping(section, name) for section in _joint_sections(changes) for name in section}
    for section in _joint_sections(merged):
        for name in section.keys() & EARLIER_RANGES.keys() & set(joints):
            wanted = [_mapping(merged["poses"], pose).get(name) for pose in _mapping(merged, "poses")]
            _keep_in_range(_mapping(section, name), written.get(name, {}), wanted, *EARLIER_RANGES[name])
    for name, group in _mapping(merged, "groups").items():
        if (
            len(_mapping(group, "joints")) > 1
            and "output" not in _mapping(changes.get("groups"), name)
            and group.get("output") in ONCE_TRAJECTORIES
        ):
            group["output"] = "joint_trajectory"
    return merged


def _overlay(base: Any, changes: Any, where: str) -> Any:
    """Mappings are merged key by key, and null removes a key.

    A null that removes nothing is a typing error: YAML reads `{sign:-1}` and `{offset: 1,57}` as having such a key.
    """
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    for key, value in changes.items():
        if value is None and key not in base:
            raise MohError(f"{where.removesuffix(':')}: {UnknownNameError('key', str(key), base)}")
    inside = f"{where} " if where.endswith(":") else f"{where}."
    merged = base | {key: _overlay(base.get(key), value, f"{inside}{key}") for key, value in changes.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _check_new_names(base: dict[str, Any], changes: dict[str, Any], where: str) -> None:
    """Refuse an added entry that has the letters of an untouched one, or all but one: the base's would stay in use."""
    added = [str(name) for name, value in changes.items() if name not in base and value is not None]
    for name, known in product(added, sorted(base.keys() - changes.keys())):
        if len(name) >= len(known) - 1 and Counter(name.lower()) <= Counter(known):
            raise MohError(f"{where}: {name!r} looks like a mistyped {known!r}; to have both, add `{known}: {{}}`")


def _keep_in_range(
    joint: dict[str, Any], written: dict[str, Any], poses: list[Any], lower: float, upper: float
) -> None:
    """Widen an inherited range, at most to its earlier ends, as far as the file's own poses and other end need it."""
    wanted = [position for position in poses if isinstance(position, int | float) and lower <= position <= upper]
    if not all(isinstance(joint.get(end), int | float) for end in ("min", "max")):
        return
    is_empty = joint["min"] >= joint["max"]
    if "min" not in written:
        joint["min"] = lower if is_empty else min([joint["min"], *wanted])
    if "max" not in written:
        joint["max"] = upper if is_empty else max([joint["max"], *wanted])


def _joint_sections(data: dict[str, Any]) -> list[dict[str, Any]]:
    return [_mapping(group, "joints") for group in _mapping(data, "groups").values()]


def _mapping(data: object, key: str) -> dict[str, Any]:
    """The mapping under `key`. Anything else counts as empty here, and is refused when the file is validated."""
    value = data.get(key) if isinstance(data, dict) else None
    return value if isinstance(value, dict) else {}
