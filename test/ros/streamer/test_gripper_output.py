"""A gripper behind an action that is as the real ones are: it stalls on its object, and a cancel lets go."""

import random

import pytest
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.task import Future
from sensor_msgs.msg import JointState

from moh_ros import protocol
from moh_ros.control.messages import State


class Hand:
    """Its goals never end, as those of a controller that does not notice a stall."""

    def __init__(self, bench, output):
        actions = pytest.importorskip("control_msgs.action")
        self.bench, self.goals, self.response = bench, [], GoalResponse.ACCEPT
        self.node, self.is_parallel = bench.ros.add(Node, "hand"), output == "parallel_gripper_command"
        ActionServer(
            self.node,
            actions.ParallelGripperCommand if self.is_parallel else actions.GripperCommand,
            "hand/gripper_cmd",
            lambda handle: Future(),
            goal_callback=self.take,
            handle_accepted_callback=lambda handle: None,
            cancel_callback=self.cancel,
        )

    def take(self, goal):
        self.goals.append(float(*goal.command.position) if self.is_parallel else goal.command.position)
        self.bench.pose["finger"] = self.goals[-1]
        return self.response

    def cancel(self, _):
        self.bench.pose["finger"] = max(self.bench.pose["finger"], self.bench.object_width)
        return CancelResponse.ACCEPT


def test_dither_gives_one_goal_and_a_rejected_one_is_a_fault(ros, make_bench):
    pytest.importorskip("control_msgs.action")
    bench = make_bench(gripper="gripper_command")
    bench.add()
    bench.refuses("no action server at /hand/gripper_cmd")
    hand = Hand(bench, "gripper_command")
    bench.finger = lambda: 0.02 + random.uniform(-0.001, 0.001)
    bench.start()
    bench.goes_on(0.5)
    assert hand.goals == [pytest.approx(0.02, abs=0.002)]
    bench.finger, hand.response = lambda: 0.0, GoalResponse.REJECT
    assert "rejected a goal" in bench.reaches(State.FAULT).reason


@pytest.mark.parametrize("output", ["gripper_command", "parallel_gripper_command"])
def test_a_grip_on_a_yielding_object_holds_through_stop_home_start_and_a_new_task(ros, make_bench, output):
    bench = make_bench(gripper=output, poses={"home": {"a": 0, "finger": 0.04}})
    hand, bench.object_width, bench.finger = Hand(bench, output), 0.03, lambda: 0.0
    bench.add()
    bench.start()
    ros.until(lambda: hand.goals and hand.goals[-1] == 0)
    goals = list(hand.goals)
    bench.call(protocol.STOP)
    bench.falls_silent()
    bench.object_width = 0.01
    ros.until(lambda: bench.call(protocol.HOME).success)
    ros.until(lambda: bench.pose["a"] == pytest.approx(0))
    bench.start()
    bench.holds.publish(protocol.encode_hold(protocol.Hold(bench.answered.request.rollout, "new", is_fault=False)))
    bench.goes_on(0.2)
    assert hand.goals == goals and bench.pose["finger"] == 0


def test_a_franka_hand_that_would_let_go_is_refused(ros, make_bench):
    bench = make_bench(gripper="gripper_command")
    hand = Hand(bench, "gripper_command")
    hand.node.declare_parameter("default_grasp_epsilon.outer", 0.005)
    bench.add()
    bench.refuses("would let go of anything over 5 mm wide")
    hand.node.set_parameters([Parameter("default_grasp_epsilon.outer", value=0.08)])
    bench.start()


def test_a_goal_that_the_policy_had_waiting_is_not_sent_after_a_takeover(ros, make_bench, monkeypatch):
    pytest.importorskip("control_msgs.action")
    monkeypatch.setattr("moh_ros.control.gripper.TRAVEL", 1e9)  # The next goal waits for as long as this test needs.
    bench = make_bench(gripper="gripper_command")
    hand, commands = Hand(bench, "gripper_command"), ros.collect(JointState, protocol.COMMAND)
    leader = bench.arm.create_publisher(JointState, "moh/leader", 10)
    reading = JointState(name=["a", "b", "finger"], position=[0.0, 0.0, 0.04])
    bench.arm.create_timer(0.02, lambda: leader.publish(reading))
    bench.add()
    bench.finger, bench.object_width = lambda: 0.0, 0.02
    bench.start()
    ros.until(lambda: hand.goals)
    bench.finger = lambda: 0.04
    ros.until(lambda: commands[-1].position[2] == 0.04)
    assert bench.call(protocol.TAKE_OVER).success
    monkeypatch.undo()
    ros.says("moh_streamer", "finger stays as it is")
    ros.spin(1.0)
    assert len(hand.goals) == 1
    for opening in (0.0, 0.04):
        reading.position[2] = opening
        ros.until(lambda opening=opening: commands[-1].position[2] == opening)
        ros.spin(0.2)
    ros.until(lambda: hand.goals[-1] == 0.04)
