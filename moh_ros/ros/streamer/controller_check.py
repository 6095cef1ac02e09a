"""Compares a controller's own parameters with the robot file, since a controller reports no mismatch to the sender."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from rcl_interfaces.srv import GetParameters
from rclpy.node import Node

from moh_ros.control.robot import Group, Robot

FROM_DESIRED = ("interpolate_from_desired_state", "open_loop_control")


def mismatch(robot: Robot, group: Group, controller: str, parameters: Mapping[str, Any]) -> str:
    """What is wrong with a controller that has these parameters, and the fix; empty if nothing is."""
    theirs, ours = list(parameters["joints"]), robot.controller_joints(group)
    is_trajectory = group.output == "joint_trajectory"
    if (sorted(theirs) != sorted(ours)) if is_trajectory else (theirs != ours):
        return (
            f"{controller} has the joints [{', '.join(theirs)}], but the robot file has [{', '.join(ours)}]; "
            "list them as the controller does"
        )
    if is_trajectory and not any(parameters[name] for name in FROM_DESIRED):
        return (
            f"{controller} would restart from the measured state at every command; "
            "set its interpolate_from_desired_state to true (on Humble: open_loop_control)"
        )
    return ""


class ControllerCheck:
    """Asks without waiting. Call `poll` a few times a second."""

    def __init__(self, node: Node, robot: Robot, group: Group) -> None:
        self._robot, self._group = robot, group
        # The usual topic lies under its controller's name, so a remapped one says where the controller is.
        topic = node.resolve_topic_name(group.command_topic)
        self._controller = node.resolve_topic_name(group.controller) if group.topic else topic.rpartition("/")[0]
        self._client: Any = node.create_client(GetParameters, f"{self._controller}/get_parameters")
        self._names = ("joints", *FROM_DESIRED) if group.output == "joint_trajectory" else ("joints",)
        self._parameters: dict[str, Any] = {}
        self._pending: list[Any] = []
        self._polls = 0

    def poll(self, refresh: bool = True) -> str:
        """Why the controller must not be commanded; empty if it may. With `refresh`, it is asked again now and then."""
        self._polls += 1
        if not self._client.service_is_ready():
            self._parameters.clear()
            return (
                f"cannot read the parameters of {self._controller}; load it, or correct `controller` in the robot "
                "file (`check_controller: false` is for a driver that is no ros2_control controller)"
            )
        is_known = len(self._parameters) == len(self._names)
        if (self._polls % 10 == 0 and refresh) or (not is_known and all(call.done() for call in self._pending)):
            self._ask()
        if not is_known:
            return f"{self._controller} has not yet answered for its parameters"
        return mismatch(self._robot, self._group, self._controller, self._parameters)

    def _ask(self) -> None:
        for call in self._pending:
            self._client.remove_pending_request(call)
        # One name a request: a single name that the controller lacks would leave the whole answer empty.
        self._pending = [self._client.call_async(GetParameters.Request(names=[name])) for name in self._names]
        for name, call in zip(self._names, self._pending, strict=True):
            call.add_done_callback(partial(self._note, name))

    def _note(self, name: str, call: Any) -> None:
        values = call.result().values
        if name == "joints":
            self._parameters[name] = values[0].string_array_value if values else []
        else:
            self._parameters[name] = bool(values) and values[0].bool_value
