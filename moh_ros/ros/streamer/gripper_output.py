"""The output for a gripper that takes goals of an action."""

from functools import partial
from typing import Any

import numpy as np
from rclpy.action import ActionClient

from moh_ros.control.gripper import GripperGoals
from moh_ros.control.messages import State
from moh_ros.control.robot import Array
from moh_ros.ros.interfaces import interface
from moh_ros.ros.streamer.controller_check import GRASP_EPSILON
from moh_ros.ros.streamer.outputs import Output


class GripperAction(Output):
    """No goal is ever cancelled: the controller would hold the measured width, and so let go of what it grips."""

    def _connect(self) -> None:
        self._is_parallel = self._group.output == "parallel_gripper_command"
        kind = "ParallelGripperCommand" if self._is_parallel else "GripperCommand"
        self._action = interface(f"control_msgs/action/{kind}", f"output {self._group.output}")
        self._goals = GripperGoals(*self._group.joints.values())
        # By its resolved name, since remapping rules do not reach actions by themselves.
        self._client: Any = ActionClient(self._node, self._action, self._check.topic)
        self._serial = 0

    def inspect(self) -> None:
        super().inspect()
        self._goals.grasps_once = self._check.parameters.get(GRASP_EPSILON) is not None
        if not self._not_ready and not self._client.server_is_ready():
            self._not_ready = f"no action server of the type {self._action.__name__} at {self._check.topic}"

    def read_setpoint(self) -> Array | None:
        """A takeover begins at the last goal, since a command of the policy that has not become one never must."""
        if self._follower.state is State.TAKEOVER and self._goals.latest is not None:
            return np.array([self._goals.latest])
        return super().read_setpoint()

    def _begin(self, position: Array, is_held: bool) -> None:
        if not is_held:
            self._goals.forget()

    def _send(self, command: Array, tick_ns: int) -> None:
        if self._follower.state not in (State.RUNNING, State.HOMING) and not self._follower.motion.led:
            return
        measured = self._follower.motion.watchdog.positions[self._columns]
        if (position := self._goals.update(command[0], measured[0], tick_ns / 1e9)) is not None:
            self._serial += 1
            answer = self._client.send_goal_async(self._make_goal(float(position)))
            answer.add_done_callback(partial(self._on_answer, self._serial))

    def _make_goal(self, position: float) -> Any:
        goal, effort = self._action.Goal(), self._group.max_effort
        if self._is_parallel:
            goal.command.name = self._follower.robot.controller_joints(self._group)
            goal.command.position, goal.command.effort = [position], [effort] if effort else []
        else:
            goal.command.position, goal.command.max_effort = position, effort
        return goal

    def _on_answer(self, serial: int, answer: Any) -> None:
        if answer.result().accepted:
            # How it ends is of no interest: a grasp that stalls on its object is reported as a failure.
            answer.result().get_result_async().add_done_callback(lambda _: self._finish(serial))
        else:
            self._finish(serial)
            self._goals.forget()
            self._follower.fault(f"{self._check.topic} rejected a goal; is the gripper's controller active?")

    def _finish(self, serial: int) -> None:
        self._goals.finished |= serial == self._serial
