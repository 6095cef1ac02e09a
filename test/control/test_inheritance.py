import pytest

from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError


@pytest.fixture
def load(tmp_path):
    def load(base, lines):
        (tmp_path / "lab.yaml").write_text(f"base: {base}\n{lines}\n")
        return load_robot(tmp_path / "lab.yaml")

    return load


def joint(group, name, keys):
    return f"groups: {{{group}: {{joints: {{{name}: {{{keys}}}}}}}}}"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (joint("arm", "fr3_joint1", "velocity:0.2"), "groups.arm.joints.fr3_joint1: unknown key 'velocity:0.2'.* min"),
        (joint("arm", "fr3_joint1", "sign -1"), "groups.arm.joints.fr3_joint1: unknown key 'sign -1'"),
        (joint("arm", "fr3_joint1", "offset: 1,57"), "groups.arm.joints.fr3_joint1: unknown key '57'"),
        (joint("arm", "fr3_joint1", "max: wide"), "groups.arm.joints.fr3_joint1.max: .*number"),
        (joint("arm", "fr3_jiont1", "velocity: 0.2"), "groups.arm.joints.fr3_jiont1.min: Field required"),
        ("safety: {max_step:0.1}", "safety: unknown key 'max_step:0.1'"),
        ("safety:\n  max_step:0.1", "safety: should be a mapping"),
        ("saftey:", "unknown key 'saftey'"),
        ("cameras: {wirst: null}", "cameras: unknown key 'wirst'; valid: scene, wrist"),
        ("cameras: {wrist: {crop: {x:0, y: 0, width: 9, height: 9}}}", "cameras.wrist.crop: unknown key 'x:0'"),
        ("poses: {home: {fr3_joint1:0.5}}", "poses.home: unknown key 'fr3_joint1:0.5'"),
        ("poses: {ready: {fr3_joint1: 0,5}}", "poses.ready.5"),
        ("cameras: {wirst: {topic: hand}}", "cameras: 'wirst' looks like a mistyped 'wrist'"),
        ("poses: {Home: {fr3_joint1: 1}}", "poses: 'Home' looks like a mistyped 'home'"),
        ("poses: {hom: {fr3_joint1: 1}}", "poses: 'hom' looks like a mistyped 'home'"),
        ("poses: [home]", "poses: "),
        ("groups: {arm: {joints: {fr3_joint1: 5}}}", "groups.arm.joints.fr3_joint1: should be a mapping"),
        ("poses: {home: {fr3_joint2: 1.9}}", "poses.home.fr3_joint2: 1.9 is out of range; valid: -1.5 to 1.5"),
        (joint("arm", "fr3_joint2", "max: 1") + "\nposes: {home: {fr3_joint2: 1.2}}", "poses.home.fr3_joint2: 1.2"),
    ],
)
def test_a_typing_error_over_a_base_is_refused_by_name(load, lines, message):
    with pytest.raises(MohError, match=f"lab.yaml: {message}"):
        load("fr3", lines)


def test_cameras_and_poses_may_be_added(load):
    robot = load("fr3", "cameras: {wrist2: {topic: hand}}\nposes: {home: {}, Home: {fr3_joint1: 1}}")
    assert list(robot.cameras) == ["scene", "wrist", "wrist2"]
    assert robot.poses == load_robot("fr3").poses | {"Home": {"fr3_joint1": 1}}


def test_null_may_name_any_real_key(load):
    lines = "cameras: {wrist: {crop: null}}\nsafety: {max_step: null}\nposes: {home: {fr3_finger_joint1: null}}"
    assert load("fr3", lines) == load_robot("fr3")


@pytest.mark.parametrize(
    ("base", "lines", "name", "ends"),
    [
        ("fr3", "poses: {stow: {fr3_joint4: -3.0}}", "fr3_joint4", (-3.0, -0.32)),
        ("fr3", joint("arm", "fr3_joint2", "min: 1.6") + "\nposes: null", "fr3_joint2", (1.6, 1.7837)),
        ("so101", "poses: {home: {elbow_flex: -1.745}}", "elbow_flex", (-1.745, 1.69)),
        ("so101", joint("gripper", "gripper", "max: 1.5"), "gripper", (-0.174, 1.5)),
        ("so101", joint("gripper", "jaw", "min: 0, max: 1, velocity: 1, acceleration: 1, jerk: 1"), "jaw", (0, 1)),
        ("aloha", "poses: {home: {left_left_finger: 0.021}}", "left_left_finger", (0.021, 0.057)),
        ("aloha", joint("right_gripper", "right_left_finger", "max: 0.05"), "right_left_finger", (0.044, 0.05)),
        ("aloha", "groups: {left_arm: {output: forward_position}, right_gripper: null}", "left_elbow", (-1.762, 1.605)),
    ],
)
def test_a_file_for_the_first_releases_base_opens_with_all_that_it_says(load, base, lines, name, ends):
    found = load(base, lines).joints[name]
    assert (found.min, found.max) == ends
