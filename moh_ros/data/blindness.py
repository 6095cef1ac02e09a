"""Finds a camera whose frames keep coming but show nothing, or nothing new."""

import math
from typing import Any

import cv2
import numpy as np

from moh_ros.control.robot import Array, Camera, Robot
from moh_ros.data.images import decode, frame
from moh_ros.errors import MohError

INSPECTION_PERIOD = 0.25  # Seconds between the frames that are decoded only to be looked at.
SAMPLES, CELLS = (128, 128), (32, 32)  # A cell is the mean of 16 samples, which evens out the noise under a lens cap.
MIN_CONTRAST = 12  # Levels of 255 between the brightest and the darkest cell, in the best channel.
NOISY_SHARE = 0.4  # Of the samples, that differ from one inspection to the next.
NOISY_INSPECTIONS = 3  # In a row, with the arm at rest.
AT_REST = 0.01  # Of the distance that counts as a move.


class BlindnessCheck:
    """One camera's check for uniform and for frozen frames. Times are seconds on any one steady clock.

    Identical frames alone prove nothing, since a rendered or heavily compressed still scene has them. They are a fault
    if this camera has shown sensor noise, or if they go on after the arm has moved.
    """

    def __init__(self, robot: Robot, camera: Camera) -> None:
        self._camera, self._timeout = camera, robot.timeouts.camera
        self._move, self._arm = robot.distance("following_error"), ~robot.grippers
        self._data = self._samples = np.empty(0, np.uint8)
        self._changed_pose = self._inspected_pose = np.full(len(self._move), np.nan)
        self._changed = self._inspected = -math.inf
        self._moved = math.inf
        self._noisy_inspections = 0
        self._is_uniform, self._frozen = False, ""

    @property
    def fault(self) -> str:
        """What is wrong with the latest frames, to follow the camera's name; empty if nothing is."""
        return "shows one colour only; check its lens cap and exposure" if self._is_uniform else self._frozen

    def add(self, message: Any, pose: Array, now: float) -> None:
        """Takes each `Image` or `CompressedImage`, with the (joints,) positions at its arrival."""
        self._compare(np.frombuffer(message.data, np.uint8), pose, now)
        if now - self._inspected >= INSPECTION_PERIOD:
            self._inspected = now
            try:
                samples = self.inspect(frame(decode(message), self._camera))
            except MohError:  # The observer names this when it decodes the frame.
                self._is_uniform = False
            else:
                self._look_for_noise(samples, pose)

    def inspect(self, rgb: np.ndarray) -> np.ndarray:
        """Judge the contrast of an (H, W, 3) uint8 picture. Returns the grid of pixels that it was judged by."""
        samples = cv2.resize(rgb, SAMPLES, interpolation=cv2.INTER_NEAREST)
        cells = cv2.resize(samples, CELLS, interpolation=cv2.INTER_AREA)
        self._is_uniform = np.ptp(cells, axis=(0, 1)).max() < MIN_CONTRAST
        return samples

    def _compare(self, data: np.ndarray, pose: Array, now: float) -> None:
        # A few bytes tell most frames apart.
        is_same = np.array_equal(data[::1009], self._data[::1009]) and np.array_equal(data, self._data)
        self._data, self._frozen = data, ""
        if not is_same:
            self._changed, self._changed_pose, self._moved = now, pose, math.inf
            return
        self._changed_pose = np.where(np.isnan(self._changed_pose), pose, self._changed_pose)
        if self._camera.sees_arm and (np.abs(pose - self._changed_pose) > self._move)[self._arm].any():
            self._moved = min(self._moved, now)
        frozen = f"has sent one picture under new stamps for {now - self._changed:.2f} s"
        if self._noisy_inspections >= NOISY_INSPECTIONS and now - self._changed > self._timeout:
            self._frozen = f"{frozen}, without its sensor's noise; restart its driver"
        elif now - self._moved > self._timeout:  # A picture may trail the joints by that long.
            self._frozen = f"{frozen}, while the arm moved; restart its driver, or set its `sees_arm: false`"

    def _look_for_noise(self, samples: np.ndarray, pose: Array) -> None:
        """Noise changes much of a picture while the arm rests. Something that moves in the scene changes a part."""
        if self._noisy_inspections < NOISY_INSPECTIONS:
            is_at_rest = (np.abs(pose - self._inspected_pose) <= AT_REST * self._move).all()
            is_noisy = is_at_rest and (samples != self._samples).any(axis=2).mean() > NOISY_SHARE
            self._noisy_inspections = self._noisy_inspections + 1 if is_noisy else 0
            self._samples, self._inspected_pose = samples, pose
