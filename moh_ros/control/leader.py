"""A person's leader arm or joystick, and the targets that its motion gives the commands."""

from collections.abc import Callable
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from moh_ros.control.limits import Limits
from moh_ros.control.robot import Array, Robot

SMOOTHING = 0.02  # Seconds in which the target makes up its distance, so that a slow leader's samples do not show.
JUMP = 0.1  # Seconds at a joint's velocity limit. A reading that gains more than this on the limit is no hand's motion.
BACKLOG = 0.3  # Seconds for which the arm may go on after the leader. What it cannot make up in that time is dropped.
MEETS = 0.1  # The share of its range within which the leader's gripper has met the arm's.
CONVERGENCE = 0.25  # The share of the leader's travel by which its offset shrinks.
TREMOR = 0.005  # The share of a joint's range that is no travel.


class Leader:
    """The latest good reading. `names` are the leader's own joints, and `positions` (joints,) are in the robot's units.

    `problem` says why there has been no good reading since `seen_at`, in seconds on the follower's clock.
    """

    def __init__(self, robot: Robot) -> None:
        sources = [joint.leader for joint in robot.joints.values()]
        self._scale, self._offset = np.array([(source.scale, source.offset) for source in sources]).T
        self.leads, self.converges = self._scale != 0, robot.leader.converge
        own = [source.name or name for name, source in zip(robot.joint_names, sources, strict=True) if source.scale]
        self.names = tuple(dict.fromkeys(own))
        self._columns = [self.names.index(name) for name in own]
        self.positions, self.seen_at, self.problem = np.zeros(len(sources)), -inf, "nothing has been received"

    def measure(self, positions: ArrayLike, seen_at: float, problem: str | None = None) -> None:
        """Takes a position for each of `names`, when the oldest of them came, and why they are of no use, if so."""
        readings = np.zeros(len(self.leads))
        readings[self.leads] = np.asarray(positions, dtype=float)[self._columns]
        self.problem = problem or ("" if np.isfinite(readings).all() else "a position is not finite")
        if not self.problem:
            self.positions, self.seen_at = readings * self._scale + self._offset, seen_at


class GripperPickup:
    """A gripper keeps its `held` command until the leader's has come to it, so an open leader drops nothing.

    It follows once the leader has passed that command, or has met it and turned back. All arrays are (joints,).
    """

    def __init__(self, limits: Limits, held: Array, leader: Array) -> None:
        self._limits, self._held, self._side = limits, held, np.sign(limits.clip(leader) - held)
        self.has_met, self._follows = ~limits.grippers, ~limits.grippers

    def update(self, leader: Array) -> Array:
        """Where the grippers should be."""
        leader = self._limits.clip(leader)
        gap = (leader - self._held) * self._side / self._limits.span
        self.has_met = self.has_met | (gap < MEETS)
        self._follows = self._follows | (gap <= 0) | (self.has_met & (gap > 2 * MEETS))
        return np.where(self._follows, leader, self._held)


class LeaderTarget:
    """Moves the arm from `origin` (joints,) by as much as the leader moves from where it is now.

    The offset between the two takes up whatever the arm does not follow: a jump, a motion that is too fast, a path
    that is blocked. So no motion is stored up. `clear_path` is the guard's, for a (points, joints) path and its rate.
    """

    step = 0.0

    def __init__(
        self, leader: Leader, limits: Limits, period: float, origin: Array, clear_path: Callable[[Array, float], Array]
    ) -> None:
        self._leader, self._limits, self._period, self._clear_path = leader, limits, period, clear_path
        self.target = self._wanted = self._goal = origin
        self._reading, self._seen_at = leader.positions, leader.seen_at
        self._offset, self._travelled_to = origin - leader.positions, leader.positions
        self._pickup = GripperPickup(limits, origin, leader.positions)

    @property
    def remaining(self) -> float:
        """Seconds to the goal at the velocity limits."""
        return float((np.abs(self._goal - self.target) / self._limits.velocity).max())

    @property
    def note(self) -> str:
        """What the person should know; empty if nothing."""
        waiting = np.array(self._limits.names)[~self._pickup.has_met & self._leader.leads]
        return f"{', '.join(waiting)} stays as it is until the leader's has come to it" if len(waiting) else ""

    def read(self, speed: float) -> None:
        """Take the leader's latest reading as the goal, for an arm that may move at `speed` times its limits."""
        leader, limits = self._leader, self._limits
        reading, arm = leader.positions, ~limits.grippers & leader.leads
        change, gap = reading - self._reading, leader.seen_at - self._seen_at
        self._reading, self._seen_at = reading, leader.seen_at
        if (np.abs(change) > limits.velocity * (JUMP + gap))[arm].any():
            self._offset, self._travelled_to = self._offset - change, reading
            self._pickup = GripperPickup(limits, self._goal, reading)
        elif leader.converges:
            self._converge(reading)
        wanted = np.where(arm, reading + self._offset, self._pickup.update(reading))
        # An arm that rests outside its range may come in, but does not do so by itself.
        wanted = np.clip(wanted, np.minimum(limits.lower, self.target), np.maximum(limits.upper, self.target))
        wanted = np.where(leader.leads, wanted, self._wanted)
        if (wanted == self._wanted).all():
            return
        reach = np.where(arm, BACKLOG * speed * limits.velocity, inf)
        near = np.clip(wanted, self.target - reach, self.target + reach)
        path = self._clear_path(np.array([self._wanted, near]), 1 / max(gap, self._period))
        if len(path) < 2:
            near = np.where(arm, self.target, near)
        self._offset = self._offset + near - wanted
        self._wanted, self._goal = near, path[1] if len(path) == 2 else near

    def advance(self, speed: float) -> Array:
        """Go on toward the goal by one period, and return the limiter's target."""
        way, stride = self._goal - self.target, self._limits.velocity * self._period
        move = way * min(self._period / SMOOTHING, 1.0)
        # All arm joints slow down alike, so that the arm keeps to the line that the guard has cleared.
        excess = max(float((np.abs(move) / stride)[~self._limits.grippers].max(initial=0.0)) / speed, 1.0)
        move = np.where(self._limits.grippers, move, move / excess)
        self.target = self._goal if np.abs(way).max() < 1e-6 else self.target + move
        return self.target

    def _converge(self, reading: Array) -> None:
        """Only the person's own motion shrinks the offset, and it never turns a joint's direction round."""
        play = TREMOR * self._limits.span
        dragged = np.clip(self._travelled_to, reading - play, reading + play)
        most, self._travelled_to = CONVERGENCE * np.abs(dragged - self._travelled_to), dragged
        self._offset = self._offset - np.clip(self._offset, -most, most)
