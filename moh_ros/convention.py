"""How a Cartesian model writes poses: the names of their entries, and the convention that gives them a meaning."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat, model_validator

from moh_ros.resources import resolve
from moh_ros.schema import Record, read_yaml

RotationForm = Literal["axis_angle", "quaternion", "euler", "6d", "6d_rows"]

POSITION = ("x", "y", "z")
ROTATIONS: dict[RotationForm, tuple[str, ...]] = {
    "axis_angle": ("rx", "ry", "rz"),
    "quaternion": ("qx", "qy", "qz", "qw"),
    "euler": ("roll", "pitch", "yaw"),  # About the fixed x, y and z, as in a URDF.
    "6d": ("r11", "r21", "r31", "r12", "r22", "r32"),  # The matrix's first two columns.
    "6d_rows": ("r11", "r12", "r13", "r21", "r22", "r23"),
}
ANGLE_FORMS = ("axis_angle", "euler")
IDENTITY = {"qw": 1.0, "r11": 1.0, "r22": 1.0}  # The entries that are not 0 in a pose that changes nothing.

_ALIASES = {  # Of LeRobot and of Open X-Embodiment.
    **dict(zip(("wx", "wy", "wz"), ROTATIONS["axis_angle"], strict=True)),
    **dict(zip(("axis_angle1", "axis_angle2", "axis_angle3"), ROTATIONS["axis_angle"], strict=True)),
    "rw": "qw",
}
_ENTRIES = sorted({*POSITION, *_ALIASES, *(name for names in ROTATIONS.values() for name in names)})
_POSE_ENTRY = re.compile(rf"(?:(.+?)[._])??({'|'.join(_ENTRIES)})", re.IGNORECASE)


class GripperRange(Record):
    """A model's values for a gripper at the two ends of its range. A `binary` action goes to the nearer end."""

    shut: float
    open: float
    binary: bool = False

    @model_validator(mode="after")
    def _check(self) -> "GripperRange":
        if self.shut == self.open:
            raise ValueError("shut and open must differ")
        return self


class Convention(Record):
    """By default, absolute poses in the frame of the description's root, in metres and radians."""

    deltas: Literal["none", "step", "observed"] = Field("none", description="From the last step, or the observation.")
    frame: Literal["base", "tool"] = Field("base", description="In whose axes the deltas are.")
    position_scale: PositiveFloat = Field(1.0, description="The tool's motion for a delta of 1.")
    rotation_scale: PositiveFloat = 1.0
    limit: PositiveFloat | None = Field(None, description="Deltas are clipped to this, before they are scaled.")
    millimetres: bool = False
    degrees: bool = False
    origin: tuple[float, float, float] = Field((0.0, 0.0, 0.0), description="The root in the model's world, in metres.")
    centre: dict[str, float] = Field(default_factory=dict, description="A rotation is written nearest to these values.")
    grippers: dict[str, GripperRange] = Field(default_factory=dict)
    mirrored: bool = Field(False, description="The model saw pictures with left and right swapped.")

    @model_validator(mode="after")
    def _check(self) -> "Convention":
        of_deltas = (self.frame, self.position_scale, self.rotation_scale, self.limit)
        if self.deltas == "none" and of_deltas != ("base", 1, 1, None):
            raise ValueError("frame, position_scale, rotation_scale and limit need `deltas: step` or `observed`")
        return self


def mirror(images: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """(height, width, 3) frames with left and right swapped."""
    return {name: np.asarray(image)[:, ::-1] for name, image in images.items()}


class ConventionFile(Convention):
    """What `--convention` names. It may also give the rate, and the names of the state's and the actions' entries."""

    rate_hz: float | None = Field(None, gt=0, le=1000)
    state: tuple[str, ...] | None = None
    actions: tuple[str, ...] | None = None

    @property
    def convention(self) -> Convention:
        return Convention(**{name: getattr(self, name) for name in Convention.model_fields})


def load_convention(name_or_path: str) -> ConventionFile:
    path = resolve("convention", name_or_path, "config/conventions", ".yaml")
    return ConventionFile.parse(read_yaml(path), path)


class PoseColumns(NamedTuple):
    """Where a tool's pose lies in a vector. `rotation` is in the order of `ROTATIONS[form]`."""

    position: list[int]
    rotation: list[int]
    form: RotationForm


def entry_name(tool: str, entry: str) -> str:
    return f"{tool}.{entry}" if tool else entry


def find_poses(names: Mapping[int, str]) -> dict[str, PoseColumns]:
    """By tool, from the columns of entries named as `x` or `left.qw`. Raises `ValueError` unless each pose is whole."""
    tools: dict[str, dict[str, int]] = {}
    for column, name in names.items():
        tool, _, entry = name.rpartition(".")
        if tools.setdefault(tool, {}).setdefault(entry, column) != column:
            raise ValueError(f"{name} is given twice")
    poses = {}
    for tool, columns in tools.items():
        form = next((form for form, entries in ROTATIONS.items() if set(columns) == {*POSITION, *entries}), None)
        if form is None:
            valid = "; ".join(",".join(entries) for entries in ROTATIONS.values())
            given = ",".join(entry_name(tool, entry) for entry in columns)
            raise ValueError(f"{given} is no pose, which has x,y,z and one of: {valid}")
        poses[tool] = PoseColumns([columns[e] for e in POSITION], [columns[e] for e in ROTATIONS[form]], form)
    return poses


def pose_entries(names: Sequence[str]) -> dict[int, str]:
    """By index, those of `names` that belong to poses, as `find_poses` takes them: `ee.wx` is `rx`, if `ee` is alone.

    A prefix names a tool only if it has x, y and z, so `wrist_roll` stays a joint.
    """
    matches = {index: match for index, name in enumerate(names) if (match := _POSE_ENTRY.fullmatch(name))}
    parts = {index: (match[1] or "", match[2].lower()) for index, match in matches.items()}
    found = set(parts.values())
    tools = {tool for tool, _ in found if all((tool, axis) in found for axis in POSITION)}
    entries = {}
    for index, (tool, entry) in parts.items():
        if tool in tools:
            is_quaternion = (tool, "rw") in found and entry in ROTATIONS["axis_angle"]
            entry = f"q{entry[1]}" if is_quaternion else _ALIASES.get(entry, entry)
            entries[index] = entry_name(tool if len(tools) > 1 else "", entry)
    return entries
