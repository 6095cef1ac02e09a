import numpy as np
import pytest
from builtin_interfaces.msg import Duration
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from moh_ros.errors import MohError
from moh_ros.sim.controller import SimController


def point(seconds, positions=(1.0, 2.0), **derivatives):
    return JointTrajectoryPoint(positions=positions, time_from_start=Duration(sec=seconds), **derivatives)


def trajectory(*points, names=("a", "b"), stamp=0):
    message = JointTrajectory(joint_names=names, points=points)
    message.header.stamp.sec = stamp
    return message


SECOND = 10**9


@pytest.fixture
def controller():
    return SimController(["a", "b"], np.zeros(2), 0, "jazzy")


def at(controller, seconds):
    return controller.update(round(seconds * SECOND), np.zeros(2))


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
    controller.follow(trajectory(point(2, [4.0, 4.0])), 100 * SECOND)
    at(controller, 100)
    with pytest.raises(MohError, match=reason):
        controller.follow(message, 100 * SECOND)
    assert at(controller, 101) == pytest.approx([2, 2])


@pytest.mark.parametrize(
    ("derivatives", "share"),
    [([], 0.25), (["velocities"], 0.15625), (["velocities", "accelerations"], 0.103515625)],
)
def test_the_spline_has_the_degree_that_the_points_allow(controller, derivatives, share):
    message = trajectory(point(4, **{name: [0.0, 0.0] for name in derivatives}), names=["b", "a"])
    controller.follow(message, 100 * SECOND)
    assert [*at(controller, 100), *at(controller, 101)] == pytest.approx([0, 0, 2 * share, share])
    assert at(controller, 200) == pytest.approx([2, 1])


def test_a_point_at_time_zero_is_jumped_to(controller):
    controller.follow(trajectory(point(0)), 100 * SECOND)
    assert at(controller, 100) == pytest.approx([1, 2])


def test_a_wrong_length_deactivates_the_controller(controller):
    with pytest.raises(MohError, match="deactivated"):
        controller.forward([1.0])
    controller.forward([1.0, 1.0])
    assert at(controller, 1) == pytest.approx([0, 0])


def replaced_100_times_a_second(distribution, rate, scaling=1.0, stamped=False):
    """The velocity in each cycle, when each message has the next point of a move at 1 rad/s, 50 ms on, and a stop."""
    controller, commands = SimController(["a"], np.zeros(1), SECOND // rate, distribution), []
    controller.scaling = scaling
    for cycle in range(rate):
        now = SECOND + cycle * SECOND // rate
        if not cycle % (rate // 100):
            ahead = [(0, 0.0, 1.0)] * stamped + [(50, 0.05, 1.0), (150, 0.1, 0.0)]
            message = JointTrajectory(joint_names=["a"])
            message.header.stamp.sec, message.header.stamp.nanosec = divmod(now * stamped, SECOND)
            for milliseconds, distance, velocity in ahead:
                message.points.append(point(0, [cycle / rate + distance], velocities=[velocity]))
                message.points[-1].time_from_start.nanosec = milliseconds * 10**6
            controller.follow(message, now)
        commands.append(controller.update(now, np.zeros(1))[0])
    return np.diff(commands)[-rate // 10 :] * rate


def test_jazzy_takes_a_double_step_at_each_unstamped_message():
    velocities = replaced_100_times_a_second("jazzy", 500)
    assert velocities.max() / np.median(velocities) == pytest.approx(2, rel=0.05)


def test_humble_stands_still_in_the_cycle_of_each_unstamped_message():
    assert not replaced_100_times_a_second("humble", 100).any()
    assert np.mean(replaced_100_times_a_second("humble", 500) == 0) == pytest.approx(0.2)


def test_each_message_undoes_the_speed_scaling():
    velocities = replaced_100_times_a_second("jazzy", 500, scaling=0.1, stamped=True)
    assert (np.median(velocities), velocities.mean()) == pytest.approx((0.1, 1))
