"""What a person holds: the leader's joint states, and the button that takes over."""

from collections.abc import Callable

from std_msgs.msg import Bool

from moh_ros import protocol
from moh_ros.control.executor import ChunkFollower
from moh_ros.data.joints import JointStates
from moh_ros.errors import MohError
from moh_ros.ros.adaptive_qos import AdaptiveQosSubscription
from moh_ros.ros.joint_feed import JointFeed
from moh_ros.ros.node import MohNode


class LeaderInput:
    """Only a change of the button reaches `on_button`, so one that repeats itself undoes no stop and no service."""

    def __init__(self, node: MohNode, follower: ChunkFollower, on_button: Callable[[bool], object]) -> None:
        self._node, self._robot, self._leader, self._on_button = node, follower.robot, follower.leader, on_button
        self._joints, self._is_pressed = JointStates(self._leader.names), False
        self._feed = JointFeed(node, self._robot, self._joints, self._robot.leader.joint_states)
        AdaptiveQosSubscription(node, Bool, protocol.TAKEOVER, self._on_message, depth=10)

    def refresh(self, now: float) -> None:
        """Give the follower's leader its latest reading, if there is a new one."""
        if self._feed.refresh(now):
            joints = self._joints
            problem = joints.fault(now, self._robot.timeouts.joint_states)
            self._leader.measure(joints.positions, now - joints.age(now), problem)

    def _on_message(self, message: Bool) -> None:
        if message.data != self._is_pressed:
            self._is_pressed = message.data
            try:
                self._on_button(message.data)
            except MohError as error:
                self._node.get_logger().warning(f"{protocol.TAKEOVER}: {error}")
