"""The simulated arm's URDF, derived from its MuJoCo model. Run as a module, it prints config/robots/sim.urdf."""

from math import atan2, hypot
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import mujoco
import numpy as np

from moh_ros.control.robot import load_robot
from moh_ros.sim.world import SCENE

HEADER = "<!-- Generated from moh_ros/sim/arm.xml by `python -m moh_ros.sim.urdf`. -->\n"


def arm_urdf(model: mujoco.MjModel) -> str:
    """The arm of the scene `model`, under a link `world`. Its velocity limits are the robot file's."""
    robot, limits = Element("robot", name="moh_sim"), load_robot("sim").joints
    leaders = dict(zip(model.eq_obj2id.tolist(), model.eq_obj1id.tolist(), strict=True))
    SubElement(robot, "link", name="world")
    for body in map(model.body, np.flatnonzero(model.body_rootid == model.body("base").id)):
        link = SubElement(robot, "link", name=body.name)
        for geom in range(body.geomadr[0], body.geomadr[0] + body.geomnum[0]):
            _add_geom(link, model, geom)
        joint = SubElement(robot, "joint", name=f"{body.name}_mount", type="fixed")
        SubElement(joint, "parent", link=model.body(body.parentid[0]).name)
        SubElement(joint, "child", link=body.name)
        _add_origin(joint, body.pos, body.quat)
        if body.jntnum[0]:
            own = model.joint(body.jntadr[0])
            leader, slides = model.joint(leaders.get(own.id, own.id)), own.type[0] == mujoco.mjtJoint.mjJNT_SLIDE
            joint.attrib.update(name=own.name, type="prismatic" if slides else "revolute")
            SubElement(joint, "axis", xyz=_text(*own.axis))
            effort, velocity = _text(model.actuator_forcerange[leader.id, 1]), _text(limits[leader.name].velocity)
            lower, upper = map(_text, own.range)
            SubElement(joint, "limit", lower=lower, upper=upper, effort=effort, velocity=velocity)
            if leader.id != own.id:
                SubElement(joint, "mimic", joint=leader.name)
    ElementTree.indent(robot)
    return f"{HEADER}{ElementTree.tostring(robot, encoding='unicode')}\n"


def _add_geom(link: Element, model: mujoco.MjModel, index: int) -> None:
    """URDF has no capsule. One is drawn as a cylinder and two spheres, and marked as a capsule for Pinocchio."""
    geom, name = model.geom(index), f"{link.get('name')}_{len(link.findall('collision'))}"
    if geom.type[0] == mujoco.mjtGeom.mjGEOM_BOX:
        shape = Element("box", size=_text(*2 * geom.size))
    else:
        shape = Element("cylinder", radius=_text(geom.size[0]), length=_text(2 * geom.size[1]))
    parts = [("collision", shape, geom.pos), ("visual", shape, geom.pos)]
    if geom.type[0] == mujoco.mjtGeom.mjGEOM_CAPSULE:
        half = _matrix(geom.quat)[:, 2] * geom.size[1]
        parts += [("visual", Element("sphere", radius=_text(geom.size[0])), geom.pos + end) for end in (half, -half)]
        SubElement(SubElement(link, "collision_checking"), "capsule", name=name)
    for tag, solid, position in parts:
        part = SubElement(link, tag)
        _add_origin(part, position, geom.quat)
        SubElement(part, "geometry").append(solid)
        if tag == "visual":
            SubElement(SubElement(part, "material", name=name), "color", rgba=_text(*geom.rgba.astype(float).round(3)))
        else:
            part.set("name", name)


def _add_origin(parent: Element, position: np.ndarray, quaternion: np.ndarray) -> None:
    matrix = _matrix(quaternion).round(12) + 0.0
    level = hypot(matrix[0, 0], matrix[1, 0])
    if level:
        roll, yaw = atan2(matrix[2, 1], matrix[2, 2]), atan2(matrix[1, 0], matrix[0, 0])
    else:  # At a pitch of a quarter turn, roll and yaw are the same turn.
        roll, yaw = atan2(-matrix[1, 2], matrix[1, 1]), 0.0
    SubElement(parent, "origin", xyz=_text(*position), rpy=_text(roll, atan2(-matrix[2, 0], level), yaw))


def _matrix(quaternion: np.ndarray) -> np.ndarray:
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, quaternion)
    return matrix.reshape(3, 3)


def _text(*numbers: float) -> str:
    return " ".join(f"{round(number, 9) + 0.0:.10g}" for number in numbers)


if __name__ == "__main__":
    print(arm_urdf(mujoco.MjModel.from_xml_path(str(SCENE))), end="")
