"""Real rclpy and DDS, kept to this host and to a domain that no other test process uses."""

import fcntl
import itertools
import os
import signal
import subprocess
import sys
import tempfile
from array import array
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Header

from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError
from moh_ros.policy.manifest import Manifest, Scaling, TaskPrompt
from moh_ros.ros.bringup.launcher import ros_arguments
from moh_ros.ros.spin import Remote, keep_private
from moh_ros.tasks import instructions

PATIENCE = 60
CRASH = "a node crashed"


def free_domains():
    """Domains in turn, each locked while in use, so that one test's dead nodes never haunt the next."""
    for domain in itertools.cycle(range(60, 100)):
        with (Path(tempfile.gettempdir()) / f"moh_test_domain_{os.getuid()}_{domain}").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield domain


DOMAINS = free_domains()


class Graph(Remote):
    """A probe node, the nodes under test, and one executor that spins them while a test waits."""

    def __init__(self, folder):
        self.folder, self.nodes, self.processes = folder, [], []
        self.context = rclpy.Context()
        rclpy.init(args=[], context=self.context)
        self.probe = rclpy.node.Node("probe", context=self.context)
        self.nodes.append(self.probe)
        super().__init__(self.probe, PATIENCE, SingleThreadedExecutor(context=self.context))
        self.health = {}
        self.probe.create_subscription(
            DiagnosticArray, "/diagnostics", lambda array: self.health.update({s.name: s for s in array.status}), 50
        )

    def until(self, *arguments):
        try:
            return super().until(*arguments)
        except MohError:
            assert not any("Traceback" in process.output() for process in self.processes), CRASH
            raise

    def stamped(self, message_type, topic):
        """A list that grows by the time of sending, in nanoseconds, and the message, for each one on `topic`."""
        messages = []
        self.probe.create_subscription(
            message_type, topic, lambda message, info: messages.append((info["source_timestamp"], message)), 1000
        )
        return messages

    def add(self, node_type, *args, parameters=None, **options):
        """Make a node in this process."""
        overrides = [Parameter(name, value=value) for name, value in (parameters or {}).items()]
        self.nodes.append(node_type(*args, context=self.context, parameter_overrides=overrides, **options))
        self.executor.add_node(self.nodes[-1])
        return self.nodes[-1]

    def run(self, *arguments, wrapper=()):
        """Start Python in a process group of its own. `.output()` is what it has printed."""
        log = self.folder / f"process_{len(self.processes)}.log"
        with log.open("w") as file:
            command = [*wrapper, sys.executable, *map(str, arguments)]
            process = subprocess.Popen(command, stdout=file, stderr=file, preexec_fn=os.setpgrp, cwd=self.folder)
        process.output = log.read_text
        self.processes.append(process)
        return process

    def spawn(self, name, parameters=None):
        """Start a node as a process."""
        return self.run("-m", "moh_ros.ros.main", name, *ros_arguments(parameters or {}))

    def collect(self, message_type, topic, qos=1000):
        """A list that grows by each message on `topic`."""
        messages = []
        self.probe.create_subscription(message_type, topic, messages.append, qos)
        return messages

    def says(self, node, text):
        """Wait for `text` in the node's message on /diagnostics, and return the values that came with it."""
        self.health.pop(node, None)
        self.until(lambda: node in self.health and text in self.health[node].message)
        return {pair.key: pair.value for pair in self.health[node].values}

    def close(self):
        print({name: status.message for name, status in self.health.items()})  # Shown if the test has failed.
        print(*(process.output() for process in self.processes), sep="\n")
        for process in self.processes:
            if process.poll() is None:
                process.terminate()
        for process in self.processes:
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
        self.executor.shutdown()
        for node in self.nodes:
            node.destroy_node()
        self.context.try_shutdown()


@pytest.fixture
def ros(tmp_path):
    with patch.dict(os.environ, ROS_HOME=str(tmp_path / "ros")):
        keep_private(str(next(DOMAINS)))
        graph = Graph(tmp_path)
        yield graph
        graph.close()


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """A model for the simulated arm with random weights, whose statistics make it turn joint1 at 0.2 rad/s."""
    import torch

    from moh_ros.model.config import DEFAULT_HORIZONS, preset
    from moh_ros.model.model import MohModel
    from moh_ros.policy.bundle import save_bundle

    torch.manual_seed(0)
    robot, config = load_robot("sim"), preset("small", horizons=DEFAULT_HORIZONS)
    ramp = np.zeros((config.chunk_steps, 8))
    ramp[:, 0] = 0.01 * np.arange(1, config.chunk_steps + 1)
    embodiment = robot.embodiment()
    home = np.resize([robot.poses["home"][joint] for joint in robot.joint_names], len(embodiment.state))
    manifest = Manifest(
        model=config,
        cameras=tuple(robot.cameras),
        prompt=TaskPrompt(instructions=tuple(instructions().values())),
        state=Scaling.of(home, np.full_like(home, 0.5)),
        actions=Scaling.of(ramp, np.full_like(ramp, 1e-4)),
        delta_dims=tuple(range(8)),
        embodiment=embodiment,
    )
    folder = tmp_path_factory.mktemp("bundle")
    save_bundle(folder, manifest, MohModel(config).state_dict().items())
    return str(folder)


class Sensors:
    """The simulated robot's cameras and joints, with new values each time. `spoil[camera]` edits or drops a frame."""

    def __init__(self, ros, qos=10):
        self.robot, self.spoil, self.random = load_robot("sim"), {}, np.random.default_rng(0)
        self.pose = dict(self.robot.poses["home"])
        self.node = ros.add(rclpy.node.Node, "sensors")
        self.cameras = {name: self.node.create_publisher(Image, c.topic, qos) for name, c in self.robot.cameras.items()}
        self.joints = self.node.create_publisher(JointState, "joint_states", qos)
        self.node.create_timer(1 / 25, self.publish)

    def publish(self):
        header = Header(stamp=self.node.get_clock().now().to_msg())
        positions = [position + self.random.normal(0, 1e-3) for position in self.pose.values()]
        self.joints.publish(JointState(header=header, name=list(self.pose), position=positions))
        for name, publisher in self.cameras.items():
            pixels = array("B", self.random.bytes(48 * 64 * 3))
            image = Image(header=deepcopy(header), height=48, width=64, step=192, encoding="bgr8", data=pixels)
            if self.spoil.get(name, lambda _: True)(image) is not False:
                publisher.publish(image)


@pytest.fixture(scope="session")
def assert_within_limits():
    def check(sent, velocity, acceleration, jerk):
        """Takes `Graph.stamped` of a forward controller at 100 Hz, from rest to rest.

        Where the streamer was stalled, the hardware has stood, and the commands go on from rest.
        """
        times, commands = np.array([time for time, _ in sent]), np.array([message.data for _, message in sent])
        padded = np.pad(commands, [(3, 3), (0, 0)], "edge")
        stalled = np.convolve(np.pad(np.diff(times) > 25e6, 3), np.ones(7), "same") > 0
        assert (np.abs(np.diff(padded, axis=0)) * 100 <= np.multiply(velocity, 1.001)).all()
        for order, limit in ((2, acceleration), (3, jerk)):
            changes = np.abs(np.diff(padded, order, axis=0)) * 100**order
            assert (changes[~stalled[: len(changes)]] <= np.multiply(limit, 1.001)).all()

    return check


@pytest.fixture
def make_sensors(ros):
    return lambda qos=10: Sensors(ros, qos)


def pytest_itemcollected(item):
    """On a busy machine DDS may fail to discover a node. Nothing else gets a second try."""
    item.add_marker(pytest.mark.flaky(reruns=1, only_rerun="s for the discovery of"))
