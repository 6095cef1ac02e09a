import numpy as np
import pytest

from moh_ros.control.joint_space import robot_space
from moh_ros.data import messages
from moh_ros.data.joints import InputError
from moh_ros.data.observation import Observer

PICTURE = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)


def observer_of(robot, cameras=("top",)):
    observer = Observer(robot, cameras)
    observer.add_joints(messages.joint_state(7, ["grip", "b", "a"], [3, 2, 1], [0.3, 0.2, 0.1]), 0.0)
    return observer


def test_inputs_come_in_the_models_order_and_units_cropped_and_turned(make_robot):
    camera = {"crop": {"x": 1, "y": 2, "width": 3, "height": 2}, "rotate": 90}
    robot = make_robot(camera=camera, masked_cameras=["side"], training={"state_velocities": True})
    observer = observer_of(robot, ["top", "side"])
    observer.add_image("top", messages.image(5, PICTURE), 0.0)
    observation = observer.observe(0.1)
    space = robot_space(robot, robot.embodiment())
    assert space.state(observation.joints) == pytest.approx([1, -3, 3, 0.1, -0.4, 0.3])
    assert space.state(observer.observe(0.1, speed=0.5).joints) == pytest.approx([1, -3, 3, 0.2, -0.8, 0.6])
    assert observation.stamps == {"top": 5, "joint_states": 7}
    [image] = observation.images.values()
    assert image.shape == (3, 2, 3)
    assert (image[0, -1] == PICTURE[2, 1]).all()  # Turning clockwise takes the top left corner to the top right.


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ([], "camera top has never been received"),
        ([(1, PICTURE, -1.0)], "camera top has been silent for 1.00 s"),
        ([(1, PICTURE, -1.0), (1, PICTURE, 0.0)], "camera top has repeated one stamp"),
        ([(1, PICTURE[:0], 0.0)], "camera top sent an empty image"),
        ([(1, PICTURE[:2], 0.0)], "camera top: the crop .* outside the 6x2 image"),
    ],
)
def test_a_bad_camera_is_named(make_robot, frames, words):
    observer = observer_of(make_robot(camera={"crop": {"x": 0, "y": 0, "width": 3, "height": 3}}))
    for stamp, rgb, now in frames:
        observer.add_image("top", messages.image(stamp, rgb), now)
    with pytest.raises(InputError, match=words):
        observer.observe(0.0)


@pytest.mark.parametrize(
    ("stamp_of", "fault"),
    [
        (
            lambda tick: tick - max(0, tick - 110) / 2,
            "camera top has fallen 1.45 s behind the stamps of the joint states",
        ),
        (lambda tick: tick if tick <= 110 else 5, "camera top has repeated one stamp for 2.89 s"),
        (lambda tick: tick - 90 * (200 < tick < 380), None),
        (lambda tick: 0, None),
    ],
    ids=["backlog", "stuck", "caught up", "unstamped"],
)
def test_frames_that_keep_coming_are_stale_once_their_stamps_fall_behind(make_robot, stamp_of, fault):
    assert fault_after(observer_of(make_robot()), stamp_of) == fault


@pytest.mark.parametrize(
    ("stamp_of", "words"),
    [
        (lambda tick: tick - 90, "0.90 s behind"),
        (lambda tick: tick + 90, "0.90 s ahead"),
        (lambda tick: tick / 1e6, "behind"),
    ],
)
def test_stamps_that_never_agreed_with_the_joints_need_a_declared_clock_except_in_a_bag(make_robot, stamp_of, words):
    robot = make_robot()
    fault = fault_after(observer_of(robot), stamp_of)
    assert words in fault and "own_clock" in fault
    assert fault_after(observer_of(make_robot(camera={"own_clock": True})), stamp_of) is None
    assert fault_after(Observer(robot, ["top"], recorded=True), stamp_of) is None


def test_an_old_frame_that_comes_before_the_first_joint_state_is_not_observed(make_robot):
    robot = make_robot()
    observer = Observer(robot, ["top"])
    observer.add_image("top", messages.image(10**9, PICTURE), 0.0)
    observer.add_joints(messages.joint_state(3 * 10**9, ["grip", "b", "a"], [3, 2, 1]), 0.01)
    with pytest.raises(InputError, match=r"2\.00 s behind"):
        observer.observe(0.01)


def fault_after(observer, stamp_of):
    for tick in range(100, 400):
        observer.add_joints(messages.joint_state(tick * 10**7, ["grip", "b", "a"], [3, 2, 1]), tick / 100)
        observer.add_image("top", messages.image(round(stamp_of(tick) * 10**7), PICTURE), tick / 100)
    return observer.fault(3.99)
