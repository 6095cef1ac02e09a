import numpy as np
import pytest

from moh_ros.data import messages
from moh_ros.data.observation import Observer


def observer_after(robot, arrivals):
    """Frame n shows the grey level n, and the joints move at one unit a second."""
    observer = Observer(robot, ["top"], recorded=True, history=(0.2, 0.1))
    for number, now in enumerate(arrivals):
        stamp = round((1 + now) * 1e9)
        observer.add_joints(messages.joint_state(stamp, robot.joint_names, np.full(3, now), np.ones(3)), now)
        observer.add_image("top", messages.image(stamp, np.full((4, 4, 3), number % 256, np.uint8)), now)
    return observer


def seen(observation):
    return [(images["top"][0, 0, 0], joints[0, 0]) for images, joints in observation.earlier]


def test_earlier_steps_are_a_model_step_apart_despite_jitter(make_robot):
    observation = observer_after(make_robot(), [0.0, 0.1, 0.21, 0.32, 0.39]).observe(0.39)
    assert observation.images["top"][0, 0, 0] == 4
    np.testing.assert_allclose(seen(observation), [(2, 0.19), (3, 0.29)])


def test_a_fast_camera_skips_frames_and_a_slowed_arm_looks_further_back(make_robot):
    observer = observer_after(make_robot(), np.arange(301) / 30)
    np.testing.assert_allclose([joints for _, joints in seen(observer.observe(10.0))], [9.8, 9.9])
    slowed = observer.observe(10.0, speed=0.5)
    assert [frame for frame, _ in seen(slowed)] == [288 % 256, 294 % 256]
    assert slowed.earlier[0][1][1] == pytest.approx(2)
    assert len(observer._history._frames["top"]) < 20


def test_the_first_input_stands_in_for_the_steps_before_it(make_robot):
    assert seen(observer_after(make_robot(), [0.5]).observe(0.5)) == [(0, 0.5), (0, 0.5)]
