"""The course of one client's goal. It imports no ROS."""

from collections.abc import Generator
from time import monotonic

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.outcomes import STOPPED, Ending, Outcome
from moh_ros.ros.episodes.cell import ANSWER_TIME, Cell, CellState
from moh_ros.ros.episodes.goals import GoalResult, Ticket
from moh_ros.ros.episodes.referee import LOST_STREAMER, Referee
from moh_ros.ros.episodes.script import PATIENCE, Script, Tally, Waiting, after
from moh_ros.ros.settings import EpisodeSettings
from moh_ros.tasks import instruction

BAG_WAIT = 15.0  # Seconds that the recorder gets to close a bag.


class _GoalEndedError(Exception):
    def __init__(self, outcome: Outcome, reason: str) -> None:
        self.ending = Ending(outcome=outcome, reason=reason)


class GoalScript(Script):
    """A cancel, or anyone's stop, ends the goal wherever it is. Its result comes once the arm rests."""

    call_patience = 5.0

    def __init__(self, ticket: Ticket, cell: Cell, state: CellState, settings: EpisodeSettings, tally: Tally) -> None:
        super().__init__(cell, state, settings, tally)
        self._ticket, self.trial, self._task = ticket, ticket.goal.trial, ""
        self._ending: Ending | None = None
        self._rollout: str | None = None  # The streamer's last, for as long as no new one is expected.
        self._may_move = state.was_stopped = False

    def run(self) -> Waiting:
        ticket, state = self._ticket, self.state
        try:
            self._ending = ending = yield from self._perform()
        except _GoalEndedError as error:
            self._ending = ending = error.ending
        if self._may_move:  # Short of a rollout, the status may not yet show what was asked for.
            yield from self.stop(lambda: bool(ending.rollout) and not state.status.state.in_rollout)
        if ending.rollout and self.settings.record and not ticket.result:
            self.activity = "closing the bag"
            yield from self.sleep(BAG_WAIT, lambda: ending.rollout in state.bags)
        self._resolve(ending)

    def give_up(self) -> None:
        """A stop that gets no answer is asked for until it does, but the client hears of it now."""
        if self._ending is None:
            raise _GoalEndedError("fault", self.activity)
        self._resolve(self._ending.model_copy(update={"outcome": "fault", "reason": self.activity}))

    def follow(self, referee: Referee) -> str:
        self.activity, self._ticket.seconds = "running", referee.seconds
        return self._ticket.cancel or ("the task was changed" if self.state.task != self._task else "")

    def check(self) -> None:
        if interruption := self._find_interruption():
            raise _GoalEndedError(*interruption)

    def _find_interruption(self) -> tuple[Outcome, str] | None:
        state = self.state
        if self._ending:
            return None
        if self._ticket.cancel:
            return "cancelled", self._ticket.cancel
        if state.status.state is State.EMERGENCY_STOP:
            return "fault", f"the emergency stop is latched; call {protocol.RESET}"
        if state.was_stopped:
            return "cancelled", STOPPED
        if self._rollout not in (None, state.status.rollout):
            return "fault", "someone else has started the arm"
        return ("fault", LOST_STREAMER) if state.is_streamer_lost(monotonic()) else None

    def _perform(self) -> Generator[None, None, Ending]:
        goal, state = self._ticket.goal, self.state
        yield from self.until("waiting for moh_streamer", lambda: state.has_status)
        if self.has_scene:  # Its own episode may be under way, or the launch only just have begun.
            yield from self.stop(patience=PATIENCE)
        self._rollout = state.status.rollout
        yield from self.wait_for_rest("waiting for the arm to rest", self._rollout)
        if goal.task or goal.settings:
            yield from self._set_policy()
        lays_table = goal.run and self.has_scene
        if goal.home or lays_table:  # A table cannot be laid around the arm.
            yield from self._go_home()
        if lays_table:
            yield from self.call(protocol.SIM_RESET)
        yield from self.sleep(protocol.PRE_ROLL + 0.05)  # So that the bag shows nothing from before.
        if lays_table and not state.is_home:  # The gripper had kept its grip.
            yield from self._go_home()
        if self.settings.record:
            yield from self.wait_for("moh_recorder")
        if not goal.run:
            self.check()
            return Ending(outcome="finished")
        yield from self._start()
        return (yield from self.play(self.task_rules(goal.timeout)))

    def _set_policy(self) -> Waiting:
        """What an earlier goal has set goes back to the launch's values."""
        goal, cell, state = self._ticket.goal, self.cell, self.state
        yield from self.wait_for("moh_policy")
        # Loading a model takes any time and is asked for only once, so first see that answers come.
        self.activity = "waiting for moh_policy"
        while not (yield from cell.set_policy({}, after(ANSWER_TIME))).has_come:
            self.check()
            yield from self.wait_for("moh_policy")
        self.check()
        self.activity, earlier = "preparing the policy", state.overridden
        state.overridden = earlier | set(goal.settings)  # Until the answer tells, either may hold.
        answer = yield from cell.set_policy(
            dict.fromkeys(earlier) | goal.settings | ({"task": goal.task} if goal.task else {}),
            lambda: bool(self._find_interruption()) or not cell.is_up("moh_policy"),
        )
        if answer.has_come:
            given = {name for name, value in goal.settings.items() if value is not None}
            state.overridden = given if answer.success else earlier
        self.check()
        if not answer.success:
            raise _GoalEndedError("fault", answer.message if answer.has_come else "moh_policy has gone")
        yield from self.sleep(ANSWER_TIME, lambda: instruction(goal.task) in ("", state.task))

    def _go_home(self) -> Waiting:
        self.check()
        self._may_move = True
        yield from self.home()
        self.check()
        if self.state.status.state is State.FAULT:
            raise _GoalEndedError("fault", f"on the way home: {self.state.status.reason}")

    def _start(self) -> Waiting:
        state = self.state
        yield from self.wait_for("moh_policy")
        self.check()
        self._rollout, self._may_move, self._task, state.has_started = None, True, state.task, False
        yield from self.call(protocol.START, lambda: state.has_started)
        is_overdue = after(self.call_patience)
        while not state.has_started:  # Nothing interrupts this wait: there is a bag, which must get its ending.
            if is_overdue():
                raise _GoalEndedError("fault", LOST_STREAMER)
            yield

    def _resolve(self, ending: Ending) -> None:
        bag = self.state.bags.get(ending.rollout, "")
        self._ticket.result = self._ticket.result or GoalResult(**dict(ending), bag=bag, policy=self.state.info)
