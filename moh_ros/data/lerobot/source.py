"""The episodes of a LeRobot dataset, as sources."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from moh_ros.control.joint_space import robot_space
from moh_ros.control.robot import Robot
from moh_ros.convention import ConventionFile
from moh_ros.data.episodes import (
    CORRECTED,
    DataLayout,
    DataOptions,
    Episode,
    FrameSink,
    bad_example,
    check_ranges,
    describe_files,
    relative_dims,
)
from moh_ros.data.images import decompress
from moh_ros.data.lerobot.dimensions import VectorFeature, check_positions, read_vectors
from moh_ros.data.lerobot.index import SUCCESS_KEYS, Clip, EpisodeEntry, index_episodes
from moh_ros.data.lerobot.metadata import (
    CORRECTION_COLUMN,
    INTERVENTION_COLUMN,
    TABLE_DAMAGE,
    DatasetInfo,
    camera_name,
    read_info,
    read_robot,
    read_tasks,
)
from moh_ros.data.lerobot.units import Conversion, DatasetUnits, find_units, gains_and_offsets
from moh_ros.embodiment import Dimension, Embodiment
from moh_ros.errors import MohError, UnknownNameError

_BOOKKEEPING = (
    "timestamp",
    "frame_index",
    "episode_index",
    "index",
    "task_index",
    "next.done",
    INTERVENTION_COLUMN,
    CORRECTION_COLUMN,
    *SUCCESS_KEYS,
)
_UNNAMED = "the dimensions are not known to be joints (see --joints), so a model trained on them drives no arm"


@dataclass(frozen=True)
class LeRobotSchema:
    """What all episodes of a dataset share."""

    root: Path
    fps: float
    state: VectorFeature
    action: VectorFeature
    units: DatasetUnits
    features: tuple[str, ...]
    camera_keys: dict[str, str]
    video_keys: tuple[str, ...]
    layout: DataLayout
    robot: Robot | None
    task: str | None
    include_failed: bool
    correction_key: str | None  # The column that marks a person's corrections.


@dataclass(frozen=True)
class LeRobotSource:
    schema: LeRobotSchema
    entry: EpisodeEntry
    tasks: dict[int, str]
    held_out: bool

    @property
    def name(self) -> str:
        return f"{self.schema.root}, episode {self.entry.index}"

    def fingerprint(self) -> str:
        return repr((self, describe_files([*self.entry.tables, *(clip.file for clip in self.entry.clips.values())])))

    def layout(self, preferred: Embodiment | None = None) -> DataLayout:
        return self.schema.layout

    def find_robot(self) -> tuple[Robot | None, dict[str, str]]:
        return self.schema.robot, {}

    def read(self, layout: DataLayout, sink: FrameSink) -> Episode:
        schema = self.schema
        if missing := [name for name in layout.cameras if name not in schema.camera_keys]:
            raise UnknownNameError("camera", missing[0], schema.camera_keys)
        keys = {name: schema.camera_keys[name] for name in layout.cameras}
        notes = [bad_example(self.entry.defect, schema.include_failed)] if self.entry.defect else []
        rows = self._rows([key for key in keys.values() if key not in schema.video_keys])
        times, instructions = _times(rows, schema.fps), self._instructions(rows)
        states, actions = _matrix(rows, schema.state), _matrix(rows, schema.action)
        if embodiment := layout.embodiment:
            states, actions = self._select(embodiment, states, actions)
            notes += check_ranges(schema.robot, embodiment, states, actions) if schema.robot else []
        with ExitStack() as stack:
            streams = [self._frames(key, rows, times, stack) for key in keys.values()]
            for frames in zip(*streams, strict=True):
                sink(dict(zip(keys, frames, strict=True)))
        notes += self._notes(layout, times, instructions)
        corrections = self._corrections(rows)
        notes += [] if corrections is None else [CORRECTED]
        return Episode(states, actions, instructions, notes=tuple(notes), corrections=corrections)

    def _corrections(self, rows: pa.Table) -> np.ndarray | None:
        """None for an episode without any, and for one that is a person's all through: that is a demonstration."""
        if (key := self.schema.correction_key) is None:
            return None
        marked = np.ravel(rows[key].to_pylist()).astype(bool)
        if len(marked) != len(rows):
            raise MohError(f"{key} is not one flag a row")
        return marked if marked.any() and (key == CORRECTION_COLUMN or not marked.all()) else None

    def _rows(self, images: list[str]) -> pa.Table:
        columns = ["timestamp", "task_index", self.schema.state.key, self.schema.action.key, *images]
        columns += filter(None, [self.schema.correction_key])
        parts = []
        for file in self.entry.tables:
            if not file.is_file():
                raise MohError(f"{file} is missing")
            try:
                parts.append(pq.read_table(file, columns=columns, filters=[("episode_index", "=", self.entry.index)]))
            except TABLE_DAMAGE as error:
                raise MohError(f"{file} is damaged: {str(error).splitlines()[0]}") from None
        if not 0 < (count := sum(map(len, parts))) == self.entry.length:
            raise MohError(f"the tables have {count} rows of it, and meta lists {self.entry.length}")
        return pa.concat_tables(parts)

    def _instructions(self, rows: pa.Table) -> list[str]:
        if self.schema.task:
            return [self.schema.task] * len(rows)
        own = self.entry.tasks[0] if len(self.entry.tasks) == 1 else ""
        instructions = [self.tasks.get(index, own) for index in np.ravel(rows["task_index"].to_pylist())]
        if not all(text and text.strip() for text in instructions):
            raise MohError("meta has no instruction for it; give one with --task")
        return instructions

    def _select(self, wanted: Embodiment, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The wanted dimensions, in the model's units."""
        schema = self.schema
        if schema.layout.embodiment is None:
            raise MohError("its dimensions are not known to be joints; name them with --joints")
        if schema.layout.embodiment.rate_hz != wanted.rate_hz:
            raise MohError(f"it has {schema.fps:g} frames a second, and the model {wanted.rate_hz:g}")
        if arm := [schema.layout.embodiment.actions[dim] for dim in schema.layout.delta_dims]:
            goals, measured = _columns(actions, schema.action, arm, {}), _columns(states, schema.state, arm, {})
            check_positions(goals, measured, "--joints NAME:velocity,…")
        conversion = schema.units.conversion(states)
        return (
            _columns(states, schema.state, wanted.state, conversion),
            _columns(actions, schema.action, wanted.actions, conversion),
        )

    def _frames(self, key: str, rows: pa.Table, times: np.ndarray, stack: ExitStack) -> Iterator[np.ndarray]:
        if key not in self.schema.video_keys:
            return (self._picture(cell.as_py() or {}) for cell in rows[key])
        if (clip := self.entry.clips.get(key)) is None:
            raise MohError(f"meta does not say where its video of {key} is")
        if not clip.file.is_file():
            raise MohError(f"{clip.file} is missing")
        return stack.enter_context(closing(_read_frames(clip, times, self.schema.fps)))

    def _picture(self, cell: dict) -> np.ndarray:
        file = self.schema.root / (cell.get("path") or "")
        if not (data := cell.get("bytes") or (file.is_file() and file.read_bytes())):
            raise MohError(f"a picture is neither in its table nor at {file}")
        return decompress(np.frombuffer(data, np.uint8))

    def _notes(self, layout: DataLayout, times: np.ndarray, instructions: list[str]) -> Iterator[str]:
        schema, entry, embodiment = self.schema, self.entry, layout.embodiment
        keys = [schema.camera_keys[name] for name in layout.cameras]
        unused = [key for key in schema.features if key not in (*keys, schema.state.key, schema.action.key)]
        if embodiment:
            unused += schema.state.unused(embodiment.state) + schema.action.unused(embodiment.actions)
        else:
            yield _UNNAMED
        if unused:
            yield f"these are not used: {', '.join(unused)}"
        if schema.robot and (lacking := [name for name in layout.cameras if name not in schema.robot.cameras]):
            yield f"camera {', '.join(lacking)} is not in robot {schema.robot.name}, which needs it to run the model"
        for key, clip in entry.clips.items():
            if key in keys and times[-1] + 2.5 / schema.fps < clip.end - clip.start < math.inf:
                yield f"the video of {key} is longer than the rows, and its end is not used"
        if entry.tasks and not schema.task and not set(instructions) <= set(entry.tasks):
            yield "the list of episodes gives another instruction than the table of tasks, which is followed"


def find_episodes(root: Path, robot: Robot | None, task: str | None, options: DataOptions) -> list[LeRobotSource]:
    try:
        info, recorded = read_info(root), read_robot(root)
        robot = robot or recorded
        state, action = read_vectors(info, robot, options)
        cameras = {camera_name(key): key for key in info.camera_keys}
        layout = _layout(info, state, action, tuple(cameras), robot, options.convention)
        entries = index_episodes(root, info)
        tables = sorted({file for entry in entries for file in entry.tables})
        units = find_units(root, tables, state, info, robot, "model" if recorded else options.units)
    except MohError as error:
        raise MohError(f"{root}: {error}") from None
    features = tuple(key for key in info.features if key not in _BOOKKEEPING)
    videos = tuple(key for key, feature in info.features.items() if feature.dtype == "video")
    marks = next((key for key in (CORRECTION_COLUMN, INTERVENTION_COLUMN) if key in info.features), None)
    schema = LeRobotSchema(
        root,
        info.fps,
        state,
        action,
        units,
        features,
        cameras,
        videos,
        layout,
        robot,
        task,
        options.include_failed,
        marks,
    )
    tasks = {} if task else read_tasks(root, info)
    return [
        LeRobotSource(
            schema, entry, {i: tasks[i] for i in entry.task_indices if i in tasks}, info.is_held_out(entry.index)
        )
        for entry in entries
    ]


def _layout(
    info: DatasetInfo,
    state: VectorFeature,
    action: VectorFeature,
    cameras: tuple[str, ...],
    robot: Robot | None,
    file: ConventionFile | None,
) -> DataLayout:
    if not cameras:
        raise MohError(f"it needs a colour camera, but has {', '.join(info.features)}")
    if not action.used:
        return DataLayout(cameras, None)
    fields = {"rate_hz": info.fps, "state": state.used, "actions": action.used}
    if any(dimension.quantity == "cartesian" for dimension in (*state.used, *action.used)):
        file = file or ConventionFile()
        fields |= {"convention": file.convention, "rate_hz": file.rate_hz or info.fps}
    embodiment = Embodiment.parse(fields, "meta/info.json")
    if robot is None:
        return DataLayout(cameras, embodiment, relative_dims(embodiment, None))
    robot_space(robot, embodiment)  # Refuses dimensions that do not fit the robot.
    shared = tuple(name for name in cameras if name in robot.cameras)
    return DataLayout(shared or cameras, embodiment, relative_dims(embodiment, robot), robot.masked_cameras)


def _read_frames(clip: Clip, times: np.ndarray, fps: float) -> Generator[np.ndarray, None, None]:
    """The (H, W, 3) RGB frame at each of `times`, which are seconds after the clip's start and 1/`fps` apart."""
    if clip.start + times[-1] > clip.end - 0.5 / fps:
        count = round((clip.end - clip.start) * fps)
        raise MohError(f"it has {len(times)} rows, but only {count} frames of its own in {clip.file}")
    try:
        with clip.file.open("rb") as source, av.open(source, "r") as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count = 1  # Episodes are decoded side by side.
            reach = 0.501 / max(fps, float(stream.average_rate or 0))  # Only the nearest frame is this near.
            container.seek(max(0, int((clip.start + times[0]) / (stream.time_base or 1))), stream=stream)
            frames = container.decode(stream)
            for time in clip.start + times:
                frame = next((frame for frame in frames if frame.time > time - reach), None)
                if frame is None or frame.time > time + reach:
                    raise MohError(f"a gap at {time - clip.start:.2f} s: {clip.file} has no frame there")
                yield frame.to_ndarray(format="rgb24")
    except (av.FFmpegError, IndexError) as error:
        raise MohError(f"{clip.file} is damaged: {error}") from None


def _times(rows: pa.Table, fps: float) -> np.ndarray:
    times = np.array(rows["timestamp"].to_pylist(), float).ravel()
    if (gaps := ~(np.abs(np.diff(times) * fps - 1) < 0.5)).any():
        raise MohError(f"a gap at {times[gaps.argmax()]:.2f} s: its frames are not 1/{fps:g} s apart")
    steps, seconds = len(times) - 1, times[-1] - times[0]
    if abs(seconds * fps - steps) > 1 + 0.02 * steps:
        raise MohError(f"its timestamps give {steps / seconds:.3g} frames a second, and meta/info.json {fps:g}")
    return times


def _matrix(rows: pa.Table, vector: VectorFeature) -> np.ndarray:
    try:
        values = np.array(rows[vector.key].to_pylist(), np.float32).reshape(len(rows), vector.width)
    except (ValueError, TypeError):
        raise MohError(f"{vector.key} is not the {vector.width} numbers a row that meta/info.json says") from None
    if not np.isfinite(values).all():
        raise MohError(f"{vector.key} is not finite in frame {np.argwhere(~np.isfinite(values))[0, 0]}")
    return values


def _columns(
    values: np.ndarray, vector: VectorFeature, wanted: Sequence[Dimension], conversion: Conversion
) -> np.ndarray:
    if lacking := [dimension for dimension in wanted if dimension not in vector.dimensions]:
        raise MohError(f"it lacks the {lacking[0].quantity} of {lacking[0].joint}")
    gains, offsets = gains_and_offsets(conversion, wanted)
    return (values[:, list(map(vector.dimensions.index, wanted))] * gains + offsets).astype(np.float32)
