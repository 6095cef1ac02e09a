import pytest

from moh_ros.policy.cameras import order_cameras

BASE = "base_0_rgb left_wrist_0_rgb right_wrist_0_rgb"


@pytest.mark.parametrize(
    ("slots", "cameras", "ordered"),
    [
        (BASE, "wrist front", "front wrist"),
        (BASE, "gripper laptop", "laptop gripper"),
        (BASE, "handeye phone", "phone handeye"),
        (BASE, "front side wrist", "front wrist side"),
        (BASE, "cam_right_wrist cam_left_wrist cam_low cam_high", "cam_low cam_left_wrist cam_right_wrist cam_high"),
        (BASE, "right left top", "top left right"),
        (BASE, "wristR wristL Overhead", "Overhead wristL wristR"),
        (BASE, "c b a", "c b a"),
        ("scene wrist", "robot0_eye_in_hand agentview", "agentview robot0_eye_in_hand"),
        ("scene wrist", "wrist_image_left exterior_image_1_left", "exterior_image_1_left wrist_image_left"),
        ("scene wrist", "wrist scene extra", "scene wrist extra"),
        ("top front", "front_cam top_cam", "top_cam front_cam"),
        ("wrist top", "front side", "front side"),
    ],
)
def test_cameras_take_the_slots_of_their_kind(slots, cameras, ordered):
    assert order_cameras(slots.split(), cameras.split()) == tuple(ordered.split())
