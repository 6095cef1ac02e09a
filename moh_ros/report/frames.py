"""Small pictures from a camera, spread evenly over a bag whose length is not known in advance."""

import base64
import math

import cv2

from moh_ros.control.robot import Camera
from moh_ros.data import images
from moh_ros.data.bags.reader import Entry

MAX_FRAMES = 400  # Of all cameras together.
_SIDE = 256  # Pixels.


class Film:
    """`frames` holds seconds and a data URL. Only the frames that are kept are decoded."""

    def __init__(self, camera: Camera, most: int) -> None:
        self._camera, self._most, self._slot = camera, most, -math.inf
        self.frames: list[tuple[float, str]] = []
        self.spacing = 0.1  # Seconds. It doubles whenever the film is full.

    def add(self, entry: Entry, now: float) -> None:
        if now // self.spacing <= self._slot:
            return
        rgb = images.frame(images.decode(entry.parse()), self._camera)
        if (scale := _SIDE / max(rgb.shape)) < 1:
            size = [max(1, round(side * scale)) for side in rgb.shape[1::-1]]
            rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])
        self.frames.append((now, f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"))
        while len(self.frames) > self._most:
            self.spacing *= 2
            self.frames = sorted({frame[0] // self.spacing: frame for frame in reversed(self.frames)}.values())
        self._slot = now // self.spacing
