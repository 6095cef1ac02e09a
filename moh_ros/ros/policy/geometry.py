"""Hands the robot's description to the action space and to the markers, whenever it comes."""

from moh_ros.control.joint_space import RobotSpace
from moh_ros.control.robot import Robot
from moh_ros.errors import MohError
from moh_ros.ros.description_feed import DescriptionFeed
from moh_ros.ros.node import MohNode
from moh_ros.ros.policy.markers import MarkerPublisher


class PolicyGeometry:
    def __init__(self, node: MohNode, robot: Robot, space: RobotSpace) -> None:
        self._feed, self.markers = DescriptionFeed(node, robot), MarkerPublisher(node, robot, space)
        self.set_space(space)
        node.add_periodic_check(self._load)

    def set_space(self, space: RobotSpace) -> None:
        """Each model has its own."""
        self._space = self.markers.space = space
        self._revision, self._error = -1, ""
        self._load()

    @property
    def fault(self) -> str:
        """Why a Cartesian model cannot run. One in joint space needs no description."""
        return (self._error or self._space.not_ready_reason()) if self._space.embodiment.convention else ""

    def _load(self) -> None:
        if self._revision == self._feed.revision:
            return
        self._revision, self._error = self._feed.revision, ""
        try:
            if description := self._feed.load():
                self._space.describe(description)
                self.markers.describe(description)
        except MohError as error:
            self._error = str(error)
