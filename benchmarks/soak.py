"""A long simulated run through the real nodes, under random faults and retuning.

    python benchmarks/soak.py DIR [--minutes 30] [--seed 0] [name:=value ...]

It checks every command against the robot's limits, counts the outcomes and the faults, each of which ends an
episode, and at the end reads every bag in DIR. Nodes are killed only in the first third, so that each one's memory
can be compared from then to the end. Status 1 means that a check failed.
"""

import argparse
import json
import random
import re
import signal
import sys
import time
from collections import Counter, deque
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import QoSProfile
from sensor_msgs.msg import Image
from std_msgs.msg import Bool, Float64MultiArray, String

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.control.robot import load_robot
from moh_ros.data.bags.reader import read_bag
from moh_ros.errors import MohError
from moh_ros.ros.bringup import launcher
from moh_ros.ros.bringup.plan import plan
from moh_ros.ros.graph import listens, simulator_alone
from moh_ros.ros.main import use_transport_profile
from moh_ros.ros.node import LATCHED_QUEUE, MohNode, take_all
from moh_ros.ros.spin import Remote, keep_private
from moh_ros.tasks import instructions

MAX_GROWTH_MB, TOLERANCE = 10, 1.001
STALL_NS = 25_000_000  # A tick 30 ms after the last is a stall; its message may follow a little sooner.
RETUNING = [
    ("moh_policy", "consensus.ratio", [0.5, 1, 1.1, 1.4, 3.0, -1.0]),
    ("moh_policy", "consensus.min_steps", [1, 3, 5, 8, 0]),
    ("moh_policy", "consensus.fixed_steps", [0, 0, 0, 4, 30]),
    ("moh_policy", "task", [*instructions(), "juggle"]),
    ("moh_streamer", "speed_scale", [0.3, 0.7, 1, 1, 1, 2]),
]


class Soak(Remote):
    def __init__(self, words: list[str], seed: int) -> None:
        super().__init__(node := MohNode("soak"), patience=180)
        self.random, self.robot, self.counts = random.Random(seed), load_robot("sim"), Counter[str]()
        self.processes = {process.node: process for process in plan(words)}
        self.running = {name: launcher.start(process) for name, process in self.processes.items()}
        self.recent: deque[np.ndarray] = deque(maxlen=4)
        self.worst = dict.fromkeys(("position", "velocity", "acceleration", "jerk"), 0.0)
        self.limits = {kind: self.robot.limit(kind)[:7] for kind in ("min", "max", "velocity", "acceleration", "jerk")}
        self.state, self.faults, self.sent_ns, self.since_gap = State.STOPPED, Counter[str](), 0, 0
        commands = node.mailbox(Float64MultiArray, "arm_controller/commands", QoSProfile(depth=10_000))
        node.create_steady_timer(
            0.1, lambda: [self.check(message, info["source_timestamp"]) for message, info in take_all(commands)]
        )
        self.node.create_subscription(DiagnosticStatus, protocol.STATUS, self.note_status, LATCHED_QUEUE)
        self.node.create_subscription(String, protocol.OUTCOME, lambda message: self.counts.update([message.data]), 10)
        self.button = self.node.create_publisher(Bool, protocol.EMERGENCY_STOP, 1)
        self.pusher = self.node.create_publisher(Float64MultiArray, protocol.PUSH, 1)
        self.camera = self.node.create_publisher(Image, self.robot.cameras["wrist"].topic, 1)

    def note_status(self, message: DiagnosticStatus) -> None:
        status = protocol.decode_status(message)
        if status.state is State.FAULT and self.state is not State.FAULT:
            self.faults[re.sub(r"\d+\.\d+", "N", status.reason)] += 1
        self.state = status.state

    def check(self, message: Float64MultiArray, sent_ns: int) -> None:
        """Keeps the largest share of each limit that a command has used.

        After a stall the hardware has stood, and the commands go on from rest: around it, only their positions and
        velocities count.
        """
        self.counts["commands"] += 1
        self.since_gap, self.sent_ns = 0 if sent_ns - self.sent_ns > STALL_NS else self.since_gap + 1, sent_ns
        command = np.array(message.data)
        was_resting = len(self.recent) > 1 and np.array_equal(self.recent[-1], self.recent[-2])
        self.counts["gaps_in_motion"] += not self.since_gap and len(self.recent) > 1 and not was_resting
        self.recent.append(command)
        low, high = self.limits["min"], self.limits["max"]
        shares = {"position": (2 * self.recent[-1] - low - high) / (high - low)}
        kinds = ("velocity", "acceleration", "jerk") if self.since_gap > 3 else ("velocity",)
        for order, kind in enumerate(kinds[: len(self.recent) - 1], start=1):
            shares[kind] = (
                np.diff(self.recent, order, axis=0)[-1] * self.robot.control_rate_hz**order / self.limits[kind]
            )
        for kind, share in shares.items():
            used = float(np.nan_to_num(np.abs(share), nan=np.inf).max())
            self.worst[kind] = max(self.worst[kind], used)
            if used > TOLERANCE:
                print(f"[{sent_ns / 1e9:.3f}] {used:.2f} times the {kind} limit:\n{np.array(self.recent)}", flush=True)

    def retune(self) -> None:
        node, name, values = self.random.choice(RETUNING)
        self.set(node, name, self.random.choice(values))

    def freeze(self) -> None:
        child = self.random.choice(list(self.running.values()))
        child.send_signal(signal.SIGSTOP)
        self.spin(self.random.uniform(0.1, 3))
        child.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        name = ("moh_recorder", "moh_policy")[self.counts["kill"] % 2]
        self.running[name].kill()
        self.running[name].wait()
        self.running[name] = launcher.start(self.processes[name])
        self.spin(25)  # DDS lists the dead node for 20 s, and no rollout starts beside two policies.

    def spoil_frames(self) -> None:
        for _ in range(100):
            self.camera.publish(Image(encoding="rgb8"))
            self.spin(0.01)

    def push_arm(self) -> None:
        for offset in (self.random.choice([-0.6, 0.6]), 0.0):
            self.pusher.publish(Float64MultiArray(data=[offset] + [0.0] * 7))
            self.spin(1)

    def stop_and_start(self) -> None:
        self.call(protocol.STOP)
        self.spin(self.random.uniform(0, 1))

    def emergency_stop(self) -> None:
        for pressed in (True, False):
            self.button.publish(Bool(data=pressed))
            self.spin(0.5)
        self.call(protocol.RESET)

    def restart(self) -> bool:
        """A person's stop lasts until a start, which is refused while the arm is homing."""
        self.spin(0.5)
        return bool(simulator_alone(self.node, self.robot.joint_states)) and self.call(protocol.START).success

    def memory(self) -> dict[str, int]:
        """Each node's resident megabytes, without the shared segments, which fill as they are used."""
        status = {name: Path(f"/proc/{child.pid}/status").read_text() for name, child in self.running.items()}
        return {name: int(text.split("RssAnon:")[1].split()[0]) // 1024 for name, text in status.items()}

    def run(self, seconds: float, kills: bool) -> None:
        events = [
            *[self.retune] * 5,
            self.freeze,
            self.spoil_frames,
            self.push_arm,
            self.stop_and_start,
            self.emergency_stop,
        ]
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.spin(self.random.uniform(1, 7))
            is_kill = kills and (self.counts["kill"] < 2 or self.random.random() < 0.07)
            event = self.kill if is_kill else self.random.choice(events)
            event()
            self.counts[event.__name__] += 1
            if event in (self.stop_and_start, self.emergency_stop):
                self.until(self.restart, "a start")
            if dead := [name for name, child in self.running.items() if child.poll() is not None]:
                raise MohError(f"{', '.join(dead)} died")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("arguments", nargs="*", help="for the launch")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--domain", default="58", help="a ROS domain that nothing else uses")
    options = parser.parse_intermixed_args()
    keep_private(options.domain)
    use_transport_profile()
    rclpy.init(args=[])
    soak = Soak(["task:=pour_milk", *options.arguments, "robot:=sim", f"record:={options.folder}"], options.seed)
    soak.until(lambda: soak.counts["commands"], "the first command")
    soak.run(20 * options.minutes, kills=True)
    soak.until(lambda: listens(soak.node, "moh_policy", protocol.REQUEST), "the policy to have loaded")
    before = soak.memory()
    soak.run(40 * options.minutes, kills=False)
    after = soak.memory()
    for child in soak.running.values():
        child.terminate()
    soak.until(lambda: all(child.poll() is not None for child in soak.running.values()), "the nodes to end")
    rclpy.shutdown()
    bags = [sum(1 for entry in read_bag(bag) if entry.parse()) for bag in options.folder.iterdir()]
    memory = {name: [before[name], after[name]] for name in before}
    results = {"counts": soak.counts, "faults": soak.faults, "share_of_limits": soak.worst, "memory_mb": memory}
    print(json.dumps({**results, "bags": len(bags), "messages": sum(bags)}, indent=1))
    sys.exit(
        max(soak.worst.values()) > TOLERANCE or any(last - first > MAX_GROWTH_MB for first, last in memory.values())
    )


if __name__ == "__main__":
    main()
