"""What each kind of controller gets from the streamer."""

import random

import numpy as np
import pytest
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.parameter import Parameter
from rclpy.task import Future
from sensor_msgs.msg import JointState

from moh_ros.control.messages import State
from moh_ros.ros import protocol
from moh_ros.ros.simulator.controller import SimController
from moh_ros.ros.streamer import outputs


def test_trajectories_pass_the_controllers_rules_on_any_clock(ros, make_bench):
    bench = make_bench(output="joint_trajectory")
    bench.arm.set_parameters([Parameter("interpolate_from_desired_state", value=False)])
    bench.add()
    bench.refuses("interpolate_from_desired_state")
    bench.arm.set_parameters([Parameter("interpolate_from_desired_state", value=True)])
    bench.start()
    controller, ahead = SimController(["b", "a"], np.array([bench.START["b"], bench.START["a"]])), 1e9
    for tick, message in enumerate(bench.messages):
        controller.follow(message, ahead + tick / 100)
    # Had the streamer been killed here, the arm would have come gently to rest.
    tail = np.array([controller.sample(ahead + (tick + later) / 100)[:, 1] for later in range(30)])
    assert tail[-1, 1] == 0 and np.abs(tail[:, 2]).max() <= 1.2 * bench.ARM["acceleration"]
    assert tail[-1, 0] == pytest.approx(bench.commands[-1][0], abs=0.03)


def test_a_dry_run_at_a_live_speed_sends_the_controllers_nothing(ros, make_bench):
    bench, shown = make_bench(), ros.collect(JointState, protocol.COMMAND)
    bench.add(dry_run=True, autostart=True)
    assert not ros.set("/moh_streamer", "speed_scale", 1.5).successful
    assert "valid: home" in ros.set("/moh_streamer", "home_pose", "rest").reason
    assert ros.set("/moh_streamer", "speed_scale", 0.5).successful
    ros.until(lambda: bench.answered and bench.answered.request.speed == 0.5 and shown and shown[-1].position[0] > 0.15)
    assert not bench.commands and not ros.probe.count_publishers("/arm/commands")


def test_a_remapped_topic_is_checked_and_commanded_at_its_new_controller(ros, make_bench):
    bench = make_bench()
    bench.file.write_text(bench.file.read_text().replace('"controller": "arm"', '"controller": "elsewhere"'))
    bench.add(cli_args=["--ros-args", "-r", "elsewhere/commands:=arm/commands"])
    bench.start()
    assert bench.commands[0] == [bench.START["a"], bench.START["b"]]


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


def test_gripper_goals_that_never_end_hold_nothing_up(ros, make_bench, gripper, monkeypatch):
    output, action, read = gripper
    bench, goals, cancelled, accept = make_bench(gripper=output), [], [], [GoalResponse.ACCEPT]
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
