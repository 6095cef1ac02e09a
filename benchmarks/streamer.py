"""The streamer's punctuality beside a bare rclpy timer, while three cameras run and a real policy node infers.

    python benchmarks/streamer.py [--rates 100 500] [--seconds 60] [--frame 1280 720 --joint-rate 1000]

Each is a process of its own. A tick's error is how far the time since the last command is from the period. The model
is the small preset with random weights and three cameras, and is asked again after every two steps.
"""

import argparse
import gc
import json
import tempfile
import time
from array import array
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_system_default
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray

from moh_ros import protocol
from moh_ros.control.robot import Robot, load_robot
from moh_ros.data.joints import stamp_ns
from moh_ros.ros.main import use_transport_profile
from moh_ros.ros.node import MohNode
from moh_ros.ros.spin import keep_private, spin
from moh_ros.ros.streamer.node import StreamerNode

CAMERAS = ("left", "right", "wrist")
TASK = "wave"
WARM_UP_CHUNKS = 20
FRAME_RATE = 29.7  # At 30, a timer would meet the frames in one phase, lucky or not, for a whole run.


class Arm(MohNode):
    """Cameras, and joints that follow their commands. It also notes the model's own time for each frame."""

    def __init__(self, robot: Robot, frame: tuple[int, int], joint_rate: float) -> None:
        super().__init__("arm")
        self.log: dict[int, float] = {}
        self._state = JointState(name=list(robot.joint_names), position=list(robot.poses["home"].values()))
        self._state.velocity = [0.0] * len(robot.joint_names)
        pixels = array("B", np.random.default_rng(0).bytes(3 * frame[0] * frame[1]))
        self._image = Image(width=frame[0], height=frame[1], step=3 * frame[0], encoding="rgb8", data=pixels)
        self._joints = self.create_publisher(JointState, "joint_states", 10)
        self._cameras = [self.create_publisher(Image, camera.topic, 2) for camera in robot.cameras.values()]
        for group in robot.groups.values():
            follow = self._follower(robot.columns(group))  # With the QoS of ros2_control's controllers.
            self.create_subscription(Float64MultiArray, group.command_topic, follow, qos_profile_system_default)
        self.create_subscription(DiagnosticArray, protocol.INFERENCE, self._note, 100)
        self.create_steady_timer(1 / joint_rate, lambda: self._send(self._joints, self._state))
        self.create_steady_timer(1 / FRAME_RATE, lambda: [self._send(camera, self._image) for camera in self._cameras])

    def _follower(self, columns: slice) -> Callable[[Float64MultiArray], None]:
        return lambda message: self._state.position.__setitem__(columns, message.data)

    def _send(self, publisher: Any, message: Any) -> None:
        message.header.stamp = self.get_clock().now().to_msg()
        publisher.publish(message)

    def _note(self, report: DiagnosticArray) -> None:
        self.log[stamp_ns(report)] = next(float(v.value) for v in report.status[0].values if v.key == "model_ms")


class BareTimer(MohNode):
    def __init__(self, rate: float) -> None:
        super().__init__("bare_timer")
        self.log: list[tuple[float, float]] = []
        publisher, message = self.create_publisher(Float64MultiArray, "bare", 10), Float64MultiArray(data=[0.0] * 7)
        self.create_steady_timer(
            1 / rate, lambda: (publisher.publish(message), self.log.append((time.time(), time.process_time())))
        )


class TimedStreamer(StreamerNode):
    def __init__(self, folder: Path, seconds: float) -> None:
        super().__init__(parameter_overrides=parameters(robot=str(folder / "robot.yaml"), autostart=True))
        self.log: dict[str, Any] = {"ticks": [], "arrivals": {}}
        self._seconds, self._began = seconds, None
        send_to_arm = self._outputs[0].send
        self._outputs[0].send = lambda *command: (send_to_arm(*command), self._note_tick())
        self.add_periodic_check(self._keep_time)

    def _note_tick(self) -> None:
        if self._began:
            self.log["ticks"].append(time.time())

    def _on_chunk(self, message: Any) -> None:
        if self._began:
            self.log["arrivals"][stamp_ns(message)] = (time.time_ns() - stamp_ns(message)) / 1e6
        super()._on_chunk(message)

    def _keep_time(self) -> None:
        if self._follower.faults:
            raise SystemExit(self._follower.reason)
        if not self._began and self._follower.chunks >= WARM_UP_CHUNKS:
            self._began = (time.monotonic(), time.process_time())
        if self._began and (elapsed := time.monotonic() - self._began[0]) > self._seconds:
            self.log["cpu"] = (time.process_time() - self._began[1]) / elapsed
            self.finish()


def policy(folder: Path) -> MohNode:
    from moh_ros.ros.policy.node import PolicyNode

    files = {"robot": str(folder / "robot.yaml"), "model": str(folder / "model")}
    return PolicyNode(parameter_overrides=parameters(**files, task=TASK, **{"consensus.fixed_steps": 2}))


def parameters(**values: Any) -> list[Parameter]:
    return [Parameter(name, value=value) for name, value in values.items()]


def run_node(log: Path, make: Callable[..., MohNode], *arguments: Any) -> None:
    nodes: list[MohNode] = []
    use_transport_profile(f"moh_{log.name}")
    spin(lambda: nodes.append(make(*arguments)) or nodes[0])
    log.write_text(json.dumps(getattr(nodes[0], "log", None)))
    gc.unfreeze()


def write_robot(folder: Path, rate: float) -> Robot:
    data = load_robot("sim").model_dump(mode="json")
    data |= {
        "simulated": False,
        "control_rate_hz": rate,
        "cameras": {name: {"topic": name, "sees_arm": False} for name in CAMERAS},
    }
    for group in data["groups"].values():
        group["check_controller"] = False
    (folder / "robot.yaml").write_text(json.dumps(data))
    return load_robot(folder / "robot.yaml")


def write_model(folder: Path, robot: Robot) -> None:
    from moh_ros.model.config import ConvStemConfig, preset
    from moh_ros.model.model import random_model
    from moh_ros.policy.bundle import save_bundle
    from moh_ros.policy.manifest import Manifest, Scaling, TaskPrompt

    config, embodiment = preset("small", vocabulary=1, vision=ConvStemConfig(cameras=len(CAMERAS))), robot.embodiment()
    span = robot.limit("max") - robot.limit("min")
    manifest = Manifest(
        model=config,
        cameras=CAMERAS,
        prompt=TaskPrompt(instructions=(TASK,)),
        state=Scaling.identity(len(embodiment.state)),
        actions=Scaling.of(np.zeros_like(span), span / 5000),
        delta_dims=tuple(range(len(span))),
        embodiment=embodiment,
    )
    save_bundle(folder / "model", manifest, random_model(config).state_dict().items())


def count_lost(times: np.ndarray, rate: float) -> int:
    """From the most punctual ticks at each end, since a late one is not lost."""
    lateness = times * rate - np.arange(len(times))
    return max(round(lateness[-50:].min() - lateness[:50].min()), 0)


def measure(folder: Path, rate: float, options: argparse.Namespace) -> dict[str, float]:
    robot = write_robot(folder, rate)
    if not (folder / "model").exists():
        write_model(folder, robot)
    nodes = {
        "streamer": (TimedStreamer, folder, options.seconds),
        "bare": (BareTimer, rate),
        "arm": (Arm, robot, options.frame, options.joint_rate),
        "policy": (policy, folder),
    }
    processes = [get_context("spawn").Process(target=run_node, args=(folder / name, *nodes[name])) for name in nodes]
    try:
        for process in processes:
            process.start()
        while all(process.is_alive() for process in processes):
            time.sleep(0.5)
    finally:
        for process in processes:
            process.terminate()
            process.join()
    if any(process.exitcode for process in processes):
        raise SystemExit("a node failed")
    streamer, bare, model = (json.loads((folder / name).read_text()) for name in ("streamer", "bare", "arm"))
    ticks = np.array(streamer["ticks"])
    bare, bare_cpu = np.array([row for row in bare if ticks[0] <= row[0] <= ticks[-1]]).T
    ours, theirs = (1e3 * np.quantile(np.abs(np.diff(times) - 1 / rate), 0.99) for times in (ticks, bare))
    beyond = [age - model[stamp] for stamp, age in streamer["arrivals"].items() if stamp in model]
    return {
        "rate_hz": rate,
        "tick_error_p99_ms": ours,
        "bare_error_p99_ms": theirs,
        "ratio": ours / theirs,
        "ticks_lost": count_lost(ticks, rate),
        "bare_ticks_lost": count_lost(bare, rate),
        "streamer_cpu_percent": 100 * streamer["cpu"],
        "bare_cpu_percent": 100 * np.ptp(bare_cpu) / np.ptp(bare),
        "chunks_a_second": len(beyond) / options.seconds,
        "model_median_ms": np.median(list(model.values())),
        "beyond_model_median_ms": np.median(beyond),
        "beyond_model_p99_ms": np.quantile(beyond, 0.99),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rates", type=float, nargs="+", default=[100, 500])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--frame", type=int, nargs=2, default=[640, 480], metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--joint-rate", type=float, default=100)
    parser.add_argument("--domain", default="57", help="a ROS domain that nothing else uses")
    options = parser.parse_args()
    keep_private(options.domain)
    with tempfile.TemporaryDirectory() as folder:
        for rate in options.rates:
            figures = measure(Path(folder), rate, options)
            print(json.dumps({name: round(float(value), 2) for name, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
