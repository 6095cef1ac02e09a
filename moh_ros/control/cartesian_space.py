"""The action space of tool poses. Forward kinematics gives the state, and inverse kinematics the joint targets."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from moh_ros.control.joint_units import JointUnits
from moh_ros.control.messages import ActionChunk, Request
from moh_ros.control.pose_vector import DeltaVector, Poses, PoseVector
from moh_ros.control.robot import Array, Robot
from moh_ros.convention import Convention, GripperRange
from moh_ros.embodiment import Dimension, Embodiment, pose_dimensions
from moh_ros.errors import MohError
from moh_ros.geometry.description import Description, load_description
from moh_ros.geometry.ik import InverseKinematics


class CartesianSpace:
    """Dimensions are entries of the tools' poses, or joints such as grippers. Targets have all the robot's joints.

    A description that comes on a topic must be given to `describe` before anything is converted.
    """

    def __init__(self, robot: Robot, embodiment: Embodiment, convention: Convention) -> None:
        self.embodiment, self._robot = embodiment, robot
        self._state = PoseVector(embodiment.state, convention)
        self._actions = (PoseVector if convention.deltas == "none" else DeltaVector)(embodiment.actions, convention)
        self._state_joints = JointUnits(robot, self._state.joints, convention.grippers)
        self._action_joints = JointUnits(robot, self._actions.joints, convention.grippers)
        if self._action_joints.is_velocity.any() or len(set(self._action_joints.columns)) < len(self._actions.joints):
            raise MohError("beside poses, a model's actions must be positions, and one for each joint")
        self._tools = _match_tools(robot, {**self._actions.tools, **self._state.tools})
        self._description: Description | None = None
        self._ik: InverseKinematics | None = None
        if description := load_description(robot):
            self.describe(description)

    def describe(self, description: Description) -> None:
        robot = self._robot
        tools = {robot.tool[i].frame: description.tools[i] for i in map(self._tools.__getitem__, self._actions.tools)}
        named = np.isin(np.arange(len(robot.joint_names)), self._action_joints.columns)
        chains = [description.moved_by(frame) & ~robot.grippers & ~named for frame in tools.values()]
        for name, chain in zip(tools, chains, strict=True):
            if not chain.any():
                raise MohError(f"tool: no joint of robot {robot.name} moves {name}")
        free = np.any([np.zeros_like(named), *chains], axis=0)
        if idle := ", ".join(compress(robot.model_names, ~(free | named))):
            raise MohError(f"the model has no action for {idle} of robot {robot.name}, and its tools need none to move")
        if tools:
            home = np.array([robot.poses.get("home", {}).get(name, np.nan) for name in robot.joint_names])
            self._ik = InverseKinematics(description, tools, free, robot.limit("min"), robot.limit("max"), home)
        self._description = description

    def not_ready_reason(self) -> str:
        if self._description:
            return ""
        topics = ", ".join(source.topic for source in self._robot.description if source.urdf is None)
        return f"a Cartesian model needs the robot's URDF, and none has come on {topics}; `description` may name a file"

    def state(self, measured: Array) -> Array:
        return self._state.write(self._poses(measured), self._state_joints.to_model(measured))

    def targets(self, actions: Array, measured: Array) -> Array:
        """Takes one chunk: (steps, D) actions, and (2, joints)."""
        goals = self._actions.goals(actions, self._poses(measured))
        path = np.tile(measured[0], (len(actions), 1))
        path[:, self._action_joints.columns] = self._action_joints.to_robot(actions[:, self._actions.others])
        return self._ik.follow(np.stack(list(goals.values()), axis=1), measured[0], path) if self._ik else path

    def labels(self, commands: Array, measured: Array) -> Array:
        joints = self._action_joints.to_model(commands)
        return self._actions.actions(self._poses(commands), self._poses(measured), joints)

    def reply(self, request: Request, targets: Array) -> ActionChunk:
        return ActionChunk(request, self._robot.joint_names, targets, self.embodiment.rate_hz)

    def _poses(self, joints: Array) -> Poses:
        if self._description is None:
            raise MohError(self.not_ready_reason())
        poses = self._description.tool_poses(joints[..., 0, :])
        return {name: poses[..., index, :, :] for name, index in self._tools.items()}


def _match_tools(robot: Robot, names: Iterable[str]) -> dict[str, int]:
    """The index in `robot.tool` of each of a model's tools: `left` is the frame with that word, or else by order."""
    names, frames = list(names), [tool.frame for tool in robot.tool]
    if len(names) != len(frames):
        raise MohError(
            f"a Cartesian model needs a `tool` in the robot file for each of its poses: it has {len(names)}, "
            f"and robot {robot.name} names {', '.join(frames) or 'none'}"
        )
    found = [[index for index, frame in enumerate(frames) if name in frame] for name in names]
    is_by_name = sorted(found) == [[index] for index in range(len(frames))]
    return {name: found[place][0] if is_by_name else place for place, name in enumerate(names)}


def cartesian_embodiment(robot: Robot, rate_hz: float) -> Embodiment:
    """What is learnt from a robot's joints: each tool's pose, then each gripper from 0 (shut) to 1 (open)."""
    if not robot.tool:
        raise MohError(f"robot {robot.name} has no `tool`; name a robot file that has one with --robot")
    tools = [f"arm{number}" if len(robot.tool) > 1 else "" for number in range(1, len(robot.tool) + 1)]
    grippers = dict.fromkeys(compress(robot.model_names, robot.grippers), GripperRange(shut=0, open=1))
    dimensions = (*pose_dimensions(tools), *(Dimension(joint=name) for name in grippers))
    return Embodiment(rate_hz=rate_hz, state=dimensions, actions=dimensions, convention=Convention(grippers=grippers))
