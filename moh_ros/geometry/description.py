"""A robot's URDF as a Pinocchio model, driven by the robot file's joints."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Protocol
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import pinocchio as pin

from moh_ros.errors import MohError, UnknownNameError
from moh_ros.geometry.sections import Placement, Tool, UrdfSource
from moh_ros.geometry.urdf import ROOT, Urdf, read_urdf


class DescribedRobot(Protocol):
    """What a description needs of a robot file."""

    @property
    def description(self) -> tuple[UrdfSource, ...]: ...

    @property
    def tool(self) -> tuple[Tool, ...]: ...

    @property
    def joint_names(self) -> tuple[str, ...]: ...

    @property
    def grippers(self) -> np.ndarray: ...


@dataclass(frozen=True)
class UrdfJoint:
    """A joint that moves, in radians or metres. What the URDF does not limit is infinite."""

    is_prismatic: bool
    lower: float
    upper: float
    velocity: float
    mimic: tuple[str, float, float] | None  # The joint that it follows, the multiplier and the offset.


class Description:
    """`joints` is always (joints,), in the robot file's order. Poses are in the frame of the URDF's root.

    Each joint of `model` has one coordinate, a continuous one too, and `q = coupling @ joints + offset`: a mimic joint
    follows its leader, and a joint that the robot file does not list stands still, at its position in `held`.
    """

    def __init__(self, urdf: Urdf, robot: DescribedRobot) -> None:
        self.urdf, self.joint_names = urdf, robot.joint_names
        self.urdf_joints = read_joints(urdf.tree, urdf.origin)
        self.xml = _with_plain_joints(urdf.tree)
        try:
            self.model = pin.buildModelFromXML(self.xml)
        except (ValueError, RuntimeError):
            raise MohError(f"{urdf.origin} is no valid URDF; the parser has printed why") from None
        self.links = [link.attrib["name"] for link in urdf.tree.findall("link") if link.get("name") != ROOT]
        self.root_link = urdf.tree.findall(f"joint[@name='{ROOT}_0']/child")[0].attrib["link"]  # Of the first URDF.
        self.held: dict[str, float] = {}
        self._couple(robot)
        self.tools = [self._add_tool(index, tool) for index, tool in enumerate(robot.tool)]  # Frames, with offsets.
        self.data = self.model.createData()

    def frame(self, link: str, key: str = "frame") -> int:
        """The frame of a link. `key` says, in the error, who named it."""
        if link not in self.links:
            raise MohError(f"{key}: {self.urdf.origin} has no link {link!r}; valid: {', '.join(self.links)}")
        return self.model.getFrameId(link, pin.FrameType.BODY)

    def configuration(self, joints: np.ndarray) -> np.ndarray:
        """Pinocchio's q (..., nq) for `joints` (..., joints)."""
        return joints @ self.coupling.T + self.offset

    def pose(self, joints: np.ndarray, frame: int) -> np.ndarray:
        """A frame's pose, (4, 4)."""
        pin.forwardKinematics(self.model, self.data, self.configuration(joints))
        return pin.updateFramePlacement(self.model, self.data, frame).homogeneous

    def tool_poses(self, joints: np.ndarray) -> np.ndarray:
        """(..., tools, 4, 4) each tool's pose for `joints` (..., joints). Its position is `[..., :3, 3]`."""
        poses = [[self.pose(row, tool) for tool in self.tools] for row in joints.reshape(-1, joints.shape[-1])]
        return np.reshape(poses, (*joints.shape[:-1], len(self.tools), 4, 4))

    def jacobian(self, joints: np.ndarray, frame: int) -> np.ndarray:
        """(6, joints) a frame's linear and angular velocity for each joint's, in the root's axes."""
        q = self.configuration(joints)
        jacobian = pin.computeFrameJacobian(self.model, self.data, q, frame, pin.LOCAL_WORLD_ALIGNED)
        return jacobian.reshape(6, -1) @ self.coupling

    def moved_by(self, frame: int) -> np.ndarray:
        """(joints,) which of the robot file's joints move a frame."""
        chain = list(self.model.supports[parent_joint(self.model.frames[frame])])[1:]
        return np.abs(self.coupling[[joint - 1 for joint in chain]]).sum(axis=0) > 0

    def _couple(self, robot: DescribedRobot) -> None:
        names, known, origin = self.joint_names, self.urdf_joints, self.urdf.origin
        missing = [name for name, grips in zip(names, robot.grippers, strict=True) if name not in known and not grips]
        if missing:
            raise MohError(
                f"{origin} has no joint {', '.join(missing)}; it has {', '.join(known) or 'none that moves'}. "
                "Name this arm's own URDF under `description`"
            )
        fixed = {name: position for source in robot.description for name, position in source.fixed.items()}
        free = [name for name in known if name not in names or robot.grippers[names.index(name)]]
        for name in fixed.keys() - free:
            raise MohError(f"description.fixed: {UnknownNameError('gripper or unlisted joint', name, free)}")
        self.coupling, self.offset = np.zeros((self.model.nq, len(names))), np.zeros(self.model.nq)
        for row, name in enumerate(list(self.model.names)[1:]):
            gain, shift, seen = 1.0, 0.0, {name}
            while name not in names and name not in fixed and (mimic := known[name].mimic):
                name, gain, shift = mimic[0], gain * mimic[1], shift + gain * mimic[2]
                if name in seen or name not in known:
                    raise MohError(f"{origin}: a joint mimics {name}, which does not move by itself")
                seen.add(name)
            if name in names and name not in fixed:
                self.coupling[row, names.index(name)], self.offset[row] = gain, shift
            else:
                self.held[name] = fixed.get(name, min(max(0.0, known[name].lower), known[name].upper))
                self.offset[row] = gain * self.held[name] + shift
        for name in self.held.keys() - fixed.keys():
            if self.coupling[[joint - 1 for joint in self.model.subtrees[self.model.getJointId(name)]]].any():
                raise MohError(
                    f"{origin}: {name} carries the arm, but the robot file does not list it; add it to a group, or "
                    f"say where it stands with `description: {{fixed: {{{name}: POSITION}}}}`"
                )

    def _add_tool(self, index: int, tool: Tool) -> int:
        link = self.frame(tool.frame, "tool")
        parent = self.model.frames[link]
        placement = parent.placement * transform(tool)
        return self.model.addFrame(
            pin.Frame(f"{ROOT}_tool_{index}", parent_joint(parent), link, placement, pin.FrameType.OP_FRAME)
        )


def load_description(robot: DescribedRobot, published: Mapping[str, str] | None = None) -> Description | None:
    """The robot's description, from its files and the `published` text of its topics; None while a topic is silent."""
    published = published or {}
    if any(source.urdf is None and source.topic not in published for source in robot.description):
        return None
    return Description(read_urdf(robot.description, published), robot)


def transform(placement: Placement) -> pin.SE3:
    return pin.SE3(pin.rpy.rpyToMatrix(*placement.rpy), np.array(placement.xyz))


def parent_joint(frame: pin.Frame) -> int:
    return frame.parentJoint if hasattr(frame, "parentJoint") else frame.parent  # Pinocchio 2, for NumPy 1.


def read_joints(tree: Element, origin: str) -> dict[str, UrdfJoint]:
    """The revolute, continuous and prismatic joints of a `<robot>`."""
    joints = {}
    for joint in tree.findall("joint"):
        if (kind := joint.get("type")) not in ("revolute", "continuous", "prismatic"):
            continue
        name, (limit, mimic) = (
            joint.get("name", ""),
            (next(joint.iter(tag), Element(tag)) for tag in ("limit", "mimic")),
        )
        try:
            lower, upper, velocity = (float(limit.get(key, 0)) for key in ("lower", "upper", "velocity"))
            follows = mimic.get("joint", ""), float(mimic.get("multiplier", 1)), float(mimic.get("offset", 0))
        except ValueError as error:
            raise MohError(f"{origin}: joint {name}: {error}") from None
        lower, upper = (-inf, inf) if kind == "continuous" else (lower, upper)
        joints[name] = UrdfJoint(kind == "prismatic", lower, upper, velocity or inf, follows if follows[0] else None)
    return joints


def _with_plain_joints(tree: Element) -> str:
    """The URDF's text with one coordinate for each joint that moves. A floating base stands still."""
    tree = ElementTree.fromstring(ElementTree.tostring(tree))
    for joint in tree.findall("joint"):
        joint[:] = [child for child in joint if child.tag in ("origin", "parent", "child", "axis")]
        kind = joint.get("type", "")
        joint.set("type", {"continuous": "revolute", "floating": "fixed", "planar": "fixed"}.get(kind, kind))
        SubElement(joint, "limit", lower="-1e9", upper="1e9", effort="1", velocity="1")
    return ElementTree.tostring(tree, encoding="unicode")
