"""What happened besides motion: the streamer's states, the nodes' warnings, and changes of parameters."""

import json
import math
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from pydantic import ConfigDict, Field, PositiveInt

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.data.bags.reader import Entry
from moh_ros.policy.consensus import Consensus, default_min_horizons
from moh_ros.report.downsampling import shorten
from moh_ros.schema import Record

IN_ROLLOUT = tuple(state.value for state in State if state.in_rollout)
DRIVEN = (State.RUNNING.value, State.TAKEOVER.value)
_POLICY_STATES = tuple(state.value for state in State if state.is_policy)
FAILED = (State.FAULT.value, State.EMERGENCY_STOP.value)
_POLICY, _STREAMER = "moh_policy", "moh_streamer"
_VALUES = ("bool", "integer", "double", "string")
_FIELDS = (*_VALUES, *(f"{kind}_array" for kind in ("byte", *_VALUES)))  # In the order of ParameterType, from 1.


class RecordedInfo(Record):
    """The JSON of `moh/info`. In a demonstration, the policy's fields are empty."""

    model_config = ConfigDict(extra="ignore")

    source: str = ""
    model: str = ""
    backend: str = ""
    horizons: tuple[PositiveInt, ...] = Field(default=(), max_length=1000)
    consensus: Consensus | None = None


@dataclass
class Interval:
    """A streamer state or a node's warning, from `start` to `end` in seconds. `subject` names the state or node."""

    subject: str
    reason: str
    start: float
    end: float = math.inf

    def matches(self, subject: str, reason: str) -> bool:
        """Ignores numbers, so that "silent for 1.2 s" and "silent for 1.3 s" are one interval."""
        return (self.subject, _without_numbers(self.reason)) == (subject, _without_numbers(reason))


@dataclass(frozen=True)
class ParameterChange:
    """`time` is in seconds of the bag. `before` is empty if the old value was not recorded."""

    time: float
    node: str
    name: str
    before: str
    after: str


class EventCollector:
    def __init__(self) -> None:
        self.info, self.task = RecordedInfo(), ""
        self.outcomes: list[str] = []
        self.states: list[Interval] = []
        self.warnings: list[Interval] = []
        self.guard_actions: list[Interval] = []
        self.changes: list[ParameterChange] = []
        self._open: dict[str, Interval] = {}
        self._values: dict[tuple[str, str], str] = {}

    @property
    def holds(self) -> list[Interval]:
        """The waits, faults and emergency stops, but not the wait for a chunk after a start or a takeover."""
        subjects = ["", *(span.subject for span in self.states), ""]
        return [
            span
            for before, span, after in zip(subjects, self.states, subjects[2:], strict=False)
            if span.subject in FAILED
            or (span.subject == State.WAITING.value and (before in _POLICY_STATES or after not in DRIVEN))
        ]

    @property
    def endings(self) -> list[Interval]:
        """The state that followed each rollout."""
        return [
            span
            for before, span in pairwise(self.states)
            if before.subject in IN_ROLLOUT and span.subject not in IN_ROLLOUT
        ]

    def add_status(self, entry: Entry, now: float) -> None:
        status = protocol.decode_status(entry.parse())
        state, reason = status.state.value, shorten(status.reason)
        if self.states and self.states[-1].matches(state, reason):
            return
        if self.states:
            self.states[-1].end = now
        self.states.append(Interval(state, reason, now))

    def add_diagnostics(self, entry: Entry, now: float) -> None:
        for status in entry.parse().status:
            node, reason = shorten(status.name, 200), shorten(status.message)
            # While the streamer is not running, its status says the same.
            warns = status.level and (not node.endswith(_STREAMER) or reason.startswith(State.RUNNING.value))
            if node in self._open and not (warns and self._open[node].matches(node, reason)):
                self._open.pop(node).end = now
            if warns and node not in self._open:
                self._open[node] = Interval(node, reason, now)
                self.warnings.append(self._open[node])

    def add_guard_action(self, entry: Entry, now: float) -> None:
        action = entry.parse()
        self.guard_actions.append(Interval(shorten(action.name, 40), shorten(action.message), now, now))

    def add_outcome(self, entry: Entry, _: float) -> None:
        self.outcomes.append(shorten(entry.parse().data, 40))

    def add_task(self, entry: Entry, now: float) -> None:
        if task := shorten(entry.parse().data):
            self.task = self.task or task
            self._observe(now, "task", task)

    def add_info(self, entry: Entry, now: float) -> None:
        self.info = info = RecordedInfo.parse(json.loads(entry.parse().data), "its JSON")
        if info.consensus and info.horizons:
            needed = info.consensus.min_horizons or default_min_horizons(info.horizons)
            for name, value in (info.consensus.model_dump() | {"min_horizons": needed}).items():
                self._observe(now, f"consensus.{name}", str(value))

    def add_parameters(self, entry: Entry, now: float) -> None:
        event = entry.parse()
        node = shorten(event.node.lstrip("/"), 200)
        if node.endswith(_POLICY) and self.info.consensus:  # moh/info and moh/task have these, with the old values.
            return
        for parameter in event.new_parameters:
            self._values[node, shorten(parameter.name, 200)] = _format(parameter.value)
        for parameter in event.changed_parameters:
            self._change(now, node, shorten(parameter.name, 200), _format(parameter.value))

    def close(self, end: float) -> None:
        for span in (*self.states, *self.warnings):
            span.end = min(span.end, end)

    def _observe(self, now: float, name: str, value: str) -> None:
        if self._values.setdefault((_POLICY, name), value) != value:
            self._change(now, _POLICY, name, value)

    def _change(self, now: float, node: str, name: str, value: str) -> None:
        self.changes.append(ParameterChange(now, node, name, self._values.get((node, name), ""), value))
        self._values[node, name] = value


def _without_numbers(text: str) -> str:
    return re.sub(r"\b\d[\d.]*", "", text)


def _format(value: Any) -> str:
    if not 0 < value.type <= len(_FIELDS):
        return "unset"
    content = getattr(value, f"{_FIELDS[value.type - 1]}_value")
    return shorten(content.tolist() if hasattr(content, "tolist") else content)
