"""Downsamples frames, lines, numbers and text, so that a page stays small however long its bag is."""

import base64
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import ArrayLike

from moh_ros.control.robot import Camera
from moh_ros.data import images
from moh_ros.data.bags.reader import Entry

T = TypeVar("T")

MAX_POINTS = 3000  # Of one line.
MAX_FRAMES = 400  # Of all cameras together.
_SIDE = 256  # Pixels.


class Thumbnails:
    """Keeps at most `limit` evenly spaced frames of a camera in `frames`, as seconds and a JPEG data URL."""

    def __init__(self, camera: Camera, limit: int) -> None:
        self._camera, self._limit, self._slot = camera, limit, -math.inf
        self.frames: list[tuple[float, str]] = []
        self.spacing = 0.1  # Seconds. It doubles whenever there are too many.

    def add(self, entry: Entry, now: float) -> None:
        if now // self.spacing <= self._slot:
            return
        rgb = images.frame(images.decode(entry.parse()), self._camera)
        if (scale := _SIDE / max(rgb.shape)) < 1:
            size = [max(1, round(side * scale)) for side in rgb.shape[1::-1]]
            rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])
        self.frames.append((now, f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"))
        while len(self.frames) > self._limit:
            self.spacing *= 2
            self.frames = sorted({frame[0] // self.spacing: frame for frame in reversed(self.frames)}.values())
        self._slot = now // self.spacing


def subsample(items: Sequence[T], limit: int) -> Sequence[T]:
    """At most `limit` of the items, evenly spaced."""
    return items[:: max(1, -(-len(items) // limit))]


def min_max_decimate(times: np.ndarray, values: np.ndarray, limit: int = MAX_POINTS) -> tuple[np.ndarray, np.ndarray]:
    """Cuts a line (N,) to about `limit` points: each bin's lowest, highest and first NaN, so spikes and gaps stay."""
    if len(values) <= limit:
        return times, values
    width = -(-2 * len(values) // limit)
    rows = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    gaps, starts = np.isnan(rows), width * np.arange(len(rows))
    lowest, highest = np.where(gaps, np.inf, rows).argmin(1), np.where(gaps, -np.inf, rows).argmax(1)
    kept = np.unique([*(starts + lowest), *(starts + highest), *(starts + gaps.argmax(1))[gaps.any(1)]])
    return times[kept], values[kept]


def rounded(values: ArrayLike, decimals: int = 3) -> Any:
    """Short numbers for JSON, in nested lists, with None for what is not finite."""
    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array.round(decimals).astype(object), np.array(None)).tolist()


def shorten(text: object, limit: int = 1000) -> str:
    whole = str(text)
    return whole if len(whole) <= limit else f"{whole[: limit - 1]}…"
