"""What a model's state and action dimensions mean on a robot, and the interface of their conversions."""

from typing import Literal, Protocol

import numpy as np
from pydantic import Field, model_validator

from moh_ros.schema import Record

Quantity = Literal["position", "velocity", "cartesian"]


class Dimension(Record):
    """One state or action dimension: a quantity of a named joint, in the model's units."""

    joint: str = Field(min_length=1)
    quantity: Quantity = "position"


class Embodiment(Record):
    """The step rate and the meaning of each dimension. A model without one never drives an arm.

    Action k of a chunk is the command that is due (k + 1) / `rate_hz` seconds after its observation.
    """

    rate_hz: float = Field(gt=0, le=1000)
    state: tuple[Dimension, ...]
    actions: tuple[Dimension, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check(self) -> "Embodiment":
        if len({action.joint for action in self.actions}) < len(self.actions):
            raise ValueError("each joint may have only one action")
        return self


class ActionSpace(Protocol):
    """A conversion between an outer side, toward the robot, and an inner one, toward the network.

    `measured` is the outer side's state when the observation was taken.
    """

    def state(self, measured: np.ndarray) -> np.ndarray:
        """The inner side's state, (..., S)."""

    def targets(self, actions: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """The inner side's actions (..., steps, D) as the outer side's targets, a row for each step."""

    def labels(self, commands: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """The actions (..., steps, D) that the inner side should give for the outer side's recorded commands."""
