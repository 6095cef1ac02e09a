"""Sends each command to a group's controller, in the form that the controller takes."""

from array import array
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.serialization import serialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from moh_ros.control.executor import Executor
from moh_ros.control.gripper import GripperGoals
from moh_ros.control.messages import State
from moh_ros.control.robot import Array, Group
from moh_ros.control.trajectory import look_ahead
from moh_ros.errors import MohError
from moh_ros.ros import protocol
from moh_ros.ros.streamer.controller_check import ControllerCheck

TRAJECTORY_RATE_HZ = 100  # The controller interpolates, so more messages would only cost time.


class Output:
    """`send` never waits. `obstacle` says why no rollout may run, or is empty."""

    def send(self, command: Array, now: float) -> None:
        raise NotImplementedError

    def obstacle(self) -> str:
        return ""

    def rival(self) -> str:
        return ""


class DryRun(Output):
    def __init__(self, node: Node, executor: Executor) -> None:
        self._clock, self._message = node.get_clock(), JointState(name=list(executor.robot.joint_names))
        self._publisher = node.create_publisher(JointState, protocol.COMMAND, 10)

    def send(self, command: Array, now: float) -> None:
        self._message.header.stamp = self._clock.now().to_msg()
        self._message.position = _doubles(command)
        self._publisher.publish(self._message)


class Topic(Output):
    """A controller that listens on a topic, which must have no other publisher."""

    def __init__(self, node: Node, executor: Executor, group: Group, message: Any) -> None:
        robot = executor.robot
        self._node, self._executor, self._message = node, executor, message
        self._columns = robot.columns(group)
        self._publisher = node.create_publisher(type(message), group.command_topic, 10)
        self._check = ControllerCheck(node, robot, group) if group.check_controller and not robot.simulated else None

    def obstacle(self) -> str:
        if not self._publisher.get_subscription_count():
            return f"nothing listens on {self._publisher.topic_name}; is the controller loaded?"
        return self._check.poll(refresh=self._executor.state is not State.RUNNING) if self._check else ""

    def rival(self) -> str:
        topic = self._publisher.topic_name
        if self._node.count_publishers(topic) <= 1:
            return ""
        names = [publisher.node_name for publisher in self._node.get_publishers_info_by_topic(topic)]
        if self._node.get_name() in names:
            names.remove(self._node.get_name())
        return f"{', '.join(names)} also publishes {topic}; end it (a killed node stays listed for up to 20 s)"


class ForwardPosition(Topic):
    def __init__(self, node: Node, executor: Executor, group: Group) -> None:
        super().__init__(node, executor, group, Float64MultiArray(data=[0.0] * len(group.joints)))
        self._head = serialize_message(self._message)[: -8 * len(group.joints)]  # All but the positions is constant.

    def send(self, command: Array, now: float) -> None:
        self._publisher.publish(self._head + command[self._columns].tobytes())


class Trajectory(Topic):
    """The stamp stays zero, which means now on the controller's own clock."""

    def __init__(self, node: Node, executor: Executor, group: Group) -> None:
        names, points = executor.robot.controller_joints(group), [JointTrajectoryPoint(), JointTrajectoryPoint()]
        super().__init__(node, executor, group, JointTrajectory(joint_names=names, points=points))
        self._limits = [executor.robot.limit(kind)[self._columns] for kind in ("min", "max", "acceleration")]
        self._every, self._count = max(int(executor.robot.control_rate_hz / TRAJECTORY_RATE_HZ), 1), -1

    def send(self, command: Array, now: float) -> None:
        self._count += 1
        if self._count % self._every:
            return
        planned = look_ahead(command[self._columns], self._executor.velocity[self._columns], *self._limits)
        for point, (seconds, positions, velocities) in zip(self._message.points, planned, strict=True):
            point.time_from_start.sec, point.time_from_start.nanosec = divmod(round(seconds * 1e9), 10**9)
            point.positions, point.velocities = _doubles(positions), _doubles(velocities)
        self._publisher.publish(self._message)


class GripperAction(Output):
    """A stop cancels a goal that is still under way. One that has closed on an object keeps its grip."""

    def __init__(self, node: Node, executor: Executor, group: Group) -> None:
        from rclpy.action import ActionClient

        action, self._make_goal = gripper_action(group, executor.robot.controller_joints(group))
        self._executor, self._column = executor, executor.robot.columns(group).start
        self._goals = GripperGoals(*group.joints.values())
        self._name = node.resolve_topic_name(group.command_topic)  # Remapping rules do not reach actions by themselves.
        self._client: Any = ActionClient(node, action, self._name)
        self._latest: Any = None  # The future of the latest goal's handle.
        self._result: Any = None

    def obstacle(self) -> str:
        return "" if self._client.server_is_ready() else f"no action server at {self._name}; is the gripper's node up?"

    def send(self, command: Array, now: float) -> None:
        if self._executor.state in (State.RUNNING, State.HOMING):
            goal = self._goals.update(command[self._column], self._executor.watch.positions[self._column], now)
            if goal is not None:
                self._latest = self._client.send_goal_async(self._make_goal(float(goal)))
                self._latest.add_done_callback(self._on_answer)
            return
        if self._latest is not None and self._goals.is_travelling(now):
            self._latest.add_done_callback(
                lambda answer: answer.result().accepted and answer.result().cancel_goal_async()
            )
        self._latest = None
        self._goals.forget()

    def _on_answer(self, answer: Any) -> None:
        if answer is not self._latest:
            return
        if answer.result().accepted:
            # How it ends is of no interest: a grasp that stalls on its object is reported as a failure.
            self._result = answer.result().get_result_async()
            self._result.add_done_callback(self._on_result)
        else:
            self._goals.finished = True
            self._executor.fault(f"{self._name} rejected a goal; is the gripper's controller active?")

    def _on_result(self, result: Any) -> None:
        if result is self._result and self._latest is not None and self._latest.done():
            self._goals.finished = True


def gripper_action(group: Group, names: list[str]) -> tuple[Any, Callable[[float], Any]]:
    """The action type of a gripper, and a function from a position to its goal."""
    try:
        if group.output == "gripper_command":
            from control_msgs.action import GripperCommand as action
        else:
            from control_msgs.action import ParallelGripperCommand as action
    except ImportError as error:
        raise MohError(
            f"output {group.output} needs control_msgs from a ROS install, ros-$ROS_DISTRO-control-msgs "
            f"(parallel_gripper_command: Jazzy or later): {error}"
        ) from None

    def make_goal(position: float) -> Any:
        goal = action.Goal()
        if group.output == "gripper_command":
            goal.command.position, goal.command.max_effort = position, group.max_effort
        else:
            goal.command.name, goal.command.position = names, [position]
            goal.command.effort = [group.max_effort] if group.max_effort else []
        return goal

    return action, make_goal


def make_output(node: Node, executor: Executor, group: Group) -> Output:
    if group.is_action:
        return GripperAction(node, executor, group)
    return (Trajectory if group.output == "joint_trajectory" else ForwardPosition)(node, executor, group)


def _doubles(values: Array) -> "array[float]":
    return array("d", values.tobytes())  # The one form that rclpy takes without checking each.
