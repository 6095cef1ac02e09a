"""Every node of a launch on hardware, in this process, and an arm that is wherever it is told to be."""

import json
import shutil
from array import array

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray, Header

from moh_ros import protocol
from moh_ros.control.robot import load_robot
from moh_ros.ros.episodes import client, goals
from moh_ros.ros.episodes.node import EpisodesNode
from moh_ros.ros.node import LATCHED_QUEUE
from moh_ros.ros.policy.node import PolicyNode
from moh_ros.ros.recorder.node import RecorderNode
from moh_ros.ros.streamer.node import StreamerNode


class Lab:
    def __init__(self, ros, model, **parameters):
        self.ros, self.bags, file = ros, ros.folder / "bags", ros.folder / "real.yaml"
        # So generous that neither a loaded machine nor a model's loading trips anything.
        timeouts = dict.fromkeys(["camera", "joint_states", "policy", "observation", "following"], 30)
        groups = {name: {"check_controller": False} for name in ("arm", "gripper")}
        own = {"simulated": False, "control_rate_hz": 50, "timeouts": timeouts, "groups": groups}
        file.write_text(json.dumps({"base": "sim"} | own))
        robot, self.random = load_robot(file), np.random.default_rng(0)
        self.pose, self.arm = dict(robot.poses["home"]), ros.add(Node, "arm")
        for group in robot.groups.values():
            follow = lambda message, names=group.joints: self.pose.update(zip(names, message.data, strict=True))  # noqa: E731
            self.arm.create_subscription(Float64MultiArray, group.command_topic, follow, 1)
        self.cameras = [self.arm.create_publisher(Image, camera.topic, 1) for camera in robot.cameras.values()]
        self.joints = self.arm.create_publisher(JointState, "joint_states", 1)
        self.arm.create_timer(0.05, self.publish)
        self.statuses = ros.collect(DiagnosticStatus, protocol.STATUS, LATCHED_QUEUE)

        shared = {"robot": str(file), "record": str(self.bags)}
        given = {"robot": str(file), "model": model, "backend": "torch", "task": "pour_milk"}
        ros.add(PolicyNode, parameters=given | {"consensus.min_steps": 12})
        ros.add(StreamerNode, parameters=shared | {"autostart": parameters.get("autostart", False)})
        ros.add(RecorderNode, parameters=shared)
        self.episodes = ros.add(EpisodesNode, parameters=shared | parameters)
        self.client = client.GoalClient(ros)

    def publish(self):
        header = Header(stamp=self.arm.get_clock().now().to_msg())
        self.joints.publish(JointState(header=header, name=list(self.pose), position=list(self.pose.values())))
        for camera in self.cameras:
            pixels = array("B", self.random.bytes(24 * 32 * 3))
            camera.publish(Image(header=header, height=24, width=32, step=96, encoding="rgb8", data=pixels))

    @property
    def status(self):
        return protocol.decode_status(self.statuses[-1])

    def run(self, when="", then=None, **goal):
        """Sends a goal, and calls `then` once when its activity is `when`. What that returns is a cancel."""
        calls = [then]
        return self.client.send(
            goals.Goal(**{"task": "pour_milk", "timeout": 50} | goal),
            lambda reply: calls.pop()() if calls and reply.activity == when else None,
        )


@pytest.fixture
def make_lab(ros, bundle, monkeypatch):
    """The client stands still while a model loads in this process, which must not count as its silence."""
    monkeypatch.setattr(goals, "LEASE", 30.0)
    monkeypatch.setattr(client, "SILENCE", 30.0)
    return lambda **parameters: Lab(ros, bundle, **parameters)


@pytest.fixture(scope="session")
def resting_bundle(bundle, tmp_path_factory):
    """Turns joint1 to -0.1, and keeps it there."""
    folder = shutil.copytree(bundle, tmp_path_factory.mktemp("models") / "resting")
    manifest, robot = json.loads((folder / "manifest.json").read_text()), load_robot("sim")
    pose = [(robot.poses["home"] | {"joint1": -0.1})[name] for name in robot.joint_names]
    manifest |= {"delta_dims": [], "actions": {"centre": [pose], "scale": [[1e-5] * 8]}}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return str(folder)
