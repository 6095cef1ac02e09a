"""What the chunk follower and a policy tell each other."""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from moh_ros.control.robot import Array


class State(str, Enum):
    STOPPED = "stopped"
    WAITING = "waiting"  # A rollout is open, and the arm rests until a first or fresh chunk comes.
    RUNNING = "running"
    TAKEOVER = "takeover"  # A rollout is open, and a person leads the arm.
    TELEOP = "teleop"  # A person leads the arm outside a rollout.
    HOMING = "homing"
    FAULT = "fault"
    EMERGENCY_STOP = "emergency_stop"

    @property
    def in_rollout(self) -> bool:
        return self.is_policy or self is State.TAKEOVER

    @property
    def is_policy(self) -> bool:
        """Whether the policy has the arm."""
        return self in (State.WAITING, State.RUNNING)

    @property
    def is_led(self) -> bool:
        """Whether a person has the arm."""
        return self in (State.TAKEOVER, State.TELEOP)

    @property
    def is_active(self) -> bool:
        """Whether the arm may be sent somewhere new."""
        return self.is_policy or self.is_led or self is State.HOMING


@dataclass(frozen=True)
class Status:
    """`rollout` names the latest rollout. After a stop or a fault, `braking` is true until the commands rest.

    `stops` counts the stops and emergency stops, so that one shows even if it has found the arm at rest.
    """

    state: State
    rollout: str = ""
    reason: str = ""
    braking: bool = False
    stops: int = 0

    @property
    def is_resting(self) -> bool:
        return not (self.state.is_active or self.braking)


class GuardAction(str, Enum):
    MOVED = "moved"  # Steps that grazed were moved out, and the path goes on.
    ENDED = "ended"  # A path ends before the step that did more than graze.
    BRAKED = "braked"  # A command was refused, and the arm stops.
    LEAVING = "leaving"  # The arm is too close already, and may only leave.


@dataclass(frozen=True)
class GuardEvent:
    """What the guard did to keep `link` off `other`, which is a link or an obstacle."""

    action: GuardAction
    link: str
    other: str

    def __str__(self) -> str:
        return {
            GuardAction.MOVED: "the guard moved {link} clear of {other}",
            GuardAction.ENDED: "the guard ended the path before {link} meets {other}",
            GuardAction.BRAKED: "the guard braked before {link} meets {other}",
            GuardAction.LEAVING: "{link} is too close to {other}, and the guard lets it come no closer",
        }[self.action].format(link=self.link, other=self.other)


@dataclass(frozen=True)
class Request:
    """Asks for a chunk. The policy returns the one that was current when it observed, unchanged.

    `rollout` and `serial` name the request. `step` counts executed steps, `stamp` is in seconds on the follower's
    clock, and `speed` is the speed scale, by which measured velocities are slower than the model expects.
    """

    rollout: str
    serial: int
    step: float
    stamp: float
    speed: float = 1.0


@dataclass(frozen=True)
class ActionChunk:
    """The agreed steps of a chunk. `values` is (steps, joints) in the robot's units, in any order of joints.

    Row k is due (k + 1) / `rate_hz` seconds after the observation. `is_velocity` (joints,) marks velocity actions.
    """

    request: Request
    joint_names: tuple[str, ...]
    values: Array
    rate_hz: float
    is_velocity: NDArray[np.bool_] | None = None


Steps = ActionChunk  # The name by which scripts make one.
