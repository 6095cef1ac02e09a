"""moh_sim: stands where a ros2_control arm and its cameras would, in real time, waiting for nobody."""

import time
from array import array
from pathlib import Path
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticStatus
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray, Header, String

from moh_ros import protocol
from moh_ros.control.robot import Group, Robot, load_robot
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.ros.arguments import REFUSED
from moh_ros.ros.graph import real_arm
from moh_ros.ros.node import LATCHED, LATCHED_QUEUE, OK, WARN, Health, MohNode
from moh_ros.ros.parameters import Parameters
from moh_ros.ros.settings import SimSettings
from moh_ros.ros.simulator.endpoints import ControllerEndpoints
from moh_ros.ros.simulator.scene import FPS, Scene
from moh_ros.ros.simulator.transforms import transform_publisher
from moh_ros.sim.controller import SimController
from moh_ros.sim.kinematics import JOINTS
from moh_ros.sim.urdf import arm_urdf
from moh_ros.sim.world import CAMERAS, TICK, World

DISCOVERY = 1.0  # Seconds of listening for another arm, before anything is published.
MAX_CATCH_UP = 0.1  # Seconds. After a longer stall, the rest is dropped.


class SimNode(MohNode):
    def __init__(self, **options: Any) -> None:
        super().__init__("moh_sim", **options)
        born = time.monotonic()
        self._settings = settings = Parameters(self, SimSettings).value
        self._robot = robot = load_robot(settings.robot)
        _check(settings, robot)
        self._world = world = World()
        self.closing.callback(world.close)
        world.render()  # The first takes long, and fails without EGL.
        if settings.viewer:
            world.show()
        time.sleep(max(0.0, born + DISCOVERY - time.monotonic()))
        self._guard(own_publishers=0)

        self._clock_topic = self.create_publisher(Clock, "/clock", 10) if self.uses_sim_time else None
        self._ticks, self._due, self._next_frame = 1, time.monotonic(), 0.0
        self._push, self._rejection, self._rejections = np.zeros(len(JOINTS)), "", 0
        self._controllers = [self._add_controller(group) for group in robot.groups.values()]
        self._joint_states = [self.create_publisher(JointState, topic, 10) for topic in robot.joint_states]
        self._cameras = {name: self.create_publisher(Image, camera.topic, 2) for name, camera in robot.cameras.items()}
        self.create_publisher(String, robot.description[0].topic, LATCHED).publish(String(data=arm_urdf(world.model)))
        self._snapshots = self.create_publisher(Float64MultiArray, protocol.SIM_SNAPSHOT, 1)
        self._publish_transforms = transform_publisher(self)
        self.create_subscription(Float64MultiArray, protocol.PUSH, self._on_push, 1)
        self._scene = scene = Scene(world, settings)
        self._lay()
        self.create_trigger_service(protocol.SIM_RESET, self._lay)
        self.create_trigger_service(protocol.SIM_SUCCEEDED, scene.judge)
        self.create_trigger_service(protocol.SIM_FILM, scene.end_film)
        self.create_subscription(
            String, protocol.TASK_TOPIC, lambda message: setattr(scene, "task", message.data), LATCHED
        )
        self.create_subscription(
            DiagnosticStatus,
            protocol.STATUS,
            lambda status: scene.set_status(protocol.decode_status(status)),
            LATCHED_QUEUE,
        )
        if settings.video:
            self.create_steady_timer(1 / FPS, scene.shoot)
        self.create_steady_timer(TICK, self._tick)
        self.add_periodic_check(self._keep_guard)

    def health(self) -> Health:
        rejection, self._rejection, values = self._rejection, "", {"rejected_commands": self._rejections}
        if rejection:
            return Health(WARN, f"rejected a command: {rejection}", values)
        return Health(OK, "teleoperation" if self._settings.role == "teleop" else "running", values)

    def interrupt(self) -> None:
        """Stay for as long as the streamer may need to brake the arm."""
        deadline = time.monotonic() + 2

        def leave() -> None:
            if self._scene.status.is_resting or time.monotonic() > deadline:
                self.finish()

        self.create_steady_timer(0.05, leave)

    def _guard(self, own_publishers: int) -> None:
        names = map(self.resolve_topic_name, self._robot.joint_states)
        taken = [f"another node publishes {name}" for name in names if self.count_publishers(name) > own_publishers]
        if other := real_arm(self, self._robot.joint_states) or "".join(taken[:1]):
            raise MohError(
                f"{other}, and a simulated launch must never reach a real arm. "
                "Use another ROS_DOMAIN_ID, or name the real arm with robot:="
            )

    def _keep_guard(self) -> None:
        try:
            self._guard(own_publishers=1)
        except MohError as error:
            self.get_logger().error(str(error))
            self.finish(REFUSED)

    def _add_controller(self, group: Group) -> tuple[ControllerEndpoints, list[int]]:
        columns, distribution = [JOINTS.index(joint) for joint in group.joints], self._settings.controllers
        controller = SimController(list(group.joints), self._world.positions[columns], round(TICK * 1e9), distribution)
        return ControllerEndpoints(self, group, controller, self._reject), columns

    def _reject(self, reason: str) -> None:
        self._rejection, self._rejections = reason, self._rejections + 1
        self.get_logger().error(f"rejected a command: {reason}", throttle_duration_sec=1.0)

    def _on_push(self, message: Float64MultiArray) -> None:
        if len(message.data) != len(JOINTS) or not np.isfinite(message.data).all():
            self._reject(f"{protocol.PUSH} takes one finite offset for each of {', '.join(JOINTS)}")
        else:
            self._push = np.array(message.data)

    def _now_ns(self) -> int:
        return round(self._ticks * TICK * 1e9) if self.uses_sim_time else time.time_ns()

    def _tick(self) -> None:
        now, world = time.monotonic(), self._world
        self._due = max(self._due, now - MAX_CATCH_UP)
        ticks = round((now - self._due) / TICK)
        if ticks < 1:
            return
        self._due, self._ticks = self._due + ticks * TICK, self._ticks + ticks
        stamp, target = self._now_ns(), np.empty(len(JOINTS))
        for endpoints, columns in self._controllers:
            target[columns] = endpoints.update(stamp, world.positions[columns])
        world.command(target + self._push)
        world.step(ticks * TICK)

        header = Header(stamp=Time(sec=stamp // 10**9, nanosec=stamp % 10**9))
        if self._clock_topic:
            self._clock_topic.publish(Clock(clock=header.stamp))
        state = JointState(header=header, name=JOINTS)
        state.position, state.velocity = array("d", world.positions.tobytes()), array("d", world.velocities.tobytes())
        for publisher in self._joint_states:
            publisher.publish(state)
        if self._due >= self._next_frame:
            self._next_frame = max(self._next_frame + 1 / self._settings.camera_rate, self._due)
            self._publish_frames(header)
            self._publish_transforms(header, world.positions)

    def _publish_frames(self, header: Header) -> None:
        images = self._world.render()
        for name, publisher in self._cameras.items():
            height, width, _ = images[name].shape
            header.frame_id, data = name, array("B", images[name].tobytes())
            publisher.publish(
                Image(header=header, height=height, width=width, encoding="rgb8", step=3 * width, data=data)
            )
        if self._snapshots.get_subscription_count():
            self._snapshots.publish(Float64MultiArray(data=array("d", self._world.snapshot().tobytes())))
        if self._settings.viewer:
            self._world.show()

    def _lay(self) -> str:
        layout = self._scene.lay()
        if self._settings.role == "teleop":  # The arm has been moved.
            for endpoints, columns in self._controllers:
                endpoints.controller.hold(self._world.commanded[columns])
            self._push = np.zeros(len(JOINTS))
        return layout


def _check(settings: SimSettings, robot: Robot) -> None:
    if not robot.simulated or sorted(robot.joint_names) != sorted(JOINTS) or "home" not in robot.poses:
        raise MohError(f"robot {robot.name} needs `simulated: true`, a home pose and the joints {', '.join(JOINTS)}")
    outputs = {group.output for group in robot.groups.values()}
    if outputs - {"forward_position", "joint_trajectory"} or any(c.compressed for c in robot.cameras.values()):
        raise MohError(f"robot {robot.name}: the simulator has raw cameras, forward_position and joint_trajectory")
    if unknown := set(robot.cameras) - set(CAMERAS):
        raise UnknownNameError("simulated camera", min(unknown), CAMERAS)
    if settings.video:
        video = Path(settings.video).expanduser()
        if video.suffix not in (".mp4", ".gif"):
            raise UnknownNameError("video format", video.suffix, (".mp4", ".gif"))
        if video.exists():
            raise MohError(f"{video} exists, and a video is never overwritten")
