"""Names a checkpoint's state and action dimensions, in the order in which it was trained."""

import re
from collections.abc import Sequence

from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.importers.metadata import ImportOptions

ACTION_SPACES = {"joint_position": "position", "joint_velocity": "velocity", "cartesian": "cartesian"}
_SUFFIXES = {"pos": "position", "vel": "velocity"}  # Of LeRobot's names.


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
