"""A robot's cameras and joint states, subscribed to and fed to an `Observer`."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sensor_msgs.msg import CompressedImage, Image

from moh_ros.control.robot import Camera, Robot
from moh_ros.data.joints import stamp_ns
from moh_ros.data.observation import Observer
from moh_ros.resources import shipped
from moh_ros.ros.adaptive_qos import AdaptiveQosSubscription
from moh_ros.ros.joint_feed import JointFeed
from moh_ros.ros.node import MohNode

TOLERATED_LOSS = 0.1
RATE_WINDOW_NS = 2 * 10**9
NEIGHBOURS = 6  # The gaps on each side of one that tell the period there.


def image_type(camera: Camera) -> type:
    return CompressedImage if camera.compressed else Image


def loss_advice() -> str:
    return (
        f"start the camera's driver with FASTDDS_DEFAULT_PROFILES_FILE={shipped('config/fastdds.xml')} "
        "(up to Jazzy: FASTRTPS_DEFAULT_PROFILES_FILE), or between hosts use compressed images"
    )


class TopicStatistics:
    """The rate of an input, and the share of it that got lost, from the stamps of its last messages."""

    def __init__(self) -> None:
        self.stamps: deque[int] = deque(maxlen=100)
        self.last: Any = None

    def add(self, message: Any) -> None:
        self.last, stamp = message, stamp_ns(message) or time.time_ns()
        if self.stamps and stamp < self.stamps[-1]:
            self.stamps.clear()
        if not self.stamps or stamp != self.stamps[-1]:
            self.stamps.append(stamp)

    @property
    def rate_hz(self) -> float:
        """Over the last two seconds of stamps, and the gap that reaches into them."""
        if len(self.stamps) < 2:
            return 0.0
        recent = np.array(self.stamps)[1:] > self.stamps[-1] - RATE_WINDOW_NS
        return 1e9 / float(np.diff(self.stamps)[recent].mean())

    @property
    def lost(self) -> float:
        """A long gap is a loss if there are short ones both before and after it. Otherwise the rate has changed."""
        gaps = np.diff(self.stamps)
        if len(gaps) <= 2 * NEIGHBOURS:
            return 0.0
        short = np.quantile(sliding_window_view(gaps, NEIGHBOURS + 1), 0.25, axis=1)  # Most gaps may be losses.
        period = np.maximum(short[:-NEIGHBOURS], short[NEIGHBOURS:])
        periods = np.maximum(1, np.round(gaps[NEIGHBOURS:-NEIGHBOURS] / period))
        return float(1 - len(periods) / periods.sum())


class SensorSubscriptions:
    """Frames go to the observer as they come, and joint states at each frame and each `refresh`."""

    def __init__(self, node: MohNode, robot: Robot, observer: Observer, on_frame: Callable[[], None]) -> None:
        self._node, self._observer, self._on_frame = node, observer, on_frame
        self._feed = JointFeed(node, robot, observer.joints)
        self._subscribed: set[str] = set()
        self.feed(observer)

    def feed(self, observer: Observer) -> None:
        """Feeds this observer from now on. It takes over the last one's joint states, and may have other cameras."""
        observer.joints, self._observer = self._observer.joints, observer
        self.cameras = {name: TopicStatistics() for name in observer.cameras}
        for name, camera in observer.cameras.items():
            if name not in self._subscribed:
                self._subscribed.add(name)
                AdaptiveQosSubscription(self._node, image_type(camera), camera.topic, partial(self._add_image, name))

    def refresh(self) -> float:
        """Returns the time, on the observer's clock."""
        self._feed.refresh(now := time.monotonic())
        return now

    def _add_image(self, camera: str, message: Any) -> None:
        if camera in self.cameras:
            self._observer.add_image(camera, message, self.refresh())
            self.cameras[camera].add(message)
            self._on_frame()
