import numpy as np
import pytest
from builtin_interfaces.msg import Duration
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from moh_ros import protocol
from moh_ros.errors import MohError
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
