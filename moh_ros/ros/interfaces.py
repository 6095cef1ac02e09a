"""Message, service and action types that are loaded by name, since only some robots need their packages."""

from importlib import import_module
from typing import Any

from moh_ros.control.robot import Group
from moh_ros.errors import MohError

COMMAND_TYPES = {
    "forward_position": "std_msgs/msg/Float64MultiArray",
    "joint_trajectory": "trajectory_msgs/msg/JointTrajectory",
    "interbotix_group": "interbotix_xs_msgs/msg/JointGroupCommand",
    "interbotix_single": "interbotix_xs_msgs/msg/JointSingleCommand",
}


def interface(name: str, needed_for: str) -> Any:
    """The class of a type such as `control_msgs/msg/GripperCommand`, or an error that says what needs it."""
    package, kind, class_name = name.split("/")
    try:
        return getattr(import_module(f"{package}.{kind}"), class_name)
    except (ImportError, AttributeError) as error:
        raise MohError(f"{needed_for} needs {name}; source a ROS install that has it ({error})") from None


def command_type(group: Group) -> Any:
    """The message type of a group's commands. An action's are recorded as those of a forward controller."""
    return interface(COMMAND_TYPES["forward_position" if group.is_action else group.output], f"output {group.output}")
