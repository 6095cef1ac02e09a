"""Drafts a robot file from what was found on a live graph."""

import re
from dataclasses import dataclass
from math import ceil, floor, isfinite, tau
from typing import Any, NamedTuple

import yaml

from moh_ros.control.robot import COMMAND_TOPICS, Output, Robot
from moh_ros.errors import MohError
from moh_ros.geometry.description import UrdfJoint, read_joints
from moh_ros.geometry.urdf import parse_xml

HEADER = """\
# Drafted by `moh init`. Go through it before the arm moves, and then run `moh doctor --robot` on it.
# - Cameras: keep those that the model needs, under the model's names.
# - Ranges are the URDF's. Velocities are at most half of its, and accelerations and jerks are cautious guesses.
# - `home` is where the arm stood. Add `sign`, `scale` and `offset` where the model's units differ.
# - `table` is a guess: the plane through the URDF's root. For Cartesian models, add `tool: LINK`.
"""
FASTEST = {"revolute": 1.0, "prismatic": 0.25}  # Radians or metres a second, for a joint of an arm.
FASTEST_GRIPPER = 4.0
GRIPPER = re.compile("grip|finger|jaw|knuckle", re.IGNORECASE)
NO_COLOUR = re.compile("depth|infra|theora|zstd", re.IGNORECASE)


class FoundController(NamedTuple):
    name: str
    output: Output
    topic: str
    joints: list[str]
    is_active: bool


@dataclass(frozen=True)
class FoundRobot:
    """All names are full ones. `positions` has the joints that each topic of joint states reports."""

    urdf_topic: str
    urdf: str
    positions: dict[str, dict[str, float]]
    controllers: list[FoundController]
    raw_cameras: list[str]
    compressed_cameras: list[str]
    is_simulated: bool = False


def draft_robot(found: FoundRobot, name: str) -> str:
    """The text of a robot file that loads."""
    groups = _draft_groups(found)
    joints = {joint: limits for group in groups.values() for joint, limits in group["joints"].items()}
    topics, home = [], dict[str, float]()
    # A driver's own topic goes before a merged one, which repeats a driver that has died.
    for topic, positions in sorted(found.positions.items(), key=lambda item: (len(item[1]), -len(item[0]))):
        if news := {joint for joint in joints.keys() - home.keys() if isfinite(positions.get(joint, float("nan")))}:
            topics.append(topic[1:])
            home |= {
                joint: min(max(round(positions[joint], 3), joints[joint]["min"]), joints[joint]["max"])
                for joint in news
            }
    if silent := [joint for joint in joints if joint not in home]:
        raise MohError(f"no joint states report {', '.join(silent)}; start the joint state broadcaster")
    data = {
        "version": 1,
        "name": name,
        **({"simulated": True} if found.is_simulated else {}),
        "joint_states": topics,
        "cameras": _draft_cameras(found),
        "groups": groups,
        "poses": {"home": {joint: home[joint] for joint in joints}},
        "description": {"topic": found.urdf_topic[1:]},
        "obstacles": {"table": {"plane": [0, 0, 1], "xyz": [0, 0, 0]}},
    }
    Robot.parse(data, "the draft")
    return HEADER + yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=120)


def _draft_groups(found: FoundRobot) -> dict[str, Any]:
    """Of the controllers of one joint, an active one goes first, and then one that takes trajectories."""
    known = read_joints(parse_xml(found.urdf, found.urdf_topic), found.urdf_topic)
    groups, taken = dict[str, Any](), set[str]()
    ranked = sorted(
        found.controllers,
        key=lambda one: (
            not one.is_active,
            one.output != "joint_trajectory",
            "scaled" not in one.name,
            -len(one.joints),
        ),
    )
    for controller in ranked:
        if not taken.isdisjoint(controller.joints):
            continue
        if unknown := [joint for joint in controller.joints if joint not in known]:
            raise MohError(f"{controller.name} drives {', '.join(unknown)}, which {found.urdf_topic} does not have")
        taken.update(controller.joints)
        is_usual = controller.topic == f"{controller.name}/{COMMAND_TOPICS[controller.output]}"
        is_action = controller.output.endswith("gripper_command")
        groups[controller.name.rpartition("/")[2].removesuffix("_controller")] = {
            "controller": controller.name[1:],
            "output": controller.output,
            **({} if is_usual else {"topic": controller.topic[1:]}),
            "joints": {
                joint: _draft_joint(known[joint], is_action or bool(GRIPPER.search(joint)))
                for joint in controller.joints
            },
        }
    if not groups:
        raise MohError(
            "found no trajectory, forward position or gripper controller; load one. "
            "For Interbotix's driver, start from `base: aloha`"
        )
    return dict(
        sorted(groups.items(), key=lambda item: all("gripper" in joint for joint in item[1]["joints"].values()))
    )


def _draft_joint(joint: UrdfJoint, is_gripper: bool) -> dict[str, Any]:
    """A continuous joint gets a turn either way."""
    kind = "prismatic" if joint.is_prismatic else "revolute"
    velocity = min(joint.velocity, FASTEST_GRIPPER) if is_gripper else min(joint.velocity / 2, FASTEST[kind])
    lower, upper = (joint.lower, joint.upper) if isfinite(joint.upper) else (-tau, tau)
    return {
        "min": ceil(lower * 1e4 - 1e-6) / 1e4,
        "max": floor(upper * 1e4 + 1e-6) / 1e4,
        "velocity": round(velocity, 4),
        "acceleration": round(velocity * (10 if is_gripper else 4), 4),
        "jerk": round(velocity * (1000 if is_gripper else 200), 4),
        "type": kind,
        **({"gripper": True} if is_gripper else {}),
    }


def _draft_cameras(found: FoundRobot) -> dict[str, Any]:
    """Each is named by the words of its topic that tell it from others."""
    compressed = [topic for topic in found.compressed_cameras if topic.rpartition("/")[0] not in found.raw_cameras]
    cameras: dict[str, Any] = {}
    for topic in (topic for topic in [*found.raw_cameras, *compressed] if not NO_COLOUR.search(topic)):
        words = [word for word in topic[1:].split("/") if not re.fullmatch("camera|color|rgb|compressed|image.*", word)]
        name = "_".join(words) or "camera"
        name = topic[1:].replace("/", "_") if name in cameras else name
        cameras[name] = {"topic": topic[1:], **({"compressed": True} if topic in compressed else {})}
    if not cameras:
        raise MohError("nothing publishes a colour image, and a robot file needs a camera; start its driver")
    return cameras
