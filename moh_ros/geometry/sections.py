"""The robot file's `description`, `tool` and `obstacles`. Reading them needs no Pinocchio."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from moh_ros.schema import Number, Positive, RosName, Section

Vector = tuple[Number, Number, Number]


class Placement(Section):
    """A pose as a URDF writes it: metres, then radians about the fixed x, y and z."""

    xyz: Vector = (0.0, 0.0, 0.0)
    rpy: Vector = (0.0, 0.0, 0.0)


class UrdfSource(Placement):
    """One URDF, from the file `urdf` or else from `topic`, and where its root stands.

    `prefix` goes before the names of its joints and links. `fixed` gives the positions of joints that no group lists
    or of grippers in other units, and `ignore` pairs of links that may touch, both by their prefixed names.
    """

    topic: RosName = "robot_description"
    urdf: str | None = Field(None, min_length=1)
    srdf: str | None = Field(None, min_length=1)
    prefix: str = ""
    fixed: dict[str, Number] = Field(default_factory=dict)
    ignore: tuple[tuple[str, str], ...] = ()

    @property
    def srdf_topic(self) -> str:
        """Where MoveIt publishes the SRDF."""
        return f"{self.topic}_semantic"

    def beside(self, robot_file: Path) -> "UrdfSource":
        """With its relative paths taken from the robot file's folder."""
        paths = {
            key: path for key, path in {"urdf": self.urdf, "srdf": self.srdf}.items() if path and "://" not in path
        }
        folder = robot_file.absolute().parent
        return self.model_copy(update={key: str(folder / Path(path).expanduser()) for key, path in paths.items()})


class Tool(Placement):
    """An arm's tool centre point: a link of the description, and an offset in that link's frame."""

    frame: str = Field(min_length=1)


class Obstacle(Placement):
    """A `box` of these sizes about `xyz`, or all that lies behind a `plane` with this normal through `xyz`.

    It is placed in the link `frame`, or else in the description's root.
    """

    frame: str | None = None
    box: tuple[Positive, Positive, Positive] | None = None
    plane: Vector | None = None

    @model_validator(mode="after")
    def _check(self) -> "Obstacle":
        if (self.box is None) == (self.plane is None):
            raise ValueError("give either `box: [x, y, z]`, its sizes, or `plane: [x, y, z]`, its normal")
        if self.plane is not None and not any(self.plane):
            raise ValueError("a plane's normal points to its free side, and cannot be zero")
        return self


def _one_or_more(text_key: str) -> BeforeValidator:
    """One entry may stand without a list, and a text for the entry that has only `text_key`."""

    def as_list(value: object) -> list[object]:
        entries = value if isinstance(value, list | tuple) else [value]
        return [{text_key: entry} if isinstance(entry, str) else entry for entry in entries]

    return BeforeValidator(as_list)


UrdfSources = Annotated[tuple[UrdfSource, ...], _one_or_more("urdf"), Field(min_length=1)]
Tools = Annotated[tuple[Tool, ...], _one_or_more("frame")]
