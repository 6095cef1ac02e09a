"""Descriptions as they come: other joints than the robot file's, meshes in packages, and mistakes."""

import json

import numpy as np
import pytest

from moh_ros.control.guard import load_guard
from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError
from moh_ros.geometry.description import load_description

LIMITS = {"min": -7, "max": 7, "velocity": 1, "acceleration": 5, "jerk": 500}
MESH = "package://arm_description/tip.obj"
TETRAHEDRON = "v 0 0 0\nv 0.1 0 0\nv 0 0.1 0\nv 0 0 0.1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
URDF = f"""<?xml version="1.0" encoding="UTF-8"?>
<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <link name="base"/><link name="finger"/><link name="thumb"/>
  <link name="upper"><visual><geometry><mesh filename="package://absent/look.dae"/></geometry></visual></link>
  <link name="lower"><collision><geometry><mesh filename="{MESH}"/></geometry></collision></link>
  <joint name="pan" type="continuous"><parent link="base"/><child link="upper"/><axis xyz="0 0 1"/></joint>
  <joint name="lift" type="revolute"><parent link="upper"/><child link="lower"/><origin xyz="1 0 .5"/>
    <axis xyz="0 1 0"/><limit lower="-1" upper="1" effort="1" velocity="2"/></joint>
  <joint name="slide" type="prismatic"><parent link="lower"/><child link="finger"/>
    <axis xyz="0 1 0"/><limit lower=".01" upper=".04" effort="1" velocity="2"/></joint>
  <joint name="mirror" type="prismatic"><parent link="lower"/><child link="thumb"/><axis xyz="0 1 0"/>
    <limit lower="-1" upper="1" effort="1" velocity="2"/><mimic joint="slide" multiplier="-2" offset=".1"/></joint>
  <ros2_control name="arm" type="system"><joint name="pan"><command_interface name="position"/></joint></ros2_control>
</robot>"""


@pytest.fixture
def make_robot(tmp_path):
    package = tmp_path / "arm_description"
    package.mkdir()
    (package / "tip.obj").write_text(TETRAHEDRON)

    def make(joints=("lift", "pan"), urdf=URDF, **keys):
        (package / "arm.urdf").write_text(urdf, "utf-8-sig", newline="\r\n")
        group = {"controller": "arm", "output": "forward_position", "joints": dict.fromkeys(joints, LIMITS)}
        data = {"name": "arm", "cameras": {"top": {"topic": "top"}}, "groups": {"arm": group}}
        (tmp_path / "arm.yaml").write_text(json.dumps(data | {"description": "arm_description/arm.urdf"} | keys))
        return load_robot(tmp_path / "arm.yaml")

    return make


def position(description, joints, link):
    return description.pose(np.array(joints), description.frame(link))[:3, 3]


def test_joints_are_taken_by_name_and_a_continuous_one_turns_on(make_robot):
    description = load_description(make_robot(tool={"frame": "lower", "xyz": [0.5, 0, 0]}))
    joints, [tool] = np.array([np.pi / 2, 2.5 * np.pi]), description.tools
    assert description.pose(joints, tool)[:3, 3] == pytest.approx([0, 1, 0])
    assert pytest.approx(np.array([[0, -0.5, 0], [-1, 0, 0]])) == description.jacobian(joints, tool)[:3].T


@pytest.mark.parametrize(
    ("joints", "source", "opening"),
    [([0, 0, 0.03], {}, 0.03), ([0, 0], {}, 0.01), ([0, 0], {"fixed": {"slide": 0.04}}, 0.04)],
)
def test_a_mimic_joint_follows_a_listed_or_a_held_one(make_robot, joints, source, opening):
    robot = make_robot(
        ["lift", "pan", "slide"][: len(joints)], description={"urdf": "arm_description/arm.urdf"} | source
    )
    description = load_description(robot)
    assert [position(description, joints, link)[1] for link in ("finger", "thumb")] == pytest.approx(
        [opening, 0.1 - 2 * opening]
    )


def test_a_published_urdf_finds_its_meshes_in_the_ros_environment(make_robot, tmp_path, monkeypatch):
    robot = make_robot(description={}, obstacles={"table": {"plane": [0, 0, 2], "xyz": [0, 0, 0.45]}})
    assert load_guard(robot) is None
    with pytest.raises(MohError, match=f"needs the mesh {MESH}.*ROS_PACKAGE_PATH.*guard: false"):
        load_guard(robot, {"robot_description": URDF})
    (tmp_path / "prefix").mkdir()
    (tmp_path / "prefix" / "share").symlink_to(tmp_path)
    monkeypatch.setenv("AMENT_PREFIX_PATH", f"/absent:{tmp_path / 'prefix'}")
    guard = load_guard(robot, {"robot_description": URDF})
    assert guard.too_close(np.zeros(2)) == [] and guard.too_close(np.array([1.0, 0])) == [("lower", "table")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"joints": ["lift", "waist"]}, "has no joint waist; it has pan, lift"),
        ({"joints": ["lift"]}, "pan carries the arm"),
        ({"urdf": URDF.replace("</robot>", "<xacro:arm/></robot>")}, "is a xacro"),
        ({"urdf": URDF[:300]}, "is not XML"),
        ({"urdf": URDF.replace("collision", "visual")}, "has no <collision>"),
        ({"urdf": URDF.replace("tip.obj", "arm.urdf")}, "a collision mesh cannot be used"),
        ({"urdf": URDF.replace('"1 0 .5"', '"1,0,.5"')}, "is no valid URDF"),
        ({"description": "absent.urdf"}, "cannot read .*absent.urdf"),
        ({"description": ["arm_description/arm.urdf"] * 2}, "give each its own prefix"),
        ({"description": {"urdf": "arm_description/arm.urdf", "ignore": [["lower", "tabel"]]}}, "link 'tabel'"),
        (
            {"obstacles": {"table": {"plane": [0, 0, 1], "frame": "bsae"}}},
            "table.frame: .* no link 'bsae'; valid: base",
        ),
        ({"obstacles": {"table": {"plane": [0, 0, 1], "frame": "lower"}}}, "a frame that stands still"),
        ({"obstacles": {"table": {"xyz": [0, 0, 1]}}}, "obstacles.table: give either"),
    ],
)
def test_a_description_that_cannot_be_used_says_why(make_robot, change, message):
    with pytest.raises(MohError, match=message):
        load_guard(make_robot(**change))


def test_the_guard_needs_no_tool_and_can_be_turned_off(make_robot):
    assert load_guard(make_robot(tool="hand"))
    with pytest.raises(MohError, match=r"tool: .* has no link 'hand'"):
        load_description(make_robot(tool="hand"))
    assert load_guard(make_robot(urdf="", safety={"guard": False})) is None
