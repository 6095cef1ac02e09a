"""Finds out whether a group's controller would execute commands, since a controller tells the sender nothing."""

from collections.abc import Mapping
from typing import Any

from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python

from moh_ros.control.robot import Group, Robot
from moh_ros.errors import MohError
from moh_ros.ros.interfaces import COMMAND_TYPES, interface
from moh_ros.ros.node import LATCHED, MohNode
from moh_ros.ros.streamer.queries import Query

GRASP_EPSILON = "default_grasp_epsilon.outer"  # The Franka Hand's.
UR_SCALING = "speed_scaling_interface_name"  # Of UR's scaled controller.
OWN_SCALING = "speed_scaling.initial_scaling_factor"  # Of a stock controller that has speed scaling.
PARAMETERS = {
    "forward_position": ("joints",),
    "joint_trajectory": ("joints", "allow_trajectory_replacement", "interpolation_method", UR_SCALING, OWN_SCALING),
}
BYSTANDERS = ("recorder", "rosbag2", "_ros2cli", "foxglove", "rosbridge", "_NODE_NAME_UNKNOWN_")
REFRESH = 10  # Polls from one reading of a controller's settings to the next.


def mismatch(robot: Robot, group: Group, controller: str, parameters: Mapping[str, Any]) -> str:
    """What is wrong with a controller that has these parameters, and the fix; empty if nothing is."""
    if group.is_action:
        stroke = 2 * sum(joint.max - joint.min for joint in group.joints.values())
        if (epsilon := parameters[GRASP_EPSILON]) is not None and epsilon < stroke:
            return (
                f"{controller} would let go of anything over {epsilon * 1e3:g} mm wide; "
                f"set {GRASP_EPSILON} to 0.08 in its configuration file, and restart it"
            )
        return ""
    theirs, ours = list(parameters["joints"] or ()), robot.controller_joints(group)
    if (sorted(theirs) != sorted(ours)) if group.output == "joint_trajectory" else (theirs != ours):
        return (
            f"{controller} has the joints [{', '.join(theirs)}], but the robot file has [{', '.join(ours)}]; "
            "list them as the controller does"
        )
    if parameters.get("allow_trajectory_replacement"):
        return f"{controller} would ignore the trajectories' stamps; set its allow_trajectory_replacement to false"
    if parameters.get("interpolation_method") == "none":
        return f"{controller} would jump from point to point; set its interpolation_method to splines"
    return ""


class ControllerCheck:
    """Asks without waiting. Call `poll` a few times a second. A reason has its fix after the first semicolon."""

    def __init__(self, node: MohNode, robot: Robot, group: Group) -> None:
        self._node, self._robot, self._group = node, robot, group
        self.topic = node.resolve_topic_name(group.command_topic)
        # The usual topic lies under its controller's name, so a remapped one says where the controller is.
        usual = self.topic.rsplit("/", group.command_topic.removeprefix(group.controller).count("/"))[0]
        self.controller = node.resolve_topic_name(group.controller) if group.topic else usual
        self.parameters: dict[str, Any] = {}
        self.inactive = ""  # Why the controller is known to drop commands. It changes between polls, too.
        self._polls = 0
        self._prepare()

    def poll(self, is_idle: bool = True) -> str:
        """Why the controller must not be commanded; empty if it may. While `is_idle`, its settings are read again."""
        self._polls += 1
        fault = self._ask(is_idle and not self._polls % REFRESH, is_idle) if self._group.check_controller else ""
        return self._find_listener() or fault

    def _find_listener(self) -> str:
        fix = "load the controller, or correct `controller` and `output` in the robot file"
        if self._group.is_action:
            is_served = self._node.count_publishers(f"{self.topic}/_action/status")
            return "" if is_served else f"no action server at {self.topic}; {fix}"
        for reader in self._node.get_subscriptions_info_by_topic(self.topic):
            is_bystander = any(word in reader.node_name for word in BYSTANDERS)
            if reader.topic_type == COMMAND_TYPES[self._group.output] and not is_bystander:
                return ""
        return f"nothing takes {self._group.output} commands on {self.topic}; {fix}"

    def _prepare(self) -> None:
        raise NotImplementedError

    def _ask(self, refresh: bool, is_idle: bool) -> str:
        raise NotImplementedError


class Ros2ControlCheck(ControllerCheck):
    """An inactive controller keeps its subscription, its action and its parameters. Only its manager knows."""

    def _prepare(self) -> None:
        self._names = PARAMETERS.get(self._group.output, (GRASP_EPSILON,))
        # One name a request: a single name that the controller lacks would leave the whole answer empty.
        requests = [GetParameters.Request(names=[name]) for name in self._names]
        self._settings = Query(self._node, GetParameters, f"{self.controller}/get_parameters", requests)
        namespace, _, self._name = self.controller.rpartition("/")
        self._manager = f"{namespace}/controller_manager"
        self._listing: Query | None = None
        self._is_told = False

    def _ask(self, refresh: bool, is_idle: bool) -> str:
        try:
            state = self._ask_manager(is_idle)
        except MohError as error:
            return str(error)
        if (answers := self._settings.poll(refresh)) is not None:
            values = [parameter_value_to_python(answer.values[0]) if answer.values else None for answer in answers]
            self.parameters = dict(zip(self._names, values, strict=True))
            return state or mismatch(self._robot, self._group, self.controller, self.parameters)
        if self._settings.is_served:
            return f"{self.controller} has not yet answered for its parameters"
        if self._group.is_action:
            return state
        return (
            f"cannot read the parameters of {self.controller}; load it, or correct `controller` in the robot "
            "file (`check_controller: false` is for a driver that is no ros2_control controller)"
        )

    def _ask_manager(self, is_idle: bool) -> str:
        service = f"{self._manager}/list_controllers"
        if self._listing is None:
            if not is_idle or service not in dict(self._node.get_service_names_and_types()):
                return ""
            self._connect(service)
        assert self._listing is not None
        if not self._is_told:
            if (answers := self._listing.poll(refresh=True)) is None:
                return f"{self._manager} has not answered for its controllers"
            self._note({controller.name: controller.state for controller in answers[0].controller})
        return self.inactive

    def _connect(self, service: str) -> None:
        listing = interface("controller_manager_msgs/srv/ListControllers", f"asking {self._manager}")
        self._listing = Query(self._node, listing, service, [listing.Request()])
        try:
            activity = interface("controller_manager_msgs/msg/ControllerManagerActivity", "")
        except MohError:  # Before Jazzy, a manager does not announce a change.
            return
        self._node.create_subscription(activity, f"{self._manager}/activity", self._on_activity, LATCHED)

    def _on_activity(self, message: Any) -> None:
        self._is_told = True
        self._note({controller.name: controller.state.label for controller in message.controllers})

    def _note(self, states: Mapping[str, str]) -> None:
        state = states.get(self._name, "active")  # One that the manager does not know is a driver's own node.
        fix = "activate it (a UR's driver does when the robot's program runs)"
        self.inactive = "" if state == "active" else f"{self.controller} is {state}; {fix}"


class InterbotixCheck(ControllerCheck):
    """What a command means to this driver depends on the motors' operating mode, and limp motors ignore it."""

    def _prepare(self) -> None:
        group, space = self._group, self.controller
        is_group = group.output == "interbotix_group"
        self.target = group.joint_group if is_group else self._robot.controller_joints(group)[0]
        self._address = {"cmd_type": "group" if is_group else "single", "name": self.target}
        info, registers = (
            interface(f"interbotix_xs_msgs/srv/{name}", f"output {group.output}")
            for name in ("RobotInfo", "RegisterValues")
        )
        self._info = Query(self._node, info, f"{space}/get_robot_info", [info.Request(**self._address)])
        torque = registers.Request(**self._address, reg="Torque_Enable")
        self._torque = Query(self._node, registers, f"{space}/get_motor_registers", [torque])

    def _ask(self, refresh: bool, is_idle: bool) -> str:
        infos, torques = self._info.poll(refresh), self._torque.poll(refresh)
        subject, group = f"{self.target} of {self.controller}", self._group
        if infos is None or torques is None:
            return f"{self.controller} has not answered for its motors; start its xs_sdk"
        if not infos[0].mode:
            return (
                f"{self.controller} has no {self.target}; correct `joint_group` or the joint's name in the robot file"
            )
        mode = "current_based_position" if group.is_gripper else "position"
        if (infos[0].mode, infos[0].profile_type) != (mode, "velocity"):
            return (
                f"{subject} is in the mode {infos[0].mode} with a {infos[0].profile_type} profile; while the arm "
                f"rests on its support, call {self.controller}/set_operating_modes with mode {mode} and "
                "profile_type velocity"
            )
        theirs = list(infos[0].joint_names)
        if group.output == "interbotix_group" and (
            fault := mismatch(self._robot, group, self.controller, {"joints": theirs})
        ):
            return fault
        return "" if all(torques[0].values) else f"{subject} has no torque; call {self.controller}/torque_enable"


def make_check(node: MohNode, robot: Robot, group: Group) -> ControllerCheck:
    return (InterbotixCheck if group.output.startswith("interbotix") else Ros2ControlCheck)(node, robot, group)
