"""The shipped files against figures from their makers' sources."""

import numpy as np
import pytest

from moh_ros.control.joint_space import robot_space
from moh_ros.control.limiter import Limiter
from moh_ros.control.limits import Limits
from moh_ros.control.robot import load_robot

# libfranka's bound on a joint that moves toward an end: sqrt(GAIN * distance to that end) - OFFSET, less 0.001.
GAIN = np.array([12.0, 5.17, 7.0, 8.0, 34.0, 11.0, 34.0])
OFFSET = np.array([0.3, 0.2, 0.2, 0.3, 0.35, 0.35, 0.35])
LOWER = np.array([-2.7501, -1.7918, -2.9065, -3.0481, -2.8101, 0.54092, -3.0196])
UPPER = np.array([2.7501, 1.7918, 2.9065, -0.1458, 2.8101, 4.5205, 3.0196])
OVERSHOOT = 0.015  # Radians by which an arm under effort control may be ahead of its command.


def franka_bound(distance):
    return np.minimum(2.62, np.sqrt(GAIN * (distance - OVERSHOOT)) - OFFSET) - 0.001


def test_every_fr3_state_that_can_stop_in_range_is_under_frankas_velocity_bound():
    limits = Limits(load_robot("fr3"))
    velocity = np.linspace(0, 1, 1001)[:, None] * limits.velocity[:7]
    braking = velocity**2 / (2 * limits.acceleration[:7])
    for margin in UPPER - limits.upper[:7], limits.lower[:7] - LOWER:
        assert (velocity < franka_bound(margin + braking)).all()


def test_the_limiter_takes_an_fr3_from_end_to_end_under_frankas_velocity_bound():
    limits = Limits(load_robot("fr3"))
    limiter = Limiter(limits, 0.01, limits.lower)
    for target, end in (limits.upper, UPPER), (limits.lower, LOWER):
        for _ in range(500):
            before = limiter.state.position
            position = np.array(limiter.follow(target).position)
            assert (np.abs(position - before)[:7] * 100 < franka_bound(np.abs(end - position[:7]))).all()
        assert position == pytest.approx(target)


@pytest.mark.parametrize(
    ("name", "pose"),
    [
        ("aloha", [0, -2.05, 1.7, 0, -2.0, 0] * 2),  # The driver's sleep_positions.
        ("so101", np.radians([0, -101, 97, 75, 0])),  # Folded.
        ("fr3", LOWER),
        ("fr3", UPPER),
    ],
)
def test_an_arm_at_rest_is_close_enough_to_its_range_to_move_back_in(name, pose):
    robot = load_robot(name)
    arm = ~robot.grippers
    outside = np.abs(pose - np.clip(pose, robot.limit("min")[arm], robot.limit("max")[arm]))
    assert outside.any() and (outside < robot.distance("range_tolerance")[arm]).all()


@pytest.mark.parametrize(
    ("base", "variant", "ends", "seen"),
    [
        ("aloha", "aloha", [0.6197, 1.6214], [0, 1]),
        ("aloha", "aloha_ros2_control", [0.044, 0.0579], [0, 1]),
        ("so101", "so101_one_controller", [-0.1745, 1.7453], [0, 100]),
        ("so101", "so101_lerobot_bridge", [0, np.pi], [0, 100]),
    ],
)
def test_a_model_fits_every_setup_of_its_arm_and_sees_the_same_gripper(base, variant, ends, seen):
    robot, embodiment = load_robot(variant), load_robot(base).embodiment()
    assert robot.embodiment() == embodiment and np.array_equal(robot.grippers, load_robot(base).grippers)
    joints = np.tile(np.array(ends)[:, None, None], (1, 2, len(robot.joints)))
    assert robot_space(robot, embodiment).state(joints)[:, -1] == pytest.approx(seen, abs=1e-3 * seen[1])
