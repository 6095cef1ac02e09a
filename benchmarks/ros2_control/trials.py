"""Trials against a real controller manager, measured at the hardware, cycle by cycle. Status 1 is a missed target.

    colcon build --base-paths src/moh_ros/benchmarks/ros2_control/cycle_log && source install/setup.bash
    python src/moh_ros/benchmarks/ros2_control/trials.py [TRIAL...] [--rates 100 500 1000] [--output forward_position]

Velocities and accelerations are those of the worst joint in each cycle, as multiples of its limits.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from arm import HOME, SIM, Arm, Setup, end
from builtin_interfaces.msg import Duration
from control_msgs.action import FollowJointTrajectory
from control_msgs.msg import JointTrajectoryControllerState
from rclpy.action import ActionClient
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from std_msgs.msg import Bool, Header
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from moh_ros import protocol
from moh_ros.control.messages import ActionChunk, State
from moh_ros.data.joints import stamp_ns
from moh_ros.ros.bringup.launcher import ros_arguments
from moh_ros.ros.node import LATCHED, LATEST
from moh_ros.ros.spin import keep_private

Row = dict[str, Any]  # Its "ok" says whether the targets were met.
VELOCITY, ACCELERATION = 1.1, 1.5


def over_limits(arm: Arm, since: int) -> Row:
    return judge(*arm.commands(since))


def judge(seconds: np.ndarray, commands: np.ndarray) -> Row:
    """The 99th percentile is over the cycles in which the arm moves."""
    velocities = np.diff(commands, axis=0) / np.diff(seconds)[:, None]
    accelerations = np.diff(velocities, axis=0) / (seconds[2:] - seconds[:-2])[:, None] * 2
    velocity = (np.abs(velocities) / SIM.limit("velocity")[:7]).max(axis=1)
    acceleration = (np.abs(accelerations) / SIM.limit("acceleration")[:7]).max(axis=1)[velocity[1:] > 1e-6]
    peak, p99 = float(velocity.max()), float(np.quantile(acceleration, 0.99)) if len(acceleration) else 0.0
    return {"peak_velocity": peak, "p99_acceleration": p99, "ok": peak <= VELOCITY and p99 <= ACCELERATION}


class Sweeper:
    """A streamer, and a policy of relative actions that sweeps joint 1 at 1.5 rad/s, with joint 3 at half that."""

    def __init__(self, arm: Arm) -> None:
        self._arm, self._serial, self.way = arm, -1, 1
        self._chunks = arm.node.create_publisher(JointTrajectory, protocol.CHUNK, LATCHED)
        arm.node.create_subscription(Header, protocol.REQUEST, self._answer, LATEST)
        self.relaunch()

    def relaunch(self) -> None:
        parameters = ros_arguments({"robot": str(self._arm.robot_file)})
        self.streamer = self._arm.run(sys.executable, "-m", "moh_ros.ros.main", "moh_streamer", *parameters)
        self._arm.until(self._chunks.get_subscription_count, "the streamer")

    def go(self, seconds: float = 0.5) -> int:
        """Start toward the side with more room, and return the cycle at which that was."""
        self.way, since = -1 if self._pose()[0] > 0 else 1, self._arm.cycle
        self._arm.order(protocol.START)
        self._arm.until(lambda: self._arm.status.state is State.RUNNING, "a chunk")
        self._arm.spin(seconds)
        return since

    def stop(self) -> None:
        self._arm.call(protocol.STOP)
        self._arm.comes_to_rest()

    def _pose(self) -> np.ndarray:
        return np.append(self._arm.commands(self._arm.cycle - 1)[1][-1], HOME[7])

    def _answer(self, message: Header) -> None:
        if (request := protocol.decode_request(message)).serial != self._serial:
            self._serial, reach = request.serial, np.array([2.7, 9, 1.35, 9, 9, 9, 9, 9])
            values = self._pose() + np.outer(0.075 * self.way * np.arange(1, 11), [1, 0, 0.5, 0, 0, 0, 0, 0])
            steps = ActionChunk(request, SIM.joint_names, values.clip(-reach, reach), 20)
            self._chunks.publish(protocol.encode_chunk(steps, message.stamp))


def launch(arm: Arm, *arguments: str) -> None:
    arm.add_world()
    arm.run("ros2", "launch", "moh_ros", "arm.launch.py", "task:=pour_milk", f"robot:={arm.robot_file}", *arguments)
    arm.until(lambda: arm.node.get_subscriptions_info_by_topic(f"/{protocol.REQUEST}"), "the policy")
    arm.spin(1)


def begin_episode(arm: Arm, layout: int) -> None:
    """Home twice, since the first keeps any grip, until the table has been laid anew."""
    for _ in range(2):
        arm.order(protocol.HOME)
        arm.comes_to_rest()
        arm.shared["wanted_layout"] = layout
        arm.spin(0.3)
    arm.order(protocol.START)
    arm.until(lambda: arm.status.state.in_rollout, "the rollout")


def play(arm: Arm, is_done: Any, seconds: float = 20) -> bool:
    deadline = time.monotonic() + seconds
    arm.until(lambda: is_done() or not arm.status.state.in_rollout or time.monotonic() > deadline)
    return bool(is_done())


def faults(arm: Arm) -> dict[str, int]:
    changes = zip(arm.statuses, arm.statuses[1:], strict=False)
    return Counter(new.reason for old, new in changes if new.state is State.FAULT is not old.state)


def pauses(arm: Arm) -> int:
    changes = zip(arm.statuses, arm.statuses[1:], strict=False)
    return sum((old.state, new.state) == (State.RUNNING, State.WAITING) for old, new in changes)


def pour(arm: Arm, count: int = 3) -> Iterator[Row]:
    """The figures are those of the worst pour."""
    launch(arm)
    states, kind, rows, poured = list[bytes](), JointTrajectoryControllerState, list[Row](), 0
    arm.node.create_subscription(kind, "arm_controller/controller_state", states.append, 1000, raw=True)
    for layout in range(1, count + 1):
        begin_episode(arm, layout)
        since, first = arm.cycle, len(states)
        poured += play(arm, lambda: arm.shared["succeeded"])
        arm.call(protocol.STOP)
        arm.comes_to_rest()
        rows.append(over_limits(arm, since))
        if len(states) - first > 0.9 * (arm.cycle - since):  # Hardware cannot see the instant that a command is for.
            told = [deserialize_message(data, kind) for data in states[first:]]
            seconds = np.array([stamp_ns(state) - stamp_ns(told[0]) for state in told]) / 1e9
            own = judge(seconds, np.array([state.output.positions for state in told]))
            rows[-1]["p99_acceleration_by_its_stamps"] = own["p99_acceleration"]
        states.clear()
    worst = {key: max(row.get(key, 0) for row in rows) for key in rows[0]}
    is_right = all(row["ok"] for row in rows) and poured >= 0.95 * count
    yield worst | {"poured": f"{poured} of {count}", "pauses": pauses(arm), "ok": is_right}


def grip(arm: Arm, count: int = 10) -> Iterator[Row]:
    launch(arm)
    lifted = held = 0
    for layout in range(1, count + 1):
        begin_episode(arm, layout)
        has_lifted = play(arm, lambda: arm.shared["bottle_height"] > 0.02)
        arm.call(protocol.STOP)
        arm.spin(1.5)
        is_held = arm.shared["bottle_height"] > 0.015
        arm.order(protocol.HOME)
        arm.comes_to_rest()
        lifted, held = lifted + has_lifted, held + bool(has_lifted and is_held and arm.shared["bottle_height"] > 0.05)
        arm.shared["wanted_layout"] = 1000 + layout
        arm.spin(0.5)
    yield {"held_through_stop_and_home": f"{held} of {lifted}", "ok": held == lifted == count}


def calls(arm: Arm, count: int = 200) -> Iterator[Row]:
    """Two at a time. Each call is a new process, and meets the nodes without the daemon's help."""
    launch(arm, "speed_scale:=0.3")
    commands = [
        "param set --no-daemon --spin-time 1 /moh_policy consensus.ratio 1.2",
        "param set --no-daemon --spin-time 1 /moh_streamer speed_scale 0.3",
        "topic echo --no-daemon --once /joint_states sensor_msgs/msg/JointState",
        "node list --no-daemon",
        "service call /moh/start std_srvs/srv/Trigger",
    ]
    since, layout = arm.cycle, 0
    calling = islice(cycle(commands), count)
    for pair in zip(calling, calling, strict=False):
        if arm.shared["succeeded"] or not arm.status.state.in_rollout:
            arm.call(protocol.STOP)
            arm.comes_to_rest()
            begin_episode(arm, layout := layout + 1)
        callers = [arm.run("ros2", *command.split()) for command in pair]
        play(arm, lambda callers=callers: None not in [caller.poll() for caller in callers])
        for _ in callers:
            end(arm.processes.pop())
    row = over_limits(arm, since)
    yield row | {"calls": count, "pauses": pauses(arm), "ok": row["ok"] and not faults(arm)}


def floor(arm: Arm) -> Iterator[Row]:
    """No streamer: one trajectory, at 1.5 rad/s and at most a tenth of the acceleration limit. The rest is jitter."""
    if arm.setup.output != "joint_trajectory":
        return
    publisher, since = arm.node.create_publisher(JointTrajectory, "arm_controller/joint_trajectory", 1), arm.cycle
    arm.until(publisher.get_subscription_count)
    arm.spin(0.5)
    message, first = JointTrajectory(joint_names=SIM.joint_names[:7]), np.eye(7)[0]
    for seconds, position, velocity in (
        (1, 0.75, 1.5),
        (2, 2.25, 1.5),
        (3, 3, 0),
        (4, 2.25, -1.5),
        (5, 0.75, -1.5),
        (6, 0, 0),
    ):
        point = JointTrajectoryPoint(positions=HOME[:7] + position * first, velocities=velocity * first)
        point.time_from_start.sec = seconds
        message.points.append(point)
    publisher.publish(message)
    arm.spin(6.5)
    yield over_limits(arm, since) | {"ok": True}


def stop(arm: Arm) -> Iterator[Row]:
    sweeper = Sweeper(arm)
    for how in ("stop", "stop", "stop", "SIGKILL"):
        since, began = sweeper.go(), time.monotonic()
        arm.call(protocol.STOP) if how == "stop" else sweeper.streamer.kill()
        arm.spin(1)
        seconds, commands = arm.commands(since)
        rested = seconds[np.flatnonzero(np.abs(np.diff(commands, axis=0)).max(axis=1) > 1e-7)[-1]]
        yield {"how": how, "seconds_to_rest": rested - began} | over_limits(arm, since)


def cost(arm: Arm) -> Iterator[Row]:
    """The streamer's share of a core while the arm moves."""
    sweeper, spent = Sweeper(arm), np.zeros(2)

    def clocks() -> np.ndarray:
        times = Path(f"/proc/{sweeper.streamer.pid}/stat").read_text().split()[13:15]
        return np.array([sum(map(int, times)) / os.sysconf("SC_CLK_TCK"), time.monotonic()])

    for _ in range(8):
        sweeper.go(0.1)
        before = clocks()
        arm.spin(1.5)
        spent += clocks() - before
        sweeper.stop()
    yield {"cpu_percent": 100 * spent[0] / spent[1], "ok": True}


def deactivate(arm: Arm) -> Iterator[Row]:
    sweeper = Sweeper(arm)
    for seconds in (4, 0.3):
        sweeper.go()
        arm.switch("arm_controller", False)
        since, began = arm.cycle, time.monotonic()
        play(arm, lambda: False, seconds)
        noticed = time.monotonic() - began
        is_refused = not arm.call(protocol.START).success
        arm.spin(seconds - noticed)
        arm.switch("arm_controller", True)
        arm.spin(1.5)
        moved, status = float(np.ptp(arm.commands(since)[1], axis=0).max()), arm.status
        sweeper.go()
        sweeper.stop()
        row = over_limits(arm, since)
        is_right = row["ok"] and status.state is State.FAULT and is_refused and moved < 1e-6
        yield row | {"inactive": seconds, "fault_after": noticed, "moved": moved, "ok": is_right}


def freeze(arm: Arm) -> Iterator[Row]:
    sweeper = Sweeper(arm)
    for seconds in (0.05, 0.15, 0.4):
        since, reversal = arm.cycle, 0.0
        for _ in range(3):
            begun = sweeper.go(0.4)
            os.kill(sweeper.streamer.pid, signal.SIGSTOP)
            time.sleep(seconds)
            os.kill(sweeper.streamer.pid, signal.SIGCONT)
            arm.spin(0.7)
            state, path = arm.status.state.value, sweeper.way * arm.commands(begun)[1][:, 0]
            reversal = max(reversal, float((np.maximum.accumulate(path) - path).max()))
            sweeper.stop()
        row = over_limits(arm, since)
        yield row | {"frozen": seconds, "reversal": reversal, "then": state, "ok": row["ok"] and reversal < 1e-5}


def scaling(arm: Arm) -> Iterator[Row]:
    if not arm.node.count_subscribers(topic := "/arm_controller/speed_scaling_input"):
        return
    from control_msgs.msg import SpeedScalingFactor

    sweeper, slider = Sweeper(arm), arm.node.create_publisher(SpeedScalingFactor, topic, LATCHED)
    for factor in (0.5, 0.1, 0.0):
        begun = sweeper.go(0.3)
        slider.publish(SpeedScalingFactor(factor=factor))
        arm.spin(0.05)
        since = arm.cycle
        arm.spin(1 / (factor or 0.5))
        state, row, (seconds, commands) = arm.status.state, over_limits(arm, since), arm.commands(since)
        sweeper.stop()
        slider.publish(SpeedScalingFactor(factor=1.0))
        stopped = arm.cycle
        arm.spin(0.7)
        path, later = arm.commands(begun)[1], float(np.ptp(arm.commands(stopped)[1], axis=0).max())
        speed = float(np.ptp(commands[:, 0]) / np.ptp(seconds)) / 1.5
        off_path = float(np.ptp(path[:, 2] - path[:, 0] / 2))
        is_right = speed <= factor + 1e-3 and later < 1e-6 and state is (State.RUNNING if factor else State.FAULT)
        figures = {"scaling": factor, "mean_speed": speed, "off_path": off_path, "then": state.value}
        with_changes = over_limits(arm, begun)["peak_velocity"]
        yield row | figures | {"peak_with_change_and_stop": with_changes, "ok": row["ok"] and is_right}


def goal(arm: Arm) -> Iterator[Row]:
    if arm.setup.output != "joint_trajectory":
        return
    sweeper = Sweeper(arm)
    client = ActionClient(arm.node, FollowJointTrajectory, "arm_controller/follow_joint_trajectory")
    arm.until(client.server_is_ready)
    since = sweeper.go()
    point = JointTrajectoryPoint(positions=HOME[:7].tolist(), time_from_start=Duration(sec=2))
    trajectory = JointTrajectory(joint_names=SIM.joint_names[:7], points=[point])
    arm.until((handle := client.send_goal_async(FollowJointTrajectory.Goal(trajectory=trajectory))).done)
    arm.until((result := handle.result().get_result_async()).done)
    arm.spin(0.5)
    is_right = "FollowJointTrajectory" in arm.status.reason and result.result().status != 4
    yield over_limits(arm, since) | {"goal_succeeded": result.result().status == 4, "ok": is_right}


def emergency(arm: Arm, count: int = 100) -> Iterator[Row]:
    """Each publisher is new, and presses once it has been matched with the streamer."""
    sweeper, tried, lost = Sweeper(arm), Counter[str](), Counter[str]()
    arm.run("ros2", "bag", "record", "--all", "--storage", "sqlite3", "-o", arm.folder / "bag")
    arm.until(lambda: any(arm.folder.glob("bag/*.db3")), "the recorder")
    reliabilities = (ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT)
    kinds = [None, *product(reliabilities, (DurabilityPolicy.VOLATILE, DurabilityPolicy.TRANSIENT_LOCAL))]
    for kind in islice(cycle(kinds), count):
        name = " ".join(policy.name.lower() for policy in kind) if kind else "service"
        if kind:
            qos = QoSProfile(depth=1, reliability=kind[0], durability=kind[1])
            button = arm.node.create_publisher(Bool, protocol.EMERGENCY_STOP, qos)
        sweeper.go(0.3)
        if kind:
            button.publish(Bool(data=True))
        else:
            caller = arm.run("ros2", "service", "call", "/moh/emergency_stop", "std_srvs/srv/Trigger")
            arm.until(lambda caller=caller: caller.poll() is not None, "the service's answer")
            arm.processes.pop()
        play(arm, lambda: False, 1)
        arm.spin(0.05)
        tried[name], lost[name] = tried[name] + 1, lost[name] + (arm.status.state is not State.EMERGENCY_STOP)
        if kind:
            arm.node.destroy_publisher(button)
        sweeper.stop()
        arm.order(protocol.RESET)
    yield {name: f"{lost[name]} of {tried[name]} lost" for name in tried} | {"ok": not lost.total()}


TRIALS = {
    trial.__name__: trial
    for trial in (pour, floor, stop, cost, deactivate, freeze, scaling, goal, calls, emergency, grip)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trials", nargs="*", default=list(TRIALS), help=", ".join(TRIALS))
    parser.add_argument("--rates", type=int, nargs="+", default=[500], help="of the controller manager")
    parser.add_argument("--count", type=int, help="of pours, grips, calls or emergency stops")
    parser.add_argument("--output", default="joint_trajectory")
    parser.add_argument("--gripper", default="gripper_command")
    parser.add_argument("--control-rate", type=int, default=100)
    parser.add_argument("--plugin", default="", help="another type of arm controller")
    parser.add_argument("--domain", default="56", help="a ROS domain that nothing else uses")
    parser.add_argument("--logs", type=Path, help="a folder that keeps each trial's logs")
    options = parser.parse_args()
    keep_private(options.domain)
    rclpy.init(args=[])
    all_ok = True
    with tempfile.TemporaryDirectory() as scratch:
        for rate, name in product(options.rates, options.trials):
            folder = Path(tempfile.mkdtemp(prefix=f"{name}_{rate}_", dir=options.logs or scratch))
            os.environ["ROS_HOME"] = str(folder)
            with Arm(folder, Setup(rate, options.output, options.gripper, options.control_rate, options.plugin)) as arm:
                counted = [options.count] if options.count and TRIALS[name].__defaults__ else []
                for row in TRIALS[name](arm, *counted):
                    rounded = {
                        key: round(value, 3) if isinstance(value, float) else value for key, value in row.items()
                    }
                    print(json.dumps({"trial": name, "rate": rate} | rounded, default=bool), flush=True)
                    all_ok &= bool(row["ok"])
                if found := faults(arm):
                    print(json.dumps({"trial": name, "faults": found}), flush=True)
    sys.exit(not all_ok)


if __name__ == "__main__":
    main()
