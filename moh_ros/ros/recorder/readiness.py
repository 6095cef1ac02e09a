"""How other nodes know that a rollout would be recorded from its first moment. It imports nothing heavy."""

from rclpy.node import Node

from moh_ros.ros import topics
from moh_ros.ros.graph import listens


def recorder_is_ready(node: Node) -> bool:
    """The recorder subscribes to the outcome last, once the policy, the streamer and the sensors have reached it."""
    return listens(node, "moh_recorder", topics.OUTCOME)
