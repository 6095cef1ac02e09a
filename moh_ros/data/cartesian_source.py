"""Episodes as tool poses: from a robot's joints, or from a dataset's own poses, however it writes them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from moh_ros.control.cartesian_space import CartesianSpace, cartesian_embodiment
from moh_ros.control.joint_units import JointUnits
from moh_ros.control.pose_vector import PoseVector
from moh_ros.control.robot import Robot
from moh_ros.convention import ANGLE_FORMS, Convention, mirror
from moh_ros.data.episodes import DataLayout, DescribedSource, Episode, FrameSink, relative_dims
from moh_ros.embodiment import Dimension, Embodiment, pose_columns, pose_dimensions
from moh_ros.errors import MohError
from moh_ros.geometry.description import load_description

TableConversion = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # Of (T, S) and (T, A).

_MAX_METRES, _MAX_RADIANS = 10.0, 4 * np.pi  # A value beyond these is in other units.
_NEAR = 0.1  # Metres within which a pose that was commanded lies of the measured one, on average.
# What may differ between the data's convention and the model's, since `PoseVector` converts it.
_CONVERTED = {"millimetres", "degrees", "origin", "centre"}


@dataclass(frozen=True)
class CartesianSource:
    source: DescribedSource

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def held_out(self) -> bool:
        return self.source.held_out

    def fingerprint(self) -> str:
        return self.source.fingerprint()

    def layout(self, preferred: Embodiment | None = None) -> DataLayout:
        layout, own = self._own_layout()
        if own.convention:
            embodiment = _without_jumps(own, own.convention) if own.deltas == "none" else own
        elif preferred and preferred.convention and preferred.deltas == "none":
            embodiment = preferred
        else:
            embodiment = cartesian_embodiment(self._find_robot()[0], own.rate_hz)
        positions = [dim for pose in pose_columns(embodiment.actions).values() for dim in pose.position]
        poses = [dim for dim in positions if embodiment.actions[dim] in embodiment.state[dim : dim + 1]]
        relative = (*poses, *relative_dims(embodiment, self.source.find_robot()[0]))
        return replace(layout, embodiment=embodiment, delta_dims=relative if embodiment.deltas == "none" else ())

    def read(self, layout: DataLayout, sink: FrameSink) -> Episode:
        inner, convert = self.conversion(layout)
        episode = self.source.read(inner, (lambda images: sink(mirror(images))) if inner.mirrored else sink)
        states, actions = convert(episode.states, episode.actions)
        return replace(episode, states=states, actions=actions)

    def conversion(self, layout: DataLayout) -> tuple[DataLayout, TableConversion]:
        """The layout to read `source` for, and what turns its states and actions into those of `layout`."""
        wanted, own = layout.embodiment, self._own_layout()[1]
        assert wanted and wanted.convention
        if own.convention is None:
            joints, convert = self._from_joints(wanted, wanted.convention)
            return replace(layout, embodiment=joints, mirrored=wanted.convention.mirrored), convert
        if differences := _differences(own.convention, wanted.convention):
            raise MohError(f"its convention differs from the model's in {', '.join(differences)}; see --convention")
        inner = replace(layout, embodiment=own.model_copy(update={"rate_hz": wanted.rate_hz}))
        return inner, partial(_from_poses, own, own.convention, wanted, wanted.convention)

    def _own_layout(self) -> tuple[DataLayout, Embodiment]:
        if (layout := self.source.layout()).embodiment is None:
            raise MohError(
                "its entries are not known to be poses or joints; name them with --joints and --state-joints, "
                "such as x,y,z,roll,pitch,yaw,gripper, or with --convention"
            )
        return layout, layout.embodiment

    def _find_robot(self) -> tuple[Robot, dict[str, str]]:
        robot, published = self.source.find_robot()
        if robot is None:
            raise MohError("it holds joints, whose poses follow only from a robot file with a `tool`; give --robot")
        return robot, published

    def _from_joints(self, wanted: Embodiment, convention: Convention) -> tuple[Embodiment, TableConversion]:
        robot, published = self._find_robot()
        space = CartesianSpace(robot, wanted, convention)
        if space.not_ready_reason():
            if (description := load_description(robot, published)) is None:
                raise MohError("it holds no URDF; give --robot, with a robot file whose `description` names one")
            space.describe(description)
        positions = robot.embodiment().actions
        state = positions + tuple(dimension for dimension in wanted.state if dimension.quantity == "velocity")

        def convert(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            measured = JointUnits(robot, state).to_joints(states)
            return space.state(measured), space.labels(JointUnits(robot, positions).to_joints(actions), measured[0])

        return Embodiment(rate_hz=wanted.rate_hz, state=state, actions=positions), convert


def _from_poses(
    own: Embodiment, theirs: Convention, wanted: Embodiment, ours: Convention, states: np.ndarray, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    check_poses(own, theirs, states, actions)
    if not (theirs.centre and own == wanted):  # Without a centre, the robot may write a rotation in another way.
        states = _rewrite(states, own.state, theirs, wanted.state, ours)
    if own.deltas != "none":
        return states, _select(actions, own.actions, wanted.actions)
    return states, _rewrite(actions, own.actions, theirs, wanted.actions, ours)


def check_poses(embodiment: Embodiment, convention: Convention, states: np.ndarray, actions: np.ndarray) -> None:
    """Refuses (T, S) states and (T, A) actions that cannot be in `convention`."""
    metres, absolute = 1e-3 if convention.millimetres else 1.0, convention.deltas == "none"
    measured, commanded = pose_columns(embodiment.state), pose_columns(embodiment.actions)
    for values, poses in ((states, measured), (actions, commanded if absolute else {})):
        for position, rotation, form in poses.values():
            if (far := np.abs(values[:, position]).max()) * metres > _MAX_METRES:
                raise MohError(f"a position reaches {far:.4g}; if that is mm, give a --convention with `millimetres`")
            if form in ANGLE_FORMS:
                if not convention.degrees and (wide := np.abs(values[:, rotation]).max()) > _MAX_RADIANS:
                    raise MohError(
                        f"an angle reaches {wide:.4g}; if that is degrees, give a --convention with `degrees`"
                    )
            elif (
                np.abs(np.linalg.norm(values[:, rotation[: 4 if form == "quaternion" else 3]], axis=1) - 1).max() > 0.1
            ):
                raise MohError(f"its {form} rotations do not have unit length; check the names of their entries")
    for tool in measured.keys() & commanded.keys():
        goals = actions[:, commanded[tool].position] * metres
        gap = np.linalg.norm(goals - states[:, measured[tool].position] * metres, axis=1).mean()
        is_near = gap < min(_NEAR, np.linalg.norm(goals, axis=1).mean())
        if absolute and not is_near:
            raise MohError(
                f"its actions lie {gap:.2g} m from the measured poses, so they are no poses; "
                "if they are deltas, give a --convention with `deltas: step`"
            )
        if not absolute and is_near and gap < np.linalg.norm(goals, axis=1).mean() / 4:
            raise MohError("its actions follow the measured poses, so they are no deltas; see --convention")


def _without_jumps(own: Embodiment, convention: Convention) -> Embodiment:
    """A dataset's embodiment with its poses first, in metres and as 6D rotations."""
    order = {**pose_columns(own.actions), **pose_columns(own.state)}

    def poses_first(dimensions: tuple[Dimension, ...]) -> tuple[Dimension, ...]:
        tools = [tool for tool in order if tool in pose_columns(dimensions)]
        return (*pose_dimensions(tools), *(each for each in dimensions if each.quantity != "cartesian"))

    plain = convention.model_copy(update={"centre": {}, "millimetres": False, "degrees": False})
    state, actions = poses_first(own.state), poses_first(own.actions)
    return Embodiment(rate_hz=own.rate_hz, state=state, actions=actions, convention=plain)


def _differences(convention: Convention, wanted: Convention) -> list[str]:
    converted = _CONVERTED if convention.deltas == "none" else {"origin", "centre"}
    return [key for key, value in convention if key not in converted and value != getattr(wanted, key)]


def _rewrite(
    values: np.ndarray, own: tuple[Dimension, ...], theirs: Convention, wanted: tuple[Dimension, ...], ours: Convention
) -> np.ndarray:
    """(T, own) absolute poses and joints in the convention `theirs`, as (T, wanted) in `ours`."""
    poses, vector = PoseVector(own, theirs).read(values), PoseVector(wanted, ours)
    if lacking := vector.tools.keys() - poses.keys():
        raise MohError(f"it lacks the pose of {min(lacking) or 'the tool'}")
    return vector.write(poses, _select(values, own, tuple(vector.joints)))


def _select(values: np.ndarray, own: tuple[Dimension, ...], wanted: tuple[Dimension, ...]) -> np.ndarray:
    if lacking := [dimension.joint for dimension in wanted if dimension not in own]:
        raise MohError(f"it lacks {', '.join(lacking)}")
    return values[:, [own.index(dimension) for dimension in wanted]]
