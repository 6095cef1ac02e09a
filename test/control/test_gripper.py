import numpy as np
import pytest

from moh_ros.control.gripper import GripperGoals
from moh_ros.control.robot import Joint


def goals_for(commands, measured=1.0, duration=0.0):
    """The (time, goal) pairs for commands at 100 Hz, to a gripper whose goals last `duration` seconds."""
    gripper, sent = GripperGoals(Joint(min=0, max=1, velocity=10, acceleration=100, jerk=1e4)), []
    for tick, command in enumerate(commands):
        now = tick / 100
        gripper.finished |= bool(sent) and now - sent[-1][0] >= duration
        if (goal := gripper.update(command, measured, now)) is not None:
            sent.append((now, goal))
    return sent


def test_a_quick_ramp_is_one_goal_that_shuts_fully():
    assert [goal for _, goal in goals_for(np.interp(np.arange(100), [10, 20], [1, 0.02]))] == [0]


def test_a_slow_ramp_ends_shut():
    sent = goals_for(np.interp(np.arange(400), [0, 200], [1, 0]))
    assert sent[-1][1] == 0 and len(sent) <= 10


def test_a_gripper_that_is_in_place_gets_no_goal():
    assert goals_for(np.full(100, 0.99), measured=0.97) == []


@pytest.mark.parametrize(("centre", "amplitude"), [(0.5, 0.02), (0.5, 0.1), (0.05, 0.04), (0.95, 0.04)])
def test_dither_gives_few_goals(centre, amplitude):
    commands = np.repeat(centre + np.random.default_rng(0).uniform(-amplitude, amplitude, 200), 5)
    assert len(goals_for(commands, measured=0.7)) <= 3


def test_flapping_is_paced():
    times = [time for time, _ in goals_for(np.repeat(np.arange(200) % 2, 5).astype(float))]
    assert np.diff(times).min() >= 0.5 - 1e-9


def test_a_goal_that_never_ends_delays_the_next_by_a_second():
    sent = goals_for([0.0] * 20 + [1.0] * 200, duration=np.inf)
    assert [goal for _, goal in sent] == [0, 1]
    assert sent[1][0] - sent[0][0] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("grasps_once", "expected"), [(False, [0.3, 0, 0.4, 1]), (True, [0.3, 1])])
def test_a_hand_that_grasps_once_gets_no_second_goal_inside_its_object(grasps_once, expected):
    gripper, sent = GripperGoals(Joint(min=0, max=1, velocity=10, acceleration=100, jerk=1e4)), []
    gripper.grasps_once = grasps_once
    for tick, command in enumerate(np.repeat([1, 0.3, 0, 0.4, 1], 150)):
        if (goal := gripper.update(command, 0.5 if sent else 1.0, tick / 100)) is not None:
            sent.append(goal)
    assert sent == expected
