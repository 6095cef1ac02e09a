"""Looks over a live graph for what `moh init` drafts a robot file from. It only listens and asks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from moh_ros.control.draft import FoundController, FoundRobot
from moh_ros.control.robot import COMMAND_TOPICS, Output
from moh_ros.errors import MohError
from moh_ros.ros.graph import simulator_alone
from moh_ros.ros.interfaces import COMMAND_TYPES, interface
from moh_ros.ros.node import LATCHED
from moh_ros.ros.spin import Remote

FEEDBACK = "/_action/feedback"
OUTPUTS: dict[str, Output] = {  # By the type of a controller's topic.
    COMMAND_TYPES["forward_position"]: "forward_position",
    COMMAND_TYPES["joint_trajectory"]: "joint_trajectory",
    "control_msgs/action/GripperCommand_FeedbackMessage": "gripper_command",
    "control_msgs/action/ParallelGripperCommand_FeedbackMessage": "parallel_gripper_command",
}


def survey(remote: Remote, namespace: str, seconds: float) -> FoundRobot:
    """The arm under `namespace`, and all cameras, after listening for `seconds`."""
    node, inside = remote.node, f"/{namespace.strip('/')}/".replace("//", "/")
    remote.spin(seconds)
    types = {name: kinds[0] for name, kinds in node.get_topic_names_and_types()}

    def published(kind: str, under: str = inside) -> list[str]:
        return sorted(
            name for name in types if types[name] == kind and name.startswith(under) and node.count_publishers(name)
        )

    descriptions = [name for name in published("std_msgs/msg/String") if name.endswith("/robot_description")]
    if not descriptions:
        raise MohError(f"nothing publishes a robot_description under {inside}; start the arm, in this ROS_DOMAIN_ID")
    if f"{inside}robot_description" in descriptions:
        descriptions = [f"{inside}robot_description"]
    if len(descriptions) > 1:
        raise MohError(f"there are several arms: {', '.join(descriptions)}; choose one with --namespace")
    inside = descriptions[0].removesuffix("robot_description")

    urdfs: list[String] = []
    positions: dict[str, dict[str, float]] = {}

    def note(topic: str, state: JointState) -> None:
        positions.setdefault(topic, {}).update(zip(state.name, state.position, strict=False))

    node.create_subscription(String, descriptions[0], urdfs.append, LATCHED)
    for topic in (topics := published("sensor_msgs/msg/JointState", inside)):
        if "/moh/" not in topic:
            node.create_subscription(JointState, topic, partial(note, topic), qos_profile_sensor_data)
    remote.until(lambda: urdfs and positions, f"the URDF on {descriptions[0]}, and joint states under {inside}")
    remote.spin(0.5)
    return FoundRobot(
        urdf_topic=descriptions[0],
        urdf=urdfs[-1].data,
        positions=positions,
        controllers=list(_find_controllers(remote, {name: types[name] for name in types if name.startswith(inside)})),
        raw_cameras=published("sensor_msgs/msg/Image", "/"),
        compressed_cameras=published("sensor_msgs/msg/CompressedImage", "/"),
        is_simulated=bool(simulator_alone(node, [topic for topic in topics if topic in positions])),
    )


def _find_controllers(remote: Remote, types: dict[str, str]) -> Iterator[FoundController]:
    """Those that take positions. A velocity or effort controller listens on the same kind of topic."""
    for topic, kind in sorted(types.items()):
        controller, _, leaf = topic.removesuffix(FEEDBACK).rpartition("/")
        output, ask = OUTPUTS.get(kind), partial(_parameter, remote, controller)
        if output is None:
            continue
        if topic.endswith(FEEDBACK):
            joints = [joint] if (joint := ask("joint")) else (ask("joint_names") or [])[:1]  # Franka's has these.
        else:
            joints = leaf == COMMAND_TOPICS[output] and ask("joints")
            if joints and ask("interface_name") != ("position" if output == "forward_position" else None):
                continue
        if joints:
            yield FoundController(controller, output, f"{controller}/{leaf}", joints, _is_active(remote, controller))


def _parameter(remote: Remote, node: str, name: str) -> Any:
    """None if the node has no such parameter, or none at all."""
    if (service := f"{node}/get_parameters") not in dict(remote.node.get_service_names_and_types()):
        return None
    values = remote.call(service, GetParameters, names=[name]).values
    return parameter_value_to_python(values[0]) if values else None


def _is_active(remote: Remote, controller: str) -> bool:
    """One that no manager knows counts as active."""
    namespace, _, name = controller.rpartition("/")
    service = f"{namespace}/controller_manager/list_controllers"
    if service not in dict(remote.node.get_service_names_and_types()):
        return True
    listing = interface("controller_manager_msgs/srv/ListControllers", f"asking {service}")
    return all(found.state == "active" for found in remote.call(service, listing).controller if found.name == name)
