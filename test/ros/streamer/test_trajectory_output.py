"""What a trajectory controller gets from the streamer's own process, and what the streamer makes of its answers."""

import signal
import time

import numpy as np
import pytest
from action_msgs.msg import GoalStatus, GoalStatusArray
from action_msgs.srv import CancelGoal
from rclpy.serialization import deserialize_message
from std_msgs.msg import Float64
from trajectory_msgs.msg import JointTrajectory

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.control.trajectory import Spline
from moh_ros.data.messages import parse
from moh_ros.ros.node import LATCHED
from moh_ros.ros.streamer.trajectory_output import UR_SLIDER, SplineEncoder


@pytest.mark.parametrize("names", [["a"], ["elbow"], ["a", "bcd", "wrist_1_joint"], ["shoulder", "é"]])
def test_an_encoded_spline_reads_back_whole(names):
    positions, velocities = np.random.default_rng(0).normal(size=(2, 3, len(names)))
    data = SplineEncoder(names).encode(Spline(12 * 10**9 + 5, np.array([0, 7, 10**9 + 1]), positions, velocities))
    for message in deserialize_message(data, JointTrajectory), parse("trajectory_msgs/msg/JointTrajectory", data):
        assert (message.header.stamp.sec, message.header.stamp.nanosec, message.joint_names) == (12, 5, names)
        assert [(p.time_from_start.sec, p.time_from_start.nanosec) for p in message.points] == [(0, 0), (0, 7), (1, 1)]
        assert (positions == [point.positions for point in message.points]).all()
        assert (velocities == [point.velocities for point in message.points]).all()


def test_the_hardware_gets_no_reversal_and_keeps_its_limits_through_freezes_and_a_kill(ros, make_bench):
    bench = make_bench("joint_trajectory", distribution="humble")
    streamer = bench.spawn()
    bench.start()
    for seconds in (0.05, 0.15, 0.4):
        streamer.send_signal(signal.SIGSTOP)
        ros.spin(seconds)
        streamer.send_signal(signal.SIGCONT)
        bench.goes_on()
    streamer.kill()
    bench.falls_silent()
    for rate, distribution in ((100, "humble"), (500, "jazzy"), (1000, "jazzy")):
        velocities = np.diff(bench.replay(rate, distribution)) * rate
        assert velocities.min() > -1e-6 and velocities.max() <= 1.1 * bench.ARM["velocity"] and velocities[-1] == 0
        assert np.quantile(np.abs(np.diff(velocities)) * rate, 0.99) <= 1.5 * bench.ARM["acceleration"]


def test_settings_under_which_stamps_would_not_hold_are_refused(ros, make_bench):
    bench = make_bench("joint_trajectory")
    parameters = bench.controllers["arm"].parameters
    parameters |= {"allow_trajectory_replacement": True}
    bench.add()
    bench.refuses("set its allow_trajectory_replacement to false")


@pytest.mark.parametrize("source", ["state", "UR's broadcaster"])
def test_speed_scaling_slows_the_arm_and_zero_is_a_fault(ros, make_bench, source):
    pytest.importorskip("control_msgs.msg")
    bench = make_bench("joint_trajectory")
    controller = bench.controllers["arm"].controller
    if source != "state":
        bench.controllers["arm"].parameters["speed_scaling_interface_name"] = "speed_scaling/speed_scaling_factor"
        slider = bench.arm.create_publisher(Float64, UR_SLIDER, 1)
        bench.arm.create_timer(0.01, lambda: slider.publish(Float64(data=100 * controller.scaling)))
    bench.spawn()
    bench.start()
    controller.scaling = 0.25
    ros.says("moh_streamer", "speed scaling is 0.25")
    began = time.monotonic()
    bench.goes_on(0.2)
    assert time.monotonic() - began > 0.2 / 0.4 / 0.25 * 0.9
    controller.scaling = 0.0
    assert "speed scaling of /arm is 0" in bench.reaches(State.FAULT).reason
    bench.falls_silent()
    stood, controller.scaling = bench.pose["a"], 1.0
    ros.spin(0.3)
    assert bench.pose["a"] == pytest.approx(stood, abs=1e-12)  # The spline's rounding.


def test_a_goal_from_another_node_is_a_fault_and_is_cancelled(ros, make_bench):
    bench, cancels = make_bench("joint_trajectory"), []
    action = "arm/follow_joint_trajectory/_action"
    statuses = bench.arm.create_publisher(GoalStatusArray, f"{action}/status", LATCHED)
    bench.arm.create_service(CancelGoal, f"{action}/cancel_goal", lambda _, response: cancels.append(1) or response)
    goal = GoalStatus(status=GoalStatus.STATUS_SUCCEEDED)
    statuses.publish(GoalStatusArray(status_list=[goal]))
    bench.spawn()
    ros.until(statuses.get_subscription_count)
    ros.spin(0.3)
    bench.start()
    goal.status, goal.goal_info.goal_id.uuid[0] = GoalStatus.STATUS_EXECUTING, 1
    statuses.publish(GoalStatusArray(status_list=[goal]))
    assert "FollowJointTrajectory goal" in bench.reaches(State.FAULT).reason
    ros.until(lambda: cancels)
    assert "let it finish" in bench.call(protocol.START).message
    goal.status = GoalStatus.STATUS_CANCELED
    statuses.publish(GoalStatusArray(status_list=[goal]))
    bench.start()
