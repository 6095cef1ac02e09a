"""Gives the chunk follower the guard for the description that is published now, and tells what that guard does."""

from diagnostic_msgs.msg import DiagnosticStatus

from moh_ros import protocol
from moh_ros.control.executor import ChunkFollower
from moh_ros.control.guard import UNGUARDED, load_guard
from moh_ros.control.messages import GuardAction
from moh_ros.errors import MohError
from moh_ros.ros.description_feed import DescriptionFeed
from moh_ros.ros.node import MohNode


class Guarding:
    """Meshes can take seconds to load, so a new description ends the motion, and is loaded when nothing is sent."""

    def __init__(self, node: MohNode, follower: ChunkFollower) -> None:
        self._node, self._follower = node, follower
        self._feed = DescriptionFeed(node, follower.robot) if follower.robot.safety.guard else None
        self._loaded: dict[str, str] = {}
        self._error = ""
        self._events = node.create_publisher(DiagnosticStatus, protocol.GUARD, 100)
        self.problem = ""  # Why the arm must not move; empty if it may.
        self.actions = 0

    @property
    def state(self) -> str:
        return "on" if self._follower.motion.guard else "no description" if self._feed else "off"

    def inspect(self) -> None:
        if (feed := self._feed) is None:
            return
        motion, published = self._follower.motion, dict(feed.published)
        if published != self._loaded and motion.stream is None:
            self._loaded, self._error = published, ""
            try:
                motion.guard = load_guard(self._follower.robot, published)
            except MohError as error:
                motion.guard, self._error = None, str(error)
                self._node.get_logger().error(self._error)
        changed = [topic for topic in feed.urdf_topics if published.get(topic) != self._loaded.get(topic)]
        self.problem = f"a new URDF has come on {changed[0]}" if changed else self._error
        if feed.is_expected:
            self.problem = f"no URDF has come on {', '.join(feed.silent)}; publish it as transient local. {UNGUARDED}"

    def warn_if_unguarded(self) -> None:
        if self._feed and not self._follower.motion.guard:
            self._node.get_logger().warning(
                f"nothing publishes {', '.join(self._feed.silent)}, so no guard keeps the arm off itself or the "
                "table; name the URDF under `description` in the robot file"
            )

    def publish_events(self) -> None:
        events = self._follower.motion.guard_events
        while events:
            event, self.actions = events.popleft(), self.actions + 1
            self._events.publish(protocol.encode_guard(event, self._follower.rollout))
            if event.action is not GuardAction.MOVED:
                self._node.get_logger().warning(str(event), throttle_duration_sec=1.0)
