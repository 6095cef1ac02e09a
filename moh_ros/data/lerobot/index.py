"""Where each episode's rows and pictures are.

The list of episodes is checked against the tables, since converters have left it stale, and a killed session leaves
it damaged.
"""

import logging
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import pyarrow.parquet as pq

from moh_ros.data.lerobot.metadata import (
    DEFECT_COLUMN,
    TABLE_DAMAGE,
    DatasetInfo,
    Row,
    parquet_files,
    read_episode_rows,
)
from moh_ros.errors import MohError

SUCCESS_KEYS = ("next.success", "is_episode_successful")

_log = logging.getLogger(__name__)


class Clip(NamedTuple):
    """Seconds in `file`. What lies at or after `end` belongs to another episode."""

    file: Path
    start: float = 0.0
    end: float = math.inf


@dataclass
class EpisodeEntry:
    index: int
    length: int
    tables: list[Path]
    tasks: list[str] = field(default_factory=list)
    clips: dict[str, Clip] = field(default_factory=dict)  # By each video's key.
    task_indices: set[int] = field(default_factory=set)
    defect: str = ""  # Why it is no example to imitate.


def index_episodes(root: Path, info: DatasetInfo) -> list[EpisodeEntry]:
    rows, is_whole = read_episode_rows(root, info)
    counts, task_indices, failures = _scan_tables(root, info)
    keys = [key for key in info.camera_keys if info.features[key].dtype == "video"]
    entries = [_listed_entry(root, info, row, counts[index], keys) for index, row in sorted(rows.items())]
    unlisted = sorted(set(counts) - set(rows))
    if is_whole and unlisted:  # They may have been struck out on purpose.
        _log.warning(
            "%s: episodes %s are not used, since they have rows but are not listed in meta", root, _brief(unlisted)
        )
    elif unlisted:
        _log.warning("%s: episodes %s are taken from the tables, since meta has lost them", root, _brief(unlisted))
        for index in unlisted:
            clips = {} if info.is_packed else _clips(root, info, {"episode_index": index}, keys)
            entries.append(EpisodeEntry(index, counts[index].total(), list(counts[index]), clips=clips))
        entries.sort(key=lambda entry: entry.index)
    for key in keys if info.is_packed else ():
        _follow_roll_overs(entries, key, info.fps)
        _recover_clips(root, info, entries, key)
        _end_at_next_clip(entries, key)
    for entry in entries:
        entry.task_indices, marked = task_indices[entry.index], rows.get(entry.index, {}).get(DEFECT_COLUMN)
        entry.defect = "its table says that it failed" * (entry.index in failures) if marked is None else marked
    if len(entries) < (info.total_episodes or 0):
        _log.warning("%s: meta/info.json counts %d episodes, but %d are there", root, info.total_episodes, len(entries))
    if not entries:
        _log.warning("%s has no episode that can be read", root)
    return entries


def _scan_tables(
    root: Path, info: DatasetInfo
) -> tuple[defaultdict[int, Counter[Path]], defaultdict[int, set[int]], set[int]]:
    """By episode, how many rows each table has and which tasks they name; and the episodes that failed."""
    counts: defaultdict[int, Counter[Path]] = defaultdict(Counter)
    task_indices: defaultdict[int, set[int]] = defaultdict(set)
    successes: set[int] = set()
    flags = [key for key in SUCCESS_KEYS if key in info.features][:1]
    for file in parquet_files(root / info.data_path.partition("{")[0].rpartition("/")[0]):
        try:
            table = pq.read_table(file, columns=["episode_index", "task_index", *flags])
        except TABLE_DAMAGE as error:
            _log.warning("%s is damaged: %s", file, error)
            continue
        episodes, tasks, *succeeded = (np.ravel(column.to_pylist()) for column in table.columns)
        for (index, task), count in Counter(zip(episodes.tolist(), tasks.tolist(), strict=True)).items():
            counts[index][file] += count
            task_indices[index].add(task)
        successes.update(episodes[succeeded[0].astype(bool)].tolist() if flags else ())
    return counts, task_indices, set(counts) - successes if successes else set()  # Some datasets never set the flag.


def _listed_entry(root: Path, info: DatasetInfo, row: Row, counts: Counter[Path], keys: list[str]) -> EpisodeEntry:
    named, length = _locate(root, info, info.data_path, row, "data"), row.get("length") or counts.total()
    whole = [file for file, count in counts.items() if count == length]
    listed = [named] if named else []
    tables = listed if named in whole else whole if len(whole) == 1 else list(counts) or listed
    tasks = row.get("tasks") or []
    tasks = [tasks] if isinstance(tasks, str) else tasks
    return EpisodeEntry(row["episode_index"], length, tables, tasks, _clips(root, info, row, keys))


def _clips(root: Path, info: DatasetInfo, row: Row, keys: list[str]) -> dict[str, Clip]:
    clips = {}
    for key in keys:
        start, end = row.get(f"videos/{key}/from_timestamp"), row.get(f"videos/{key}/to_timestamp")
        file = _locate(root, info, info.video_path or "", row, f"videos/{key}", key)
        if file and (start is not None or not info.is_packed):
            clips[key] = Clip(file, start or 0.0, math.inf if end is None else end)
    return clips


def _locate(root: Path, info: DatasetInfo, template: str, row: Row, section: str, key: str = "") -> Path | None:
    """None if the row does not say, as when a session was killed before its videos were encoded."""
    place = {"episode_index": row["episode_index"], "episode_chunk": row["episode_index"] // info.chunks_size}
    if info.is_packed:
        numbers = {name: row.get(f"{section}/{name}") for name in ("chunk_index", "file_index")}
        if any(number is None or math.isnan(number) for number in numbers.values()):
            return None
        place |= {name: int(number or 0) for name, number in numbers.items()}  # pandas may have made them floats.
    try:
        return root / template.format(video_key=key, **place)
    except (LookupError, ValueError, AttributeError) as error:
        raise MohError(f"meta/info.json: {template!r} is no path of a {info.codebase_version} file: {error}") from None


def _follow_roll_overs(entries: list[EpisodeEntry], key: str, fps: float) -> None:
    """A clip that is listed at the start of a file that an earlier one began is really the first of the next file."""
    listed, begun = [entry.clips for entry in entries if key in entry.clips], set()
    for clips, following in zip_longest(listed, listed[1:]):
        if clips[key].start == 0 and clips[key].file in begun:
            own, after = clips.pop(key), following and following[key]
            if after and after.file not in begun and abs(after.start - own.end) < 0.5 / fps:
                clips[key] = own._replace(file=after.file)
        if key in clips and clips[key].start == 0:
            begun.add(clips[key].file)


def _recover_clips(root: Path, info: DatasetInfo, entries: list[EpisodeEntry], key: str) -> None:
    """Assigns episodes without a clip, in order, to the unlisted videos, as long as the frame counts fit exactly."""
    lost = []
    for number, entry in enumerate(entries):
        if entry.index != number:  # Nothing says how long the missing episode was.
            break
        lost += [entry] * (key not in entry.clips)
    if not lost:
        return
    claimed = {entry.clips[key].file for entry in entries if key in entry.clips}
    pattern = re.sub(r"\{[^}]*\}", "*", (info.video_path or "").replace("{video_key}", key))
    for file in sorted(set(root.glob(pattern)) - claimed) if pattern else ():
        ends, frames = np.cumsum([entry.length for entry in lost]).tolist(), _count_frames(file)
        if frames not in ends:
            return
        for end in ends[: ends.index(frames) + 1]:
            entry = lost.pop(0)
            entry.clips[key] = Clip(file, (end - entry.length) / info.fps, end / info.fps)


def _end_at_next_clip(entries: list[EpisodeEntry], key: str) -> None:
    """Ends each clip where the next begins. Two clips with the same start both become empty."""
    listed = sorted((entry.clips for entry in entries if key in entry.clips), key=lambda clips: clips[key])
    for earlier, later in pairwise(listed):
        if earlier[key].file == later[key].file:
            earlier[key] = earlier[key]._replace(end=min(earlier[key].end, later[key].start))
            if earlier[key].start == later[key].start:
                later[key] = later[key]._replace(end=later[key].start)


def _count_frames(file: Path) -> int:
    """By the file's header; 0 if it is damaged."""
    try:
        with file.open("rb") as source, av.open(source, "r") as container:
            return container.streams.video[0].frames
    except (av.FFmpegError, IndexError, OSError):
        return 0


def _brief(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers[:10])) + (f" and {len(numbers) - 10} more" if len(numbers) > 10 else "")
