"""Questions about who else is on the ROS graph."""

from collections.abc import Iterable

from rclpy.node import Node

from moh_ros import protocol

SIMULATOR = "moh_sim"
LINGERS = "a killed node stays listed for up to 20 s"


def real_arm(node: Node, joint_topics: Iterable[str]) -> str | None:
    """What shows that a simulated run shares its graph with another arm, if anything does."""
    for name, namespace in node.get_node_names_and_namespaces():
        if name == "controller_manager":
            return f"a controller manager runs in {namespace}"
    for topic in map(node.resolve_topic_name, joint_topics):
        publishers = [publisher.node_name for publisher in node.get_publishers_info_by_topic(topic)]
        # A publisher is discovered a moment before its node's name, so one alone is judged only once it is named.
        named = [name for name in publishers if name not in (SIMULATOR, "_NODE_NAME_UNKNOWN_")]
        if named or len(publishers) > 1:
            return f"{named[0] if named else 'another node'} publishes {topic}"
    return None


def simulator_alone(node: Node, joint_topics: Iterable[str]) -> str:
    """What identifies this run of the simulator, if it and nothing else stands behind the topics; else empty."""
    topics = [node.resolve_topic_name(topic) for topic in joint_topics]
    publishers = [node.get_publishers_info_by_topic(topic) for topic in topics]
    if any([info.node_name for info in found] != [SIMULATOR] for found in publishers) or real_arm(node, topics):
        return ""
    return bytes(publishers[0][0].endpoint_gid).hex()


def listens(node: Node, listener: str, topic: str) -> bool:
    """Whether the node of this name subscribes to `topic`. A mere count would also see recorders."""
    subscriptions = node.get_subscriptions_info_by_topic(node.resolve_topic_name(topic))
    return any(subscription.node_name == listener for subscription in subscriptions)


def other_publishers(node: Node, topic: str) -> str:
    """The names of those who publish a resolved `topic` besides `node`, which publishes it once; empty if nobody."""
    if node.count_publishers(topic) <= 1:
        return ""
    names = [publisher.node_name for publisher in node.get_publishers_info_by_topic(topic)]
    if node.get_name() in names:
        names.remove(node.get_name())
    return ", ".join(names)


def recorder_is_ready(node: Node) -> bool:
    """Whether a rollout would be recorded from its first moment.

    The recorder subscribes to the outcome last, once the policy, the streamer and the sensors have reached it.
    """
    return listens(node, "moh_recorder", protocol.OUTCOME)
