"""The solids of a description and of a robot file's obstacles, and how far each can move."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path

import numpy as np
import pinocchio as pin

from moh_ros.errors import MohError
from moh_ros.geometry.description import Description, parent_joint, transform
from moh_ros.geometry.sections import Obstacle
from moh_ros.geometry.urdf import ROOT

try:
    import coal
except ImportError:  # Its name beside Pinocchio 2, which pip chooses for NumPy 1.
    import hppfcl as coal

CELL = 1.0  # Metres across. A fixed mesh over this is a part of the work cell, whose hull might hold the whole arm.


def load_shapes(description: Description, obstacles: Mapping[str, Obstacle]) -> tuple[pin.GeometryModel, list[str]]:
    """The links' collision shapes, with meshes as their convex hulls, then the obstacles; and the name of each."""
    model, origin = description.model, description.urdf.origin
    for mesh in description.urdf.tree.findall("link/collision/geometry/mesh"):
        if not Path(uri := mesh.get("filename", "")).is_file():
            raise MohError(
                f"{origin} needs the mesh {uri}, which is not on this host; source the workspace that has its "
                "package, or add the folder that holds the package to ROS_PACKAGE_PATH"
            )
    try:
        shapes = pin.buildGeomFromUrdfString(model, description.xml, pin.COLLISION)
        for shape in shapes.geometryObjects:
            if isinstance(mesh := shape.geometry, coal.BVHModelBase) and (
                shape.parentJoint or np.linalg.norm(np.ptp(_corners(shape), axis=0)) < CELL
            ):
                mesh.buildConvexHull(False, "Qt")
                shape.geometry = mesh.convex
    except (ValueError, RuntimeError) as error:
        cause = str(error).split("message:")[-1].partition("Hint:")[0]
        raise MohError(f"{origin}: a collision mesh cannot be used: {' '.join(cause.split())}") from None
    if not any(shape.parentJoint for shape in shapes.geometryObjects):
        raise MohError(f"{origin} has no <collision> on any link that moves")
    names = [model.frames[shape.parentFrame].name for shape in shapes.geometryObjects]
    for name, obstacle in obstacles.items():
        shapes.addGeometryObject(_obstacle_shape(description, name, obstacle))
    return shapes, [*names, *obstacles]


def lever_arms(description: Description, shape: pin.GeometryObject) -> np.ndarray:
    """(nq,) the most metres that any point of `shape` moves for a unit of each coordinate, in any pose."""
    model, joint = description.model, shape.parentJoint
    levers = np.zeros(model.nq)
    pin.computeJointJacobians(model, description.data, description.offset)
    points, radius = _corners(shape) if joint else np.zeros((1, 3)), 0.0  # All lies within `radius` of these points.
    while joint:
        axis = pin.getJointJacobian(model, description.data, joint, pin.LOCAL).reshape(6, -1)[3:, joint - 1]
        limits = description.urdf_joints[model.names[joint]]
        levers[joint - 1] = 1 if limits.is_prismatic else np.linalg.norm(np.cross(points, axis), axis=1).max() + radius
        radius += np.linalg.norm(points, axis=1).max() + (
            max(-limits.lower, limits.upper) if limits.is_prismatic else 0
        )
        points, joint = model.jointPlacements[joint].translation[None], model.parents[joint]
    return levers


def _corners(shape: pin.GeometryObject) -> np.ndarray:
    """(8, 3) of a box around the shape, in its joint's frame."""
    shape.geometry.computeLocalAABB()
    box = shape.geometry.aabb_local
    corners = np.array(list(product(*zip(box.min_, box.max_, strict=True))))
    return corners @ shape.placement.rotation.T + shape.placement.translation


def _obstacle_shape(description: Description, name: str, obstacle: Obstacle) -> pin.GeometryObject:
    model, key = description.model, f"obstacles.{name}"
    link = model.getFrameId(ROOT) if obstacle.frame is None else description.frame(obstacle.frame, f"{key}.frame")
    frame = model.frames[link]
    if obstacle.box is not None:
        solid = coal.Box(*obstacle.box)
    elif description.moved_by(link).any():
        raise MohError(f"{key}: a plane needs a frame that stands still, and {obstacle.frame} moves")
    else:
        solid = coal.Halfspace(np.array(obstacle.plane), 0.0)
    joint, placement = parent_joint(frame), frame.placement * transform(obstacle)
    if not description.moved_by(link).any():  # Perhaps behind a joint that is held.
        joint, placement = (
            0,
            pin.SE3(description.pose(np.zeros(len(description.joint_names)), link)) * transform(obstacle),
        )
    arguments = (solid, placement) if pin.__version__.startswith("2.") else (placement, solid)
    return pin.GeometryObject(key, joint, *arguments)
