"""The other nodes, as an episode sees them: what it can ask of them, and what they have told. It imports no ROS."""

from collections.abc import Callable, Generator, Mapping
from math import inf
from typing import Any, NamedTuple, Protocol

import numpy as np

from moh_ros.control.messages import Request, State, Status
from moh_ros.control.robot import Robot
from moh_ros.outcomes import Ending
from moh_ros.ros.episodes.goals import PolicyValue

ANSWER_TIME = 2.0  # Seconds in which a service answers, unless discovery has lost its first answer.
SILENCE = 3.0  # Seconds without a command, after which a streamer that says that it moves the arm is taken for dead.


class Answer(NamedTuple):
    success: bool
    message: str
    has_come: bool = True


Asking = Generator[None, None, Answer]  # It yields until the answer has come, or is of no more use.


class Cell(Protocol):
    """As `EpisodesNode` reaches them."""

    def ask(self, service: str, is_moot: Callable[[], bool] = lambda: False) -> Asking: ...
    def set_policy(self, parameters: Mapping[str, PolicyValue], is_moot: Callable[[], bool]) -> Asking: ...
    def is_up(self, node: str) -> bool: ...
    def is_ready(self, node: str) -> bool: ...
    def publish_ending(self, ending: Ending, verdict: str) -> None: ...
    def finish(self, status: int = 0) -> None: ...


class CellState:
    """What the other nodes have last said. Times are seconds on a steady clock.

    `has_started`, `has_homed` and `was_stopped` stay set until their reader clears them, since a state may be over
    before it looks. `was_stopped` is for a stop by anyone else, also one that found the arm at rest.
    """

    def __init__(self, robot: Robot, task: str) -> None:
        self.robot, self.task = robot, task
        self.info: dict[str, Any] = {}  # As on moh/info.
        self.overridden: set[str] = set()  # The policy's parameters that goals have set.
        self.status, self.request = Status(State.STOPPED), Request("", 0, 0.0, 0.0)
        self.command = np.full(len(robot.joint_names), np.nan)  # (joints,)
        self.has_status = self.has_started = self.has_homed = self.was_stopped = False
        self.takeovers = 0  # In the latest rollout.
        self.judgement = ""  # What someone else has published on moh/outcome.
        self.bags: dict[str, str] = {}  # The path of the last closed bag, by its rollout.
        self._heard = self._own_stop_by = -inf

    def set_status(self, status: Status, now: float) -> None:
        if self.has_status and (stops := status.stops - self.status.stops):
            self.was_stopped |= stops != 1 or now > self._own_stop_by
            self._own_stop_by = -inf
        self.takeovers *= status.rollout == self.status.rollout
        self.takeovers += status.state is State.TAKEOVER and self.status.state is not State.TAKEOVER
        self.status, self.has_status, self._heard = status, True, now
        self.has_started |= status.state.in_rollout
        self.has_homed |= status.state is State.HOMING

    def set_command(self, positions: Mapping[str, float], now: float) -> None:
        self.command, self._heard = np.array([positions.get(name, np.nan) for name in self.robot.joint_names]), now

    def expect_own_stop(self, now: float) -> None:
        self._own_stop_by = now + ANSWER_TIME

    def is_streamer_lost(self, now: float) -> bool:
        is_sending = (self.status.state.is_active and self.status.state is not State.WAITING) or self.status.braking
        return is_sending and now - self._heard > SILENCE

    @property
    def is_home(self) -> bool:
        """Whether the last command was the robot's home pose, grippers included."""
        commanded = dict(zip(self.robot.joint_names, self.command, strict=True))
        return all(abs(commanded[name] - position) < 0.01 for name, position in self.robot.poses["home"].items())
