"""What a bag says of the policy's rollout in it, if it is of one: how it ended, and whether to learn from it."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.data.bags.reader import Entry, read_bag
from moh_ros.data.bags.storage import names_topic
from moh_ros.data.labels import read_label
from moh_ros.errors import MohError
from moh_ros.outcomes import STOPPED, VERDICTS, Ending, Outcome, Trial

_TEXT = "std_msgs/msg/String"
ROLLOUT_TYPES = {
    protocol.OUTCOME: _TEXT,
    protocol.RESULT: _TEXT,
    protocol.STATUS: "diagnostic_msgs/msg/DiagnosticStatus",
    protocol.HOLD: "diagnostic_msgs/msg/DiagnosticStatus",
    protocol.REQUEST: "std_msgs/msg/Header",
    protocol.CHUNK: "trajectory_msgs/msg/JointTrajectory",
    protocol.COMMAND: "sensor_msgs/msg/JointState",
}
_OPEN = tuple(state.value for state in State if state.in_rollout)
_FAILED = (State.FAULT.value, State.EMERGENCY_STOP.value)
_NEVER_NS = 2**63
_DISCOVERY_NS = 10**9
_SHUTDOWN = "shutting down"  # The reason of a stop by Ctrl-C.
_LATE = re.compile(r"the command stream was (\d+ ms )?late")
_SHORT_NS = 10**9  # Such a pause is no fault if it is short.
_SLOW_SHARE, _MUCH_SLOWER = 0.2, 0.7  # A slowed rollout has more such chunks than this, or one under this speed.


@dataclass(frozen=True)
class BagResult:
    """How the rollout in a bag went. What the bag does not say is empty, as most is for a demonstration."""

    task: str  # The last instruction.
    info: dict[str, Any]  # The last on moh/info: model, backend, consensus and so on.
    outcome: Outcome | None  # None for a demonstration, and for a recording that ends before its rollout.
    reason: str
    seconds: float  # From the rollout's start to its end.
    trial: Trial | None
    label: str  # The latest that a person has given: `success` or `failure`.
    succeeded: bool | None  # By the label, or else by the judge on moh/outcome. None is to be left out of a rate.


@dataclass
class Takeover:
    """A person had the arm between two times of the bag. `next_state` is the streamer's state that ended that."""

    start_ns: int
    end_ns: int = _NEVER_NS
    next_state: str = ""


def read_result(bag: Path) -> BagResult:
    """Reads a few small topics and the labels, and decodes no picture. Takes a bag of any release."""
    rollout, texts, origin = RolloutRecord(read_label(bag)), {protocol.TASK_TOPIC: "", protocol.INFO_TOPIC: "{}"}, None
    names = [*texts, protocol.STATUS, protocol.OUTCOME, protocol.RESULT]
    for entry in read_bag(bag, names):
        origin = entry.time_ns if origin is None else origin
        if (name := next(name for name in names if names_topic(name, entry.topic))) in ROLLOUT_TYPES:
            rollout.add(name, entry, origin)
        elif entry.msgtype == _TEXT:
            texts[name] = entry.parse().data
    ending, verdict = rollout.ending, rollout.verdict
    return BagResult(
        texts[protocol.TASK_TOPIC],
        _parse_json(texts[protocol.INFO_TOPIC], protocol.INFO_TOPIC),
        ending.outcome if ending else None,
        ending.reason if ending else "",
        ending.seconds if ending else 0.0,
        ending.trial if ending else None,
        rollout.label,
        verdict == "success" if verdict else None,
    )


def _parse_json(text: str, topic: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError):
        raise MohError(f"/{topic} holds no JSON object") from None


class RolloutRecord:
    """Takes the bag's label, and then the messages of the topics in `ROLLOUT_TYPES`.

    The rollout lies between `start_ns` and `end_ns`.
    """

    def __init__(self, label: str = "") -> None:
        self.label, self.start_ns, self.end_ns = label, 0, _NEVER_NS
        self.takeovers: list[Takeover] = []
        self._led_changes: list[int] = []  # When the commands began to follow a leader, ceased to, and so on.
        self._last_led_ns = 0
        self._ending: Ending | None = None
        self._outcomes: list[str] = []
        self._rollouts: set[str] = set()
        self._faults: list[str] = []
        self._pauses: list[tuple[int, str]] = []
        self._new_tasks: set[str] = set()
        self._state = self._end_reason = ""
        self._speeds: dict[str, dict[str, float]] = defaultdict(dict)  # By rollout and serial.
        self._is_dry = self._has_sent = False

    @property
    def is_demonstration(self) -> bool:
        return not self._own_rollouts

    @property
    def _own_rollouts(self) -> Collection[str]:
        return self._rollouts if self._state else self._speeds  # A latched chunk may be an earlier rollout's.

    @property
    def says_what_was_sent(self) -> bool:
        """Whether moh/command has the commands to learn from. Around a demonstration that did not pass through the
        streamer, it has only the homing.
        """
        return self._has_sent and bool(self._rollouts or self._led_changes)

    @property
    def bounds(self) -> tuple[int, int]:
        """The times between which the rollout or the demonstration lies. Outside them, the arm brakes or goes home."""
        if self.is_demonstration and self._led_changes:
            return self._led_changes[0], self._last_led_ns
        return self.start_ns, self.end_ns

    @property
    def led_spans(self) -> np.ndarray:
        """(spans, 2) the times from and until which the commands followed a leader."""
        return np.reshape(self._led_changes + [self._last_led_ns] * (len(self._led_changes) % 2), (-1, 2))

    @property
    def verdict(self) -> str:
        """`success` or `failure`, by the label or else by the last judgement in the bag; empty if there is neither."""
        return self.label or self._judgement

    @property
    def _judgement(self) -> str:
        return next((outcome for outcome in reversed(self._outcomes) if outcome in VERDICTS), "")

    @property
    def succeeded(self) -> bool:
        """Whether the recording itself shows a success. Unlike a label, that proves that it has the task's end."""
        return self._judgement == "success"

    @property
    def ending(self) -> Ending | None:
        """As on moh/result or, in a bag without that, as the streamer's status and the judge tell it."""
        if self._ending or self.end_ns == _NEVER_NS:
            return self._ending
        outcome = "fault" if self._faults else self._judgement or "cancelled"
        fields = {"outcome": outcome, "reason": self._end_reason, "seconds": (self.end_ns - self.start_ns) / 1e9}
        return Ending.parse(fields, protocol.STATUS)

    @property
    def is_unjudged(self) -> bool:
        return bool(self._rollouts) and not self.verdict

    def add(self, name: str, entry: Entry, origin_ns: int) -> None:
        """`origin_ns` is when the bag began."""
        if entry.msgtype != ROLLOUT_TYPES[name]:
            return
        message = entry.parse()
        if name == protocol.OUTCOME:
            self._outcomes.append(message.data.strip().lower())
        elif name == protocol.RESULT:
            self._ending = Ending.parse(_parse_json(message.data, name), f"/{name}")
        elif name == protocol.STATUS:
            is_old = not self._state and entry.time_ns - origin_ns < _DISCOVERY_NS  # It was latched before the bag.
            if message.name in _FAILED and not is_old and self.end_ns == _NEVER_NS and message.name != self._state:
                self._faults.append(message.message or message.name)
            self._add_status(message.name, message.message, message.hardware_id, entry.time_ns)
        elif name == protocol.HOLD and message.name == "task":
            self._new_tasks.add(message.message)
        elif name == protocol.COMMAND:
            self._add_command(message.header.frame_id, entry.time_ns)
        elif name in (protocol.REQUEST, protocol.CHUNK):
            token = getattr(message, "header", message).frame_id.split("/")  # rollout/serial/step/stamp/speed
            with suppress(IndexError, ValueError):
                self._speeds[token[0]][token[1]] = float(token[4])

    def corrections(self, simulated: bool) -> list[Takeover]:
        """The takeovers to learn from: those that were handed back, and one in which the rollout ended well."""
        return [takeover for takeover in self.takeovers if not self._takeover_defect(takeover, simulated)]

    def defect(self, simulated: bool) -> str | None:
        """Why the bag is no example; None for a good rollout, for one with corrections, and for a demonstration."""
        if self._is_dry:
            return "it is of a dry run"
        if self.takeovers:
            return None if self.corrections(simulated) else self._takeover_defect(self.takeovers[-1], simulated)
        # In older bags, the simulator's streamer waits after a fault, as any does after a change of task.
        if faults := self._faults + [reason for _, reason in self._pauses if reason not in self._new_tasks]:
            return f"its rollout had a fault ({faults[0]})"
        if failure := self._failure():
            return failure
        speeds = [speed for rollout in self._own_rollouts for speed in self._speeds[rollout].values()]
        if sum(speed < 1 for speed in speeds) > _SLOW_SHARE * len(speeds) or min(speeds, default=1) < _MUCH_SLOWER:
            return f"its rollout was slowed, down to a speed of {min(speeds):g}"
        if len(self._rollouts) > 1:
            return f"it holds {len(self._rollouts)} rollouts, and whatever moved the arm between them"
        return self._unfinished(simulated)

    def _takeover_defect(self, takeover: Takeover, simulated: bool) -> str | None:
        """What the policy did before or after it is not the person's doing."""
        if takeover.next_state in _OPEN:
            return None
        if takeover.next_state in _FAILED:
            return f"its takeover ended in a fault ({self._end_reason})"
        return self._failure() or self._unfinished(simulated)

    def _failure(self) -> str | None:
        if self.label == "failure":
            return "it is labelled as a failure"
        return "its rollout failed" if "failure" in self._outcomes and not self.label else None

    def _unfinished(self, simulated: bool) -> str | None:
        if not self._rollouts or self.succeeded:
            return None
        if self._state in _OPEN:
            return "it was cut short: the recording ends before the rollout does"
        if self.label:
            return None
        if self._end_reason == _SHUTDOWN:
            return "its rollout was cut short by the end of the launch"
        if self._ending and self._ending.outcome != "finished" and self._ending.reason != STOPPED:
            return f"its task did not finish ({self._ending.reason}), and it has no label"
        if simulated and not self._outcomes:
            return "its rollout was cut short before the simulator had judged it"
        return None

    def _add_command(self, mark: str, time_ns: int) -> None:
        is_led, self._has_sent = mark == protocol.LED, mark in protocol.LIVE
        self._is_dry |= not self._has_sent
        if is_led != len(self._led_changes) % 2:
            self._led_changes.append(time_ns if is_led else self._last_led_ns)
        self._last_led_ns = time_ns if is_led else self._last_led_ns

    def _add_status(self, state: str, reason: str, rollout: str, time_ns: int) -> None:
        if state == State.TAKEOVER.value != self._state:
            self.takeovers.append(Takeover(time_ns))
        elif self._state == State.TAKEOVER.value != state:
            self.takeovers[-1].end_ns, self.takeovers[-1].next_state = time_ns, state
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
