"""A dataset's `meta` folder: what it holds, its instructions, and its list of episodes.

Not read, since they cannot change what is learnt: the statistics, which training measures anew; the sizes at which
files roll over; each video's codec and shape, which its file tells; and the rows' global indices, since an episode's
rows are found by their `episode_index`.
"""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ConfigDict, PositiveFloat, PositiveInt

from moh_ros.control.robot import Robot
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.schema import Record

TABLE_DAMAGE = (pa.ArrowException, OSError, KeyError)
ROBOT_FILE = "meta/moh_robot.json"  # `moh dataset` writes it. The dataset's values are in that robot's model units.
DEFECT_COLUMN = "moh/defect"  # In its list of episodes: why one is no example to imitate, or empty.
INTERVENTION_COLUMN = "intervention"  # Of each step: whether a person commanded it. LeRobot's own name.
CORRECTION_COLUMN = "correction"  # `moh dataset` writes it: whether the step is one of `Episode.corrections`.

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_log = logging.getLogger(__name__)

Row = dict[str, Any]


class DatasetFeature(Record):
    model_config = ConfigDict(extra="ignore")

    dtype: str
    shape: tuple[int | None, ...] = ()
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None


class DatasetInfo(Record):
    """`meta/info.json`."""

    model_config = ConfigDict(extra="ignore")

    codebase_version: str
    fps: PositiveFloat
    features: dict[str, DatasetFeature]
    data_path: str = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video_path: str | None = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    chunks_size: PositiveInt = 1000
    total_episodes: int | None = None
    robot_type: str | None = None
    splits: dict[str, Any] | None = None
    storage_format: str | None = None

    @property
    def is_packed(self) -> bool:
        """Whether episodes share their tables and videos."""
        return self.codebase_version.startswith("v3")

    @property
    def camera_keys(self) -> list[str]:
        """A depth map is stored as a picture too, but is none. Older datasets say so only by its name."""
        keys = []
        for key, feature in self.features.items():
            details = (feature.info or {}) | (feature.video_info or {})
            is_depth = details.get("is_depth_map") or details.get("video.is_depth_map") or key.endswith("depth")
            keys += [key] * (feature.dtype in ("video", "image") and not is_depth)
        return keys

    @property
    def is_like_so_arm(self) -> bool:
        """Whether it is of another arm that has the SO-100's joint names, but its own zeros and ranges."""
        return any(name in (self.robot_type or "").lower() for name in ("koch", "moss", "omx"))

    def is_held_out(self, episode: int) -> bool:
        """Whether a split such as `"test": "40:50"` has the episode, and `train` does not."""

        def holds(span: object) -> bool:
            first, _, end = str(span).partition(":")
            return first.isdigit() and end.isdigit() and int(first) <= episode < int(end)

        splits = self.splits or {}
        return "train" in splits and not holds(splits["train"]) and any(map(holds, splits.values()))


def read_info(root: Path) -> DatasetInfo:
    try:
        fields = json.loads((root / "meta" / "info.json").read_bytes())
    except ValueError as error:
        raise MohError(f"meta/info.json is not valid JSON: {error}") from None
    if isinstance(fields, dict) and fields.get("codebase_version", _VERSIONS[0]) not in _VERSIONS:
        raise UnknownNameError("LeRobot version", fields["codebase_version"], _VERSIONS)
    info = DatasetInfo.parse(fields, "meta/info.json is no LeRobot metadata")
    if info.storage_format not in (None, "lerobot"):
        raise MohError(f"its storage_format is {info.storage_format}, and only Parquet tables with videos are read")
    return info


def read_robot(root: Path) -> Robot | None:
    """The robot of a dataset that `moh dataset` wrote."""
    if not (root / ROBOT_FILE).is_file():
        return None
    try:
        return Robot.parse(json.loads((root / ROBOT_FILE).read_bytes()), ROBOT_FILE)
    except ValueError as error:
        raise MohError(f"{ROBOT_FILE} is not valid JSON: {error}") from None


def camera_name(key: str) -> str:
    """A robot file's name for the camera of a feature's key."""
    return key.removeprefix("observation.").removeprefix("images.").removeprefix("image.")


def read_tasks(root: Path, info: DatasetInfo) -> dict[int, str]:
    """Each `task_index` and its instruction, as far as they can be read."""
    rows, _ = _read_rows([root / "meta" / ("tasks.parquet" if info.is_packed else "tasks.jsonl")], "task_index")
    texts = {row["task_index"]: row.get("task", row.get("__index_level_0__")) for row in rows}  # pandas' name.
    return {index: text for index, text in texts.items() if isinstance(text, str)}


def read_episode_rows(root: Path, info: DatasetInfo) -> tuple[dict[int, Row], bool]:
    """Each listed episode's row by its index, and whether the list is whole."""
    files = parquet_files(root / "meta" / "episodes") if info.is_packed else [root / "meta" / "episodes.jsonl"]
    rows, is_whole = _read_rows(files, "episode_index")
    return {row["episode_index"]: row for row in rows}, is_whole and bool(rows)


def parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.rglob("[!.]*.parquet"))


def _read_rows(files: list[Path], key: str) -> tuple[list[Row], bool]:
    """The rows that have a whole number under `key`, and whether that is all of them. What is damaged is named."""
    rows, is_whole = [], True
    for file in files:
        read: Callable[[Path], list[Any]] = _parquet_rows if file.suffix == ".parquet" else _json_lines
        try:
            found = read(file)
            good = [row for row in found if isinstance(row, dict) and isinstance(row.get(key), int)]
            fault = f"{len(found) - len(good)} of its rows lack a {key}" if len(good) < len(found) else ""
            rows += good
        except TABLE_DAMAGE as error:
            fault = str(error)
        if fault:
            _log.warning("%s is damaged: %s", file, fault)
            is_whole = False
    return rows, is_whole


def _parquet_rows(file: Path) -> list[Row]:
    columns = [name for name in pq.read_schema(file).names if not name.startswith("stats/")]
    return pq.read_table(file, columns=columns).to_pylist()


def _json_lines(file: Path) -> list[object]:
    """None for a line that is no JSON, as the last one of a killed session."""

    def parse(line: bytes) -> object:
        try:
            return json.loads(line)
        except ValueError:
            return None

    return [parse(line) for line in file.read_bytes().splitlines() if line.strip()]
