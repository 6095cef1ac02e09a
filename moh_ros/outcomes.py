"""How a task ended, as moh_episodes publishes it on moh/result and a bag stores it."""

from typing import Literal, get_args

from pydantic import ConfigDict

from moh_ros.schema import Record

Outcome = Literal["success", "failure", "finished", "timeout", "cancelled", "fault"]
Verdict = Literal["success", "failure"]
VERDICTS = get_args(Verdict)
STOPPED = "stopped"  # The reason of a cancel by moh/stop, which is how a rollout without a timeout ends.


class Trial(Record):
    """A rollout's place in a plan of `moh trials`."""

    model_config = ConfigDict(extra="ignore")

    condition: str
    number: int  # In the order in which the trials ran, from 1.
    attempt: int = 1  # Only the last of a trial counts.
    timeout: float = 0.0  # Seconds, as the plan gave them.


class Ending(Record):
    """`finished` is a policy that has come to rest, with nobody there to judge. `seconds` leaves out takeovers."""

    model_config = ConfigDict(extra="ignore")

    outcome: Outcome
    reason: str = ""
    seconds: float = 0.0
    takeovers: int = 0
    rollout: str = ""
    trial: Trial | None = None

    @property
    def is_good(self) -> bool:
        """Whether a next task may build on this one."""
        return self.outcome in ("success", "finished")

    @property
    def summary(self) -> str:
        helped = f" and {self.takeovers} takeover{'s' * (self.takeovers > 1)}" if self.takeovers else ""
        return f"{self.outcome} after {self.seconds:.1f} s{helped}: {self.reason}"
