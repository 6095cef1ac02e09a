"""The streamer on real rclpy and DDS, between a stand-in for ros2_control and a scripted policy."""

import json
import os
import random
import signal
from array import array
from dataclasses import replace

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from rclpy.task import Future
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Bool, Float64MultiArray, Header
from trajectory_msgs.msg import JointTrajectory

from moh_ros.control.messages import State, Steps
from moh_ros.ros import protocol
from moh_ros.ros.node import LATCHED, LATEST
from moh_ros.ros.simulator.controller import SimController
from moh_ros.ros.streamer import outputs
from moh_ros.ros.streamer.node import StreamerNode

ARM = {"min": -50, "max": 50, "velocity": 2, "acceleration": 10, "jerk": 1000}
FINGER = {"min": 0, "max": 0.04, "velocity": 0.5, "acceleration": 20, "jerk": 2000}
START = {"a": 0.1, "b": -0.2, "finger": 0.04}


class Bench:
    """An arm that follows exactly, and a policy that moves joint `a` on at 0.4 rad/s."""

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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_autostart_moves_and_a_signal_is_a_limited_stop(ros, number):
    bench = Bench(ros)
    process = ros.spawn("moh_streamer", {"robot": str(bench.file), "autostart": True})
    bench.goes_on(0.2)
    assert (os.sched_getscheduler(process.pid) == os.SCHED_FIFO) != ("ulimit -r" in process.output())
    process.send_signal(number)
    ros.until(lambda: process.poll() is not None)
    bench.falls_silent()
    assert process.returncode == 0 and "Traceback" not in process.output()
    bench.assert_smooth()


def test_stop_move_start_and_home_in_a_namespace(ros):
    bench = Bench(ros, space="/left")
    bench.add()
    bench.start()
    assert "stop it first" in bench.call(protocol.HOME).message
    assert bench.call(protocol.STOP).success
    bench.reaches(State.STOPPED)
    bench.falls_silent()
    bench.assert_smooth()

    old, bench.commands, bench.answers, bench.pose["a"] = bench.answered, [], False, -0.3
    ros.spin(0.2)
    assert bench.call(protocol.START).success
    bench.chunks.publish(protocol.encode_chunk(old, Header().stamp))
    ros.until(lambda: len(bench.commands) > 30)
    assert {command[0] for command in bench.commands} == {-0.3}

    bench.call(protocol.STOP)
    assert bench.call(protocol.HOME).success
    ros.until(lambda: bench.pose["a"] == pytest.approx(0))
    bench.reaches(State.STOPPED)


def test_trajectories_pass_the_controllers_rules_on_any_clock(ros):
    bench = Bench(ros, output="joint_trajectory")
    bench.arm.set_parameters([Parameter("interpolate_from_desired_state", value=False)])
    bench.add()
    bench.refuses("interpolate_from_desired_state")
    bench.arm.set_parameters([Parameter("interpolate_from_desired_state", value=True)])
    bench.start()
    controller, ahead = SimController(["b", "a"], np.array([START["b"], START["a"]])), 1e9
    for tick, message in enumerate(bench.messages):
        controller.follow(message, ahead + tick / 100)
    # Had the streamer been killed here, the arm would have come gently to rest.
    tail = np.array([controller.sample(ahead + (tick + later) / 100)[:, 1] for later in range(30)])
    assert tail[-1, 1] == 0 and np.abs(tail[:, 2]).max() <= 1.2 * ARM["acceleration"]
    assert tail[-1, 0] == pytest.approx(bench.commands[-1][0], abs=0.03)


def test_no_start_until_each_obstacle_is_gone(ros):
    bench = Bench(ros)
    bench.reported = [["a"], ["finger"]]
    bench.arm.set_parameters([Parameter("joints", value=["b", "a"])])
    bench.add()
    bench.refuses("b has never been received")
    bench.reported, bench.pose["b"] = [["a", "b", "finger"]], np.nan
    bench.refuses("b is nan")
    bench.pose["b"] = START["b"]
    bench.refuses("/arm has the joints [b, a], but the robot file has [a, b]")
    rival = ros.probe.create_publisher(Float64MultiArray, "/arm/commands", 1)
    bench.arm.set_parameters([Parameter("joints", value=["a", "b"])])
    bench.refuses("probe also publishes /arm/commands")
    assert not bench.commands
    ros.probe.destroy_publisher(rival)
    bench.start()
    ros.probe.create_publisher(Float64MultiArray, "/arm/commands", 1)
    assert "also publishes" in bench.reaches(State.FAULT).reason


def test_large_frames_and_a_flood_of_arm_states_leave_the_stream_alone(ros):
    cameras = {name: {"topic": name} for name in ("top", "left", "right")}
    bench = Bench(ros, cameras=cameras)
    frame = Image(width=1280, height=720, step=3840, encoding="rgb8", data=array("B", bytes(720 * 3840)))
    publishers = [bench.arm.create_publisher(Image, name, 1) for name in cameras]
    bench.arm.create_timer(1 / 30, lambda: [publisher.publish(frame) for publisher in publishers])
    bench.reported = [["finger"], *[["a", "b"]] * 20]  # 1 kHz, in bursts that bury the gripper's one message.
    ros.spawn("moh_streamer", {"robot": str(bench.file)})
    bench.start()
    bench.goes_on(0.3)
    assert ros.says("moh_streamer", "running")["faults"] == "0"
    assert not any(publisher.get_subscription_count() for publisher in publishers)
    bench.call(protocol.STOP)
    bench.falls_silent()
    bench.assert_smooth()


def test_a_simulated_robot_never_commands_another_arm(ros):
    bench = Bench(ros, simulated=True)
    bench.add(autostart=True)
    bench.refuses("is simulated, but arm publishes /joint_states")
    assert not bench.commands


def test_faults_name_their_cause_and_wait_for_start(ros):
    bench = Bench(ros, timeouts={"policy": 1.5, "joint_states": 1.5, "observation": 30, "following": 30})
    bench.add()
    bench.start()
    bench.holds.publish(protocol.encode_hold(protocol.Hold(bench.answered.request.rollout, "camera top is stale")))
    assert bench.reaches(State.FAULT).reason == "camera top is stale"
    assert ros.says("moh_streamer", "camera top")["state"] == "fault"

    bench.start()
    bench.answers = False
    assert "no chunk from the policy" in bench.reaches(State.FAULT).reason
    bench.answers = True
    bench.start()
    bench.reported = [["a", "b"]]
    assert "finger has been silent" in bench.reaches(State.FAULT).reason
    bench.falls_silent()
    bench.assert_smooth()


def test_a_malformed_chunk_is_a_fault_only_in_its_own_rollout(ros):
    bench = Bench(ros)
    bench.add()
    bench.start()
    bench.chunks.publish(JointTrajectory(header=Header(frame_id="base_link")))
    bench.goes_on()
    bench.answers = False
    bench.chunks.publish(protocol.encode_chunk(replace(bench.answered, values=np.zeros((3, 2))), Header().stamp))
    assert "malformed" in bench.reaches(State.FAULT).reason


@pytest.mark.parametrize("qos", [LATCHED, LATEST], ids=["latched", "best-effort"])
def test_the_emergency_stop_holds_until_released_and_reset(ros, qos):
    bench, button = Bench(ros), ros.probe.create_publisher(Bool, protocol.EMERGENCY_STOP, qos)
    if qos is LATCHED:
        button.publish(Bool(data=True))
    bench.add()
    if qos is LATEST:
        bench.start()
        button.publish(Bool(data=True))
    bench.reaches(State.EMERGENCY_STOP)
    assert "still says true" in bench.call(protocol.RESET).message
    button.publish(Bool(data=False))
    assert "latched" in bench.call(protocol.START).message
    ros.until(lambda: bench.call(protocol.RESET).success)
    bench.reaches(State.STOPPED)
    bench.start()


def test_a_dry_run_at_a_live_speed_sends_the_controllers_nothing(ros):
    bench, shown = Bench(ros), ros.collect(JointState, protocol.COMMAND)
    bench.add(dry_run=True, autostart=True)
    assert not ros.set("/moh_streamer", "speed_scale", 1.5).successful
    assert "valid: home" in ros.set("/moh_streamer", "home_pose", "rest").reason
    assert ros.set("/moh_streamer", "speed_scale", 0.5).successful
    ros.until(lambda: bench.answered and bench.answered.request.speed == 0.5 and shown and shown[-1].position[0] > 0.15)
    assert not bench.commands and not ros.probe.count_publishers("/arm/commands")


def test_a_remapped_topic_is_checked_and_commanded_at_its_new_controller(ros):
    bench = Bench(ros)
    bench.file.write_text(bench.file.read_text().replace('"controller": "arm"', '"controller": "elsewhere"'))
    bench.add(cli_args=["--ros-args", "-r", "elsewhere/commands:=arm/commands"])
    bench.start()
    assert bench.commands[0] == [START["a"], START["b"]]


def test_simulated_time_paces_the_ticks_and_may_pause_or_jump_back(ros):
    bench = Bench(ros, timeouts={"joint_states": 1.5, "policy": 30, "observation": 30, "following": 30})
    clock, time = ros.probe.create_publisher(Clock, "/clock", 10), Clock()

    def advance():
        time.clock.sec, time.clock.nanosec = divmod(time.clock.sec * 10**9 + time.clock.nanosec + 5 * 10**6, 10**9)
        clock.publish(time)

    ros.spawn("moh_streamer", {"robot": str(bench.file), "use_sim_time": True})
    bench.refuses("/clock does not advance")
    time.clock.sec, timer = 100, ros.probe.create_timer(0.005, advance)
    bench.start()
    time.clock.sec = 5
    bench.goes_on(0.2)
    timer.cancel()
    assert "/clock" in ros.says("moh_streamer", "fault")["reason"]
    timer.reset()
    bench.reaches(State.FAULT)
    bench.falls_silent()
    bench.assert_smooth()


@pytest.fixture(params=["gripper_command", "parallel_gripper_command", "stand-in"])
def gripper(request, monkeypatch):
    """An output's name, its action type, and how to read a goal. Without control_msgs, another real action serves."""
    if request.param == "stand-in":
        action = pytest.importorskip("test_msgs.action").Fibonacci
        monkeypatch.setattr(outputs, "gripper_action", lambda *_: (action, lambda x: action.Goal(order=round(x * 1e3))))
        return "gripper_command", action, lambda goal: goal.order / 1e3
    actions = pytest.importorskip("control_msgs.action")
    if request.param == "gripper_command":
        return request.param, actions.GripperCommand, lambda goal: goal.command.position
    if not hasattr(actions, "ParallelGripperCommand"):
        pytest.skip("ParallelGripperCommand came with Jazzy")
    return request.param, actions.ParallelGripperCommand, lambda goal: float(*goal.command.position)


def test_gripper_goals_that_never_end_hold_nothing_up(ros, gripper, monkeypatch):
    output, action, read = gripper
    bench, goals, cancelled, accept = Bench(ros, gripper=output), [], [], [GoalResponse.ACCEPT]
    bench.add()
    bench.refuses("no action server at /hand/gripper_cmd")
    ActionServer(
        bench.hand,
        action,
        "hand/gripper_cmd",
        lambda handle: Future(),
        goal_callback=lambda goal: goals.append(read(goal)) or accept[0],
        handle_accepted_callback=lambda handle: None,
        cancel_callback=lambda handle: cancelled.append(read(handle.request)) or CancelResponse.REJECT,
    )
    bench.finger = lambda: 0.02 + random.uniform(-0.001, 0.001)
    bench.start()
    bench.goes_on(0.5)
    assert goals == [pytest.approx(0.02, abs=0.002)]
    bench.finger = lambda: 0.0
    ros.until(lambda: len(goals) == 2)
    monkeypatch.setattr("moh_ros.control.gripper.TRAVEL", 60)  # However slow the machine, it is still under way.
    bench.call(protocol.STOP)
    ros.until(lambda: cancelled)
    assert goals[1:] == cancelled == [0]
    monkeypatch.setattr("moh_ros.control.gripper.TRAVEL", 0)  # Or the next goal would wait for it.

    accept[0] = GoalResponse.REJECT
    bench.call(protocol.START)
    assert "rejected a goal" in bench.reaches(State.FAULT).reason
