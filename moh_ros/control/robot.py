"""The robot file: cameras, joints, controllers, limits, and how its units relate to a model's."""

import math
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from moh_ros.control.inheritance import inherit, upgraded_base
from moh_ros.embodiment import Dimension, Embodiment
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.geometry.sections import Obstacle, Tools, UrdfSource, UrdfSources
from moh_ros.resources import resolve, shipped
from moh_ros.schema import Number, Positive, RosName, Section, Whole, read_yaml

FOLDER = "config/robots"

Array = NDArray[np.float64]
Output = Literal[
    "forward_position",
    "joint_trajectory",
    "gripper_command",
    "parallel_gripper_command",
    "interbotix_group",
    "interbotix_single",
]

COMMAND_TOPICS: dict[Output, str] = {  # Under a group's `controller`.
    "forward_position": "commands",
    "joint_trajectory": "joint_trajectory",
    "gripper_command": "gripper_cmd",
    "parallel_gripper_command": "gripper_cmd",
    "interbotix_group": "commands/joint_group",
    "interbotix_single": "commands/joint_single",
}
REVOLUTE_DISTANCES = {"following_error": 0.2, "max_step": 0.8, "range_tolerance": 0.3}  # Radians.
SHORT_RANGE = 1.5  # Hardly any arm joint turns fewer radians than this, or slides more metres.


class Crop(Section):
    """A rectangle in pixels of the frame as published."""

    x: int = Field(ge=0)
    y: int = Field(ge=0)
    width: int = Field(gt=0)
    height: int = Field(gt=0)


class Camera(Section):
    """A frame is cropped, then turned clockwise by `rotate` degrees."""

    topic: RosName
    compressed: bool = False
    crop: Crop | None = None
    rotate: Annotated[Literal[0, 90, 180, 270], Whole] = 0
    own_clock: bool = False  # Its stamps cannot be compared with those of the joint states.
    sees_arm: bool = True  # Its picture changes whenever the arm moves far.


class LeaderJoint(Section):
    """The leader's joint `name` asks for the position `scale * position + offset`. With a scale of 0, none does."""

    name: str | None = Field(None, min_length=1)  # By default the arm's own.
    scale: Number = 1.0
    offset: Number = 0.0


class LeaderTopics(Section):
    """Where a leader arm or a joystick publishes. With `converge`, the arm comes to the leader's pose as that moves."""

    joint_states: tuple[RosName, ...] = Field(("moh/leader",), min_length=1)
    converge: bool = False


class Joint(Section):
    """Limits in the robot's units. A model sees the position `sign * scale * position + offset`, as `model_name`."""

    model_config = ConfigDict(protected_namespaces=())

    min: Number
    max: Number
    velocity: Positive
    acceleration: Positive
    jerk: Positive
    model_name: str | None = Field(None, min_length=1)
    sign: Annotated[Literal[1, -1], Whole] = 1
    scale: Positive = 1.0
    offset: Number = 0.0
    type: Literal["revolute", "prismatic"] = Field(None, validate_default=True)  # type: ignore[assignment]
    gripper: bool = False
    leader: LeaderJoint = LeaderJoint()

    @field_validator("type", mode="before")
    @classmethod
    def _type_from_range(cls, value: object, info: ValidationInfo) -> object:
        """Settled on reading, so that a joint keeps its type when a file narrows the range of its base."""
        span = info.data.get("max", 0) - info.data.get("min", 0)
        return ("prismatic" if span <= SHORT_RANGE else "revolute") if value is None else value

    @model_validator(mode="after")
    def _check(self) -> "Joint":
        if self.min >= self.max:
            raise ValueError(f"min ({self.min:g}) should be less than max ({self.max:g})")
        return self

    @property
    def model_range(self) -> list[float]:
        """Its least and greatest position in the model's units."""
        return sorted(self.sign * self.scale * bound + self.offset for bound in (self.min, self.max))


class Group(Section):
    """The joints of one controller, in the order of its `joints` parameter."""

    controller: RosName
    output: Output
    topic: RosName | None = None
    check_controller: bool = True
    gripper: bool = False
    max_effort: Number = Field(0.0, ge=0)
    joint_group: str = Field("arm", min_length=1)  # What an Interbotix driver calls an `interbotix_group`.
    joints: dict[str, Joint] = Field(min_length=1)

    @model_validator(mode="after")
    def _check(self) -> "Group":
        if (self.is_action or self.output == "interbotix_single") and len(self.joints) != 1:
            raise ValueError(f"{self.output} takes exactly one joint, not {', '.join(self.joints)}")
        return self

    @property
    def is_action(self) -> bool:
        return self.output.endswith("gripper_command")

    @property
    def is_gripper(self) -> bool:
        """A gripper may stop short of its command, and never holds the arm back."""
        return self.gripper or self.is_action

    @property
    def command_topic(self) -> str:
        """The topic, or the action, that takes the commands."""
        return self.topic or f"{self.controller}/{COMMAND_TOPICS[self.output]}"


class Training(Section):
    """What a model trained on this robot's bags gets."""

    rate_hz: Positive = Field(default=30.0, le=1000)
    state_velocities: bool = False


class Timeouts(Section):
    """Seconds on the steady clock."""

    camera: Positive = 0.5
    joint_states: Positive = 0.2
    dropout: Number = Field(0.25, ge=0)  # Fast DDS can hold a driver up for a third of a second while it meets a node.
    observation: Positive = 1.0
    policy: Positive = 2.0
    following: Positive = 0.2
    progress: Positive = 10.0
    leader: Positive = 2.0

    @property
    def joints_lost(self) -> float:
        """From the age `joint_states` a live arm waits for new ones, and from this age that is a fault."""
        return self.joint_states + self.dropout


class Safety(Section):
    """Bounds on arm joints, in their own units, and the guard's. `Robot.distance` gives the first three."""

    following_error: Positive | None = None
    max_step: Positive | None = None
    range_tolerance: Positive | None = None
    home_speed: Positive = Field(default=0.2, le=1)
    guard: bool = True
    clearance: Number = Field(default=0.004, ge=0.001, le=0.2)  # Metres, as is the next.
    max_graze: Number = Field(default=0.02, ge=0, le=0.2)


class Robot(Section):
    """A whole robot file. Every vector of joints is in the order of `joint_names`."""

    version: Annotated[Literal[1], Whole] = 1
    name: str = Field(min_length=1)
    simulated: bool = False
    control_rate_hz: Number = Field(100.0, ge=10, le=1000)
    joint_states: tuple[RosName, ...] = Field(("joint_states",), min_length=1)
    joint_prefixes: dict[RosName, str] = Field(default_factory=dict)
    cameras: dict[str, Camera] = Field(min_length=1)
    masked_cameras: tuple[str, ...] = ()
    groups: dict[str, Group] = Field(min_length=1)
    poses: dict[str, dict[str, Number]] = Field(default_factory=dict)
    description: UrdfSources = (UrdfSource(),)
    tool: Tools = ()  # One for each arm.
    obstacles: dict[str, Obstacle] = Field(default_factory=dict)
    leader: LeaderTopics = LeaderTopics()
    training: Training = Training()
    timeouts: Timeouts = Timeouts()
    safety: Safety = Safety()

    @model_validator(mode="after")
    def _check(self) -> "Robot":
        groups, joints = self.groups.values(), self.joints
        for kind, names in {
            "groups: joint": [name for group in groups for name in group.joints],
            "groups: model_name": self.model_names,
            "groups: command topic": [group.command_topic for group in groups],
            "leader: topic": [*dict.fromkeys(self.joint_states), *self.leader.joint_states],
            "masked_cameras: camera": [*self.cameras, *self.masked_cameras],
        }.items():
            if repeated := ", ".join(name for name, count in Counter(names).items() if count > 1):
                raise ValueError(f"{kind} {repeated} is given twice")
        for pose, positions in self.poses.items():
            for name, position in positions.items():
                if name not in joints:
                    raise ValueError(f"poses.{pose}: {UnknownNameError('joint', name, joints)}")
                if not joints[name].min <= position <= joints[name].max:
                    valid = f"{joints[name].min:g} to {joints[name].max:g}"
                    raise ValueError(f"poses.{pose}.{name}: {position:g} is out of range; valid: {valid}")
        if self.training.rate_hz > self.control_rate_hz:
            raise ValueError(f"training.rate_hz should be at most control_rate_hz ({self.control_rate_hz:g})")
        return self

    @property
    def joints(self) -> dict[str, Joint]:
        return {name: joint for group in self.groups.values() for name, joint in group.joints.items()}

    @property
    def joint_names(self) -> tuple[str, ...]:
        return tuple(self.joints)

    @property
    def model_names(self) -> tuple[str, ...]:
        return tuple(joint.model_name or name for name, joint in self.joints.items())

    @property
    def grippers(self) -> NDArray[np.bool_]:
        """(joints,) which are grippers."""
        return np.array(
            [group.is_gripper or joint.gripper for group in self.groups.values() for joint in group.joints.values()]
        )

    def limit(self, kind: Literal["min", "max", "velocity", "acceleration", "jerk"]) -> Array:
        """(joints,) one limit of every joint."""
        return np.array([getattr(joint, kind) for joint in self.joints.values()])

    def distance(self, name: Literal["following_error", "max_step", "range_tolerance"]) -> Array:
        """(joints,) one distance under `safety`: the file's value, or else the default for each joint's type.

        A prismatic joint gets the share of its range, counted up to a metre, that a revolute one gets of half a turn.
        """
        if (written := getattr(self.safety, name)) is not None:
            return np.full(len(self.joints), written)
        is_prismatic = [joint.type == "prismatic" for joint in self.joints.values()]
        share = np.minimum(self.limit("max") - self.limit("min"), 1.0) / math.pi
        return REVOLUTE_DISTANCES[name] * np.where(is_prismatic, share, 1.0)

    def pose(self, name: str, others: Array | None = None) -> Array:
        """(joints,) one of `poses`. The joints that it leaves out are at `others`, or else at mid-range."""
        others = (self.limit("min") + self.limit("max")) / 2 if others is None else others
        return np.array([self.poses[name].get(*joint) for joint in zip(self.joint_names, others, strict=True)])

    def columns(self, group: Group) -> slice:
        """Where a group's joints lie in a vector of all joints."""
        first = self.joint_names.index(next(iter(group.joints)))
        return slice(first, first + len(group.joints))

    def prefix(self, topic: str) -> str:
        """What this file puts before the joint names on one of its topics, to tell two arms of one make apart."""
        return next((text for space, text in self.joint_prefixes.items() if topic.startswith(f"{space}/")), "")

    def controller_joints(self, group: Group) -> list[str]:
        """A group's joints as its controller names them."""
        return [name.removeprefix(self.prefix(group.command_topic)) for name in group.joints]

    def embodiment(self) -> Embodiment:
        """A model trained on this robot gives positions. Its state is the positions, then any velocities."""
        positions = tuple(Dimension(joint=name) for name in self.model_names)
        velocities = tuple(Dimension(joint=name, quantity="velocity") for name in self.model_names)
        state = positions + velocities if self.training.state_velocities else positions
        return Embodiment(rate_hz=self.training.rate_hz, state=state, actions=positions)

    def find_cameras(self, cameras: Collection[str]) -> dict[str, Camera]:
        """A model's `cameras` on this robot, without the masked ones. Refuses one that is neither there nor masked."""
        if missing := [name for name in cameras if name not in (*self.cameras, *self.masked_cameras)]:
            raise MohError(
                f"the model needs camera {', '.join(missing)}, but robot {self.name} has {', '.join(self.cameras)}; "
                "list a slot that the robot really lacks under masked_cameras"
            )
        return {name: self.cameras[name] for name in cameras if name in self.cameras}


def load_robot(name_or_path: str | Path) -> Robot:
    """Read a shipped robot or a robot file. From a bag, use `Robot.parse(json.loads(robot.model_dump_json()), bag)`."""
    path = resolve("robot", name_or_path, FOLDER, ".yaml")
    data = read_yaml(path)
    if isinstance(data, dict) and "base" in data:
        base, names = data.pop("base"), sorted(file.stem for file in shipped(FOLDER).glob("*.yaml"))
        if base not in names:
            raise MohError(f"{path}: {UnknownNameError('base', base, names)}")
        data = inherit(load_robot(upgraded_base(base, data)).model_dump(), data, path)
    robot = Robot.parse(data, path)
    return robot.model_copy(update={"description": tuple(source.beside(path) for source in robot.description)})
