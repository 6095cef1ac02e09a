"""The output for a joint trajectory controller: its messages, its state, and the goals that others send it."""

from collections.abc import Callable
from functools import partial
from struct import pack
from typing import Any

import numpy as np
from action_msgs.msg import GoalStatus, GoalStatusArray
from action_msgs.srv import CancelGoal
from rclpy.qos import qos_profile_action_status_default
from rclpy.serialization import serialize_message
from std_msgs.msg import Float64
from trajectory_msgs.msg import JointTrajectory

from moh_ros.control.robot import Array
from moh_ros.control.stream import PAUSED
from moh_ros.control.trajectory import ControllerReport, Spline, TrajectoryFeed
from moh_ros.data.joints import stamp_ns
from moh_ros.errors import MohError
from moh_ros.ros.interfaces import interface
from moh_ros.ros.joint_feed import Arrival
from moh_ros.ros.node import LATEST, age_ns, take_all
from moh_ros.ros.streamer.controller_check import OWN_SCALING, UR_SCALING
from moh_ros.ros.streamer.outputs import TopicOutput

UR_SLIDER = "speed_scaling_state_broadcaster/speed_scaling"  # std_msgs/Float64, in percent, beside the controller.
FULL_SPEED = 0.995


class SplineEncoder:
    """Serialises a `JointTrajectory` as CDR. Building its points in rclpy would take ten times as long as a tick."""

    def __init__(self, joint_names: list[str]) -> None:
        texts = [b"", *(name.encode() for name in joint_names)]
        strings = [pack("<I", len(text) + 1) + text + bytes(4 - len(text) % 4) for text in texts]
        self._preamble = serialize_message(JointTrajectory())[:4]
        self._names = strings[0] + pack("<I", len(joint_names)) + b"".join(strings[1:])
        # Doubles align to 8 bytes after the preamble. Every point but the first begins at such a boundary.
        self._first_gap = 4 if (8 + len(self._names) + 4) % 8 == 0 else 0
        values = ("<f8", len(joint_names))
        counts = [("count", "<u4"), ("gap", "<u4")]
        self._point = np.dtype(
            [*counts, ("x", *values), ("count2", "<u8"), ("v", *values), ("empty", "<u8"), ("time", "<u4", 2)]
        )
        self._joints = len(joint_names)

    def encode(self, spline: Spline) -> bytes:
        points = np.zeros(len(spline.times_ns), self._point)
        points["count"] = points["count2"] = self._joints
        points["x"], points["v"] = (values.reshape(points["x"].shape) for values in spline[2:])
        points["time"][:, 0], points["time"][:, 1] = np.divmod(spline.times_ns, 10**9)
        body, stamp = points.tobytes(), pack("<iI", *divmod(spline.stamp_ns, 10**9))
        head = self._preamble + stamp + self._names + pack("<I", len(points))
        return head + body[: 4 + self._first_gap] + body[8:]


class Trajectory(TopicOutput):
    """The controller's clock is read from the stamps of its state, or of the joint states if it publishes none."""

    def _connect(self) -> None:
        node, controller = self._node, self._check.controller
        super()._connect()
        self._names = self._follower.robot.controller_joints(self._group)
        self._prefix = self._follower.robot.prefix(self._group.command_topic)
        self._encoder = SplineEncoder(self._names)
        self._feed = TrajectoryFeed(self._follower, self._group, self._prepare, self._read_clock)
        self._states: Any = None
        self._slider: Any = None
        self._factor, self._percent = 1.0, 100.0

        self._action = f"{controller}/follow_joint_trajectory"
        self._goal_ids: set[bytes] = set()
        self._has_goal = self._has_overridden = self._has_scaling = False
        status = f"{self._action}/_action/status"
        node.create_subscription(GoalStatusArray, status, self._on_goals, qos_profile_action_status_default)
        self._cancel: Any = node.create_client(CancelGoal, f"{self._action}/_action/cancel_goal")

    def inspect(self) -> None:
        super().inspect()
        node, controller = self._node, self._check.controller
        self._has_goal &= bool(node.count_publishers(f"{self._action}/_action/status"))
        if self._slider is None and self._check.parameters.get(UR_SCALING):
            self._slider, self._percent = (
                node.mailbox(Float64, f"{controller.rpartition('/')[0]}/{UR_SLIDER}", LATEST),
                0,
            )
        if self._states is None and node.count_publishers(topic := f"{controller}/controller_state"):
            try:
                state = interface("control_msgs/msg/JointTrajectoryControllerState", f"reading {topic}")
                self._states = node.mailbox(state, topic, LATEST)
            except MohError as error:
                self._not_ready = str(error)

    def listen(self, arrivals: list[Arrival]) -> str:
        reason, controller = super().listen(arrivals), self._check.controller
        if self._states is not None:
            for state, info in take_all(self._states):
                self._on_state(state, age_ns(info))
        else:
            for arrival in arrivals:
                if arrival.prefix == self._prefix and self._names[0] in arrival.names:
                    self._note_stamp(arrival.stamp_ns, arrival.age_ns)
        for message, _ in take_all(self._slider) if self._slider else ():
            self._percent = message.data
        scaling = self._factor if self._slider is None else self._percent / 100
        self.scaling = self._feed.scaling = scaling if 0 <= scaling < FULL_SPEED else 1.0

        if self._has_overridden and self._follower.motion.at_rest:  # Or its sender would be told that it has succeeded.
            self._is_muted, self._has_overridden = True, False
            self._cancel.call_async(CancelGoal.Request())
            self._follower.motion.handover.forget(self._columns)
        report, timeout = self._feed.report, self._follower.robot.timeouts.joints_lost
        if reason:
            return reason
        if self._has_goal or self._has_overridden:
            return f"another node has sent {controller} a FollowJointTrajectory goal; let it finish first"
        if self._states and (report is None or self._read_clock() - report.time_ns > timeout * 1e9):
            return f"{controller} publishes no state; is it active?"
        if not PAUSED <= scaling <= 2 - FULL_SPEED:
            fix = "is the robot paused, or in a protective stop?" if scaling < 1 else "set it to at most 1"
            return f"the speed scaling of {controller} is {scaling:g}; {fix}"
        return ""

    def read_setpoint(self) -> Array | None:
        return self._feed.read_setpoint()

    def _send(self, command: Array, tick_ns: int) -> None:
        self._feed.send(tick_ns)

    def _prepare(self, spline: Spline) -> Callable[[], None]:
        return partial(self._publisher.publish, self._encoder.encode(spline))

    def _note_stamp(self, stamp: int, age: int) -> int:
        """Returns when a message of this stamp, which has waited for `age` nanoseconds, was made."""
        stamp = stamp or self._node.get_clock().now().nanoseconds - age
        if not self._node.uses_sim_time:  # Else the ticks are on the controller's clock already.
            self._feed.clock.note(stamp, self._read_clock() - age)
        return self._feed.clock.to_ours(stamp)

    def _on_state(self, state: Any, age: int) -> None:
        names, reference = list(state.joint_names), state.reference
        if sorted(names) != sorted(self._names) or len(reference.positions) != len(names):
            return
        # Under speed scaling the reference trails what the hardware has been given. An effort interface has only it.
        positions = state.output.positions if len(state.output.positions) == len(names) else reference.positions
        setpoint = np.array([positions[names.index(name)] for name in self._names])
        elapsed = reference.time_from_start.sec + reference.time_from_start.nanosec / 1e9
        self._feed.note_report(ControllerReport(self._note_stamp(stamp_ns(state), age), setpoint, elapsed))
        # A controller without speed scaling leaves the field at zero, if its messages have it at all.
        factor = getattr(state, "speed_scaling_factor", 0.0)
        self._has_scaling |= factor > 0 or self._check.parameters.get(OWN_SCALING) is not None
        self._factor = factor if self._has_scaling else 1.0

    def _on_goals(self, message: GoalStatusArray) -> None:
        ids = {bytes(goal.goal_info.goal_id.uuid) for goal in message.status_list}
        is_new, self._goal_ids = bool(ids - self._goal_ids), ids
        running = (GoalStatus.STATUS_ACCEPTED, GoalStatus.STATUS_EXECUTING)
        self._has_goal = any(goal.status in running for goal in message.status_list)
        self._has_overridden |= is_new and self._follower.motion.stream is not None and not self._is_muted
