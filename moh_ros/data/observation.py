"""The one path from messages to an observation: live, from bags and in evaluation."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from moh_ros.control.robot import Robot
from moh_ros.data.blindness import BlindnessCheck
from moh_ros.data.history import SensorHistory
from moh_ros.data.images import decode, frame
from moh_ros.data.joints import Freshness, InputError, JointStates, stamp_ns
from moh_ros.errors import MohError


@dataclass(frozen=True)
class Observation:
    images: dict[str, np.ndarray]  # (H, W, 3) uint8 RGB, cropped and turned; a masked camera is left out.
    joints: np.ndarray  # (2, joints): positions, then velocities, in the robot's order and units.
    stamps: dict[str, int]  # Nanoseconds, of each camera's message and of "joint_states": they find it in a bag.
    earlier: tuple[tuple[dict[str, np.ndarray], np.ndarray], ...] = ()  # `images` and `joints` of the steps before.


class Observer:
    """Keeps the latest messages, and makes an observation when asked. Times are seconds on any one steady clock.

    A `recorded` stream drives no arm, so what its pictures show is not judged, and any camera may have its own clock.
    `history` has the seconds by which an observation's earlier steps lie back, the oldest first.
    """

    def __init__(
        self, robot: Robot, cameras: Collection[str], recorded: bool = False, history: Sequence[float] = ()
    ) -> None:
        self._timeouts = robot.timeouts
        self._joint_timeout = robot.timeouts.joint_states if recorded else robot.timeouts.joints_lost
        self.cameras = robot.find_cameras(cameras)
        self.joints = JointStates(robot.joint_names)
        self._freshness = {name: Freshness() for name in self.cameras}
        self._messages: dict[str, Any] = {}
        self._history = SensorHistory(history) if history else None
        self._on_the_joints_clock: set[str] = set()
        self._blindness = {name: BlindnessCheck(robot, camera) for name, camera in self.cameras.items() if not recorded}

    def add_image(self, camera: str, message: Any, now: float) -> None:
        """Takes an `Image` or `CompressedImage`. Its stamp is checked, since a backlog delivers old frames steadily."""
        self._messages[camera], lag = message, self.lag(message)
        if abs(lag) < self._timeouts.camera / 2 and not self.cameras[camera].own_clock:
            self._on_the_joints_clock.add(camera)
        is_late = camera in self._on_the_joints_clock and lag > self._timeouts.camera
        self._freshness[camera].note(stamp_ns(message), now, lag if is_late else 0.0)
        if check := self._blindness.get(camera):
            check.add(message, self.joints.positions, now)
        if self._history:
            self._history.add(camera, message, np.stack([self.joints.positions, self.joints.velocities]), now)

    def lag(self, message: Any) -> float:
        """Seconds by which a message's stamp trails that of the joint states; NaN unless both have one."""
        theirs, joints = stamp_ns(message), self.joints.stamp_ns
        return (joints - theirs) / 1e9 if theirs and joints else math.nan

    def add_joints(self, message: Any, now: float, prefix: str = "") -> None:
        """`prefix` is `Robot.prefix` of the message's topic."""
        self.joints.update(message, now, prefix)

    def ages(self, now: float) -> dict[str, float]:
        """Seconds since each input said something new; infinite before its first message."""
        cameras = {name: freshness.age(now) for name, freshness in self._freshness.items()}
        return {**cameras, "joint_states": self.joints.age(now)}

    def fault(self, now: float) -> str | None:
        """Each input that is missing, stale or blind, by name; None if there is none. It decodes nothing."""
        faults = [f"camera {name} {fault}" for name in self.cameras if (fault := self.camera_fault(name, now))]
        return "; ".join(filter(None, [*faults, self.joints.fault(now, self._joint_timeout)])) or None

    def camera_fault(self, name: str, now: float) -> str:
        """What is wrong with a camera, to follow its name; empty if nothing is."""
        if fault := self._freshness[name].fault(now, self._timeouts.camera):
            return fault
        if not len(self._messages[name].data):
            return "sent an empty image"
        if name not in self._blindness:
            return ""
        is_unproven = name not in self._on_the_joints_clock and not self.cameras[name].own_clock
        lag = self.lag(self._messages[name])
        if is_unproven and abs(lag) > self._timeouts.camera and self.joints.age(now) <= self._timeouts.joint_states:
            return (
                f"has stamps {abs(lag):.2f} s {'behind' if lag > 0 else 'ahead of'} those of the joint states; "
                "clear its backlog or synchronise the clocks, or set its `own_clock: true`"
            )
        return self._blindness[name].fault

    def observe(self, now: float, speed: float = 1.0) -> Observation:
        """Raises an `InputError` that names what is wrong. Velocities are divided by `speed`, the arm's speed scale."""
        if fault := self.fault(now):
            raise InputError(fault)
        messages, joints = dict(self._messages), self.joints
        stamps = {**{name: stamp_ns(message) for name, message in messages.items()}, "joint_states": joints.stamp_ns}
        images = self._decode(messages)
        for name, check in self._blindness.items():
            check.inspect(images[name])
            if check.fault:
                raise InputError(f"camera {name} {check.fault}")
        measured, pace = np.stack([joints.positions, joints.velocities]), np.array([[1.0], [speed]])
        past = self._history.earlier(measured, now, speed) if self._history else ()
        earlier = tuple((self._decode(frames), values / pace) for frames, values in past)
        return Observation(images, measured / pace, stamps, earlier)

    def _decode(self, messages: dict[str, Any]) -> dict[str, np.ndarray]:
        images = {}
        for name, camera in self.cameras.items():
            try:
                images[name] = frame(decode(messages[name]), camera)
            except MohError as error:
                raise InputError(f"camera {name}: {error}") from None
        return images
