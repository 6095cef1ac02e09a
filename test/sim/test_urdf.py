import numpy as np

from moh_ros.control.robot import load_robot
from moh_ros.geometry.description import load_description
from moh_ros.geometry.urdf import read_text
from moh_ros.sim.urdf import arm_urdf


def test_the_shipped_urdf_is_the_one_derived_from_the_scene(world):
    assert read_text(load_robot("sim").description[0].urdf) == arm_urdf(world.model)


def test_the_description_puts_each_link_and_the_tool_where_mujoco_does(world):
    robot = load_robot("sim")
    description = load_description(robot)
    for joints in np.random.default_rng(0).uniform(robot.limit("min"), robot.limit("max"), (5, 8)):
        world.place_arm(joints)
        frames = {description.frame(link): world.data.body(link) for link in description.links}
        for frame, body in (frames | {description.tools[0]: world.data.site("grip")}).items():
            pose = description.pose(joints, frame)
            np.testing.assert_allclose(pose[:3], np.c_[body.xmat.reshape(3, 3), body.xpos], atol=1e-7)


def test_the_robot_files_obstacles_are_the_scenes(world):
    obstacles, table = load_robot("sim").obstacles, world.model.geom("table")
    np.testing.assert_allclose([obstacles["table"].xyz, obstacles["table"].box], [table.pos, 2 * table.size])
    np.testing.assert_allclose(obstacles["floor"].xyz, world.model.geom("floor").pos)
