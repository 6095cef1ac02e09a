"""The frames and joints of the last few model steps, for a policy that looks back."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


class SensorHistory:
    """`lags` are the seconds before an observation at which the earlier ones lie at full speed, the oldest first."""

    def __init__(self, lags: Sequence[float]) -> None:
        self._lags, self._speed = lags, 1.0
        self._frames: defaultdict[str, deque[tuple[float, Any]]] = defaultdict(deque)
        self._joints: deque[tuple[float, np.ndarray]] = deque()

    def add(self, camera: str, message: Any, joints: np.ndarray, now: float) -> None:
        """Takes a frame's message, and the (2, joints) positions and velocities at its arrival."""
        self._frames[camera].append((now, message))
        if np.isfinite(joints).all():
            self._joints.append((now, joints))
        for kept in (self._frames[camera], self._joints):
            while len(kept) > 1 and kept[1][0] < now - 2 * self._lags[0] / self._speed:
                kept.popleft()

    def earlier(self, joints: np.ndarray, now: float, speed: float) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        """Each camera's message and the joints at each lag. A slowed arm takes longer for a step, so lags stretch.

        Frames count back from a camera's latest, and the nearest is taken: jitter then neither repeats nor skips one.
        Joints are interpolated. Before the first input, that input stands in.
        """
        self._speed = speed
        times, values = zip(*self._joints, (now, joints), strict=True)
        for lag in (lag / speed for lag in self._lags):
            messages = {name: _nearest(frames, frames[-1][0] - lag) for name, frames in self._frames.items()}
            columns = np.reshape(values, (len(times), -1)).T
            yield messages, np.reshape([np.interp(now - lag, times, column) for column in columns], joints.shape)


def _nearest(frames: Sequence[tuple[float, Any]], time: float) -> Any:
    return min(frames, key=lambda frame: abs(frame[0] - time))[1]
