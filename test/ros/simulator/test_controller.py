import numpy as np
import pytest
from builtin_interfaces.msg import Duration
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from moh_ros.errors import MohError
from moh_ros.ros.simulator.controller import SimController


def point(seconds, positions=(1.0, 2.0), **derivatives):
    return JointTrajectoryPoint(positions=positions, time_from_start=Duration(sec=seconds), **derivatives)


def trajectory(*points, names=("a", "b"), stamp=0):
    message = JointTrajectory(joint_names=names, points=points)
    message.header.stamp.sec = stamp
    return message


@pytest.fixture
def controller():
    return SimController(["a", "b"], np.zeros(2))


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (trajectory(), "empty"),
        (trajectory(point(1, [1.0]), names=["a"]), "not the controller's"),
        (trajectory(point(1), point(1)), "do not rise"),
        (trajectory(point(1), stamp=50), "in the past"),
        (trajectory(point(1, velocities=[0.0, 0.1])), "not at rest"),
        (trajectory(point(1, velocities=[0.0])), "one value for each"),
        (trajectory(point(1, effort=[0.0, 0.0])), "efforts"),
    ],
)
def test_a_rejected_trajectory_leaves_the_one_under_way(controller, message, reason):
    controller.follow(trajectory(point(2, [4.0, 4.0])), now=100)
    with pytest.raises(MohError, match=reason):
        controller.follow(message, now=100.5)
    assert controller.sample(101)[0] == pytest.approx([2, 2])


@pytest.mark.parametrize(
    ("derivatives", "share"),
    [([], 0.25), (["velocities"], 0.15625), (["velocities", "accelerations"], 0.103515625)],
)
def test_the_spline_has_the_degree_that_the_points_allow(controller, derivatives, share):
    controller.follow(trajectory(point(4, **{name: [0.0, 0.0] for name in derivatives}), names=["b", "a"]), now=100)
    assert controller.sample(101)[0] == pytest.approx([2 * share, share])
    assert controller.sample(200) == pytest.approx(np.array([[2, 1], [0, 0], [0, 0]]))


def test_a_point_at_time_zero_is_jumped_to(controller):
    controller.follow(trajectory(point(0)), now=100)
    assert controller.sample(100)[0] == pytest.approx([1, 2])


def test_a_wrong_length_deactivates_the_controller(controller):
    with pytest.raises(MohError, match="deactivated"):
        controller.forward([1.0])
    controller.forward([1.0, 1.0])
    assert controller.sample(1)[0] == pytest.approx([0, 0])
