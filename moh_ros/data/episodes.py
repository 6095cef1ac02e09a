"""Demonstrations, whatever holds them."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError
from moh_ros.schema import Record

FrameSink = Callable[[dict[str, np.ndarray]], None]


class DataOptions(Record):
    """What the user says of the data, beyond its robot and its task. The first three concern LeRobot datasets."""

    joints: tuple[str, ...] | None = None
    state_joints: tuple[str, ...] | None = None
    units: Literal["model", "robot", "degrees", "normalized", "legacy"] | None = None
    include_failed: bool = False

    def for_model(self, embodiment: Embodiment | None) -> "DataOptions":
        """A model that does not know its joints takes the values as they are."""
        return self if embodiment else self.model_copy(update={"units": "model"})


@dataclass(frozen=True)
class Layout:
    """The cameras and dimensions that episodes are read for. Without an embodiment, the data's own order stands."""

    cameras: tuple[str, ...]
    embodiment: Embodiment | None
    delta_dims: tuple[int, ...] = ()  # Actions that are best learnt relative to the same entry of the state.
    masked: tuple[str, ...] = ()  # A model's cameras that the robot is known to lack.


@dataclass(frozen=True)
class Episode:
    """T steps in the model's units. Action t is the command that was due one step after state t."""

    states: np.ndarray  # (T, S)
    actions: np.ndarray  # (T, A)
    instructions: list[str]  # (T,)
    first_frame: int = 0  # How many of the frames given to the sink came before step 0.
    notes: tuple[str, ...] = ()  # What the user should know about how it was read.


class Source(Protocol):
    """One episode on disk. It can be sent to another process."""

    @property
    def name(self) -> str: ...

    @property
    def held_out(self) -> bool:
        """Whether its dataset sets it aside for validation."""

    def fingerprint(self) -> str:
        """Changes whenever `read` would give something else."""

    def layout(self, preferred: Embodiment | None = None) -> Layout:
        """All its cameras, with the `preferred` embodiment if it can be read for that, and else with its own."""

    def read(self, layout: Layout, sink: FrameSink) -> Episode:
        """Hand each step's RGB images to `sink` as they are decoded, so that none pile up in memory."""


def bad_example(flaw: str, include_failed: bool) -> str:
    """Refuses an episode that a policy should not imitate, or gives a note on it if the user wants those too."""
    if not include_failed:
        raise MohError(f"{flaw}; --include-failed takes it all the same")
    return "the episode is a bad example, and taken only for --include-failed"


def relative_dims(embodiment: Embodiment, grippers: Collection[str]) -> tuple[int, ...]:
    """The arm's positions. A gripper's command is absolute: it presses on past where the fingers stop."""
    return tuple(
        index
        for index, (state, action) in enumerate(zip(embodiment.state, embodiment.actions, strict=False))
        if state == action and action.quantity == "position" and action.joint not in grippers
    )


def describe_files(files: Iterable[Path]) -> str:
    files = sorted(filter(Path.exists, files))
    return repr([(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
