"""Writes the files of a LeRobot v3 dataset. Each episode has a video of its own for each camera."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from moh_ros.data.lerobot.metadata import DatasetInfo

_EPISODES_A_TABLE = 100
_SAMPLED_PIXELS = 32  # Of each frame, for the statistics.
# No subsampled colour: it blurs small frames, and needs even sizes. A key frame in every two makes random access quick.
_CODEC, _PIXEL_FORMAT, _ENCODER_OPTIONS = "h264", "yuv444p", {"g": "2", "crf": "12", "preset": "veryfast"}
_QUANTILES = {"min": 0, "q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99, "max": 1}
# pandas takes the instructions for the table's index, as LeRobot needs, only from this.
_TASK_COLUMN = {
    "name": "task",
    "field_name": "task",
    "pandas_type": "unicode",
    "numpy_type": "object",
    "metadata": None,
}
_TASKS_AS_INDEX = {"pandas": json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": [_TASK_COLUMN]})}


@dataclass(frozen=True)
class VideoFile:
    path: Path
    shape: tuple[int, ...]  # Height, width, 3.
    pixels: np.ndarray  # (N, 3) uint8, a sample.


@dataclass(frozen=True)
class EncodedEpisode:
    """T steps. Keys are those of the dataset's features."""

    columns: dict[str, np.ndarray]  # (T,) or (T, D), in the type to store.
    instructions: list[str]
    videos: dict[str, VideoFile]
    details: dict[str, Any]  # More columns for the list of episodes.


class VideoEncoder(ExitStack):
    """Takes (height, width, 3) uint8 RGB frames of one `shape`, and keeps none. The file is whole at the exit."""

    def __init__(self, path: Path, shape: tuple[int, ...], fps: float) -> None:
        super().__init__()
        self._path, self._shape, self._rng = path, shape, np.random.default_rng(0)
        self._pixels: list[np.ndarray] = []
        self._container = self.enter_context(av.open(self.enter_context(path.open("xb")), "w", "mp4"))
        self._stream: Any = self._container.add_stream(_CODEC, Fraction(fps).limit_denominator(1001), _ENCODER_OPTIONS)
        codec: Any = self._stream.codec_context
        codec.height, codec.width, codec.pix_fmt = shape[0], shape[1], _PIXEL_FORMAT
        codec.thread_count = 1  # Episodes are encoded side by side.
        self.callback(lambda: self._container.mux(self._stream.encode(None)))

    def add(self, rgb: np.ndarray) -> None:
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        self._pixels.append(self._rng.choice(rgb.reshape(-1, 3), _SAMPLED_PIXELS))

    def result(self) -> VideoFile:
        return VideoFile(self._path, self._shape, np.concatenate(self._pixels))


def write_dataset(
    root: Path, episodes: Sequence[EncodedEpisode], names: Mapping[str, list[str]], fps: float, robot_type: str
) -> None:
    """Moves the episodes' videos under `root`, and writes the rest. `names` has those of each vector's entries."""
    layout = DatasetInfo(codebase_version="v3.0", fps=fps, features={})
    tasks = {text: index for index, text in enumerate(dict.fromkeys(t for each in episodes for t in each.instructions))}
    rows: list[dict[str, Any]] = []
    tables: list[dict[str, np.ndarray]] = []
    for index, episode in enumerate(episodes):
        first, steps = rows[-1]["dataset_to_index"] if rows else 0, np.arange(len(episode.instructions))
        bookkeeping = {
            "timestamp": (steps / fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full_like(steps, index),
            "index": first + steps,
            "task_index": np.array([tasks[text] for text in episode.instructions]),
        }
        tables.append(episode.columns | bookkeeping)
        row = {"episode_index": index, "tasks": list(dict.fromkeys(episode.instructions)), "length": len(steps)}
        row |= {"dataset_from_index": first, "dataset_to_index": first + len(steps)}
        row |= _place("data/", index // _EPISODES_A_TABLE, layout) | _place("meta/episodes/", 0, layout)
        for key, video in episode.videos.items():
            video.path.rename(
                _new_file(root, str(layout.video_path).format(video_key=key, **_place("", index, layout)))
            )
            row |= _place(f"videos/{key}/", index, layout)
            row |= {f"videos/{key}/from_timestamp": 0.0, f"videos/{key}/to_timestamp": len(steps) / fps}
        statistics = _statistics([episode], tables[-1:])
        row |= {f"stats/{key}/{name}": value for key, each in statistics.items() for name, value in each.items()}
        rows.append(row | episode.details)

    for file, start in enumerate(range(0, len(tables), _EPISODES_A_TABLE)):
        parts = [_arrow_table(table) for table in tables[start : start + _EPISODES_A_TABLE]]
        path = _new_file(root, layout.data_path.format(**_place("", file, layout)))
        with pq.ParquetWriter(path, parts[0].schema) as writer:
            for part in parts:  # A row group each, so that an episode can be read alone.
                writer.write_table(part)
    pq.write_table(pa.Table.from_pylist(rows), _new_file(root, "meta/episodes/chunk-000/file-000.parquet"))
    table = pa.table({"task_index": list(tasks.values()), "task": list(tasks)}, metadata=_TASKS_AS_INDEX)
    pq.write_table(table, root / "meta/tasks.parquet")
    (root / "meta/stats.json").write_text(json.dumps(_statistics(episodes, tables), indent=1))

    fps = int(fps) if fps == int(fps) else fps
    features = {key: _video_feature(video.shape, fps) for key, video in episodes[0].videos.items()}
    for key, column in tables[0].items():
        features[key] = {"dtype": column.dtype.name, "shape": column.shape[1:] or (1,), "names": names.get(key)}
    info = layout.model_dump(exclude_none=True) | {"fps": fps, "robot_type": robot_type, "features": features}
    info |= {"total_episodes": len(rows), "total_frames": rows[-1]["dataset_to_index"], "total_tasks": len(tasks)}
    (root / "meta/info.json").write_text(json.dumps(info | {"splits": {"train": f"0:{len(rows)}"}}, indent=1))


def _place(prefix: str, number: int, layout: DatasetInfo) -> dict[str, int]:
    chunk, file = divmod(number, layout.chunks_size)
    return {f"{prefix}chunk_index": chunk, f"{prefix}file_index": file}


def _new_file(root: Path, relative: str) -> Path:
    (root / relative).parent.mkdir(parents=True, exist_ok=True)
    return root / relative


def _arrow_table(columns: dict[str, np.ndarray]) -> pa.Table:
    return pa.table(
        {
            key: column if column.ndim == 1 else pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1])
            for key, column in columns.items()
        }
    )


def _video_feature(shape: tuple[int, ...], fps: float) -> dict[str, Any]:
    details = dict(zip(("height", "width", "channels"), shape, strict=True))
    video = details | {"codec": _CODEC, "pix_fmt": _PIXEL_FORMAT, "fps": fps}
    info = {f"video.{name}": value for name, value in video.items()} | {"has_audio": False, "is_depth_map": False}
    return {"dtype": "video", "shape": shape, "names": list(details), "info": info}


def _statistics(episodes: Sequence[EncodedEpisode], tables: list[dict[str, np.ndarray]]) -> dict[str, dict[str, list]]:
    """By feature and name. A column's are (D,), and a camera's (3, 1, 1), from 0 to 1."""
    count = sum(len(episode.instructions) for episode in episodes)

    def describe(parts: list[np.ndarray], shape: tuple[int, ...], scale: float) -> dict[str, list]:
        entries = []
        for column in np.concatenate([part.reshape(len(part), -1) for part in parts]).T:
            values = column.astype(float) * scale
            entries.append([values.mean(), values.std(), *np.quantile(values, list(_QUANTILES.values()))])
        found = zip(("mean", "std", *_QUANTILES), np.transpose(entries), strict=True)
        return {name: values.reshape(shape).tolist() for name, values in found} | {"count": [count]}

    statistics = {key: describe([table[key] for table in tables], (-1,), 1) for key in tables[0]}
    for key in episodes[0].videos:
        statistics[key] = describe([episode.videos[key].pixels for episode in episodes], (3, 1, 1), 1 / 255)
    return statistics
