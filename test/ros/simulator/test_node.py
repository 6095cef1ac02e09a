from xml.etree import ElementTree

import numpy as np
import pinocchio as pin
import pytest
from builtin_interfaces.msg import Duration
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray, String
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from moh_ros import protocol
from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError
from moh_ros.geometry.description import load_description
from moh_ros.ros.node import LATCHED
from moh_ros.ros.simulator.node import SimNode
from moh_ros.sim.kinematics import HOME, JOINTS


def test_it_runs_by_itself_and_obeys_either_controller(ros):
    ros.add(SimNode, parameters={"task": "pour_milk", "role": "teleop"})
    states, frames = ros.collect(JointState, "joint_states"), ros.collect(Image, "camera/wrist/image_raw")
    forward = ros.probe.create_publisher(Float64MultiArray, "arm_controller/commands", 1)
    trajectory = ros.probe.create_publisher(JointTrajectory, "arm_controller/joint_trajectory", 1)
    ros.until(lambda: states and frames and forward.get_subscription_count() and trajectory.get_subscription_count())
    assert tuple(states[0].name) == JOINTS and np.ptp(frames[0].data) > 100

    def reaches(joint1):
        ros.until(lambda: abs(states[-1].position[0] - joint1) < 0.005)

    forward.publish(Float64MultiArray(data=[0.3, *HOME[1:7]]))
    reaches(0.3)
    trajectory.publish(JointTrajectory(joint_names=JOINTS[:7]))
    ros.says("moh_sim", "the trajectory is empty")
    goal = JointTrajectoryPoint(positions=[*HOME[6:0:-1], -0.1], time_from_start=Duration(nanosec=4 * 10**8))
    trajectory.publish(JointTrajectory(joint_names=JOINTS[6::-1], points=[goal]))
    reaches(-0.1)
    assert not ros.call(protocol.SIM_SUCCEEDED).success
    assert ros.call(protocol.SIM_RESET).message == "1"


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"robot": "fr3"}, "simulated: true"),
        ({"video": "a.avi"}, r"valid: \.mp4"),
        ({"video": "old.mp4"}, "never overwritten"),
    ],
)
def test_what_it_cannot_do_is_refused(ros, tmp_path, monkeypatch, parameters, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.mp4").touch()
    with pytest.raises(MohError, match=message):
        ros.add(SimNode, parameters=parameters)


def test_each_link_of_its_urdf_is_on_tf(ros):
    from tf2_msgs.msg import TFMessage

    ros.add(SimNode, parameters={"task": "pour_milk", "role": "teleop"})
    urdfs, messages = ros.collect(String, "robot_description", LATCHED), ros.collect(TFMessage, "/tf")
    states = ros.collect(JointState, "joint_states")
    ros.until(lambda: urdfs and messages and states)
    links = {stamped.child_frame_id: stamped for stamped in messages[-1].transforms}
    assert {"world", *links} == {link.get("name") for link in ElementTree.fromstring(urdfs[0].data).iter("link")}
    hand, sim = links["hand"].transform, load_description(load_robot("sim"))
    pose = pin.XYZQUATToSE3(
        [*(getattr(hand.translation, a) for a in "xyz"), *(getattr(hand.rotation, a) for a in "xyzw")]
    )
    np.testing.assert_allclose(pose.homogeneous, sim.pose(np.array(states[-1].position), sim.frame("hand")), atol=0.01)
    assert links["hand"].header.frame_id == "world"
