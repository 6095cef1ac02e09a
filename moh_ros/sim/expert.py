"""Scripted experts: they know where the objects are, and command the arm as a teleoperator would.

A policy has no memory, so each path is made to be read from one observation. Moves overlap, so the arm never
waits, and no path returns along itself with the same thing in the hand.
"""

from math import atan2, cos, radians, sin

import numpy as np

from moh_ros.sim.kinematics import DOWN, HOME, OPEN, joints_at, pose_at
from moh_ros.sim.world import World

_AXES = ("x", "y", "z", "pitch", "roll", "opening")
_SIDE = radians(30)  # The pitch of the grasp on the bottle.
_BOTTLE_GRIP = 0.078  # Its height.

_DEVIATION = np.array([0.03, 0.03, 0.015, 0.03, 0.02, 0.04, 0.06, 0.003])  # Radians, and metres for the gripper.
_NEAR_CONTACT = 0.22  # The share of that which is left where the hand must be exact.
_FUMBLES = 0.15


class Expert:
    """Plans the world's task from its present layout and command. `command(t)` plays the plan."""

    def __init__(self, world: World) -> None:
        self._data = world.data
        self._start = pose_at(world.commanded)
        self._goal = self._start.copy()
        self._moves: list[tuple[float, float, np.ndarray]] = []
        self._contacts: list[float] = []
        self.duration = 0.0
        getattr(self, f"_{world.task}")()
        self._begins, self._lengths, self._changes = map(np.array, zip(*self._moves, strict=True))

    def command(self, seconds: float) -> np.ndarray:
        """The (8,) joint positions that are due `seconds` into the plan. After `duration`, the last ones."""
        done = np.clip((seconds - self._begins) / self._lengths, 0, 1)
        return joints_at(self._start + (done * done * (3 - 2 * done)) @ self._changes)

    def clearance(self, seconds: float) -> float:
        """From 0 when the hand must be exact, to 1 when that is most of a second away."""
        return min(1.0, max(0.0, min(abs(seconds - contact) for contact in self._contacts) - 0.2) / 0.6)

    def _move(self, seconds: float, early: float = 0.0, **goal: float) -> None:
        """Add a move that starts `early` seconds before all earlier ones have ended."""
        before = self._goal.copy()
        for axis, value in goal.items():
            self._goal[_AXES.index(axis)] = value
        begin = max(0.0, self.duration - early)
        self._moves.append((begin, seconds, self._goal - before))
        self.duration = max(self.duration, begin + seconds)

    def _exact(self, early: float = 0.0) -> None:
        self._contacts.append(self.duration - early)

    def _reach(self, **goal: float) -> None:
        """The first move, from anywhere, at a pace that suits the farthest joint."""
        pose = np.array([goal.get(axis, OPEN) for axis in _AXES])
        seconds = 0.6 + 0.8 * float(np.abs(joints_at(pose) - joints_at(self._start)).max())
        self._move(0.45, opening=OPEN)
        self._move(seconds, early=0.45, **goal)

    def _pick(self, name: str, height: float, half_width: float) -> None:
        """Grasp from above, and lift. Either end of the object may point away, so its yaw counts modulo half a turn."""
        body = self._data.body(name)
        x, y, _ = body.xpos
        yaw = (atan2(body.xmat[3], body.xmat[0]) + DOWN) % np.pi - DOWN
        self._reach(x=x, y=y, z=0.11, pitch=DOWN, roll=atan2(y, x) - yaw)
        self._move(0.8, early=0.3, z=height)
        self._exact(early=0.1)
        self._close(half_width)
        self._move(0.7, early=self._squeeze, z=0.13)

    def _close(self, half_width: float) -> None:
        self.grasp_time = self.duration
        self._move(0.5, early=0.12, opening=0.0)
        self._exact(early=0.25)
        # The hand moves on as the fingers meet the object: after that, nothing would show that time passes.
        self._squeeze = 0.04 + 8 * half_width

    def _pour_milk(self) -> None:
        x, y, _ = self._data.body("bottle").xpos
        back = 0.09 * np.array([x, y]) / np.hypot(x, y)
        self._reach(x=x - back[0], y=y - back[1], z=_BOTTLE_GRIP + 0.05, pitch=_SIDE, roll=0.0)
        self._move(0.8, early=0.3, x=x, y=y, z=_BOTTLE_GRIP)
        self._exact(early=0.1)
        self._close(0.022)
        # The way to the cup crosses the spot. Leaning the bottle tells it from the way back.
        self._move(0.7, early=self._squeeze, z=0.175)
        self._move(0.55, early=0.55, pitch=_SIDE + radians(20))

        # The tilted bottle's mouth points back and to the left of the hand.
        x, y, _ = self._data.body("cup").xpos
        azimuth, ahead, left = atan2(y, x), 0.05, -0.035
        x, y = x + ahead * cos(azimuth) - left * sin(azimuth), y + ahead * sin(azimuth) + left * cos(azimuth)
        self._move(1.1, early=0.4, x=x, y=y)
        self._move(2.1, early=0.9, roll=-radians(165))
        self._move(0.7, early=1.6, pitch=_SIDE)
        self._move(0.8, early=1.2, z=0.14)
        self._exact(early=0.6)
        self._exact(early=0.2)
        # Rising first sets the way back apart from the way in.
        self._move(0.6, early=0.3, z=0.22)
        self._move(2.0, early=0.35, roll=0.0)
        x, y, _ = self._data.geom("spot").xpos
        self._move(1.3, early=1.5, x=x, y=y)
        self._move(1.2, early=0.75, z=_BOTTLE_GRIP + 0.002)
        self._exact(early=0.1)
        self._move(0.45, early=0.25, opening=OPEN)
        self._exact()
        self._move(0.8, early=0.1, x=x - 0.08, z=0.16)

    def _bread_in_bowl(self) -> None:
        self._pick("bread", 0.018, 0.019)
        x, y, _ = self._data.body("bowl").xpos
        self._move(1.2, early=0.4, x=x, y=y, roll=atan2(y, x))
        self._move(0.7, early=0.35, z=0.04)
        self._exact(early=0.1)
        self._move(0.45, early=0.3, opening=OPEN)
        self._move(0.7, early=0.1, z=0.14)

    def _pen_in_drawer(self) -> None:
        self._pick("pen", 0.014, 0.009)
        face, y, _ = self._data.body("drawer").xpos
        self._move(1.2, early=0.4, x=face + 0.08, y=y, roll=atan2(y, face + 0.08))
        self._move(0.7, early=0.35, z=0.035)
        self._exact(early=0.1)
        self._move(0.45, early=0.25, opening=0.03)
        self._move(0.6, early=0.15, z=0.11)
        self._move(0.8, early=0.35, x=face - 0.055, roll=atan2(y, face - 0.055))
        self._move(0.6, early=0.3, z=0.032)
        self._exact(early=0.2)
        shut = self._data.body("cabinet").xpos[0] - 0.006  # The fingers' half width, less a little to press.
        self._move(1.3, early=0.2, x=shut, roll=atan2(y, shut))
        self._exact(early=0.2)
        self._move(0.7, early=0.05, x=shut - 0.04, z=0.12)


class Disturbance:
    """Smooth noise and a delay, drawn for one episode. `command(t)` is what the arm gets in place of the expert's.

    A policy that has only seen perfect runs is lost after its first small error. So the arm is pushed off the expert's
    path while the recorded commands stay on it, and the policy learns the way back.
    """

    def __init__(self, expert: Expert, rng: np.random.Generator) -> None:
        self._expert = expert
        self._delay = rng.uniform(0, 0.05)
        waves = (4, len(_DEVIATION))
        self._amplitudes = rng.uniform(0.2, 1.3) * _DEVIATION * rng.normal(0, np.sqrt(2 / waves[0]), waves)
        self._rates, self._phases = rng.uniform(0.5, 5, waves), rng.uniform(0, 2 * np.pi, waves)

    def command(self, seconds: float) -> np.ndarray:
        gain = min(1.0, seconds / 0.4) * (_NEAR_CONTACT + (1 - _NEAR_CONTACT) * self._expert.clearance(seconds))
        noise = (self._amplitudes * np.sin(self._rates * seconds + self._phases)).sum(axis=0)
        return self._expert.command(seconds - self._delay) + gain * noise


def scatter_start(world: World) -> None:
    """Move the arm somewhere near home or, now and then, to where a missed grasp would leave it: shut on nothing."""
    rng, expert = world.rng, Expert(world)
    planar = np.array([1, 1, 0, 1, 0, 1, 2, 0])
    if rng.random() < _FUMBLES:
        joints = expert.command(expert.grasp_time + rng.uniform(0.2, 1.6)) + planar * rng.normal(0, 0.03, len(HOME))
        world.place_arm(np.append(joints[:-1], OPEN * max(0.0, rng.uniform(-1, 0.1))))
        if not world.arm_touches():
            return
    world.place_arm(HOME + planar * rng.uniform(0, 0.1) * rng.normal(size=len(HOME)))
