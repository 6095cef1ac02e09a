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

from moh_ros import protocol
from moh_ros.control.messages import ActionChunk
from moh_ros.control.robot import Group
from moh_ros.ros.node import LATCHED, LATEST, MohNode
from moh_ros.ros.simulator.endpoints import ControllerEndpoints
from moh_ros.ros.streamer.node import StreamerNode
from moh_ros.sim.controller import SimController

ARM = {"min": -50, "max": 50, "velocity": 2, "acceleration": 10, "jerk": 1000}
FINGER = {"min": 0, "max": 0.04, "velocity": 0.5, "acceleration": 20, "jerk": 2000}
START = {"a": 0.1, "b": -0.2, "finger": 0.04}


class Bench:
    """An arm that mirrors its stand-in controllers, and a policy that moves joint `a` on at 0.4 rad/s."""

    ARM, START = ARM, START

    def __init__(self, ros, check, output="forward_position", gripper="forward_position", space="", **robot):
        self.ros, self.check, self.space, self.file = ros, check, space, ros.folder / "bench.yaml"
        distribution = robot.pop("distribution", "jazzy")
        groups = {
            "arm": {"controller": "arm", "output": output, "joints": {"a": ARM, "b": ARM}},
            "hand": {"controller": "hand", "output": gripper, "gripper": True, "joints": {"finger": FINGER}},
        }
        # So generous that a loaded machine trips nothing.
        lenient = {"timeouts": dict.fromkeys(["joint_states", "policy", "observation", "following"], 30)}
        cameras = {"top": {"topic": "top"}}
        data = {"name": "bench", "cameras": cameras, "groups": groups, "poses": {"home": {"a": 0}}, **lenient, **robot}
        self.file.write_text(json.dumps(data))
        self.pose, self.object_width = dict(START), 0.0
        self.reported, self.answers, self.answered, self.finger = [["a", "b"], ["finger"]], True, None, lambda: 0.04

        self.arm, self.controllers = ros.add(MohNode, "hardware", namespace=space), {}
        for name, group in groups.items():
            if group["output"] in ("forward_position", "joint_trajectory"):
                start = np.array([START[joint] for joint in group["joints"]])
                controller = SimController(list(group["joints"]), start, 10**7, distribution, from_desired=False)
                self.controllers[name] = ControllerEndpoints(self.arm, Group(**group), controller, print)
        self.states = self.arm.create_publisher(JointState, "joint_states", qos_profile_sensor_data)
        self.arm.create_timer(0.01, self.cycle)
        self.sent = ros.stamped(Float64MultiArray, f"{space}/arm/commands")
        self.trajectories = ros.stamped(JointTrajectory, f"{space}/arm/joint_trajectory")

        self.policy = ros.add(Node, "moh_policy", namespace=space)
        self.chunks = self.policy.create_publisher(JointTrajectory, protocol.CHUNK, LATCHED)
        self.holds = self.policy.create_publisher(DiagnosticStatus, protocol.HOLD, 10)
        self.policy.create_subscription(Header, protocol.REQUEST, self.answer, LATEST)
        self.statuses = ros.collect(DiagnosticStatus, f"{space}/{protocol.STATUS}", LATCHED)

    def add(self, cli_args=None, **parameters):
        parameters = {"robot": str(self.file), **parameters}
        return self.ros.add(StreamerNode, parameters=parameters, namespace=self.space, cli_args=cli_args)

    def spawn(self, **parameters):
        return self.ros.spawn("moh_streamer", {"robot": str(self.file), **parameters})

    @property
    def commands(self):
        return [list(message.data) for _, message in self.sent]

    def place(self, **positions):
        """As a person would, while the controller is off."""
        self.pose |= positions
        self.controllers["arm"].controller.hold(np.array([self.pose["a"], self.pose["b"]]))

    def cycle(self):
        now = self.arm.get_clock().now()
        for endpoints in self.controllers.values():
            joints = endpoints.controller.joints
            command = endpoints.update(now.nanoseconds, np.array([self.pose[joint] for joint in joints]))
            self.pose |= dict(zip(joints, command.tolist(), strict=True))
        readings = self.pose | {"finger": max(self.pose["finger"], self.object_width)}
        for names in self.reported:
            names = random.sample(names, len(names))
            state = JointState(name=names, position=[readings[name] for name in names], velocity=[np.nan] * len(names))
            state.header.stamp = now.to_msg()
            self.states.publish(state)

    def answer(self, message):
        request = protocol.decode_request(message)
        last = self.answered and self.answered.request
        if self.answers and (not last or (last.rollout, last.serial) != (request.rollout, request.serial)):
            values = [[self.finger(), START["b"], self.pose["a"] + 0.02 * step] for step in range(1, 9)]
            self.answered = ActionChunk(request, ("finger", "b", "a"), np.array(values), 20)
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
        while count != len(self.sent) + len(self.trajectories):
            count = len(self.sent) + len(self.trajectories)
            for _ in range(15):  # In many turns, so that one stall of this process is not taken for silence.
                self.ros.spin(0.02)

    def assert_smooth(self):
        """From rest at the measured pose, within the limits, to rest."""
        assert self.commands[0] == [START["a"], START["b"]]
        self.check(self.sent, ARM["velocity"], ARM["acceleration"], ARM["jerk"])
        assert np.array(self.commands)[:, 1] == pytest.approx(START["b"])

    def replay(self, rate, distribution):
        """What joint `a` would have got from a controller at `rate`, a millisecond after each message."""
        period, mail, commands = 10**9 // rate, list(self.trajectories), []
        controller = SimController(["a", "b"], np.array([START["a"], START["b"]]), period, distribution)
        for now in range(mail[0][0], mail[-1][0] + 5 * 10**8, period):
            while mail and mail[0][0] + 10**6 <= now:
                controller.follow(mail.pop(0)[1], now)
            commands.append(controller.update(now, controller.command[0])[0])
        return np.array(commands)


@pytest.fixture
def make_bench(ros, assert_within_limits):
    return partial(Bench, ros, assert_within_limits)
