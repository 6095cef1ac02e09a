"""What a bag says of the policy's rollout in it, if it is of one: whether that is an example to learn from."""

import re
from collections import defaultdict
from contextlib import suppress

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.data.bags.reader import Entry

ROLLOUT_TYPES = {
    protocol.OUTCOME: "std_msgs/msg/String",
    protocol.STATUS: "diagnostic_msgs/msg/DiagnosticStatus",
    protocol.HOLD: "diagnostic_msgs/msg/DiagnosticStatus",
    protocol.REQUEST: "std_msgs/msg/Header",
    protocol.CHUNK: "trajectory_msgs/msg/JointTrajectory",
    protocol.COMMAND: "sensor_msgs/msg/JointState",
}
_OPEN = (State.WAITING.value, State.RUNNING.value)
_FAILED = (State.FAULT.value, State.EMERGENCY_STOP.value)
_NEVER_NS = 2**63
_DISCOVERY_NS = 10**9
_SHUTDOWN = "shutting down"  # The reason of a stop by Ctrl-C.
_LATE = re.compile(r"the command stream was (\d+ ms )?late")
_SHORT_NS = 10**9  # Such a pause is no fault if it is short.
_SLOW_SHARE, _MUCH_SLOWER = 0.2, 0.7  # A slowed rollout has more such chunks than this, or one under this speed.


class RolloutRecord:
    """Takes the messages of the topics in `ROLLOUT_TYPES`. The rollout lies between `start_ns` and `end_ns`."""

    def __init__(self) -> None:
        self.start_ns, self.end_ns = 0, _NEVER_NS
        self._outcomes: list[str] = []
        self._rollouts: set[str] = set()
        self._faults: list[str] = []
        self._pauses: list[tuple[int, str]] = []
        self._new_tasks: set[str] = set()
        self._state = self._end_reason = ""
        self._speeds: dict[str, dict[str, float]] = defaultdict(dict)  # By rollout and serial.
        self._is_dry = self._has_sent = False

    @property
    def says_what_was_sent(self) -> bool:
        """Whether moh/command has the commands to learn from. Around a demonstration, it has only the homing."""
        return self._has_sent and bool(self._rollouts)

    @property
    def succeeded(self) -> bool:
        return [outcome for outcome in self._outcomes if outcome != protocol.NOT_JUDGED][-1:] == ["success"]

    @property
    def is_unjudged(self) -> bool:
        return bool(self._rollouts) and not self.succeeded

    def add(self, name: str, entry: Entry, origin_ns: int) -> None:
        """`origin_ns` is when the bag began."""
        if entry.msgtype != ROLLOUT_TYPES[name]:
            return
        message = entry.parse()
        if name == protocol.OUTCOME:
            self._outcomes.append(message.data.strip().lower())
        elif name == protocol.STATUS:
            is_old = not self._state and entry.time_ns - origin_ns < _DISCOVERY_NS  # It was latched before the bag.
            if message.name in _FAILED and not is_old and self.end_ns == _NEVER_NS and message.name != self._state:
                self._faults.append(message.message or message.name)
            self._add_status(message.name, message.message, message.hardware_id, entry.time_ns)
        elif name == protocol.HOLD and message.name == "task":
            self._new_tasks.add(message.message)
        elif name == protocol.COMMAND:
            self._has_sent = message.header.frame_id == protocol.SENT
            self._is_dry |= not self._has_sent
        elif name in (protocol.REQUEST, protocol.CHUNK):
            token = getattr(message, "header", message).frame_id.split("/")  # rollout/serial/step/stamp/speed
            with suppress(IndexError, ValueError):
                self._speeds[token[0]][token[1]] = float(token[4])

    def defect(self, simulated: bool) -> str | None:
        """Why the bag is no example; None for a good rollout, and for a demonstration."""
        if self._is_dry:
            return "it is of a dry run"
        # In older bags, the simulator's streamer waits after a fault, as any does after a change of task.
        if faults := self._faults + [reason for _, reason in self._pauses if reason not in self._new_tasks]:
            return f"its rollout had a fault ({faults[0]})"
        if "failure" in self._outcomes:
            return "its rollout failed"
        rollouts = self._rollouts if self._state else self._speeds  # A latched chunk may be an earlier rollout's.
        speeds = [speed for rollout in rollouts for speed in self._speeds[rollout].values()]
        if sum(speed < 1 for speed in speeds) > _SLOW_SHARE * len(speeds) or min(speeds, default=1) < _MUCH_SLOWER:
            return f"its rollout was slowed, down to a speed of {min(speeds):g}"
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
        if self._pauses and state != State.WAITING.value:
            began, cause = self._pauses[-1]
            if _LATE.fullmatch(cause) and time_ns - began < _SHORT_NS:
                self._pauses.pop()
        if state in _OPEN:
            self.start_ns, self.end_ns = self.start_ns if self._rollouts else time_ns, _NEVER_NS
            self._rollouts.add(rollout)
            if (self._state, state) == (State.RUNNING.value, State.WAITING.value):
                self._pauses.append((time_ns, reason))
        elif self._state in _OPEN:
            self.end_ns, self._end_reason = time_ns, reason
        self._state = state
