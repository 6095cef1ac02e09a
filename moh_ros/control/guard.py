"""Keeps the commands off the arm itself, a second arm and the obstacles.

A path is cleared before it is followed: its points keep `safety.clearance`. The limiter does not keep exactly to a
path, so each command is checked too, with the whole way from it to a stop, against half of that clearance.
"""

from collections.abc import Callable, Iterator, Mapping
from heapq import merge
from math import ceil, inf

import numpy as np

from moh_ros.control.limiter import MotionState
from moh_ros.control.limits import Limits
from moh_ros.control.messages import GuardAction, GuardEvent
from moh_ros.control.robot import Array, Robot
from moh_ros.errors import MohError
from moh_ros.geometry.collision import CollisionModel
from moh_ros.geometry.description import Description, load_description

UNGUARDED = "To run without the collision guard, put `safety: {guard: false}` in the robot file"
OVERSHOOT = 0.015  # Seconds at its last velocity by which an arm may pass the end of a stop.
SWERVE = 0.02  # Seconds of its speed that a link keeps as further clearance: a fast arm strays further from its path.
MAX_SWERVE = 0.03  # Metres.
SLACK = 0.001  # Metres by which a pair that starts too close may come closer as it leaves.
TOLERANCE = 0.0002  # Metres by which a point may miss the clearance.
AHEAD = 0.2  # Seconds of motion for which the free room around a command is worked out.
CREEP = 0.03  # The share of its velocity limit for which a standing joint gets room.
LONG_STEP = 0.1  # Metres. A step that may move a link further is looked at on its way too.
MAX_PUSH = 0.2  # Radians or metres by which a joint may be moved to get a point out.
PUSHES = 8  # Attempts to get a point out.
SAMPLES = 200  # Random poses in all of which a pair must be too close, to be left out.
GRIP = 0.05  # The share of its range by which a gripper must be off its command for both positions to be checked.


class Guard:
    """Joints are in the robot's order. Keep `measured` up to date: an object holds a gripper off its command.

    `unguarded` names the pairs that are left out because they touch in every pose, or are neighbours that do at home.
    """

    def __init__(self, robot: Robot, description: Description) -> None:
        self._limits = limits = Limits(robot)
        ignored = [pair for source in robot.description for pair in source.ignore]
        self.model = model = CollisionModel(description, robot.obstacles, limits.grippers, ignored)
        self.measured = np.full(len(limits.names), np.nan)
        self._clearance, self._max_graze = robot.safety.clearance, robot.safety.max_graze
        self._grip_band = np.where(limits.grippers, GRIP * limits.span, inf)
        self._brakes = list(zip(limits.acceleration.tolist(), limits.jerk.tolist(), strict=True))
        self._grippers = np.flatnonzero(limits.grippers).tolist()
        self._free = [(inf, -inf)] * len(limits.names)  # Bounds on each joint within which no pair is too close.
        self._longest_levers = model.levers.max(axis=0, initial=0.0)
        self._swerves = SWERVE * model.levers.T * ~limits.grippers[:, None] * ~np.array(model.is_near_in_chain, bool)
        self._without_fingers = np.where(model.levers[:, limits.grippers].any(axis=1), 0, inf)
        lasting = self._find_lasting_contacts(robot.pose("home") if "home" in robot.poses else None)
        self.unguarded = sorted({model.names[pair] for pair in lasting})
        self._nominal = np.full(len(model.names), self._clearance / 2)
        self._nominal[lasting] = -inf
        self._floor = self._nominal.copy()  # The least distance of each pair, which is lower while it is leaving.
        self._leaving: set[int] = set()

    def too_close(self, joints: Array) -> list[tuple[str, str]]:
        """The names of the pairs that are under their least distance at `joints`."""
        return sorted({self.model.names[pair] for pair in self._find_close(joints, self._nominal)})

    def begin(self, joints: Array) -> GuardEvent | None:
        """The commands rest at `joints`. A pair that is too close there may leave, and is named if that is news."""
        self._note_left(joints)
        close = self._find_close(joints, self._floor)
        for pair, distance in close.items():
            self._floor[pair] = distance - SLACK
        self._leaving |= close.keys()
        return self._event(GuardAction.LEAVING, min(close, key=close.__getitem__)) if close else None

    def clear_path(self, path: Array, rate_hz: float) -> tuple[Array, GuardEvent | None]:
        """`path` (points, joints) with the points that graze moved out, up to the first that does more than graze.

        The first point is where the commands are, and stays. The event says if the path was changed, and for what.
        """
        wanted = np.where(self._floor == self._nominal, 2 * self._floor, self._floor + SLACK)
        cleared, event, gradients = path.copy(), None, dict[int, Array]()
        steps = np.abs(path[1:] - path[:-1])
        speeds = np.minimum(steps, np.vstack([steps[1:], steps[-1:]])) * rate_hz
        extras = np.minimum(speeds @ self._swerves, MAX_SWERVE) * (wanted > 0)
        for index, pair in self._march(path[1:], wanted + extras - TOLERANCE):
            point = cleared[index + 1]
            if (blocking := self._push_out(point, wanted, extras[index], gradients)) is not None:
                cleared, event = cleared[: index + 1], self._event(GuardAction.ENDED, blocking)
                break
            if event is None and (point != path[index + 1]).any():
                event = self._event(GuardAction.MOVED, pair)
        long = np.flatnonzero(steps[: len(cleared) - 1] @ self._longest_levers > LONG_STEP)
        if len(long) and (found := self._sweep(cleared[long[0] : long[-1] + 2], LONG_STEP / 2)):
            return cleared[: long[0] + max(found[0], 1)], self._event(GuardAction.ENDED, found[1])
        return cleared, event

    def check_command(
        self, state: MotionState, stop_path: Callable[[MotionState], list[list[float]]]
    ) -> GuardEvent | None:
        """Why the commands may not go on to `state`: it, or the way from it to a stop, comes too close."""
        if self._leaving:
            self._note_left(np.array(state.position))
        spans = self._braking_spans(state)
        if all(least <= low and high <= most for (low, high), (least, most) in zip(spans, self._free, strict=True)):
            return None
        low, high = np.array(spans).T
        middle, radius, velocity = (low + high) / 2, (high - low) / 2, np.array(state.velocity)
        growth = (np.abs(velocity) + CREEP * self._limits.velocity) * AHEAD
        if (share := self.model.room(middle, self._floor, radius, growth)) >= 0:
            self._free = np.array([low - share * growth, high + share * growth]).T.tolist()
            return None
        path = [state.position, *stop_path(state)]
        return self.check_stop(np.array([*path, path[-1] + velocity * OVERSHOOT]))

    def check_stop(self, path: Array) -> GuardEvent | None:
        """Why the commands may not brake along `path` (points, joints)."""
        found = self._sweep(path, self._clearance)
        return self._event(GuardAction.BRAKED, found[1]) if found else None

    def _braking_spans(self, state: MotionState) -> list[tuple[float, float]]:
        """Each joint's bounds on the way to a stop. In plain floats, since this is all that most ticks need."""
        spans = []
        for position, velocity, acceleration, (most, jerk) in zip(*state, self._brakes, strict=True):
            gain, ramp = acceleration**2 / (2 * jerk), 2 * most / jerk + OVERSHOOT
            down, up = max(gain - velocity, 0.0), max(gain + velocity, 0.0)  # Its greatest speed either way.
            spans.append((position - down * (ramp + down / (2 * most)), position + up * (ramp + up / (2 * most))))
        for joint in self._grippers:
            spans[joint] = min(spans[joint][0], self.measured[joint]), max(spans[joint][1], self.measured[joint])
        return spans

    def _event(self, action: GuardAction, pair: int) -> GuardEvent:
        return GuardEvent(action, *self.model.names[pair])

    def _with_grips(self, joints: Array, least: Array) -> list[tuple[Array, Array]]:
        """`joints` (..., joints) with `least`; and again with the measured grippers, for the pairs that those move."""
        is_off = np.abs(joints - self.measured) > self._grip_band
        if not is_off.any():
            return [(joints, least)]
        gripping = np.where(is_off.reshape(-1, len(self.measured)).any(axis=0), self.measured, joints)
        return [(joints, least), (gripping, least - self._without_fingers)]

    def _find_close(self, joints: Array, least: Array) -> dict[int, float]:
        close: dict[int, float] = {}
        for pose, own_least in self._with_grips(joints, least):
            for pair, distance in self.model.find_close(pose, own_least).items():
                close[pair] = min(distance, close.get(pair, inf))
        return close

    def _march(self, points: Array, least: Array) -> Iterator[tuple[int, int]]:
        return merge(*(self.model.march(*variant) for variant in self._with_grips(points, least)))

    def _sweep(self, path: Array, resolution: float) -> tuple[int, int] | None:
        """The first point of `path` on the way to which a pair comes under its floor, and that pair.

        The way is looked at whenever a link may have moved by `resolution` metres.
        """
        lengths = np.concatenate([[0.0], np.cumsum(np.abs(np.diff(path, axis=0)) @ self._longest_levers)])
        stations = np.arange(0, lengths[-1] + resolution, resolution)
        places = np.interp(stations, lengths, np.arange(len(path)))
        before = places.astype(int)
        samples = path[before] + (places - before)[:, None] * (
            path[np.minimum(before + 1, len(path) - 1)] - path[before]
        )
        return next(((ceil(places[index]), pair) for index, pair in self._march(samples, self._floor)), None)

    def _push_out(self, point: Array, wanted: Array, extra: Array, gradients: dict[int, Array]) -> int | None:
        """Move `point` in place until each pair is as far apart as `wanted`. Returns the pair for which that fails.

        `gradients` keeps each pair's way out for the next points.
        """
        limits, pair = self._limits, None
        lower = np.maximum(np.minimum(limits.lower, point), point - MAX_PUSH)
        upper = np.minimum(np.maximum(limits.upper, point), point + MAX_PUSH)
        for attempt in range(PUSHES):
            goal = wanted + extra if attempt < PUSHES // 2 else wanted
            if not (close := self._find_close(point, goal - TOLERANCE)):
                return None
            depth, pair = max((goal[pair] - distance, pair) for pair, distance in close.items())
            if wanted[pair] - close[pair] > self._max_graze + self._clearance:
                break
            if pair not in gradients or attempt > 1:
                gradients[pair] = self.model.gradient(pair, point) * ~limits.grippers
            way = gradients[pair]
            point[:] = np.minimum(np.maximum(point + way * (depth + TOLERANCE) / (way @ way + 1e-9), lower), upper)
        return pair

    def _note_left(self, joints: Array) -> None:
        if self._leaving:
            left = self._leaving - self._find_close(joints, 2 * self._nominal).keys()
            self._floor[list(left)] = self._nominal[list(left)]
            self._leaving -= left
            self._free[0] = inf, -inf

    def _find_lasting_contacts(self, home: Array | None) -> list[int]:
        """The pairs whose shapes overlap by design: a link that turns in the table, or the hulls of a wrist."""
        model, limits = self.model, self._limits
        lasting = list(range(len(model.names)))
        for joints in np.random.default_rng(0).uniform(limits.lower, limits.upper, (SAMPLES, len(limits.names))):
            if lasting:
                model.place(joints)
                lasting = [pair for pair in lasting if model.distance(pair) < self._clearance]
        if home is not None:
            lasting += model.find_close(home, np.where(model.is_near_in_chain, self._clearance, -inf))
        return lasting


def load_guard(robot: Robot, published: Mapping[str, str] | None = None) -> Guard | None:
    """The guard, from the robot's files and the `published` text of its topics. None if it is off, or has no URDF."""
    if not robot.safety.guard:
        return None
    try:
        description = load_description(robot.model_copy(update={"tool": ()}), published)  # A tool is no part of it.
        return Guard(robot, description) if description else None
    except MohError as error:
        raise MohError(f"{error}. {UNGUARDED}") from None
