"""The course of an episode, without ROS: lay the table, start, time, judge, stop, and send the arm home."""

import logging
import math
from collections.abc import Callable, Generator, Iterator
from time import monotonic
from typing import NamedTuple, Protocol

from moh_ros import protocol
from moh_ros.control.messages import State, Status
from moh_ros.ros.arguments import REFUSED
from moh_ros.ros.settings import EpisodeSettings
from moh_ros.tasks import TIME_LIMIT, task_key

PATIENCE = 60.0  # Seconds that a run of N episodes waits for a node that has gone.
Script = Iterator[None]  # It yields whenever it waits.

_log = logging.getLogger(__name__)


class Answer(NamedTuple):
    success: bool
    message: str


class Cell(Protocol):
    """The other nodes, as `EpisodesNode` reaches them."""

    def ask(self, service: str, is_moot: Callable[[], bool] = lambda: False) -> Generator[None, None, Answer]: ...
    def is_up(self, node: str) -> bool: ...
    def is_ready(self, node: str) -> bool: ...
    def is_home(self, with_grippers: bool) -> bool: ...
    def read_speed(self) -> float: ...
    def publish_outcome(self, outcome: str) -> None: ...
    def finish(self, status: int = 0) -> None: ...


class EpisodeLoop:
    """Call `advance` often, and tell it each status of the streamer and each task.

    A scene lays its own table, judges and films, so episodes follow each other unattended, and a person's stop only
    pauses one. Without a scene no service is ever called, and an episode is a rollout that someone else has started.
    """

    def __init__(self, cell: Cell, settings: EpisodeSettings, has_scene: bool) -> None:
        self._cell, self._settings, self._has_scene = cell, settings, has_scene
        self.activity, self.outcome, self.ending = "starting", "", ""
        self.played, self.successes, self.seconds = 0, 0, 0.0
        self._status, self._started = Status(State.STOPPED), False
        self._task, self._task_seconds = task_key(settings.task), 0.0
        self._script = self._run() if has_scene else self._watch()

    def advance(self) -> None:
        next(self._script, None)

    def set_status(self, status: Status) -> None:
        self._status = status
        self._started |= status.state.in_rollout  # It may be stopped again before the script looks.
        self.advance()

    def set_task(self, task: str) -> None:
        if task_key(task) != self._task:
            self._task, self._task_seconds = task_key(task), 0.0

    def _watch(self) -> Script:
        while True:
            yield from self._start(automatic=False)
            yield from self._play(math.inf)

    def _run(self) -> Script:
        settings, automatic = self._settings, self._settings.autostart
        while True:
            yield from self._call(protocol.SIM_RESET)
            _, verdict = yield from self._cell.ask(protocol.SIM_SUCCEEDED)
            if settings.episodes and not self.played and verdict.startswith(protocol.NOT_JUDGED):
                _log.error("error: %s", verdict)
                return self._cell.finish(REFUSED)
            yield from _sleep(protocol.PRE_ROLL + 0.05)  # So that the bag shows this layout alone.
            if self.played and automatic and not self._cell.is_home(with_grippers=True):  # It had kept its grip.
                automatic = yield from self._home()
            yield from self._wait_for("moh_policy")
            if settings.record and not self.played:
                yield from self._wait_for("moh_recorder")
            yield from self._start(automatic)
            yield from self._play(TIME_LIMIT)
            yield from self._call(protocol.STOP)
            yield from self._until("waiting for the arm to rest", lambda: self._status.is_resting)
            yield from self._call(protocol.SIM_FILM, patience=math.inf)
            if self.played == settings.episodes:
                _log.info("%d of %d episodes succeeded", self.successes, self.played)
                return self._cell.finish(int(self.successes < self.played))
            automatic = (yield from self._home()) and settings.autostart

    def _home(self) -> Generator[None, None, bool]:
        """Gives whether the arm got there. If a person has stopped it on the way, it stays until they start it."""
        while True:
            yield from self._call(protocol.HOME)
            yield from _sleep(0.1)  # The status may come after the answer.
            yield from self._until("homing", lambda: self._status.is_resting)
            if self._status.state is not State.FAULT:
                return self._status.state is State.STOPPED and self._cell.is_home(with_grippers=False)

    def _start(self, automatic: bool) -> Script:
        self._started = self._status.state.in_rollout
        if automatic:
            yield from self._call(protocol.START, done=lambda: self._started)
        yield from self._until(f"waiting for {protocol.START}", lambda: self._started)

    def _play(self, time_limit: float) -> Script:
        """A fault fails the episode. `time_limit` is in seconds at full speed, since the task was last changed."""
        self.seconds = self._task_seconds = 0.0
        outcome = protocol.NOT_JUDGED
        while not (ending := self._find_ending(outcome, time_limit)):
            is_moving, since = self._status.state.in_rollout, monotonic()
            self.activity = f"episode {self.played + 1}{'' if is_moving else ', stopped'}"
            if is_moving and self._has_scene:
                done, reason = yield from self._cell.ask(
                    protocol.SIM_SUCCEEDED, lambda: not self._status.state.in_rollout
                )
                outcome = (
                    "success" if done else protocol.NOT_JUDGED if reason.startswith(protocol.NOT_JUDGED) else "failure"
                )
            else:
                yield
            elapsed = is_moving * (monotonic() - since)
            self.seconds += elapsed
            self._task_seconds += elapsed * self._cell.read_speed()
        self.outcome, self.ending = "failure" if self._status.state is State.FAULT else outcome, ending
        self.played, self.successes = self.played + 1, self.successes + (self.outcome == "success")
        self._cell.publish_outcome(self.outcome)
        _log.info("episode %d, %s: %s after %.1f s: %s", self.played, self._task, self.outcome, self.seconds, ending)

    def _find_ending(self, outcome: str, time_limit: float) -> str:
        """Why the episode is over; empty while it goes on."""
        state = self._status.state
        if state is State.FAULT or not (state.in_rollout or self._has_scene):
            return self._status.reason or state.value
        return "the task is done" if outcome == "success" else "time is up" * (self._task_seconds >= time_limit)

    def _call(self, service: str, done: Callable[[], bool] = lambda: False, patience: float = PATIENCE) -> Script:
        """Ask until it agrees."""
        began = monotonic()
        while not done() and not (answer := (yield from self._cell.ask(service))).success:
            self._note_wait(f"{service}: {answer.message}", monotonic() - began > patience)

    def _wait_for(self, node: str) -> Script:
        return self._until(f"waiting for {node}", lambda: self._cell.is_ready(node), node)

    def _until(self, activity: str, condition: Callable[[], bool], needed: str = "moh_streamer") -> Script:
        seen = monotonic()
        while not condition():
            seen = seen if self._settings.episodes and not self._cell.is_up(needed) else monotonic()
            self._note_wait(activity, monotonic() - seen > PATIENCE)
            yield

    def _note_wait(self, activity: str, is_overdue: bool) -> None:
        self.activity = activity
        if is_overdue and self._settings.episodes:
            _log.error("giving up after %g s: %s", PATIENCE, activity)
            self._cell.finish(1)


def _sleep(seconds: float) -> Script:
    end = monotonic() + seconds
    while monotonic() < end:
        yield
