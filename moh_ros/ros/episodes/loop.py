"""Who has the arm: a client's goal, one at a time, or else the launch's own episodes. It imports no ROS."""

from math import inf
from time import monotonic

from moh_ros import protocol
from moh_ros.ros.arguments import INTERRUPTED
from moh_ros.ros.episodes.cell import Cell, CellState
from moh_ros.ros.episodes.goal_script import GoalScript
from moh_ros.ros.episodes.goals import BUSY, Goal, GoalResult, Ticket
from moh_ros.ros.episodes.launch_script import LaunchScript
from moh_ros.ros.episodes.script import Script, Tally, Waiting
from moh_ros.ros.settings import EpisodeSettings

LAST_WORD = 0.5  # Seconds in which a client fetches its result, before the node ends.
SHUTDOWN = 4.0  # Seconds that a goal gets to end, when the launch does.


class EpisodeLoop:
    """Call `advance` often, and after each change of the streamer's status."""

    def __init__(self, cell: Cell, state: CellState, settings: EpisodeSettings) -> None:
        self._cell, self._state, self._settings, self.tally = cell, state, settings, Tally()
        self._own = LaunchScript(cell, state, settings, self.tally)
        self.script: Script = self._own
        self._ticket: Ticket | None = None
        self._steps, self._end_by = self._own.run(is_first=True), inf

    def advance(self) -> None:
        if monotonic() >= self._end_by:
            return self._cell.finish(INTERRUPTED if self._settings.episodes else 0)
        next(self._steps, None)
        if self._ticket:
            self._ticket.activity = self.script.activity

    def submit(self, goal: Goal) -> Ticket:
        """A goal that is refused has its result at once. The simulator's own episode gives way to one."""
        ticket, own = Ticket(goal), self._own
        if refusal := self._find_refusal():
            ticket.result = GoalResult(outcome="fault", reason=refusal)
            return ticket
        if own.referee:
            own.conclude(own.referee, "cancelled", "a client has sent another task")
        self._steps.close()
        self._ticket, self.script = ticket, GoalScript(ticket, self._cell, self._state, self._settings, self.tally)
        self._steps = self._serve(self.script)
        return ticket

    def shut_down(self) -> None:
        """A goal that is under way gets its result first."""
        self._end_by = monotonic() + (SHUTDOWN if self._ticket else 0.0)
        if self._ticket:
            self._ticket.cancel = self._ticket.cancel or "shutting down"
        self.advance()

    def _serve(self, script: GoalScript) -> Waiting:
        yield from script.run()
        self._ticket, self.script = None, self._own
        if self._end_by < inf:
            self._end_by = monotonic() + LAST_WORD
        if self._own.is_complete:
            yield from self._own.sleep(LAST_WORD)
        yield from self._own.run(is_first=False)

    def _find_refusal(self) -> str:
        own = self._own
        if self._ticket:
            return self.script.activity if self._ticket.result else BUSY
        if self._end_by < inf or own.is_complete:
            return "the launch is ending"
        if self._settings.episodes and (own.is_automatic or own.referee):
            return f"the launch is running its own {self._settings.episodes} episodes"
        if self._state.status.state.in_rollout and not own.has_scene:
            return f"a rollout is under way; call {protocol.STOP} first"
        return ""
