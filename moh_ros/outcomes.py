"""How a task ended, as moh_episodes publishes it on moh/result and a bag stores it."""

from typing import Literal

from pydantic import ConfigDict

from moh_ros.schema import Record

Outcome = Literal["success", "failure", "finished", "timeout", "cancelled", "fault"]


class Trial(Record):
    """A rollout's place in a plan of `moh trials`."""

    model_config = ConfigDict(extra="ignore")

    condition: str
    number: int  # In the order in which the trials ran, from 1.


class Ending(Record):
    """`finished` is a policy that has come to rest, with nobody there to judge. `seconds` is how long the task ran."""

    model_config = ConfigDict(extra="ignore")

    outcome: Outcome
    reason: str = ""
    seconds: float = 0.0
    rollout: str = ""
    trial: Trial | None = None
