from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from moh_ros.data import messages
from moh_ros.data.joints import InputError
from moh_ros.data.observation import Observer

RATE = 20
SCENE = cv2.resize(np.random.default_rng(0).integers(30, 220, (6, 8, 3), np.uint8), (160, 120))
BLACK = np.zeros_like(SCENE)


def noisy(picture, seed, sigma=2):
    return (picture + np.random.default_rng(seed).normal(0, sigma, picture.shape)).clip(0, 255).astype(np.uint8)


def with_ball(tick, background=SCENE):
    return cv2.circle(background.copy(), (20 + 3 * tick, 60), 8, (255, 0, 0), -1)


def jpeg(stamp, rgb):
    return SimpleNamespace(header=messages.image(stamp, rgb).header, format="jpeg", data=cv2.imencode(".jpg", rgb)[1])


@pytest.fixture(params=[messages.image, jpeg], ids=["raw", "jpeg"])
def watch(request, make_robot):
    """Plays four seconds of frames and of one joint's position. Gives the fault at each tick that has one."""

    def watch(picture_at, position_at=lambda _: 0, recorded=False, **camera):
        robot, faults = make_robot(camera=camera), {}
        observer = Observer(robot, ["top"], recorded)
        for tick in range(4 * RATE):
            now, stamp = tick / RATE, (tick + 1) * 10**9 // RATE
            observer.add_joints(messages.joint_state(stamp, ["a", "b", "grip"], [position_at(tick), 0, 0]), now)
            observer.add_image("top", request.param(stamp, picture_at(tick)), now)
            try:
                observer.observe(now)
            except InputError as error:
                faults[tick] = str(error)
        return faults

    return watch


def moving(tick):
    return max(tick - 40, 0) / RATE


@pytest.mark.parametrize(
    "picture_at",
    [
        lambda _: BLACK,
        lambda _: BLACK + 255,
        lambda _: BLACK + np.uint8([0, 135, 0]),
        lambda t: noisy(BLACK + 16, t, 5),
    ],
    ids=["black", "white", "empty yuv", "lens cap"],
)
def test_a_uniform_frame_is_never_observed_except_from_a_bag(watch, picture_at):
    assert len(watch(picture_at)) == 4 * RATE
    faults = watch(lambda tick: picture_at(tick) if 41 <= tick < 47 else noisy(SCENE, tick))
    assert set(range(41, 47)) <= set(faults) <= set(range(41, 52)) and "top shows one colour only" in faults[41]
    assert not watch(picture_at, moving, recorded=True)


def test_only_what_the_crop_keeps_is_judged(watch):
    assert watch(lambda _: with_ball(0, BLACK), crop={"x": 80, "y": 0, "width": 80, "height": 120})


def test_a_camera_that_loses_its_noise_is_frozen_with_the_arm_at_rest(watch):
    faults = watch(lambda tick: noisy(SCENE, 30 if 30 <= tick < 60 else tick), sees_arm=False)
    assert list(faults) == list(range(41, 60)) and "without its sensor's noise" in faults[41]


def test_a_camera_that_is_frozen_from_the_start_is_found_once_the_arm_moves(watch):
    faults = watch(lambda _: SCENE, moving)
    assert list(faults) == list(range(56, 80)) and "while the arm moved" in faults[56]
    assert not watch(lambda _: SCENE, moving, sees_arm=False)


@pytest.mark.parametrize(
    ("picture_at", "position_at"),
    [
        (lambda _: SCENE, lambda tick: 1e-3 * (tick % 2)),
        (lambda tick: noisy(SCENE, tick), moving),
        (lambda tick: noisy(SCENE, tick // 6), moving),
        (lambda tick: noisy(SCENE // 8, tick), moving),
        (lambda _: with_ball(0, BLACK + 200), lambda _: 0),
        (lambda tick: with_ball(min(tick, 40)), lambda _: 0),
        (lambda tick: np.roll(SCENE, min(tick, 40), 1), lambda tick: min(tick, 40) / 100),
        (lambda tick: np.roll(SCENE, max(tick - 48, 0), 1), lambda tick: 2 * moving(tick)),
    ],
    ids=["rendered", "arm out of view", "repeats", "dim", "plain table", "ball stops", "wrist stops", "late pictures"],
)
def test_a_working_camera_raises_no_alarm(watch, picture_at, position_at):
    assert not watch(picture_at, position_at)
