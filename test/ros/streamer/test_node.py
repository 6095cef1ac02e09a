"""When the streamer starts, holds and stops."""

import os
import signal
from array import array
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from std_msgs.msg import Float64MultiArray, Header, String
from trajectory_msgs.msg import JointTrajectory

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.control.robot import load_robot
from moh_ros.ros.node import LATCHED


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

    old, bench.answers = bench.answered, False
    bench.sent.clear()
    bench.place(a=-0.3)
    ros.spin(0.2)
    assert bench.call(protocol.START).success
    bench.chunks.publish(protocol.encode_chunk(old, Header().stamp))
    ros.until(lambda: len(bench.commands) > 30)
    assert {command[0] for command in bench.commands} == {-0.3}

    bench.call(protocol.STOP)
    assert bench.call(protocol.HOME).success
    ros.until(lambda: bench.pose["a"] == pytest.approx(0))
    bench.reaches(State.STOPPED)


def test_no_start_until_each_reason_is_gone(ros, make_bench):
    bench = make_bench()
    bench.reported = [["a"], ["finger"]]
    parameters = bench.controllers["arm"].parameters
    parameters["joints"] = ["b", "a"]
    bench.add()
    bench.refuses("b has never been received")
    bench.reported = [["a", "b", "finger"]]
    bench.place(b=np.nan)
    bench.refuses("b is nan")
    bench.place(b=bench.START["b"])
    bench.refuses("/arm has the joints [b, a], but the robot file has [a, b]")
    competitor = ros.probe.create_publisher(Float64MultiArray, "/arm/commands", 1)
    parameters["joints"] = ["a", "b"]
    bench.refuses("probe also publishes /arm/commands")
    assert not bench.commands
    ros.probe.destroy_publisher(competitor)
    bench.start()
    ros.probe.create_publisher(Float64MultiArray, "/arm/commands", 1)
    assert "also publishes" in bench.reaches(State.FAULT).reason


def test_large_frames_and_a_flood_of_arm_states_leave_the_stream_alone(ros, make_bench):
    cameras = {name: {"topic": name} for name in ("top", "left", "right")}
    bench = make_bench(cameras=cameras)
    frame = Image(width=1280, height=720, step=3840, encoding="rgb8", data=array("B", bytes(720 * 3840)))
    publishers = [bench.arm.create_publisher(Image, name, 1) for name in cameras]
    bench.arm.create_timer(1 / 30, lambda: [publisher.publish(frame) for publisher in publishers])
    bench.reported = [["finger"], *[["a", "b"]] * 10]  # 1 kHz, in bursts that bury the gripper's one message.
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
    bench.refuses("is simulated, but hardware publishes /joint_states")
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


def test_new_processes_that_come_and_go_cause_no_fault(ros, make_bench):
    """The streamer meets them without shared memory, over which Fast DDS can stall it."""
    bench = make_bench()
    streamer = bench.spawn()
    bench.start()
    assert "/dev/shm/fast" not in Path(f"/proc/{streamer.pid}/maps").read_text().replace("fast_datasharing", "")
    sockets = {path.readlink().name[8:-1] for path in Path(f"/proc/{streamer.pid}/fd").iterdir()}
    bound = [line.split() for line in Path("/proc/net/udp").read_text().splitlines()[1:]]
    assert {fields[1].partition(":")[0] for fields in bound if fields[9] in sockets} == {"0100007F"}  # 127.0.0.1
    script = (
        "import rclpy; from moh_ros.ros.spin import Remote; rclpy.init();"
        "assert Remote(rclpy.create_node('caller')).set('/moh_streamer', 'speed_scale', 0.9).successful"
    )
    callers = [ros.run("-c", script) for _ in range(4)]
    ros.until(lambda: None not in [caller.poll() for caller in callers])
    bench.goes_on()
    assert ros.says("moh_streamer", "running")["faults"] == "0" and not any(caller.returncode for caller in callers)


def test_a_second_policy_or_one_with_another_robot_file_is_refused(ros, make_bench):
    bench = make_bench()
    bench.add()
    bench.start()
    second = ros.probe.create_publisher(JointTrajectory, protocol.CHUNK, LATCHED)
    assert "a second policy runs" in bench.reaches(State.FAULT).reason
    assert "probe" in bench.call(protocol.START).message
    ros.probe.destroy_publisher(second)

    description, robot = bench.policy.create_publisher(String, "moh/robot", LATCHED), load_robot(bench.file)
    description.publish(String(data=robot.model_dump_json()))
    bench.start()
    description.publish(String(data=robot.model_dump_json().replace('"sign":1', '"sign":-1', 1)))
    assert "they differ in groups.arm.joints.a.sign" in bench.reaches(State.FAULT).reason
    bench.policy.destroy_publisher(description)
    bench.start()


def test_no_start_moves_the_arm_while_a_dry_run_is_beside_the_streamer(ros, make_bench):
    bench = make_bench()
    bench.add()
    bench.add(dry_run=True, autostart=True)
    bench.refuses("a second streamer runs")
    ros.spin(0.5)
    assert not bench.commands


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
