"""Demonstrations, whatever holds them, and the checks that every kind of source makes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from moh_ros.control.joint_units import JointUnits
from moh_ros.control.robot import Robot
from moh_ros.convention import ConventionFile
from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError
from moh_ros.schema import Record

FrameSink = Callable[[dict[str, np.ndarray]], None]
DataUnits = Literal["model", "robot", "degrees", "normalized", "legacy"]
_NEGLIGIBLE, _STILL = 0.002, 0.01  # Of a joint's range.
MOTIONLESS = f"no joint moves by even {_STILL:.0%} of its range"
CORRECTED = "a person took over, and only their corrections are learnt"
_RANGE_ADVICE = "check the robot file and, for a LeRobot dataset, --units"


class DataOptions(Record):
    """What the user says of the data. `joints`, `state_joints`, `units` and `convention` concern LeRobot datasets."""

    action_space: Literal["joint", "cartesian"] | None = None
    convention: ConventionFile | None = None
    joints: tuple[str, ...] | None = None
    state_joints: tuple[str, ...] | None = None
    units: DataUnits | None = None
    include_failed: bool = False

    def for_training(self, init: Embodiment | None) -> "DataOptions":
        """Unless the user chooses, data is read as poses if it has a convention, or if `init` gives absolute poses."""
        if self.convention and self.action_space == "joint":
            raise MohError("--convention is for --action-space cartesian")
        if self.action_space is None and (self.convention or (init and init.convention and init.deltas == "none")):
            return self.model_copy(update={"action_space": "cartesian"})
        return self

    def for_model(self, embodiment: Embodiment | None) -> "DataOptions":
        """A model that does not know its joints takes the values as they are, and a Cartesian one in its convention."""
        if embodiment is None:
            return self.model_copy(update={"units": "model"})
        if embodiment.convention is None:
            return self
        fields = dict(embodiment.convention)
        if embodiment.deltas != "none":  # These cannot be converted, so the data has the model's very entries.
            names = {key: [each.joint for each in getattr(embodiment, key)] for key in ("state", "actions")}
            fields |= names | {"rate_hz": embodiment.rate_hz}
        convention = self.convention or ConventionFile(**fields)
        return self.model_copy(update={"action_space": "cartesian", "convention": convention})


@dataclass(frozen=True)
class DataLayout:
    """The cameras and dimensions that episodes are read for. Without an embodiment, the data's own order stands."""

    cameras: tuple[str, ...]
    embodiment: Embodiment | None
    delta_dims: tuple[int, ...] = ()  # Actions that are best learnt relative to the same entry of the state.
    masked: tuple[str, ...] = ()  # A model's cameras that the robot is known to lack.
    mirrored: bool = field(default=False, repr=False)  # The frames are wanted with left and right swapped.


@dataclass(frozen=True)
class Episode:
    """T steps in the model's units. Action t is the command that was due one step after state t."""

    states: np.ndarray  # (T, S)
    actions: np.ndarray  # (T, A)
    instructions: list[str]  # (T,)
    first_frame: int = 0  # How many of the frames given to the sink came before step 0.
    notes: tuple[str, ...] = ()  # What the user should know about how it was read.
    by_person: np.ndarray | None = None  # (T,) whether a person commanded each step; None if its source does not say.
    defect: str = ""  # Why it is no example to imitate, if it was read all the same.
    corrections: np.ndarray | None = (
        None  # (T,) the steps of a person's corrections. If any are, only those are learnt.
    )


class Source(Protocol):
    """One episode on disk. It can be sent to another process."""

    @property
    def name(self) -> str: ...

    @property
    def held_out(self) -> bool:
        """Whether its dataset sets it aside for validation."""

    def fingerprint(self) -> str:
        """Changes whenever `read` would give something else."""

    def layout(self, preferred: Embodiment | None = None) -> DataLayout:
        """All its cameras, with the `preferred` embodiment if it can be read for that, and else with its own."""

    def read(self, layout: DataLayout, sink: FrameSink) -> Episode:
        """Hand each step's RGB images to `sink` as they are decoded, so that none pile up in memory."""


class DescribedSource(Source, Protocol):
    def find_robot(self) -> tuple[Robot | None, dict[str, str]]:
        """Its robot, if known, and the URDF that it holds for each topic of that robot's description."""


def runs(marked: np.ndarray) -> np.ndarray:
    """(runs, 2) the first step of each run of true in `marked` (T,), and the step after its last."""
    return np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)


def bad_example(defect: str, include_failed: bool) -> str:
    """Raises for an episode with this `defect`. With `include_failed`, returns a note for the user instead."""
    if not include_failed:
        raise MohError(f"{defect}; --include-failed takes it all the same")
    return "the episode is a bad example, and taken only for --include-failed"


def check_ranges(
    robot: Robot, embodiment: Embodiment, states: np.ndarray, actions: np.ndarray, advice: str = _RANGE_ADVICE
) -> list[str]:
    """Takes (T, S) states and (T, A) actions in the model's units, and returns a note on each small excess.

    A rollout clamps a small excess. A larger one is a fault there, and a `MohError` here. Poses have no ranges.
    """
    grippers = dict(zip(robot.joint_names, robot.grippers, strict=True))
    tolerances = dict(zip(robot.joint_names, robot.distance("range_tolerance"), strict=True))
    notes, faults, moves = {}, {}, bool(embodiment.convention)
    for dimensions, table in ((embodiment.state, states), (embodiment.actions, actions)):
        are_joints = [dimension.quantity != "cartesian" for dimension in dimensions]
        spans = embodiment.convention.grippers if embodiment.convention else None
        units, values = JointUnits(robot, list(compress(dimensions, are_joints)), spans), table[:, are_joints]
        in_robot_units = units.to_robot(values)
        for column in np.flatnonzero(~units.is_velocity):
            name, positions = units.joint_names[column], in_robot_units[:, column]
            joint = robot.joints[name]
            excess, span = np.maximum(joint.min - positions, positions - joint.max), joint.max - joint.min
            moves |= bool(np.ptp(positions) > _STILL * span)
            low, high = joint.model_range
            valid = f"its range of {low:.4g} to {high:.4g}"
            if excess.max() > (span / 2 if grippers[name] else tolerances[name]):
                faults[name] = f"{name} reaches {values[excess.argmax(), column]:.4g}, out of {valid}"
            elif excess.max() > _NEGLIGIBLE * span and not grippers[name]:  # A gripper presses past its stop.
                notes[name] = f"{name} goes a little out of {valid}, where robot {robot.name} will stop short"
    if faults:
        raise MohError(f"{'; '.join(faults.values())} on robot {robot.name}; {advice}")
    still = f"{MOTIONLESS}; {advice}"
    return [*notes.values(), *([] if moves else [still])]


def relative_dims(embodiment: Embodiment, robot: Robot | None) -> tuple[int, ...]:
    """The indices of the arm's position actions. A gripper's command is absolute: it presses past the fingers."""
    named = [action.joint for action in embodiment.actions if "gripper" in action.joint]
    grippers = list(compress(robot.model_names, robot.grippers)) if robot else named
    grippers += embodiment.convention.grippers if embodiment.convention else ()
    return tuple(
        index
        for index, (state, action) in enumerate(zip(embodiment.state, embodiment.actions, strict=False))
        if state == action and action.quantity == "position" and action.joint not in grippers
    )


def describe_files(files: Iterable[Path]) -> str:
    """Their paths, sizes and times of change, for a fingerprint."""
    files = sorted(filter(Path.exists, files))
    return repr([(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
