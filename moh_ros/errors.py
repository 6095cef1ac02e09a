"""The one error type that users see."""

import sys
from collections.abc import Iterable
from typing import Any


class MohError(Exception):
    """A fault in what the user gave. The message names the cause and, where there is one, the fix."""


class UnknownNameError(MohError):
    """A name that is not among the valid ones, which the message lists."""

    def __init__(self, kind: str, name: object, valid: Iterable[object]) -> None:
        self._parts = (kind, name, tuple(valid))
        super().__init__(f"unknown {kind} {name!r}; valid: {', '.join(map(str, self._parts[2])) or 'none'}")

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), self._parts  # So that it survives the trip from a worker process.


class ChunkEndedError(MohError):
    """A step of a chunk cannot be executed. `targets` has the rows before it, which may be none."""

    def __init__(self, reason: str, targets: Any = ()) -> None:
        super().__init__(reason)
        self.targets = targets


def missing_module(error: ModuleNotFoundError, extras: str) -> str:
    """Names the interpreter: after a colcon build it is the one that ran colcon, and often not the user's venv."""
    missing, install = f"{sys.executable} cannot import {error.name}", f"{sys.executable} -m pip install"
    if error.name == "rclpy":
        return f"{missing}. Source your ROS distribution. If you have none, run `{install} '.[demo]'` in a clone."
    return (
        f"{missing}. In a clone of moh_ros, run `{install} '.[{extras}]'`. In a ROS workspace whose libraries are in "
        "a venv, activate that and build again with `python -m colcon build`."
    )
