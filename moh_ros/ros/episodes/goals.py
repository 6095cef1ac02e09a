"""A client's task, and how `moh run` hands one to moh_episodes in standard messages. It imports no ROS.

A client repeats its `GoalRequest` on moh/goal, and gets a `GoalReply` on moh/goal_reply for each. So a lost message
costs one repeat, and a client that is killed or cut off cancels its task by falling silent.
"""

from collections.abc import Callable
from dataclasses import dataclass
from secrets import token_hex
from typing import Annotated, Any

from pydantic import Field, model_validator

from moh_ros.outcomes import Ending, Trial
from moh_ros.schema import Record
from moh_ros.tasks import MAX_TIMEOUT

REPEAT = 0.1  # Seconds between a client's requests.
LEASE = 2.0  # Seconds without one, after which its task is cancelled.
BUSY = "another client's task is under way"

PolicyValue = str | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | bool | None  # As a ROS parameter can be.


class Goal(Record):
    """The policy gets `task` and `settings`, the arm goes `home`, and then the task is `run`. Each part is optional."""

    task: str = ""
    settings: dict[str, PolicyValue] = Field(default_factory=dict)  # By parameter. None is as the launch gave it.
    home: bool = False
    run: bool = True
    timeout: float = Field(0.0, ge=0, le=MAX_TIMEOUT)  # Seconds. 0 leaves it to moh_episodes.
    trial: Trial | None = None

    @model_validator(mode="after")
    def _require_task(self) -> "Goal":
        if self.run and not self.task.strip():
            raise ValueError("no task is given")
        return self


class GoalResult(Ending):
    bag: str = ""  # Empty if nothing was recorded.
    policy: dict[str, Any] = Field(default_factory=dict)  # As on moh/info.


@dataclass
class Ticket:
    """A goal on its way. Whoever has sent it may set `cancel` to a reason, and waits for `result`."""

    goal: Goal
    cancel: str = ""
    activity: str = "accepted"
    seconds: float = 0.0
    result: GoalResult | None = None


class GoalRequest(Record):
    """Without the `session` of an earlier reply it is only answered, so that no restart or replay runs an old goal."""

    id: str
    session: str = ""
    goal: Goal | None = None
    cancel: str = ""


class GoalReply(Record):
    id: str
    session: str
    simulated: bool
    record: str  # The absolute path of the launch's folder of bags; empty if it has none.
    activity: str = ""
    seconds: float = 0.0
    result: GoalResult | None = None


class GoalServer:
    """Answers requests, and submits each goal once. Times are seconds on a steady clock."""

    def __init__(self, submit: Callable[[Goal], Ticket], simulated: bool, record: str) -> None:
        self._submit, self._reply = submit, GoalReply(id="", session=token_hex(8), simulated=simulated, record=record)
        self._tickets: dict[str, Ticket] = {}
        self._heard: dict[str, float] = {}  # Of the goals that are under way.

    def answer(self, request: GoalRequest, now: float) -> GoalReply:
        if request.session != self._reply.session or request.goal is None:
            return self._reply.model_copy(update={"id": request.id})
        if request.id not in self._tickets:
            self._tickets[request.id] = self._submit(request.goal)
        ticket, self._heard[request.id] = self._tickets[request.id], now
        ticket.cancel = ticket.cancel or request.cancel
        progress = {"activity": ticket.activity, "seconds": ticket.seconds, "result": ticket.result}
        return self._reply.model_copy(update={"id": request.id, **progress})

    def cancel_abandoned(self, now: float) -> None:
        for name in [name for name, heard in self._heard.items() if now - heard > LEASE]:
            del self._heard[name]
            ticket = self._tickets[name]
            ticket.cancel = ticket.cancel or f"its client has been silent for {LEASE:g} s"
