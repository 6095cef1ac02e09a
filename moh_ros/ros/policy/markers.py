"""Draws the tools' predicted paths and the obstacles, for RViz and Foxglove, while anybody subscribes."""

import numpy as np
import pinocchio as pin
from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from moh_ros import protocol
from moh_ros.control.joint_space import RobotSpace
from moh_ros.control.robot import Robot
from moh_ros.geometry.description import Description, transform
from moh_ros.geometry.sections import Obstacle
from moh_ros.policy.runner import InferenceResult
from moh_ros.policy.tool_path import tool_path
from moh_ros.ros.node import MohNode

AGREED, REJECTED, OBSTACLE = (0.1, 0.8, 0.3, 1.0), (1.0, 0.45, 0.1, 0.7), (0.45, 0.55, 0.7, 0.45)  # RGBA.
LINE, STEP, PLANE, SHEET = 0.003, 0.008, 3.0, 0.002  # Metres: a plane is drawn as a square sheet.
PATH_SECONDS = 2  # For which a path stays, unless the next one replaces it.


class MarkerPublisher:
    """Markers have no stamp, so that they need no transform of a certain time."""

    def __init__(self, node: MohNode, robot: Robot, space: RobotSpace) -> None:
        self._robot, self.space = robot, space
        self._publisher = node.create_publisher(MarkerArray, protocol.MARKERS, 10)
        self._description: Description | None = None
        self._obstacles: list[Marker] = []
        node.create_steady_timer(1.0, self._publish_obstacles)

    def describe(self, description: Description) -> None:
        """The description's root is no TF frame, so markers go in the root link of its first URDF."""
        self._root, self._from_root = (
            self._tf_frame(description.root_link),
            transform(self._robot.description[0]).inverse(),
        )
        self._obstacles = [self._obstacle(name, obstacle) for name, obstacle in self._robot.obstacles.items()]
        self._description = description

    def publish_path(self, result: InferenceResult, measured: np.ndarray) -> None:
        """A line and a dot for each step: the agreed ones from the observed pose on, then the rejected ones."""
        if not (self._description and self._description.tools and self._publisher.get_subscription_count()):
            return
        path, agreed = tool_path(self._description, self.space, result.chunk.actions, measured), len(result.targets)
        markers = []
        for tool, positions in enumerate(path.swapaxes(0, 1).tolist()):
            points = [Point(x=x, y=y, z=z) for x, y, z in positions]
            for name, colour, line in ("agreed", AGREED, points[: agreed + 1]), ("rejected", REJECTED, points[agreed:]):
                shapes = (Marker.LINE_STRIP, (LINE, 0.0, 0.0), line), (Marker.SPHERE_LIST, (STEP,) * 3, line[1:])
                for index, (shape, size, vertices) in enumerate(shapes, start=2 * tool):
                    marker = _marker(name, shape, self._root, self._from_root, size, colour)
                    marker.id, marker.points, marker.lifetime.sec = index, vertices, PATH_SECONDS
                    marker.action = Marker.ADD if len(line) > 1 else Marker.DELETE
                    markers.append(marker)
        self._publisher.publish(MarkerArray(markers=markers))

    def _publish_obstacles(self) -> None:
        if self._obstacles and self._publisher.get_subscription_count():
            self._publisher.publish(MarkerArray(markers=self._obstacles))

    def _obstacle(self, name: str, obstacle: Obstacle) -> Marker:
        pose = transform(obstacle) if obstacle.frame else self._from_root * transform(obstacle)
        if obstacle.plane:
            upright = pin.Quaternion.FromTwoVectors(np.array([0.0, 0.0, 1.0]), np.array(obstacle.plane))
            pose = pose * pin.SE3(upright.matrix(), np.zeros(3))
        size = obstacle.box or (PLANE, PLANE, SHEET)
        frame = self._tf_frame(obstacle.frame) if obstacle.frame else self._root
        return _marker(f"obstacles/{name}", Marker.CUBE, frame, pose, size, OBSTACLE)

    def _tf_frame(self, link: str) -> str:
        """A link as its own URDF names it, without the robot file's prefix."""
        return min((link.removeprefix(source.prefix) for source in self._robot.description), key=len)


def _marker(name: str, shape: int, frame: str, pose: pin.SE3, size: tuple, colour: tuple) -> Marker:
    values = pin.SE3ToXYZQUAT(pose).tolist()
    return Marker(
        header=Header(frame_id=frame),
        ns=name,
        type=shape,
        pose=Pose(position=_fill(Point, "xyz", values[:3]), orientation=_fill(Quaternion, "xyzw", values[3:])),
        scale=_fill(Vector3, "xyz", size),
        color=_fill(ColorRGBA, "rgba", colour),
        frame_locked=True,
    )


def _fill(message_type: type, fields: str, values: list | tuple) -> object:
    return message_type(**dict(zip(fields, values, strict=True)))
