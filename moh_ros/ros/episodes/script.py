"""The steps that every episode is made of, as generators that yield whenever they wait. It imports no ROS."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from math import inf
from time import monotonic

from moh_ros import protocol
from moh_ros.outcomes import Ending, Outcome, Trial
from moh_ros.ros.episodes.cell import ANSWER_TIME, Cell, CellState
from moh_ros.ros.episodes.referee import EndRules, Referee
from moh_ros.ros.settings import EpisodeSettings
from moh_ros.tasks import DEFAULT_TIMEOUT, task_key

PATIENCE = 60.0  # Seconds of waiting for a node that has gone.
Waiting = Generator[None, None, None]

_log = logging.getLogger(__name__)


@dataclass
class Tally:
    """Of a launch. `verdict`, `reason` and `seconds` are the last episode's."""

    played: int = 0
    successes: int = 0
    failures: int = 0
    verdict: str = ""
    reason: str = ""
    seconds: float = 0.0


def after(seconds: float) -> Callable[[], bool]:
    """Tells whether that long has passed since this call."""
    end = monotonic() + seconds
    return lambda: monotonic() > end


class Script(ABC):
    """`activity` says what it is doing or waiting for. `referee` is set while an episode is under way."""

    call_patience = PATIENCE  # Seconds for which a service that refuses is asked again.
    trial: Trial | None = None

    def __init__(self, cell: Cell, state: CellState, settings: EpisodeSettings, tally: Tally) -> None:
        self.cell, self.state, self.settings, self.tally = cell, state, settings, tally
        self.activity, self.has_scene = "starting", state.robot.simulated
        self.referee: Referee | None = None

    @abstractmethod
    def give_up(self) -> None:
        """Called while `activity` is overdue."""

    @abstractmethod
    def follow(self, referee: Referee) -> str:
        """Called all through an episode. Gives a reason to cancel it, or an empty string."""

    def check(self) -> None:  # noqa: B027
        """Called at every wait outside an episode. It may raise, to leave the script."""

    def task_rules(self, timeout: float = 0.0) -> EndRules:
        """Of a task with an end."""
        timeout = timeout or self.settings.timeout or DEFAULT_TIMEOUT
        return EndRules(timeout, rest=self.settings.rest_time or inf, is_watched=True)

    def play(self, rules: EndRules) -> Generator[None, None, Ending]:
        """Follows the rollout that has started to its ending. It does not stop the arm."""
        state = self.state
        state.judgement = ""
        self.referee = referee = Referee(state, rules, monotonic())
        while not (ending := referee.find_ending(monotonic())):
            if reason := self.follow(referee):
                return self.conclude(referee, "cancelled", reason)
            if not (self.has_scene and state.status.state.in_rollout):
                yield
                continue
            answer = yield from self.cell.ask(protocol.SIM_SUCCEEDED, lambda: not state.status.state.in_rollout)
            if answer.has_come and not answer.message.startswith(protocol.NOT_JUDGED):
                referee.verdict = "success" if answer.success else "failure"
            elif answer.has_come:
                referee.verdict = ""
        return self.conclude(referee, *ending)

    def conclude(self, referee: Referee, outcome: Outcome, reason: str) -> Ending:
        """Counts and publishes an ending. A fault fails the episode, and one that is cancelled is not judged."""
        tally, state, seconds = self.tally, self.state, round(referee.seconds, 3)
        verdict = {"fault": "failure", "cancelled": ""}.get(outcome, referee.verdict)
        self.referee, state.was_stopped = None, False
        tally.verdict, tally.reason, tally.seconds = verdict or protocol.NOT_JUDGED, reason, seconds
        tally.played += 1
        tally.successes += verdict == "success"
        tally.failures += verdict == "failure"
        ending = Ending(
            outcome=outcome,
            reason=reason,
            seconds=seconds,
            takeovers=state.takeovers,
            rollout=state.status.rollout,
            trial=self.trial,
        )
        self.cell.publish_ending(ending, tally.verdict)
        task = task_key(state.task)
        _log.info("episode %d, %s: %s after %.1f s: %s", tally.played, task, verdict or outcome, seconds, reason)
        return ending

    def stop(self, is_stopped: Callable[[], bool] = lambda: False, patience: float = 0.0) -> Waiting:
        rollout, self.activity = self.state.status.rollout, "stopping"
        yield from self.call(protocol.STOP, is_stopped, patience)
        yield from self.wait_for_rest("waiting for the arm to rest", rollout)
        if self.has_scene:
            yield from self.call(protocol.SIM_FILM, patience=inf)

    def home(self) -> Waiting:
        """Ends when the arm is there, or was kept from it."""
        state, rollout = self.state, self.state.status.rollout
        state.has_homed = False

        def is_settled() -> bool:
            return state.has_homed or state.was_stopped or state.status.rollout != rollout

        yield from self.call(protocol.HOME, is_settled)
        yield from self.sleep(ANSWER_TIME, is_settled)  # The status may come after the answer.
        yield from self.wait_for_rest("homing", rollout)

    def wait_for_rest(self, activity: str, rollout: str) -> Waiting:
        """Or for someone to begin another rollout than this, which must not go unwatched."""
        state = self.state
        return self.until(
            activity,
            lambda: state.status.is_resting or state.status.rollout != rollout or state.is_streamer_lost(monotonic()),
        )

    def wait_for(self, node: str) -> Waiting:
        return self.until(f"waiting for {node}", lambda: self.cell.is_ready(node), node)

    def call(self, service: str, done: Callable[[], bool] = lambda: False, patience: float = 0.0) -> Waiting:
        """Asks until it agrees. No request is left under way, so that no start overtakes the stop after it."""
        is_overdue = after(patience or self.call_patience)
        self.check()
        while not done():
            if service == protocol.STOP:
                self.state.expect_own_stop(monotonic())
            if (answer := (yield from self.cell.ask(service))).success:
                return
            self._note_wait(f"{service}: {answer.message}", is_overdue())

    def until(self, activity: str, condition: Callable[[], bool], needed: str = "moh_streamer") -> Waiting:
        is_overdue = after(PATIENCE)
        while not condition():
            if is_overdue() and self.cell.is_up(needed):
                is_overdue = after(PATIENCE)
            self._note_wait(activity, is_overdue())
            yield

    def sleep(self, seconds: float, done: Callable[[], bool] = lambda: False) -> Waiting:
        is_over = after(seconds)
        while not (done() or is_over()):
            self.check()
            yield

    def _note_wait(self, activity: str, is_overdue: bool) -> None:
        self.activity = activity
        self.check()
        if is_overdue:
            self.give_up()
