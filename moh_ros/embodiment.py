"""What a model's state and action dimensions mean on a robot, and the interface of their conversions."""

from collections.abc import Iterable, Sequence
from typing import Literal, Protocol

import numpy as np
from pydantic import Field, model_validator

from moh_ros.convention import ANGLE_FORMS, POSITION, ROTATIONS, Convention, PoseColumns, entry_name, find_poses
from moh_ros.schema import Record

Quantity = Literal["position", "velocity", "cartesian"]


class Dimension(Record):
    """One state or action dimension: a quantity of a named joint, or an entry of a pose such as `left.qw`."""

    joint: str = Field(min_length=1)
    quantity: Quantity = "position"


def pose_columns(dimensions: Sequence[Dimension]) -> dict[str, PoseColumns]:
    """Where each tool's pose lies among `dimensions`."""
    return find_poses({index: d.joint for index, d in enumerate(dimensions) if d.quantity == "cartesian"})


def pose_dimensions(tools: Iterable[str]) -> tuple[Dimension, ...]:
    """A position and a 6D rotation for each tool. No other form is free of jumps, whichever way the tool turns."""
    entries = (*POSITION, *ROTATIONS["6d"])
    return tuple(Dimension(joint=entry_name(tool, entry), quantity="cartesian") for tool in tools for entry in entries)


class Embodiment(Record):
    """The step rate and the meaning of each dimension. A model without one never drives an arm.

    Action k of a chunk is the command that is due (k + 1) / `rate_hz` seconds after its observation. Cartesian
    dimensions drive an arm only with a `convention`.
    """

    rate_hz: float = Field(gt=0, le=1000)
    state: tuple[Dimension, ...]
    actions: tuple[Dimension, ...] = Field(min_length=1)
    convention: Convention | None = None

    @model_validator(mode="after")
    def _check(self) -> "Embodiment":
        if len({action.joint for action in self.actions}) < len(self.actions):
            raise ValueError("each joint may have only one action")
        if self.convention:
            self._check_convention(self.convention)
        return self

    def _check_convention(self, convention: Convention) -> None:
        state, actions = pose_columns(self.state), pose_columns(self.actions)
        if not (state or actions):
            raise ValueError("a convention is for poses, and no entries are named x, y and z")
        names = [dimension.joint for dimension in (*self.state, *self.actions)]
        if unknown := [name for name in (*convention.centre, *convention.grippers) if name not in names]:
            raise ValueError(f"the convention names {unknown[0]!r}; valid: {', '.join(dict.fromkeys(names))}")
        if convention.rotation_scale != 1 and any(pose.form not in ANGLE_FORMS for pose in actions.values()):
            raise ValueError("rotation_scale needs actions of axis-angle or Euler angles")

    def __repr_args__(self) -> Iterable[tuple[str | None, object]]:
        """Frame caches and checkpoints are keyed by the repr, so it has no key that is unset."""
        return [(name, value) for name, value in super().__repr_args__() if value is not None]

    @property
    def deltas(self) -> str:
        """What its Cartesian actions are measured from, as in `Convention.deltas`."""
        return self.convention.deltas if self.convention else "none"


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
