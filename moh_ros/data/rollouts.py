"""What a bag says of the policy's rollout in it, if it is of one: whether that is an example to learn from."""

from contextlib import suppress

from moh_ros.control.messages import State
from moh_ros.data.bags.format import (
    CHUNK_TOPIC,
    DRY_RUN_TOPIC,
    HOLD_TOPIC,
    OUTCOME_TOPIC,
    REQUEST_TOPIC,
    STATUS_TOPIC,
)
from moh_ros.data.bags.reader import Entry

ROLLOUT_TYPES = {
    OUTCOME_TOPIC: "std_msgs/msg/String",
    STATUS_TOPIC: "diagnostic_msgs/msg/DiagnosticStatus",
    HOLD_TOPIC: "diagnostic_msgs/msg/DiagnosticStatus",
    REQUEST_TOPIC: "std_msgs/msg/Header",
    CHUNK_TOPIC: "trajectory_msgs/msg/JointTrajectory",
    DRY_RUN_TOPIC: "sensor_msgs/msg/JointState",
}
_OPEN = (State.WAITING.value, State.RUNNING.value)
_FAILED = (State.FAULT.value, State.EMERGENCY_STOP.value)
_NEVER_NS = 2**63
_DISCOVERY_NS = 10**9
_SHUTDOWN = "shutting down"  # The reason of a stop by Ctrl-C.


class RolloutRecord:
    """Takes the messages of the topics in `ROLLOUT_TYPES`. The rollout lies between `start_ns` and `end_ns`."""

    def __init__(self) -> None:
        self.start_ns, self.end_ns = 0, _NEVER_NS
        self._outcomes: list[str] = []
        self._rollouts: set[str] = set()
        self._faults: list[str] = []
        self._pauses: list[str] = []
        self._new_tasks: set[str] = set()
        self._state = self._end_reason = ""
        self._slowed: dict[str, float] = {}  # By rollout, since a latched chunk may be an earlier one's.
        self._is_dry = False

    @property
    def succeeded(self) -> bool:
        return self._outcomes[-1:] == ["success"]

    @property
    def is_unjudged(self) -> bool:
        return bool(self._rollouts) and not self.succeeded

    def add(self, name: str, entry: Entry, origin_ns: int) -> None:
        """`origin_ns` is when the bag began."""
        if entry.msgtype != ROLLOUT_TYPES[name]:
            return
        message = entry.parse()
        if name == OUTCOME_TOPIC:
            self._outcomes.append(message.data.strip().lower())
        elif name == STATUS_TOPIC:
            is_old = not self._state and entry.time_ns - origin_ns < _DISCOVERY_NS  # It was latched before the bag.
            if message.name in _FAILED and not is_old and self.end_ns == _NEVER_NS and message.name != self._state:
                self._faults.append(message.message or message.name)
            self._add_status(message.name, message.message, message.hardware_id, entry.time_ns)
        elif name == HOLD_TOPIC and message.name == "task":
            self._new_tasks.add(message.message)
        elif name == DRY_RUN_TOPIC:
            self._is_dry = True
        elif name in (REQUEST_TOPIC, CHUNK_TOPIC):
            token = getattr(message, "header", message).frame_id.split("/")  # rollout/serial/step/stamp/speed
            with suppress(IndexError, ValueError):
                if (speed := float(token[4])) < 1:
                    self._slowed[token[0]] = speed

    def defect(self, simulated: bool) -> str | None:
        """Why the bag is no example; None for a good rollout, and for a demonstration."""
        if self._is_dry:
            return "it is of a dry run"
        if "failure" in self._outcomes:
            return "its rollout failed"
        # The simulator's streamer waits after a fault, as any does after a change of task.
        if faults := self._faults + [reason for reason in self._pauses if reason not in self._new_tasks]:
            return f"its rollout had a fault ({faults[0]})"
        if speeds := [speed for rollout, speed in self._slowed.items() if rollout in self._rollouts or not self._state]:
            return f"its rollout was slowed to a speed_scale of {min(speeds):g}"
        if len(self._rollouts) > 1:
            return f"it holds {len(self._rollouts)} rollouts, and whatever moved the arm between them"
        if not self.is_unjudged:
            return None
        if self._state in _OPEN:
            return "it was cut short: the recording ends before the rollout does"
        if self._end_reason == _SHUTDOWN:
            return "its rollout was cut short by the end of the launch"
        if simulated and not self._outcomes:
            return "its rollout was cut short before the simulator had judged it"
        return None

    def _add_status(self, state: str, reason: str, rollout: str, time_ns: int) -> None:
        if state in _OPEN:
            self.start_ns, self.end_ns = self.start_ns if self._rollouts else time_ns, _NEVER_NS
            self._rollouts.add(rollout)
            if (self._state, state) == (State.RUNNING.value, State.WAITING.value):
                self._pauses.append(reason)
        elif self._state in _OPEN:
            self.end_ns, self._end_reason = time_ns, reason
        self._state = state
