"""The action space of joint positions and velocities, and the choice of an action space for a robot."""

from typing import TYPE_CHECKING, Protocol

from moh_ros.control.joint_units import JointUnits
from moh_ros.control.messages import ActionChunk, Request
from moh_ros.control.robot import Array, Robot
from moh_ros.embodiment import ActionSpace, Embodiment
from moh_ros.errors import MohError

if TYPE_CHECKING:
    from moh_ros.geometry.description import Description


class RobotSpace(ActionSpace, Protocol):
    """An action space whose outer side is a robot.

    Measurements and commands are (..., 2, joints): positions, then velocities, in the robot's order and units.
    `targets` raises `ChunkEndedError` to end a chunk early.
    """

    embodiment: Embodiment

    def describe(self, description: "Description") -> None:
        """Takes a description that has come on a topic, or raises why it does not fit."""

    def not_ready_reason(self) -> str:
        """Why nothing can be converted yet; empty if it can."""

    def reply(self, request: Request, targets: Array) -> ActionChunk:
        """What the streamer gets for `request`, from the result of `targets`."""


class JointSpace:
    """Each dimension is the position or the velocity of one joint, and each joint has one action."""

    def __init__(self, robot: Robot, embodiment: Embodiment) -> None:
        self.embodiment = embodiment
        self._state, self._actions = JointUnits(robot, embodiment.state), JointUnits(robot, embodiment.actions)
        driven = [dimension.joint for dimension in embodiment.actions]
        if idle := [name for name in robot.model_names if name not in driven]:
            raise MohError(f"the model has no action for {', '.join(idle)} of robot {robot.name}")

    def describe(self, description: "Description") -> None:
        pass

    def not_ready_reason(self) -> str:
        return ""

    def state(self, measured: Array) -> Array:
        return self._state.to_model(measured)

    def targets(self, actions: Array, measured: Array) -> Array:
        return self._actions.to_robot(actions)

    def labels(self, commands: Array, measured: Array) -> Array:
        return self._actions.to_model(commands)

    def reply(self, request: Request, targets: Array) -> ActionChunk:
        return ActionChunk(
            request, self._actions.joint_names, targets, self.embodiment.rate_hz, self._actions.is_velocity
        )


def robot_space(robot: Robot, embodiment: Embodiment | None) -> RobotSpace:
    """The action space in which a model with `embodiment` drives `robot`. A `MohError` says what does not fit."""
    if embodiment is None:
        raise MohError(
            "the model does not say what its actions mean, so it cannot drive an arm; "
            "import it with --rate, --action-space and --joints"
        )
    if embodiment.rate_hz > robot.control_rate_hz:
        raise MohError(
            f"the model steps at {embodiment.rate_hz:g} Hz, faster than control_rate_hz of robot {robot.name}"
        )
    if embodiment.convention:
        from moh_ros.control.cartesian_space import CartesianSpace  # SciPy and Pinocchio are slow to import.

        return CartesianSpace(robot, embodiment, embodiment.convention)
    if any(dimension.quantity == "cartesian" for dimension in (*embodiment.state, *embodiment.actions)):
        raise MohError(
            "the Cartesian model does not say what its poses mean, so it cannot drive an arm; "
            "import it with --convention, or with a LIBERO preset alone"
        )
    return JointSpace(robot, embodiment)
