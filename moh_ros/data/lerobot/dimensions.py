"""What the entries of a dataset's state and action vectors are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from moh_ros.control.robot import Robot
from moh_ros.control.so_arm import LEGACY_PREFIX
from moh_ros.convention import pose_entries
from moh_ros.data.episodes import DataOptions
from moh_ros.data.lerobot.metadata import DatasetInfo
from moh_ros.embodiment import Dimension, Quantity
from moh_ros.errors import MohError, UnknownNameError

_STATE_KEYS, _ACTION_KEYS = ("observation.state", "state"), ("action", "actions")
_QUANTITIES: dict[str, Quantity] = {"pos": "position", "vel": "velocity"}
_QUANTITIES |= {quantity: quantity for quantity in _QUANTITIES.values()}
_FORCES = ("eff", "effort", "torque", "current", "load")
_SKIP = "-"


@dataclass(frozen=True)
class VectorFeature:
    """A column of the tables. `dimensions` has None for an entry that is not used, and is empty if they are unknown."""

    key: str
    width: int
    names: tuple[str, ...]  # The dataset's own, if it has one for each entry.
    dimensions: tuple[Dimension | None, ...] = ()

    @property
    def used(self) -> tuple[Dimension, ...]:
        return tuple(filter(None, self.dimensions))

    def unused(self, wanted: Sequence[Dimension]) -> list[str]:
        labels = self.names or range(self.width)
        return [f"{self.key}[{label}]" for label, d in zip(labels, self.dimensions, strict=True) if d not in wanted]


def read_vectors(info: DatasetInfo, robot: Robot | None, options: DataOptions) -> tuple[VectorFeature, VectorFeature]:
    """The state and the action. Either both have dimensions, or neither."""
    state, action = (_vector(info, keys) for keys in (_STATE_KEYS, _ACTION_KEYS))
    joints, state_joints = options.joints, options.state_joints
    if not state_joints and joints and state.names in ((), action.names):
        state_joints = tuple(name.partition(":")[0] for name in joints)
    if options.action_space == "cartesian" and (poses := _pose_vectors(state, action, options, state_joints)):
        return poses
    legacy = f"{LEGACY_PREFIX}shoulder_lift"
    is_legacy = legacy in action.names and not (info.is_like_so_arm or (robot and legacy in robot.model_names))
    prefix = LEGACY_PREFIX if is_legacy else ""
    states = _dimensions(state, state_joints, "--state-joints", prefix, bool(robot or prefix))
    actions = _dimensions(action, joints, "--joints", prefix, bool(robot or prefix))
    if not (any(states) and any(actions)):
        if robot or joints or state_joints:
            vector, option = (state, "--state-joints") if any(actions) else (action, "--joints")
            raise MohError(
                f"meta/info.json names no joint for each of the {vector.width} entries of {vector.key}; name them in "
                f"order with {option} {','.join(robot.model_names) if robot else 'NAME,NAME,…'}"
            )
        return state, action
    if robot:  # A model can do without a measurement, but not without a part of the motion.
        states = [d if d and d.joint in robot.model_names else None for d in states]
        if foreign := [d.joint for d in actions if d and d.joint not in robot.model_names]:
            raise MohError(
                f"its joint {foreign[0]!r} is not one of robot {robot.name}, which has {', '.join(robot.model_names)}; "
                f"name each of its actions ({', '.join(action.names)}) with --joints, or {_SKIP} for one to leave out"
            )
        if not any(states):
            raise MohError(f"{state.key} has no joint of robot {robot.name}; name its entries with --state-joints")
    actions = [None if d and d.quantity != "position" and Dimension(joint=d.joint) in actions else d for d in actions]
    return replace(state, dimensions=tuple(states)), replace(action, dimensions=tuple(actions))


def check_positions(goals: np.ndarray, measured: np.ndarray, option: str) -> None:
    """Refuses (T, joints) actions that pass for positions but are changes of `measured`. `option` names velocities."""
    if np.abs(goals).mean() < np.abs(goals - measured).mean() / 2:
        raise MohError(
            "its actions lie near zero and far from the joints, so they are no positions; "
            f"if they are velocities, say so with {option}"
        )


def _pose_vectors(
    state: VectorFeature, action: VectorFeature, options: DataOptions, state_joints: Sequence[str] | None
) -> tuple[VectorFeature, VectorFeature] | None:
    """None if neither holds a pose. Names come from the options, else from the convention, else from the dataset."""
    file, given = options.convention, [state_joints, options.joints]
    if file and (len(file.state or ()), len(file.actions or ())) == (state.width, action.width):
        given = [options.state_joints or file.state, options.joints or file.actions]
    names = [each or _own_pose_names(vector) for each, vector in zip(given, (state, action), strict=True)]
    if not any(map(pose_entries, names)):
        return None

    def named(vector: VectorFeature, names: Sequence[str], option: str) -> VectorFeature:
        if not names:
            raise MohError(f"meta/info.json does not name each entry of {vector.key}; name them in order with {option}")
        poses = {index: Dimension(joint=name, quantity="cartesian") for index, name in pose_entries(names).items()}
        joints = _dimensions(vector, [_SKIP if i in poses else name for i, name in enumerate(names)], option, "", True)
        return replace(vector, dimensions=tuple(poses.get(index, joint) for index, joint in enumerate(joints)))

    return named(state, names[0], "--state-joints"), named(action, names[1], "--joints")


def _own_pose_names(vector: VectorFeature) -> list[str]:
    """LeRobot's end-effector datasets call the gripper `ee.gripper_pos`, and Open X-Embodiment's have a `pad`."""
    return [{"ee.gripper_pos": "gripper", "pad": _SKIP}.get(name, name) for name in vector.names]


def _vector(info: DatasetInfo, keys: tuple[str, ...]) -> VectorFeature:
    key = next((key for key in keys if key in info.features), None)
    if key is None:
        raise MohError(f"it needs {keys[0]}, but has {', '.join(info.features)}")
    width, names = math.prod(size or 1 for size in info.features[key].shape), _flatten(info.features[key].names)
    return VectorFeature(key, width, tuple(names) if len(set(names)) == len(names) == width else ())


def _flatten(names: Any) -> list[str]:
    """Names come as a list, in groups such as {"motors": [...]} or [[...]], or as {name: index}."""
    if isinstance(names, dict):
        if all(isinstance(index, int) for index in names.values()):
            return sorted(names, key=names.__getitem__)
        names = list(names.values())
    if isinstance(names, list):
        return [name for group in names for name in _flatten(group)]
    return [names] if isinstance(names, str) else []


def _split(name: str) -> tuple[str, str]:
    """The joint, and the quantity if the name ends in one."""
    joint, _, suffix = name.replace(":", ".").rpartition(".")
    return (joint, suffix) if joint and suffix in (*_QUANTITIES, *_FORCES) else (name, "")


def _dimensions(
    vector: VectorFeature, given: Sequence[str] | None, option: str, prefix: str, are_joints: bool
) -> list[Dimension | None]:
    """Names such as `elbow.pos` say what they are. Bare ones, less `prefix`, are positions if given or `are_joints`."""
    if given and len(given) != vector.width:
        raise MohError(f"{vector.key} has {vector.width} entries, so {option} needs as many names, not {len(given)}")
    own = [_split(name)[0].removeprefix(LEGACY_PREFIX) for name in vector.names]
    for place, joint in enumerate(_split(name)[0] for name in given or ()):
        if joint in own and own[place] != joint:
            raise MohError(f"{option} is in another order than the dataset's own names: {', '.join(vector.names)}")
    dimensions: list[Dimension | None] = []
    for name in given or vector.names:
        joint, suffix = _split(name)
        if name == _SKIP or suffix in _FORCES:
            dimensions.append(None)
        elif suffix:
            dimensions.append(Dimension(joint=joint, quantity=_QUANTITIES[suffix]))
        elif given and ":" in name:
            raise UnknownNameError("quantity", name.rpartition(":")[2], ("position", "velocity"))
        elif are_joints or given:
            dimensions.append(Dimension(joint=name.removeprefix(prefix)))
        else:
            return []
    if len(set(filter(None, dimensions))) < sum(map(bool, dimensions)):
        raise MohError(f"{option} names a joint twice")
    return dimensions
