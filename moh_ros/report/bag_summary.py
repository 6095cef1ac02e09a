"""What one bag adds to the results of many. Reading it decodes no frame and no joint state."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from moh_ros import protocol
from moh_ros.data.bags.reader import Entry, read_first
from moh_ros.data.labels import read_label
from moh_ros.data.rollouts import RolloutRecord
from moh_ros.errors import MohError
from moh_ros.outcomes import Ending, Trial
from moh_ros.report.bags import Handler, read_topics, rollout_handlers
from moh_ros.report.chunks import ChunkCollector, RecordedChunk
from moh_ros.report.downsampling import shorten
from moh_ros.report.events import IN_ROLLOUT, EventCollector

ASSISTED = "assisted"


class Exclusion(str, Enum):
    """Why a bag is neither a success nor a failure."""

    UNLABELLED = "unlabelled"
    CANCELLED = "cancelled"
    HALF_WRITTEN = "half-written"
    RETRIED = "retried"
    UNREADABLE = "unreadable"
    DRY_RUN = "dry run"
    NO_ROLLOUT = "no rollout"
    SEVERAL_ROLLOUTS = "several rollouts"


@dataclass
class BagSummary:
    """It counts as its `verdict`, `success` or `failure`, unless it has an `exclusion`. `notes` are warnings."""

    path: Path
    exclusion: Exclusion | None = None
    verdict: str = ""
    label: str = ""
    ending: Ending | None = None
    start_ns: int = 0
    events: EventCollector = field(default_factory=EventCollector)
    chunks: list[RecordedChunk] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    takeovers: int = 0

    @property
    def trial(self) -> Trial | None:
        return self.ending.trial if self.ending else None

    @property
    def result(self) -> str:
        """A success with a person's help is not the policy's own."""
        if self.exclusion:
            return self.exclusion.value
        return ASSISTED if self.takeovers and self.verdict == "success" else self.verdict


class SettingsCollector:
    """What each chunk was predicted with. What is set after the last one is meant for the next rollout."""

    def __init__(self, events: EventCollector) -> None:
        self._events, self._task = events, ""
        self._used: list[dict[str, object]] = []

    def add_task(self, entry: Entry, _: float) -> None:
        self._task = entry.parse().data

    def add_chunk(self, *_: object) -> None:
        self._used.append(self._in_force())

    def assemble(self) -> dict[str, str]:
        """Those that are known. One that changed on the way has all its values, as `1.1 → 1.4`."""
        values: dict[str, dict[str, None]] = defaultdict(dict)
        for settings in self._used or [self._in_force()]:
            for name, value in settings.items():
                if value not in (None, ""):
                    values[name][str(value)] = None
        return {name: shorten(" → ".join(texts), 300) for name, texts in values.items()}

    def _in_force(self) -> dict[str, object]:
        info = self._events.info
        return {"model": info.model, "task": self._task, "backend": info.backend, **dict(info.consensus or {})}


def summarize_bag(path: Path) -> BagSummary:
    """Never raises for a bad bag: that one is `UNREADABLE`, with the cause in its notes."""
    try:
        return _summarize(path)
    except (MohError, OSError) as error:
        return BagSummary(path, Exclusion.UNREADABLE, notes=[shorten(error)])


def _summarize(path: Path) -> BagSummary:
    events, rollout = EventCollector(), RolloutRecord(read_label(path))
    chunks, settings = ChunkCollector(events), SettingsCollector(events)
    handlers: list[tuple[str, Handler]] = [
        (protocol.TASK_TOPIC, settings.add_task),
        (protocol.CHUNK, settings.add_chunk),
    ]
    read = read_topics(path, [*rollout_handlers(events, chunks, rollout), *handlers])
    events.close(read.seconds)
    bag = BagSummary(path, None, rollout.verdict, rollout.label, rollout.ending, read.start_ns, events)
    bag.chunks, bag.settings, bag.notes = chunks.assemble(), settings.assemble(), read.notes
    bag.takeovers = len(rollout.takeovers)
    is_open = bool(events.states) and events.states[-1].subject in IN_ROLLOUT
    rollouts = len(events.endings) + is_open or bool(bag.chunks or bag.ending)
    if not read.contents.is_closed:
        bag.notes.append("The bag has lost its end." if read.contents.is_truncated else "The bag was never closed.")
    elif is_open:
        bag.notes.append("The recording ends before the rollout does.")

    if not rollouts:
        bag.exclusion = Exclusion.NO_ROLLOUT if read.contents.is_closed else Exclusion.HALF_WRITTEN
    elif rollouts > 1:
        bag.exclusion = Exclusion.SEVERAL_ROLLOUTS
    elif (command := read_first(path, protocol.COMMAND)) and command.parse().header.frame_id not in protocol.LIVE:
        bag.exclusion = Exclusion.DRY_RUN
    elif rollout.ending and rollout.ending.outcome == "cancelled" and protocol.RESULT in read.heard and not bag.label:
        bag.exclusion = Exclusion.CANCELLED  # Without moh/result, a stop is how every rollout on hardware ends.
    elif not bag.verdict:
        is_whole = bag.ending or (read.contents.is_closed and not is_open)
        bag.exclusion = Exclusion.UNLABELLED if is_whole else Exclusion.HALF_WRITTEN
    return bag
