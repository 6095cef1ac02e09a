"""When an episode is over, and why. It imports no ROS."""

from math import inf
from typing import NamedTuple

import numpy as np

from moh_ros.control.messages import State
from moh_ros.outcomes import STOPPED, Outcome
from moh_ros.ros.episodes.cell import CellState

LOST_STREAMER = "moh_streamer has fallen silent"
REST_TRAVEL = 0.01  # Seconds at a joint's velocity limit. A resting joint's command stays within that distance.
REST_OPENING = 0.05  # The same for a gripper, as a share of its range.
REST_CHUNKS = 3  # So that the wait for a slow model's next chunk is no rest.
HESITATION = 3  # A policy that has not moved yet gets this many times as long.


class EndRules(NamedTuple):
    """By default only a stop or a fault ends an episode."""

    timeout: float = inf  # Seconds.
    time_limit: float = inf  # Seconds at full speed, since the task was last changed.
    rest: float = inf  # Seconds at full speed, for which the policy holds the arm still.
    is_watched: bool = False  # Whether a judgement on moh/outcome ends it, and so does a silent streamer.
    stop_pauses: bool = False


class Referee:
    """Of one episode. A scene sets `verdict` to `success` or `failure`, by whether the task is done as of now."""

    def __init__(self, cell: CellState, rules: EndRules, now: float) -> None:
        self._cell, self._rules, self._now, self._task = cell, rules, now, cell.task
        self.verdict, self.seconds, self._task_seconds = "", 0.0, 0.0
        robot = cell.robot
        opening = REST_OPENING * (robot.limit("max") - robot.limit("min"))
        self._tolerance = np.where(robot.grippers, opening, REST_TRAVEL * robot.limit("velocity"))
        self._begin_rest(has_moved=False)

    def find_ending(self, now: float) -> tuple[Outcome, str] | None:
        """Call it often. Gives the outcome and its reason, or None while the episode goes on."""
        cell, rules, status = self._cell, self._rules, self._cell.status
        self._count(now)
        if status.state is State.FAULT or (status.state is State.EMERGENCY_STOP and not rules.stop_pauses):
            return "fault", status.reason
        if self.verdict == "success":
            return "success", "the task is done"
        if rules.is_watched and cell.judgement:
            self.verdict = cell.judgement
            return "success" if cell.judgement == "success" else "failure", "judged on moh/outcome"
        if not (status.state.in_rollout or rules.stop_pauses):
            return "cancelled", status.reason or STOPPED
        if rules.is_watched and cell.was_stopped:  # The start has overtaken it.
            return "cancelled", STOPPED
        if rules.is_watched and cell.is_streamer_lost(now):
            return "fault", LOST_STREAMER
        if self.seconds >= rules.timeout or self._task_seconds >= rules.time_limit:
            return "timeout", "time is up"
        needed = rules.rest * (1 if self._has_moved else HESITATION)
        if self._rested >= needed and cell.request.serial - self._first_serial >= REST_CHUNKS:
            reason = "the policy has come to rest" if self._has_moved else "the policy never moved the arm"
            return ("failure", f"{reason}, and the task is not done") if self.verdict else ("finished", reason)
        return None

    def _count(self, now: float) -> None:
        """Time counts only while the policy has the arm, and rest only while its chunks are executed."""
        cell, state = self._cell, self._cell.status.state
        elapsed, self._now = (now - self._now) * state.is_policy, now
        if cell.task != self._task:
            self._task, self._task_seconds = cell.task, 0.0
        self.seconds += elapsed
        self._task_seconds += elapsed * cell.request.speed
        if state is not State.RUNNING or np.isnan(self._pose).any():
            self._begin_rest(self._has_moved)
        elif (np.abs(cell.command - self._pose) > self._tolerance).any():
            self._begin_rest(has_moved=True)
        else:
            self._rested += elapsed * cell.request.speed

    def _begin_rest(self, has_moved: bool) -> None:
        self._pose, self._first_serial = self._cell.command, self._cell.request.serial
        self._has_moved, self._rested = has_moved, 0.0
