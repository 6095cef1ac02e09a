"""When the streamer starts, holds and stops."""

import os
import signal
from array import array
from dataclasses import replace

import numpy as np
import pytest
from rclpy.parameter import Parameter
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from std_msgs.msg import Bool, Float64MultiArray, Header
from trajectory_msgs.msg import JointTrajectory

from moh_ros.control.messages import State
from moh_ros.ros import protocol
from moh_ros.ros.node import LATCHED, LATEST


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_autostart_moves_and_a_signal_is_a_limited_stop(ros, make_bench, number):
    bench = make_bench()
    process = ros.spawn("moh_streamer", {"robot": str(bench.file), "autostart": True})
    bench.goes_on(0.2)
    assert (os.sched_getscheduler(process.pid) == os.SCHED_FIFO) != ("ulimit -r" in process.output())
    process.send_signal(number)
    ros.until(lambda: process.poll() is not None)
    bench.falls_silent()
    assert process.returncode == 0 and "Traceback" not in process.output()
    bench.assert_smooth()


def test_stop_move_start_and_home_in_a_namespace(ros, make_bench):
    bench = make_bench(space="/left")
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


def test_no_start_until_each_obstacle_is_gone(ros, make_bench):
    bench = make_bench()
    bench.reported = [["a"], ["finger"]]
    bench.arm.set_parameters([Parameter("joints", value=["b", "a"])])
    bench.add()
    bench.refuses("b has never been received")
    bench.reported, bench.pose["b"] = [["a", "b", "finger"]], np.nan
    bench.refuses("b is nan")
    bench.pose["b"] = bench.START["b"]
    bench.refuses("/arm has the joints [b, a], but the robot file has [a, b]")
    rival = ros.probe.create_publisher(Float64MultiArray, "/arm/commands", 1)
    bench.arm.set_parameters([Parameter("joints", value=["a", "b"])])
    bench.refuses("probe also publishes /arm/commands")
    assert not bench.commands
    ros.probe.destroy_publisher(rival)
    bench.start()
    ros.probe.create_publisher(Float64MultiArray, "/arm/commands", 1)
    assert "also publishes" in bench.reaches(State.FAULT).reason


def test_large_frames_and_a_flood_of_arm_states_leave_the_stream_alone(ros, make_bench):
    cameras = {name: {"topic": name} for name in ("top", "left", "right")}
    bench = make_bench(cameras=cameras)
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


def test_a_simulated_robot_never_commands_another_arm(ros, make_bench):
    bench = make_bench(simulated=True)
    bench.add(autostart=True)
    bench.refuses("is simulated, but arm publishes /joint_states")
    assert not bench.commands


def test_faults_name_their_cause_and_wait_for_start(ros, make_bench):
    bench = make_bench(timeouts={"policy": 1.5, "joint_states": 1.5, "observation": 30, "following": 30})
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


def test_a_malformed_chunk_is_a_fault_only_in_its_own_rollout(ros, make_bench):
    bench = make_bench()
    bench.add()
    bench.start()
    bench.chunks.publish(JointTrajectory(header=Header(frame_id="base_link")))
    bench.goes_on()
    bench.answers = False
    bench.chunks.publish(protocol.encode_chunk(replace(bench.answered, values=np.zeros((3, 2))), Header().stamp))
    assert "malformed" in bench.reaches(State.FAULT).reason


@pytest.mark.parametrize("qos", [LATCHED, LATEST], ids=["latched", "best-effort"])
def test_the_emergency_stop_holds_until_released_and_reset(ros, make_bench, qos):
    bench, button = make_bench(), ros.probe.create_publisher(Bool, protocol.EMERGENCY_STOP, qos)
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


def test_simulated_time_paces_the_ticks_and_may_pause_or_jump_back(ros, make_bench):
    bench = make_bench(timeouts={"joint_states": 1.5, "policy": 30, "observation": 30, "following": 30})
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
