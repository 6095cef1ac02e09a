"""A robot's cameras and joint states, subscribed to and fed to an `Observer`."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image, JointState

from moh_ros.control.robot import Camera, Robot
from moh_ros.data.joints import stamp_ns
from moh_ros.data.observation import Observer
from moh_ros.resources import shipped
from moh_ros.ros.matching import MatchingSubscription
from moh_ros.ros.node import MohNode

TOLERATED_LOSS = 0.1


def image_type(camera: Camera) -> type:
    return CompressedImage if camera.compressed else Image


def loss_advice() -> str:
    return (
        f"start the camera's driver with FASTDDS_DEFAULT_PROFILES_FILE={shipped('config/fastdds.xml')} "
        "(up to Jazzy: FASTRTPS_DEFAULT_PROFILES_FILE), or between hosts use compressed images"
    )


class Arrivals:
    """The rate of an input, and the share of it that got lost, from the stamps of its last messages."""

    def __init__(self) -> None:
        self.stamps: deque[int] = deque(maxlen=100)
        self.last: Any = None

    def note(self, message: Any) -> None:
        self.last, stamp = message, stamp_ns(message) or time.time_ns()
        if self.stamps and stamp < self.stamps[-1]:
            self.stamps.clear()
        if not self.stamps or stamp != self.stamps[-1]:
            self.stamps.append(stamp)

    @property
    def rate_hz(self) -> float:
        return 1e9 / float(np.diff(self.stamps).mean()) if len(self.stamps) > 1 else 0.0

    @property
    def lost(self) -> float:
        if len(self.stamps) < 10:
            return 0.0
        gaps = np.diff(self.stamps)
        periods = np.maximum(1, np.round(gaps / np.quantile(gaps, 0.25)))  # Most gaps may be losses.
        return float(1 - len(gaps) / periods.sum())


class Inputs:
    def __init__(self, node: MohNode, robot: Robot, observer: Observer, on_frame: Callable[[], None]) -> None:
        self._robot, self._observer, self._on_frame = robot, observer, on_frame
        self.cameras = {name: Arrivals() for name in observer.cameras}
        self.joint_states = {topic: Arrivals() for topic in robot.joint_states}
        for name, camera in observer.cameras.items():
            MatchingSubscription(node, image_type(camera), camera.topic, partial(self._add_image, name))
        for topic in robot.joint_states:
            node.create_subscription(JointState, topic, partial(self._add_joints, topic), qos_profile_sensor_data)

    def _add_image(self, camera: str, message: Any) -> None:
        self._observer.add_image(camera, message, time.monotonic())
        self.cameras[camera].note(message)
        self._on_frame()

    def _add_joints(self, topic: str, message: JointState) -> None:
        self._observer.add_joints(message, time.monotonic(), self._robot.prefix(topic))
        self.joint_states[topic].note(message)
