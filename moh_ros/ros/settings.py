"""The nodes' parameters, and the flat, dotted names by which ROS and launch arguments spell them.

It imports no ROS, so that a launch can check its arguments before any node starts. Those of moh_policy are in its own
`settings`, since they need the policy's code, which the streamer must not import.
"""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field
from pydantic.fields import FieldInfo

from moh_ros.errors import MohError, UnknownNameError
from moh_ros.ros.arguments import ARGUMENTS
from moh_ros.schema import R, Record
from moh_ros.tasks import MAX_TIMEOUT


def argument(name: str, default: object = None, *, live: bool = False, **bounds: Any) -> Any:
    """A parameter that a launch argument of the same name describes."""
    text, description = ARGUMENTS[name]
    return Field(text if default is None else default, description=description, frozen=not live, **bounds)


def fields(record: type[Record]) -> dict[str, FieldInfo]:
    """Each leaf field of `record` by its dotted name."""
    found: dict[str, FieldInfo] = {}
    for name, field in record.model_fields.items():
        if field.annotation in Record.__subclasses__():
            found |= {f"{name}.{inner}": leaf for inner, leaf in fields(field.annotation).items()}
        else:
            found[name] = field
    return found


def parse(record: type[R], values: Mapping[str, Any], source: str) -> R:
    """The record that has `values`, and defaults elsewhere."""
    known, nested = fields(record), dict[str, Any]()
    for name, value in values.items():
        if name not in known:
            raise UnknownNameError(f"{source} parameter", name, known)
        if value is None or (isinstance(value, bool) and known[name].annotation not in (bool, bool | None)):
            raise MohError(f"{source}: {name}: cannot be {'unset' if value is None else 'true or false'}")
        *parents, leaf = name.split(".")
        branch = nested
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return record.parse(nested, source)


class StreamerSettings(Record):
    robot: str = argument("robot")
    autostart: bool = Field(False, frozen=True, description="Start one rollout as soon as arm and policy are there.")
    record: str = argument("record")
    dry_run: bool = argument("dry_run", False)
    speed_scale: float = argument("speed_scale", 1.0, live=True, ge=0.01, le=1)
    home_pose: str = Field("home", description="The pose of the robot file to which moh/home moves.")


class EpisodeSettings(Record):
    task: str = argument("task")
    robot: str = argument("robot")
    record: str = argument("record")
    autostart: bool | None = Field(None, frozen=True, description=ARGUMENTS["autostart"][1])
    episodes: int = argument("episodes", 0, ge=0, lt=2**63)
    timeout: float = argument("timeout", 0.0, ge=0, le=MAX_TIMEOUT)
    rest_time: float = Field(3.0, ge=0, frozen=True, description="Seconds at rest that finish a task; 0 is never.")


class SimSettings(Record):
    task: str = argument("task")
    robot: str = argument("robot")
    role: str = argument("role")
    seed: int = argument("seed", 0, ge=0, lt=2**63)
    viewer: bool = argument("viewer", False)
    video: str = argument("video")
    controllers: Literal["humble", "jazzy"] = Field("jazzy", frozen=True, description="Whose controllers to imitate.")
    camera_rate: float = Field(30.0, ge=1, le=100, frozen=True, description="Frames a second, of each camera.")


class RecorderSettings(Record):
    task: str = Field("", description="The instruction of the next demonstration. A rollout takes the policy's.")
    robot: str = argument("robot")
    role: str = argument("role")
    record: str = argument("record")
