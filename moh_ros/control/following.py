"""Compares the measured joints with their commands: are they fresh, do they follow, do they get anywhere."""

from math import ceil, inf, isfinite, tau

import numpy as np
from numpy.typing import ArrayLike

from moh_ros.control.limits import Limits
from moh_ros.control.robot import Array, Robot
from moh_ros.errors import MohError

SERVO_LAG = 0.1  # Seconds by which a healthy arm may trail its commands.
TRAIL = 1.0  # Seconds of commands along which they may return to the arm.
RECOVERY = 1.0  # Seconds in which a timeline that was held back gets up to speed again.
SLOWEST = 0.02
# Shares of safety.following_error.
SLOWS_FROM, STUCK_FROM, HALTS_AT = 1 / 4, 1 / 2, 3 / 4  # Of a joint's lead.
TOLD = 1 / 8  # Commands that travel this far should move an arm, whatever its friction and backlash.
MOVED = 1 / 32  # More than a sensor's noise.


def turns_apart(first: Array, second: Array, tolerance: Array) -> np.ndarray:
    """(joints,) where two angles differ by whole turns, as when a reading has wrapped."""
    turns = np.round((first - second) / tau)
    return (turns != 0) & (np.abs(first - second - turns * tau) < tolerance)


class JointWatchdog:
    """A joint's *lead* is how far it is from all commands of the last `SERVO_LAG` seconds.

    A lead slows the timeline by the factor `pace`, so the commands never get far from an arm that is slowed or held.
    """

    def __init__(self, robot: Robot, limits: Limits, period: float) -> None:
        self._limits, self._timeouts, self._period = limits, robot.timeouts, period
        self._tolerance = limits.following_error
        # Holding the timeline back takes a braking distance, so a slow arm can be this far behind for a moment.
        self._farthest = 1 + limits.velocity * (limits.lag(limits.velocity) + SERVO_LAG) / self._tolerance
        self._band = np.where(limits.grippers, limits.span / 4, limits.span / 100)
        groups = np.array([index for index, group in enumerate(robot.groups.values()) for _ in group.joints])
        self._same_group = groups[:, None] == groups
        self._commands = np.zeros((ceil(TRAIL / period), len(groups)))
        self._recent = np.arange(ceil(SERVO_LAG / period) + 1)
        self.measure(np.full(len(groups), np.nan), "no joint state has been received", 0.0, 0.0)
        self.restart(self.positions, 0.0)

    def measure(self, positions: Array, fault: str | None, age: float, velocities: ArrayLike) -> None:
        if not fault and not all(map(isfinite, positions.tolist())):
            fault = f"the position of {', '.join(np.array(self._limits.names)[~np.isfinite(positions)])} is not finite"
        self.positions, self.input_fault, self.age, self._velocities = positions, fault or "", age, velocities

    def restart(self, command: Array, now: float) -> None:
        """The commands begin anew, at rest at `command`."""
        self._commands[:], self._row = command, 0
        self._rested_at, self._commanded_at_rest = self.positions, command
        self._asked, self._told = np.zeros(len(command)), np.zeros(len(command), bool)
        self._suspect_since, self._moved_at = np.full(len(command), inf), np.full(len(command), now)
        self._progress, self._progressed_at = self.positions, now
        self._speed, self.pace, self.fell_behind = 1.0, 1.0, False

    def require_pose(self) -> Array:
        """The measured pose if commands may begin at it; else raise why not."""
        if self.input_fault:
            raise MohError(self.input_fault)
        self._limits.check_pose(self.positions)
        return self.positions

    def require_rest(self, joints: np.ndarray) -> None:
        """Raise if one of the marked `joints` moves so fast that its position says little of its command."""
        is_moving = np.abs(self._velocities) * SERVO_LAG > SLOWS_FROM * self._tolerance
        for joint in np.flatnonzero(is_moving & joints):
            raise MohError(f"{self._limits.names[joint]} is being moved by something else; let it come to rest")

    def note_asked(self, travel: Array) -> None:
        """A chunk that has run asked for `travel` (joints,). Relative chunks add up to more than their commands do."""
        self._asked = self._asked + travel

    def check(self, command: Array, now: float) -> str:
        """Take the command in force, and update `pace`. Returns why the arm does not follow, or an empty string."""
        self._row = (self._row + 1) % len(self._commands)
        self._commands[self._row] = command
        if self.input_fault:
            return ""
        lead = error = np.abs(command - self.positions) / self._tolerance
        if lead.max() > SLOWS_FROM:
            lead = self._distance(self._commands[self._row - self._recent])
        wanted = (HALTS_AT - float(lead.max())) / (HALTS_AT - SLOWS_FROM)
        self._speed = min(max(wanted, 0.0), self._speed + self._period / RECOVERY, 1.0)
        self.pace = max(ceil(self._speed * 20) / 20, SLOWEST)  # In notches, since each change lays the timeline anew.

        moved = np.abs(self.positions - self._rested_at) > MOVED * self._tolerance
        gains = moved & ((self.positions > self._rested_at) == (command > self._rested_at))
        self._rested_at = np.where(moved, self.positions, self._rested_at)
        self._moved_at[moved] = now
        standing = ~(self._same_group @ moved)
        self._commanded_at_rest = np.where(standing, self._commanded_at_rest, command)
        self._asked = self._asked * standing
        travel = np.minimum(np.abs(command - self._commanded_at_rest) / self._tolerance, error)
        urged = (travel > 2 * MOVED) & (np.abs(self._asked) > TOLD * self._tolerance)
        self._told = standing & (self._told | urged | (travel > TOLD))
        suspect = self._told | (lead > np.where(gains, self._farthest, STUCK_FROM))
        self._suspect_since = np.where(suspect, np.minimum(self._suspect_since, now), inf)

        joint = int(self._suspect_since.argmin())
        has_failed = now - self.age - self._suspect_since[joint] > self._timeouts.following
        self.fell_behind = self.pace < 1 or bool(suspect.any())
        return self._describe(joint, command, now) if has_failed else ""

    def check_progress(self, now: float) -> str:
        if (np.abs(self.positions - self._progress) > self._band).any():
            self._progress, self._progressed_at = self.positions, now
        if now - self._progressed_at <= self._timeouts.progress:
            return ""
        return f"no progress: the policy has kept the arm in one place for over {self._timeouts.progress:g} s"

    def retreat(self, command: Array, now: float) -> "Retreat | None":
        """The way from `command` back to the arm, for the joints whose readings lie where the commands have been."""
        if self.input_fault or self.age > SERVO_LAG or self._is_frozen(now).any():
            return None
        trusted = (self._distance(self._commands) < 1) & ~self._limits.grippers
        return Retreat(self, np.where(trusted, self._limits.clip(self.positions), command), command, self._limits)

    def _is_frozen(self, now: float) -> np.ndarray:
        """(joints,) where the position stands, although the velocity says that it should long have changed."""
        return (
            np.abs(self._velocities) * np.minimum(now - self.age - self._moved_at, TRAIL / 4) > TOLD * self._tolerance
        )

    def _distance(self, commands: Array) -> Array:
        """(joints,) how far the measured pose is outside the span of `commands`, in following errors."""
        outside = np.maximum(commands.min(axis=0) - self.positions, self.positions - commands.max(axis=0))
        return np.maximum(outside, 0.0) / self._tolerance

    def _describe(self, joint: int, command: Array, now: float) -> str:
        cause = "is the controller active, and the way free?"
        if turns_apart(command, self.positions, 2 * self._tolerance)[joint]:
            cause = "its reading has wrapped by a full turn"
        elif self._is_frozen(now)[joint]:
            cause = "its reading has frozen"
        name, measured = self._limits.names[joint], self.positions[joint]
        return f"{name} does not follow: commanded {command[joint]:.3f}, measured {measured:.3f}; {cause}"


class Retreat:
    """Takes the commands back to an arm that fell behind, so that it stops where it is.

    The target moves on with an arm that is still on its way to `command`, and never follows one that sags away.
    """

    remaining = step = 0.0

    def __init__(self, watchdog: JointWatchdog, target: Array, command: Array, limits: Limits) -> None:
        self.target, self._watchdog, self._command = target, watchdog, command
        self._noise = MOVED * limits.following_error

    def advance(self, speed: float) -> Array:
        if not self._watchdog.input_fault:
            ends = np.sort([self.target, self._command], axis=0)
            met = np.clip(self._watchdog.positions, *ends)
            self.target = np.where(np.abs(met - self.target) > self._noise, met, self.target)
        return self.target
