"""The robot's description for any node: from its files, or from `robot_description`, whenever that comes."""

from functools import partial

from rclpy.node import Node
from std_msgs.msg import String

from moh_ros.control.robot import Robot
from moh_ros.geometry.description import Description, load_description
from moh_ros.geometry.urdf import read_text
from moh_ros.ros.node import LATCHED


class DescriptionFeed:
    """`published` has the latest text of each topic, and `revision` counts its changes."""

    def __init__(self, node: Node, robot: Robot) -> None:
        self._node, self._robot = node, robot
        self.published: dict[str, str] = {}
        self.revision = 0
        self.urdf_topics = [source.topic for source in robot.description if source.urdf is None]
        srdf_topics = [source.srdf_topic for source in robot.description if not (source.urdf or source.srdf)]
        for topic in {*self.urdf_topics, *srdf_topics}:
            node.create_subscription(String, topic, partial(self._on_text, topic), LATCHED)

    @property
    def silent(self) -> list[str]:
        """The full names of the topics whose URDF has not come."""
        return [self._node.resolve_topic_name(topic) for topic in self.urdf_topics if topic not in self.published]

    @property
    def is_expected(self) -> bool:
        """Whether a URDF is missing although its topic has a publisher, or although another has come."""
        silent = self.silent
        return 0 < len(silent) < len(self.urdf_topics) or any(map(self._node.count_publishers, silent))

    def load(self) -> Description | None:
        """The description as of now; None while a topic is silent. Raises if it does not fit the robot file."""
        return load_description(self._robot, self.published)

    def urdfs(self) -> list[str]:
        """The text of each of the description's URDFs; none while a topic is silent."""
        sources = () if self.silent else self._robot.description
        return [read_text(source.urdf) if source.urdf else self.published[source.topic] for source in sources]

    def _on_text(self, topic: str, message: String) -> None:
        if self.published.get(topic) != message.data:
            self.published[topic] = message.data
            self.revision += 1
