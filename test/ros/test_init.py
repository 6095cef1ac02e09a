import json

import numpy as np
import pytest
from rclpy.node import Node
from std_msgs.msg import String

from moh_ros.control.draft import FoundController, FoundRobot, draft_robot
from moh_ros.control.robot import Robot, load_robot
from moh_ros.geometry.urdf import read_text
from moh_ros.ros.description_feed import DescriptionFeed
from moh_ros.ros.description_findings import examine_description
from moh_ros.ros.node import LATCHED

SIM = load_robot("sim")
URDF = read_text(SIM.description[0].urdf)


def test_the_simulator_is_drafted(ros, tmp_path):
    ros.spawn("moh_sim", {"role": "teleop", "task": "pour_milk"})
    ros.says("moh_sim", "teleoperation")
    process = ros.run("-m", "moh_ros", "init", "--out", "lab.yaml", "--seconds", 4)
    ros.until(lambda: process.poll() is not None)
    assert process.returncode == 0, process.output()
    robot = load_robot(tmp_path / "lab.yaml")
    assert robot.simulated and robot.cameras == SIM.cameras and robot.joint_names == SIM.joint_names
    assert [group.command_topic for group in robot.groups.values()] == [g.command_topic for g in SIM.groups.values()]
    assert (robot.grippers == SIM.grippers).all() and (robot.limit("velocity") <= SIM.limit("velocity")).all()
    assert robot.limit("min") == pytest.approx(SIM.limit("min")) and robot.limit("max") == pytest.approx(
        SIM.limit("max")
    )


def test_a_draft_takes_the_active_controller_the_drivers_own_states_and_colour_cameras(tmp_path):
    arm, home = list(SIM.joint_names[:7]), SIM.poses["home"]
    found = FoundRobot(
        "/robot_description",
        URDF,
        {
            "/joint_states": home,
            "/arm/joint_states": {j: home[j] for j in arm},
            "/hand/joint_states": {"gripper": 0.041},
        },
        [
            FoundController("/hand", "gripper_command", "/hand/gripper_action", ["gripper"], True),
            FoundController("/idle", "joint_trajectory", "/idle/joint_trajectory", arm, False),
            FoundController("/busy", "forward_position", "/busy/commands", arm, True),
        ],
        ["/camera/top/color/image_raw", "/camera/top/depth/image_rect_raw"],
        ["/camera/top/color/image_raw/compressed", "/wrist/image_raw/compressed"],
    )
    (tmp_path / "lab.yaml").write_text(draft_robot(found, "lab"))
    robot = load_robot(tmp_path / "lab.yaml")
    assert [group.command_topic for group in robot.groups.values()] == ["busy/commands", "hand/gripper_action"]
    assert set(robot.joint_states) == {"arm/joint_states", "hand/joint_states"}
    assert {name: camera.compressed for name, camera in robot.cameras.items()} == {"top": False, "wrist": True}


def test_the_doctor_compares_the_robot_file_with_the_published_urdf(ros):
    data = json.loads(SIM.model_dump_json()) | {"description": {}}
    data["groups"]["arm"]["joints"]["joint4"]["max"] = 0.5
    data["obstacles"]["shelf"] = {"box": [0.3, 0.3, 0.01], "xyz": [0.45, 0, 0.3]}
    robot = Robot.parse(data, "test")
    feed = DescriptionFeed(ros.add(Node, "doctor"), robot)

    def findings():
        return [f"{found.level}: {found.text}" for found in examine_description(robot, feed, np.full(8, np.nan))]

    assert findings() == ["warning: no URDF has come on /robot_description, so the arm has no collision guard"]
    ros.probe.create_publisher(String, "robot_description", LATCHED).publish(String(data=URDF))
    ros.until(lambda: not feed.silent)
    assert "error: joint4 goes from -3.0718 to 0.5, but in the URDF from -3.0718 to -0.0698" in findings()
    assert any(text.startswith("warning: these meet in pose home") and "and shelf" in text for text in findings())
