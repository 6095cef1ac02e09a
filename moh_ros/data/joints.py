"""Joints by name, from partial or reordered messages. It needs only NumPy, so the streamer shares it."""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from moh_ros.errors import MohError

Floats = Sequence[float]

_RENEWED = attrgetter("renewed")


class InputError(MohError):
    """An input that is missing, stale or unusable. The message names it."""


class Freshness:
    """When an input last said something new. A repeated stamp is nothing new, unless the driver never stamps."""

    __slots__ = ("_heard", "_lag", "renewed", "stamp_ns")

    def __init__(self) -> None:
        self.stamp_ns, self._lag = 0, 0.0
        self._heard = self.renewed = -math.inf

    def note(self, stamp_ns: int, now: float, lag: float = 0.0) -> None:
        """A message with a `lag`, in seconds, was too old on arrival to count as new."""
        self._heard, self._lag = now, 0.0
        if stamp_ns != self.stamp_ns or not stamp_ns:
            self.stamp_ns, self._lag = stamp_ns, lag
            if not lag:
                self.renewed = now

    def age(self, now: float) -> float:
        """Seconds; infinite before the first message."""
        return now - self.renewed

    def fault(self, now: float, timeout: float) -> str | None:
        if self.age(now) <= timeout:
            return None
        if self._heard == -math.inf:
            return "has never been received"
        if now - self._heard > timeout:
            return f"has been silent for {now - self._heard:.2f} s"
        if self._lag:
            return f"has fallen {self._lag:.2f} s behind the stamps of the joint states"
        return f"has repeated one stamp for {self.age(now):.2f} s"


def nanoseconds(time: Any) -> int:
    """Of a `Time` or a `Duration` message."""
    return time.sec * 10**9 + time.nanosec


def stamp_ns(message: Any) -> int:
    return nanoseconds(message.header.stamp)


class JointStates:
    """The latest position and velocity of each named joint, in the robot's units and the order of `names`.

    Times are seconds on any one steady clock. Velocities that a driver leaves out or sends as NaN are estimated
    from successive positions.
    """

    _VELOCITY_WINDOW_S = 0.02

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)
        self._index = {name: index for index, name in enumerate(self.names)}
        self._positions = [math.nan] * len(self.names)
        self._velocities = [0.0] * len(self.names)
        self._anchors = [(-math.inf, math.nan)] * len(self.names)
        self._freshness = [Freshness() for _ in self.names]

    def update(self, message: Any, now: float, prefix: str = "") -> None:
        """Merge a `JointState`, with its topic's `Robot.prefix`. Joints of other names are ignored."""
        if len(message.position) == len(message.name):  # Else it has no positions that can be matched to a name.
            self.merge(
                stamp_ns(message), message.name, _floats(message.position), _floats(message.velocity), now, prefix
            )

    def merge(
        self, stamp: int, names: Sequence[str], positions: Floats, velocities: Floats, now: float, prefix: str
    ) -> None:
        """Takes the fields of one `JointState`, with its stamp in nanoseconds."""
        velocities = velocities if len(velocities) == len(names) else [math.nan] * len(names)
        for name, position, velocity in zip(names, positions, velocities, strict=True):
            index = self._index.get(prefix + name)
            if index is not None:
                self._positions[index] = position
                self._freshness[index].note(stamp, now)
                if math.isfinite(velocity):
                    self._velocities[index] = velocity
                else:
                    self._estimate_velocity(index, position, stamp * 1e-9 or now)

    @property
    def positions(self) -> np.ndarray:
        """NaN for a joint that has never been reported."""
        return np.array(self._positions)

    @property
    def velocities(self) -> np.ndarray:
        return np.array(self._velocities)

    @property
    def stamp_ns(self) -> int:
        """The newest stamp among the joints."""
        return max((freshness.stamp_ns for freshness in self._freshness), default=0)

    def age(self, now: float) -> float:
        """Seconds since the stalest joint was reported."""
        return now - min(map(_RENEWED, self._freshness), default=now)

    def fault(self, now: float, timeout: float) -> str | None:
        """Why the joints cannot be trusted, naming them; None if they can."""
        if self.age(now) <= timeout and all(map(math.isfinite, self._positions)):
            return None
        faults: dict[str, list[str]] = {}
        for name, position, freshness in zip(self.names, self._positions, self._freshness, strict=True):
            fault = freshness.fault(now, timeout) or (None if math.isfinite(position) else f"is {position}")
            if fault:
                faults.setdefault(fault, []).append(name)
        return "; ".join(f"the position of {', '.join(names)} {fault}" for fault, names in faults.items())

    def _estimate_velocity(self, index: int, position: float, time: float) -> None:
        then, before = self._anchors[index]
        if not 0 <= time - then < self._VELOCITY_WINDOW_S:  # A shorter window would amplify encoder noise.
            velocity = (position - before) / (time - then)
            self._velocities[index] = velocity if time > then and math.isfinite(velocity) else 0.0
            self._anchors[index] = (time, position)


def _floats(values: Any) -> Floats:
    return values.tolist() if hasattr(values, "tolist") else values
