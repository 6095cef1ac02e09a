"""Sends each command to a group's controller: what all outputs share, and those that take one position at a time."""

from array import array
from collections.abc import Callable
from itertools import cycle
from math import ceil
from typing import Any

import numpy as np
from rclpy.serialization import serialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from moh_ros import protocol
from moh_ros.control.executor import ChunkFollower
from moh_ros.control.messages import State
from moh_ros.control.robot import Array, Group, Robot
from moh_ros.control.stream import CommandStream
from moh_ros.ros.graph import LINGERS, other_publishers
from moh_ros.ros.interfaces import command_type
from moh_ros.ros.joint_feed import Arrival
from moh_ros.ros.node import MohNode
from moh_ros.ros.streamer.controller_check import InterbotixCheck, make_check


class Output:
    """The streamer calls `listen` and `send` at each tick, and `inspect` a few times a second. None of them waits.

    `read_clock` gives nanoseconds on the clock of the ticks.
    """

    scaling = 1.0  # The controller's speed scaling.

    def __init__(self, node: MohNode, follower: ChunkFollower, group: Group, read_clock: Callable[[], int]) -> None:
        self._node, self._follower, self._group, self._read_clock = node, follower, group, read_clock
        self._columns = follower.robot.columns(group)
        self._check = make_check(node, follower.robot, group)
        self._stream: CommandStream | None = None
        self._is_muted = False
        self._not_ready = "starting"
        self.competitor = ""  # Who else commands the controller.
        self._connect()

    def listen(self, arrivals: list[Arrival]) -> str:
        """Take what has come from the controller. Returns why no motion may begin or go on; empty if it may."""
        if self._check.inactive:
            # It may come back at any moment, holding where it stopped, and the commands have gone on from there.
            self._is_muted = True
            self._follower.motion.handover.forget(self._columns)
        return self.competitor or self._check.inactive or self._not_ready

    def inspect(self) -> None:
        """Look at the graph, which is too slow for each tick."""
        self._not_ready = self._check.poll(is_idle=self._follower.motion.stream is None)

    def read_setpoint(self) -> Array | None:
        """(joints,) what the controller says it holds: NaN if it says nothing, and None while that is out of date."""
        return np.full(len(self._group.joints), np.nan)

    def send(self, command: Array, tick_ns: int) -> None:
        """`command` has all the robot's joints, and was due at `tick_ns`."""
        stream = self._follower.motion.stream
        if stream is not None and stream is not self._stream:
            self._stream, self._is_muted = stream, bool(self._check.inactive)
            self._begin(stream.origin[self._columns], bool(self._follower.motion.resumed[self._columns].all()))
        if not self._is_muted and not (self.competitor and self._follower.motion.at_rest):
            self._send(command[self._columns], tick_ns)

    def _connect(self) -> None:
        raise NotImplementedError

    def _begin(self, position: Array, is_held: bool) -> None:
        """A new stream begins at `position`, which the controller holds already, or else is the measured pose."""

    def _send(self, command: Array, tick_ns: int) -> None:
        raise NotImplementedError


class TopicOutput(Output):
    """A controller that listens on a topic, which must have no other publisher."""

    def _connect(self) -> None:
        self._publisher = self._node.create_publisher(command_type(self._group), self._group.command_topic, 10)

    def inspect(self) -> None:
        super().inspect()
        names = other_publishers(self._node, self._check.topic)
        self.competitor = names and f"{names} also publishes {self._check.topic}; end it ({LINGERS})"


class ForwardPosition(TopicOutput):
    """The controller passes each position on to the hardware as it is."""

    def _connect(self) -> None:
        super()._connect()
        joints = len(self._group.joints)
        self._head = serialize_message(Float64MultiArray(data=[0.0] * joints))[: -8 * joints]  # The constant part.

    def _begin(self, position: Array, is_held: bool) -> None:
        self._last, self._may_grip = position, self._group.is_gripper and not is_held
        self._stride = self._follower.motion.limits.velocity[self._columns] * self._follower.period

    def _send(self, command: Array, tick_ns: int) -> None:
        # A gripper may hold something by another's command, and its measured width would let go of that.
        if self._may_grip and self._follower.state is not State.RUNNING and (command == self._last).all():
            return
        if (
            self._follower.motion.timing.look_ahead
        ):  # Beside a trajectory controller, a late tick passes several commands.
            command = np.clip(command, self._last - self._stride, self._last + self._stride)
        self._last, self._may_grip = command, False
        self._publisher.publish(self._encode(command))

    def _encode(self, command: Array) -> Any:
        return self._head + command.tobytes()


class Interbotix(ForwardPosition):
    """Interbotix's own driver, which takes the same positions in messages of its own."""

    def _connect(self) -> None:
        super()._connect()
        assert isinstance(self._check, InterbotixCheck)
        self._is_group = self._group.output == "interbotix_group"
        self._message = self._publisher.msg_type(name=self._check.target)

    def _encode(self, command: Array) -> Any:
        self._message.cmd = array("f", command) if self._is_group else float(command[0])
        return self._message


class CommandTopic:
    """`moh/command`: the command in force on all controllers, or what a dry run would have sent."""

    def __init__(self, node: MohNode, robot: Robot, dry_run: bool) -> None:
        self._clock, self._message = node.get_clock(), JointState(name=list(robot.joint_names))
        self._marks = (protocol.DRY_RUN,) * 2 if dry_run else protocol.LIVE
        self._publisher = node.create_publisher(JointState, protocol.COMMAND, 10)
        self._turns = cycle(range(ceil(robot.control_rate_hz / 100)))  # At most 100 messages a second.

    def send(self, command: Array, is_led: bool) -> None:
        if next(self._turns) == 0:
            self._message.header.frame_id = self._marks[is_led]
            self._message.header.stamp = self._clock.now().to_msg()
            self._message.position = array("d", command.tobytes())  # rclpy checks each value of any other form.
            self._publisher.publish(self._message)
