import json

import numpy as np
import pytest

from moh_ros.control.joint_space import JointUnits, robot_space
from moh_ros.control.robot import Robot, load_robot
from moh_ros.embodiment import Dimension, Embodiment
from moh_ros.errors import MohError
from moh_ros.resources import shipped

FILE = """\
name: bench
cameras:
  top: {topic: top/image_raw, rotate: 180}
masked_cameras: [spare]
groups:
  arm:
    controller: arm_controller
    output: forward_position
    joints:
      1: {min: -1.0, max: 1.0, velocity: 2.0, acceleration: 10.0, jerk: 1000.0}
      hand: {min: 0.0, max: 0.04, velocity: 0.001, acceleration: 1.0, jerk: 9.0,
             model_name: grip, sign: -1, scale: 25.0, offset: 1.0}
poses:
  home: {1: 0.5}
"""


@pytest.fixture
def load(tmp_path):
    def load(text=FILE, encoding="utf-8"):
        (tmp_path / "bench.yaml").write_bytes(text.encode(encoding))
        return load_robot(tmp_path / "bench.yaml")

    return load


@pytest.mark.parametrize("path", sorted(shipped("config/robots").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_files_survive_a_bag_and_fit_their_own_models(path):
    robot = load_robot(path.stem)
    assert Robot.parse(json.loads(robot.model_dump_json()), "bag") == robot
    assert robot_space(robot, robot.embodiment()).embodiment == robot.embodiment()
    assert robot.simulated == robot.name.startswith("sim")
    assert robot.simulated or "forward_position" not in {group.output for group in robot.groups.values()}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (FILE.replace("\n", "\r\n"), "utf-8-sig"),
        (FILE, "utf-16"),
        (FILE.replace("0.001", "1e-3").replace("1000.0", "1E3"), "utf-8"),
        (FILE.replace(".0,", ",").replace(".0}", "}"), "utf-8"),
    ],
    ids=["bom-crlf", "utf-16", "exponents", "integers"],
)
def test_files_as_people_save_them(load, text, encoding):
    assert load(text, encoding) == load()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rotate: 180", "rotation: 180", "cameras.top: unknown key 'rotation'; valid: topic, compressed, crop, rotate"),
        ("rotate: 180", "rotate: 45", "cameras.top.rotate: .*0, 90, 180 or 270"),
        ("forward_position", "position", "groups.arm.output: .*'joint_trajectory'"),
        ("forward_position", "gripper_command", "exactly one joint"),
        ("max: 1.0", "max: -2", "joints.1: min .* less than max"),
        ("velocity: 2.0", "velocity: true", "velocity: should be a number"),
        ("velocity: 2.0", "velocity: .nan", "velocity: .*finite"),
        ("velocity: 2.0", "velocity: 2,5", "unknown key 5"),
        (", jerk: 1000.0", "", "jerk: Field required"),
        ("hand:", "1:", "duplicate key"),
        ("model_name: grip", "model_name: 1", "model_name 1 is given twice"),
        ("[spare]", "[top]", "camera top is given twice"),
        ("{1: 0.5}", "{elbow: 0.5}", "poses.home: unknown joint 'elbow'; valid: 1, hand"),
        ("{1: 0.5}", "{1: 50}", "poses.home.1: 50 is out of range; valid: -1 to 1"),
        ("top/image_raw", "top camera", "no ROS name"),
        ("name: bench", "version: 2\nname: bench", "version: .* 1"),
        ("  arm:", "\tarm:", "line 6"),
        (FILE, "", "is empty"),
        (FILE, "- arm", "should be a mapping"),
        ("name: bench", "#" * 300_000, "KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_name_the_file_the_key_and_the_valid_values(load, old, new, message):
    with pytest.raises(MohError, match=f"(?s)bench.yaml: .*{message}"):
        load(FILE.replace(old, new))


def test_a_file_may_change_a_shipped_one(load):
    robot = load("base: fr3\ncameras: {wrist: null}\ngroups: {arm: {joints: {fr3_joint2: {velocity: 0.5}}}}")
    assert list(robot.cameras) == ["scene"] and robot.joint_names == load_robot("fr3").joint_names
    assert robot.joints["fr3_joint2"] == load_robot("fr3").joints["fr3_joint2"].model_copy(update={"velocity": 0.5})
    with pytest.raises(MohError, match="unknown base 'panda'; valid: aloha"):
        load("base: panda")


def test_an_unknown_robot_lists_the_shipped_ones():
    with pytest.raises(MohError, match=r"aloha, .*fr3, sim, .*so101, .*ur5e"):
        load_robot("panda")


def test_units_follow_the_models_order_and_offset_only_positions(load):
    units = JointUnits(
        load(), [Dimension(joint="grip"), Dimension(joint="1"), Dimension(joint="grip", quantity="velocity")]
    )
    assert units.joint_names == ("hand", "1", "hand")
    assert units.to_model(np.array([[0.3, 0.04], [9, 0.02]])) == pytest.approx([0, 0.3, -0.5])
    assert units.to_robot([[1, 0.3, -0.5]])[0] == pytest.approx([0, 0.3, 0.02])


@pytest.mark.parametrize(
    ("actions", "cameras", "message"),
    [
        ([("1", "position"), ("hand", "position")], ["top"], "'hand' is not one of robot bench; valid: 1, grip"),
        ([("1", "position")], ["top"], "no action for grip"),
        ([("1", "position"), ("1", "velocity"), ("grip", "position")], ["top"], "only one action"),
        ([("x", "cartesian"), ("grip", "position")], ["top"], "Cartesian"),
        ([("1", "velocity"), ("grip", "position")], ["spare", "tpo"], "needs camera tpo, but robot bench has top"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_by_name(load, actions, cameras, message):
    robot = load()
    dimensions = tuple(Dimension(joint=joint, quantity=quantity) for joint, quantity in actions)
    with pytest.raises(MohError, match=message):
        robot_space(robot, Embodiment.parse(dict(robot.embodiment()) | {"actions": dimensions}, "model"))
        robot.find_cameras(cameras)


def test_a_model_without_an_embodiment_never_drives(load):
    with pytest.raises(MohError, match="--action-space"):
        robot_space(load(), None)


def test_two_arms_of_one_make_keep_their_own_joint_names():
    robot = load_robot("aloha")
    assert [robot.prefix(topic) for topic in robot.joint_states] == ["left_", "right_"]
    assert robot.controller_joints(robot.groups["left_gripper"]) == ["gripper"]
    assert [robot.groups[name].command_topic for name in ("right_arm", "right_gripper")] == [
        "follower_right/commands/joint_group",
        "follower_right/commands/joint_single",
    ]


RAIL = "{min: 0, max: 0.5, velocity: 0.2, acceleration: 1, jerk: 100}"


def test_default_distances_follow_a_joints_type_also_over_a_base_and_through_a_bag(load):
    long_rail = RAIL.replace("0.5", "4, type: prismatic")
    joints = f"elbow_joint: {{min: 1.4, max: 1.7}}, lift: {RAIL}, rail: {long_rail}"
    robot = load(f"base: ur5e\ngroups: {{arm: {{joints: {{{joints}}}}}}}\nsafety: {{max_step: 0.8}}")
    for copy in robot, Robot.parse(json.loads(robot.model_dump_json()), "bag"):
        assert copy.distance("following_error") == pytest.approx([0.2] * 6 + [0.032, 0.064], abs=5e-4)
        assert copy.distance("range_tolerance") == pytest.approx([0.3] * 6 + [0.048, 0.095], abs=5e-4)
        assert np.array_equal(copy.distance("max_step"), [0.8] * 8)
