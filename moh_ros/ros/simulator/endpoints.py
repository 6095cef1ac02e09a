"""A simulated controller behind the topics and services of a real one."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration, Time
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import Parameter
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from moh_ros.control.robot import Group
from moh_ros.errors import MohError
from moh_ros.ros.node import LATCHED, LATEST, MohNode, take_all
from moh_ros.sim.controller import SimController


class ControllerEndpoints:
    """It takes commands of both kinds. Its state and its speed scaling need `control_msgs`, as a real one's do."""

    def __init__(self, node: MohNode, group: Group, controller: SimController, reject: Callable[[str], None]) -> None:
        self.controller, self._reject = controller, reject
        self.parameters = {"joints": controller.joints, "interpolate_from_desired_state": controller.from_desired}
        if group.output == "forward_position":
            self.parameters["interface_name"] = "position"
        self._forward, self._trajectories = (
            node.mailbox(message_type, _as(group, output).command_topic, LATEST)
            for output, message_type in (("forward_position", Float64MultiArray), ("joint_trajectory", JointTrajectory))
        )
        node.create_service(GetParameters, f"{group.controller}/get_parameters", self._get_parameters)
        self._state: Any = None
        with suppress(ImportError):
            if group.output == "joint_trajectory":
                self._offer_state(node, group.controller)

    def update(self, now_ns: int, measured: np.ndarray) -> np.ndarray:
        """Run one cycle, and return the (joints,) positions that the hardware gets."""
        controller = self.controller
        try:
            for message, _ in take_all(self._forward):
                controller.forward(message.data)
            for message, _ in take_all(self._trajectories):
                controller.follow(message, now_ns)
        except MohError as error:
            self._reject(str(error))
        command = controller.update(now_ns, measured)
        if self._state and controller.active:
            state, (seconds, nanoseconds) = self._state, divmod(controller.elapsed_ns, 10**9)
            state.header.stamp = Time(sec=now_ns // 10**9, nanosec=now_ns % 10**9)
            state.reference.time_from_start = Duration(sec=seconds, nanosec=nanoseconds)
            state.reference.positions, state.output.positions = controller.reference[0].tolist(), command.tolist()
            if controller.distribution == "jazzy" and hasattr(state, "speed_scaling_factor"):
                state.speed_scaling_factor = controller.scaling
            self._states.publish(state)
        return command

    def _offer_state(self, node: MohNode, name: str) -> None:
        from control_msgs.msg import JointTrajectoryControllerState

        self._states = node.create_publisher(JointTrajectoryControllerState, f"{name}/controller_state", 1)
        self._state = JointTrajectoryControllerState(joint_names=self.controller.joints)
        if self.controller.distribution == "jazzy":
            from control_msgs.msg import SpeedScalingFactor

            node.create_subscription(SpeedScalingFactor, f"{name}/speed_scaling_input", self._on_scaling, LATCHED)

    def _on_scaling(self, message: Any) -> None:
        if message.factor >= 0:
            self.controller.scaling = message.factor

    def _get_parameters(self, request: Any, response: Any) -> Any:
        values = [Parameter(name, value=self.parameters.get(name)) for name in request.names]
        response.values = [value.get_parameter_value() for value in values]
        return response


def _as(group: Group, output: str) -> Group:
    return group if group.output == output else group.model_copy(update={"output": output, "topic": None})
