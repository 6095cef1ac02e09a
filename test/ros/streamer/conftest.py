"""A stand-in for ros2_control and a scripted policy, between which the streamer runs on real rclpy and DDS."""

import json
import random
from functools import partial

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray, Header
from trajectory_msgs.msg import JointTrajectory

from moh_ros.control.messages import Steps
from moh_ros.ros import protocol
from moh_ros.ros.node import LATCHED, LATEST
from moh_ros.ros.streamer.node import StreamerNode

ARM = {"min": -50, "max": 50, "velocity": 2, "acceleration": 10, "jerk": 1000}
FINGER = {"min": 0, "max": 0.04, "velocity": 0.5, "acceleration": 20, "jerk": 2000}
START = {"a": 0.1, "b": -0.2, "finger": 0.04}


class Bench:
    """An arm that follows exactly, and a policy that moves joint `a` on at 0.4 rad/s."""

    ARM, START = ARM, START

    def __init__(self, ros, output="forward_position", gripper="forward_position", space="", **robot):
        self.ros, self.space, self.file = ros, space, ros.folder / "bench.yaml"
        groups = {
            "arm": {"controller": "arm", "output": output, "joints": {"a": ARM, "b": ARM}},
            "hand": {"controller": "hand", "output": gripper, "gripper": True, "joints": {"finger": FINGER}},
        }
        # So generous that a loaded machine trips nothing.
        lenient = {"timeouts": dict.fromkeys(["joint_states", "policy", "observation", "following"], 30)}
        cameras = {"top": {"topic": "top"}}
        data = {"name": "bench", "cameras": cameras, "groups": groups, "poses": {"home": {"a": 0}}, **lenient, **robot}
        self.file.write_text(json.dumps(data))
        self.pose, self.commands, self.messages = dict(START), [], []
        self.reported, self.answers, self.answered, self.finger = [["a", "b"], ["finger"]], True, None, lambda: 0.04

        self.arm, self.hand = (ros.add(Node, name, namespace=space) for name in ("arm", "hand"))
        self.arm.declare_parameters("", [("joints", ["a", "b"]), ("interpolate_from_desired_state", True)])
        self.hand.declare_parameter("joints", ["finger"])
        self.arm.create_subscription(Float64MultiArray, "arm/commands", lambda message: self.move(message.data), 1000)
        self.arm.create_subscription(JointTrajectory, "arm/joint_trajectory", self.follow, 1000)
        self.hand.create_subscription(
            Float64MultiArray, "hand/commands", lambda message: self.pose.update(finger=message.data[0]), 10
        )
        self.states = self.arm.create_publisher(JointState, "joint_states", qos_profile_sensor_data)
        self.arm.create_timer(0.02, self.report)

        self.policy = ros.add(Node, "moh_policy", namespace=space)
        self.chunks = self.policy.create_publisher(JointTrajectory, protocol.CHUNK, LATCHED)
        self.holds = self.policy.create_publisher(DiagnosticStatus, protocol.HOLD, 10)
        self.policy.create_subscription(Header, protocol.REQUEST, self.answer, LATEST)
        self.statuses = ros.collect(DiagnosticStatus, f"{space}/{protocol.STATUS}", LATCHED)

    def add(self, cli_args=None, **parameters):
        parameters = {"robot": str(self.file), **parameters}
        return self.ros.add(StreamerNode, parameters=parameters, namespace=self.space, cli_args=cli_args)

    def report(self):
        for names in self.reported:
            names = random.sample(names, len(names))
            state = JointState(name=names, position=[self.pose[name] for name in names], velocity=[np.nan] * len(names))
            state.header.stamp = self.arm.get_clock().now().to_msg()
            self.states.publish(state)

    def move(self, positions):
        self.commands.append(list(positions))
        self.pose.update(a=positions[0], b=positions[1])

    def follow(self, message):
        self.messages.append(message)
        self.move(message.points[0].positions)

    def answer(self, message):
        request = protocol.decode_request(message)
        if self.answers and (not self.answered or self.answered.request.serial != request.serial):
            values = [[self.finger(), START["b"], self.pose["a"] + 0.02 * step] for step in range(1, 9)]
            self.answered = Steps(request, ("finger", "b", "a"), np.array(values), 20)
            self.chunks.publish(protocol.encode_chunk(self.answered, message.stamp))

    def call(self, service):
        return self.ros.call(f"{self.space}/{service}")

    def refuses(self, text):
        self.ros.says(f"{self.space}/moh_streamer".lstrip("/"), text)
        answer = self.call(protocol.START)
        assert not answer.success and text in answer.message

    def start(self):
        self.ros.until(lambda: self.call(protocol.START).success)
        self.goes_on()

    def goes_on(self, distance=0.1):
        goal = self.pose["a"] + distance
        self.ros.until(lambda: self.pose["a"] > goal)

    def reaches(self, state):
        def status():
            latest = protocol.decode_status(self.statuses[-1]) if self.statuses else None
            return latest and latest.state is state and not latest.braking and latest

        return self.ros.until(status)

    def falls_silent(self):
        count = -1
        while count != len(self.commands):
            count = len(self.commands)
            for _ in range(15):  # In many turns, so that one stall of this process is not taken for silence.
                self.ros.spin(0.02)

    def assert_smooth(self):
        """From rest at the measured pose, within the limits, to rest."""
        assert self.commands[0] == [START["a"], START["b"]]
        padded = np.array(self.commands[:1] * 3 + self.commands + self.commands[-1:] * 3)
        for order, kind in enumerate(["velocity", "acceleration", "jerk"], start=1):
            assert np.abs(np.diff(padded, order, axis=0)).max() * 100**order <= ARM[kind] * 1.001
        assert padded[:, 1] == pytest.approx(START["b"])


@pytest.fixture
def make_bench(ros):
    return partial(Bench, ros)
