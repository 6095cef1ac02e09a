"""The simulated arm behind a real controller manager: its hardware plugin's log, its MuJoCo world, and its launch."""

import json
import os
import signal
import subprocess
import sys
import time
from array import array
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from controller_manager_msgs.srv import ConfigureController, LoadController, SwitchController
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import String

from moh_ros import protocol
from moh_ros.control.messages import State, Status
from moh_ros.control.robot import load_robot
from moh_ros.ros.main import use_transport_profile
from moh_ros.ros.node import LATCHED, LATCHED_QUEUE, MohNode
from moh_ros.ros.spin import Remote, spin

SIM = load_robot("sim")
HOME = np.array([SIM.poses["home"][name] for name in SIM.joint_names])
ROWS = 1 << 20
# The plugin's `Shared`, and then what the world and the trials tell each other.
SHARED = np.dtype(
    [
        *[("count", float), ("has_world", float), ("position", float, 8), ("velocity", float, 8)],
        ("rows", float, (ROWS, 9)),
        *[("wanted_layout", float), ("layout", float), ("succeeded", float), ("bottle_height", float)],
    ]
)
TYPES = {
    "joint_trajectory": "joint_trajectory_controller/JointTrajectoryController",
    "forward_position": "forward_command_controller/ForwardCommandController",
    "gripper_command": "position_controllers/GripperActionController",
    "parallel_gripper_command": "parallel_gripper_action_controller/GripperActionController",
}


class Setup(NamedTuple):
    rate: int = 500
    output: str = "joint_trajectory"
    gripper: str = "gripper_command"
    control_rate: int = 100
    plugin: str = ""  # The arm controller's, where it is not the usual one.


class WorldNode(MohNode):
    """MuJoCo as the hardware's mechanics, and its cameras."""

    def __init__(self, path: str) -> None:
        from moh_ros.sim.world import World

        super().__init__("world")
        self._shared, self._world = np.memmap(path, SHARED, shape=()), World()
        self._cameras = {name: self.create_publisher(Image, camera.topic, 2) for name, camera in SIM.cameras.items()}
        self._world.render()
        self._due = time.monotonic()
        self.create_steady_timer(0.005, self._step)
        self.create_steady_timer(1 / 30, self._film)

    def _step(self) -> None:
        shared, world = self._shared, self._world
        if shared["layout"] != shared["wanted_layout"]:
            world.reset("pour_milk", 7000, int(shared["wanted_layout"]), joints=None)
            shared["succeeded"], shared["layout"] = 0, shared["wanted_layout"]
        if steps := min(int((time.monotonic() - self._due) / 0.005), 20):
            self._due = max(self._due + 0.005 * steps, time.monotonic() - 0.1)
            world.command(shared["rows"][(int(shared["count"]) - 1) % ROWS, 1:])
            world.step(0.005 * steps)
            shared["position"], shared["velocity"], shared["has_world"] = world.positions, world.velocities, 1

    def _film(self) -> None:
        self._step()
        stamp = self.get_clock().now().to_msg()
        for name, pixels in self._world.render().items():
            image = Image(height=96, width=96, step=288, encoding="rgb8", data=array("B", pixels.tobytes()))
            image.header.stamp = stamp
            self._cameras[name].publish(image)
        self._shared["succeeded"] = self._world.succeeded()
        self._shared["bottle_height"] = self._world.data.body("bottle").xpos[2]


class Arm(Remote):
    """Starts a controller manager with the plugin, which mirrors its commands until `add_world`."""

    def __init__(self, folder: Path, setup: Setup) -> None:
        super().__init__(Node("trials", enable_rosout=False), patience=60)
        self.folder, self.setup, self.processes = folder, setup, list[subprocess.Popen[bytes]]()
        self.shared = np.memmap(folder / "shared", SHARED, "w+", shape=())
        self.shared["position"] = HOME
        self.statuses = [Status(State.STOPPED)]
        self.node.create_subscription(DiagnosticStatus, protocol.STATUS, self._on_status, LATCHED_QUEUE)
        groups = {"arm": {"output": setup.output}, "gripper": {"output": setup.gripper}}
        defaults = {"timeouts": None, "safety": None}  # So that it has those of any hardware.
        robot = {"base": "sim", "name": "trial", "simulated": False, "control_rate_hz": setup.control_rate}
        self.robot_file = folder / "robot.yaml"
        self.robot_file.write_text(json.dumps(robot | defaults | {"groups": groups}))

    def __enter__(self) -> "Arm":
        description, file = _description(self.folder / "shared"), self.folder / "controllers.yaml"
        for topic in ("robot_description", "controller_manager/robot_description"):  # The second is Humble's.
            self.node.create_publisher(String, topic, LATCHED).publish(String(data=description))
        file.write_text(json.dumps(_controllers(self.setup, file), indent=1))
        self.run("ros2", "run", "controller_manager", "ros2_control_node", "--ros-args", "--params-file", file)
        try:
            self.until(lambda: self.shared["count"], "the hardware")
            for name in ("arm_controller", "gripper_controller", "joint_state_broadcaster"):
                assert self.call("controller_manager/load_controller", LoadController, name=name).ok, name
                assert self.call("controller_manager/configure_controller", ConfigureController, name=name).ok, name
                self.switch(name, True)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.processes):
            end(process)
        self.executor.shutdown()
        self.node.destroy_node()

    @property
    def status(self) -> Status:
        return self.statuses[-1]

    @property
    def cycle(self) -> int:
        return int(self.shared["count"])

    def run(self, *command: object) -> subprocess.Popen[bytes]:
        with (self.folder / f"process_{len(self.processes)}.log").open("w") as log:
            words = list(map(str, command))
            self.processes.append(subprocess.Popen(words, stdout=log, stderr=log, start_new_session=True))
        return self.processes[-1]

    def add_world(self) -> None:
        self.run(sys.executable, __file__, self.folder / "shared")
        self.until(lambda: self.shared["has_world"], "the world")

    def switch(self, controller: str, active: bool) -> None:
        change = {"activate_controllers" if active else "deactivate_controllers": [controller]}
        assert self.call("controller_manager/switch_controller", SwitchController, strictness=2, **change).ok

    def order(self, service: str) -> None:
        """Ask the streamer until it agrees."""
        self.until(lambda: self.call(service).success or self.spin(0.2), service)

    def comes_to_rest(self) -> None:
        self.spin(0.1)
        self.until(lambda: self.status.state.value not in ("running", "homing") and not self.status.braking, "rest")
        self.spin(0.3)

    def commands(self, since: int) -> tuple[np.ndarray, np.ndarray]:
        """The seconds (cycles,) of the cycles from number `since` on, and their commands (cycles, arm joints)."""
        rows = self.shared["rows"][np.arange(since, self.cycle) % ROWS]
        return rows[:, 0], rows[:, 1:8]

    def _on_status(self, message: Any) -> None:
        self.statuses.append(protocol.decode_status(message))


def end(process: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGINT, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(10)


def _description(shared: Path) -> str:
    links, interfaces = '<link name="link0"/>', ""
    for index, (name, joint) in enumerate(SIM.joints.items()):
        links += (
            f'<link name="link{index + 1}"/><joint name="{name}" type="{"prismatic" if index == 7 else "revolute"}">'
            f'<parent link="link{index}"/><child link="link{index + 1}"/>'
            f'<limit lower="{joint.min}" upper="{joint.max}" velocity="{joint.velocity}" effort="100"/></joint>'
        )
        interfaces += (
            f'<joint name="{name}"><command_interface name="position"/>'
            '<state_interface name="position"/><state_interface name="velocity"/></joint>'
        )
    hardware = f'<hardware><plugin>moh/CycleLog</plugin><param name="file">{shared}</param></hardware>'
    control = f'<ros2_control name="arm" type="system">{hardware}{interfaces}</ros2_control>'
    return f'<robot name="trial">{links}{control}</robot>'


def _controllers(setup: Setup, file: Path) -> dict[str, Any]:
    """With stock settings. The manager's own limiter is off, or it would hide what the controllers give."""
    interfaces = {"command_interfaces": ["position"], "state_interfaces": ["position", "velocity"]}
    shared = interfaces | {"interface_name": "position"}
    gripper = {"joints": ["gripper"], **shared} if setup.gripper in list(TYPES)[:2] else {"joint": "gripper"}
    types = {
        "arm_controller": setup.plugin or TYPES[setup.output],
        "gripper_controller": TYPES[setup.gripper],
        "joint_state_broadcaster": "joint_state_broadcaster/JointStateBroadcaster",
    }
    manager = {name: {"type": kind, "params_file": [str(file)]} for name, kind in types.items()}
    nodes = {
        "controller_manager": {"update_rate": setup.rate, "enforce_command_limits": False, **manager},
        "arm_controller": {"joints": SIM.joint_names[:7], "allow_trajectory_replacement": False, **shared},
        "gripper_controller": gripper,
    }
    return {name: {"ros__parameters": parameters} for name, parameters in nodes.items()}


if __name__ == "__main__":
    use_transport_profile("moh_streamer")  # Without shared memory, since no new process can hold up real mechanics.
    spin(lambda: WorldNode(sys.argv[1]))
