"""The simulated arm's links on /tf, as robot_state_publisher gives a real arm's, for RViz and Foxglove."""

from collections.abc import Callable

import numpy as np
import pinocchio as pin
from geometry_msgs.msg import TransformStamped
from std_msgs.msg import Header

from moh_ros.control.robot import load_robot
from moh_ros.geometry.description import load_description
from moh_ros.ros.node import MohNode
from moh_ros.sim.kinematics import JOINTS


def transform_publisher(node: MohNode) -> Callable[[Header, np.ndarray], None]:
    """A function that publishes the links at the (8,) joints, while anybody subscribes.

    It does nothing without tf2_msgs, which every ROS distribution has, and the wheels lack.
    """
    try:
        from tf2_msgs.msg import TFMessage
    except ModuleNotFoundError:
        return lambda header, joints: None
    publisher, description = node.create_publisher(TFMessage, "/tf", 10), load_description(load_robot("sim"))
    assert description is not None and description.joint_names == JOINTS
    frames = {link: description.frame(link) for link in description.links if link != description.root_link}

    def publish(header: Header, joints: np.ndarray) -> None:
        if not publisher.get_subscription_count():
            return
        message, header = TFMessage(), Header(stamp=header.stamp, frame_id=description.root_link)
        for link, frame in frames.items():
            message.transforms.append(stamped := TransformStamped(header=header, child_frame_id=link))
            place, turn = stamped.transform.translation, stamped.transform.rotation
            values = pin.SE3ToXYZQUAT(pin.SE3(description.pose(joints, frame))).tolist()
            place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w = values
        publisher.publish(message)

    return publish
