"""From bags to a LeRobot dataset, through the replay that training uses."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from moh_ros.control.robot import Robot
from moh_ros.data.bag_source import BagSource, recorded_robot
from moh_ros.data.discovery import find_sources, first_layout, usable_episodes
from moh_ros.data.episodes import DataLayout, DataOptions, Episode
from moh_ros.data.lerobot.metadata import CORRECTION_COLUMN, DEFECT_COLUMN, INTERVENTION_COLUMN, ROBOT_FILE
from moh_ros.data.lerobot.writer import EncodedEpisode, VideoEncoder, write_dataset
from moh_ros.data.rollouts import read_result
from moh_ros.embodiment import Dimension
from moh_ros.errors import MohError
from moh_ros.progress import run_all
from moh_ros.scratch import scratch_folder

_SUFFIXES = {"position": "pos", "velocity": "vel"}


@dataclass(frozen=True)
class ConvertedBag:
    episode: EncodedEpisode
    notes: tuple[str, ...]


def export_dataset(
    paths: Sequence[Path],
    out: Path,
    robot: Robot | None = None,
    task: str | None = None,
    include_failed: bool = True,
    workers: int = 0,
) -> list[EncodedEpisode]:
    """Writes the bags at or under `paths` into the new or empty folder `out`, whole or not at all.

    The first bag sets the cameras, the joints and the rate. One that cannot be used is named and left out.
    """
    if out.exists() and (out.is_file() or any(not path.name.startswith(".partial-") for path in out.iterdir())):
        raise MohError(f"{out} is in use, and is never overwritten; give a new or empty folder")
    sources = find_sources(paths, robot, task, DataOptions(include_failed=include_failed))
    bags = [source for source in sources if isinstance(source, BagSource)]
    if len(bags) < len(sources):
        other = next(source for source in sources if not isinstance(source, BagSource))
        raise MohError(f"{other.name} is of a LeRobot dataset already; name only folders of bags")
    layout = first_layout(bags, None)
    assert layout.embodiment
    if unfit := [name for name in layout.cameras if "/" in name]:
        raise MohError(f"LeRobot allows no / in the name of a camera, as in {unfit[0]!r}; rename it in the robot file")
    out.mkdir(parents=True, exist_ok=True)
    with scratch_folder(out) as draft:
        jobs = [(bag, draft / f"bag-{number}") for number, bag in enumerate(bags)]
        results = run_all(partial(_convert, layout, layout.embodiment.rate_hz), jobs, "Converting", workers, fork=True)
        usable = usable_episodes(bags, _of_one_size(results))
        episodes = [converted.episode for converted in usable.values()]
        robot = robot or recorded_robot(Path(next(iter(usable))))
        names = {"observation.state": _names(layout.embodiment.state), "action": _names(layout.embodiment.actions)}
        write_dataset(draft, episodes, names, layout.embodiment.rate_hz, robot.name)
        (draft / ROBOT_FILE).write_text(robot.model_dump_json(indent=1), "utf-8")
        for part in ("videos", "data", "meta"):  # Until the last is there, no reader takes it for a dataset.
            (draft / part).rename(out / part)
    return episodes


def _names(dimensions: Sequence[Dimension]) -> list[str]:
    return [f"{dimension.joint}.{_SUFFIXES[dimension.quantity]}" for dimension in dimensions]


def _convert(layout: DataLayout, fps: float, job: tuple[BagSource, Path]) -> ConvertedBag | str:
    """The bag's episode with its videos in a new folder, or why it cannot be used.

    Only a whole replay tells which steps count, so the frames come from a second one.
    """
    bag, folder = job
    shapes: dict[str, tuple[int, ...]] = {}

    def measure(images: dict[str, np.ndarray]) -> None:
        for name in layout.cameras:
            if name not in images:
                raise MohError(f"it has no camera {name}")
            if shapes.setdefault(name, images[name].shape) != images[name].shape:
                raise MohError(f"the frames of camera {name} change their size")

    def encode(images: dict[str, np.ndarray]) -> None:
        if 0 <= next(steps) < len(episode.states):
            for name, encoder in encoders.items():
                encoder.add(images[name])

    try:
        episode, result = bag.read(layout, measure), read_result(bag.path)
        steps = count(-episode.first_frame)
        folder.mkdir()
        with ExitStack() as stack:
            encoders = {
                name: stack.enter_context(VideoEncoder(folder / f"{number}.mp4", shape, fps))
                for number, (name, shape) in enumerate(shapes.items())
            }
            if not np.array_equal(bag.read(layout, encode).actions, episode.actions):
                raise MohError("it is still being recorded")
    except MohError as error:
        return str(error)
    details = {
        "moh/bag": bag.path.resolve().name,
        "moh/outcome": result.outcome or "",
        "moh/reason": result.reason,
        "moh/label": result.label,
        "moh/condition": result.trial.condition if result.trial else "",
        DEFECT_COLUMN: episode.defect,
    }
    videos = {f"observation.images.{name}": encoder.result() for name, encoder in encoders.items()}
    encoded = EncodedEpisode(_columns(episode, bool(result.succeeded)), episode.instructions, videos, details)
    return ConvertedBag(encoded, () if episode.defect else episode.notes)


def _columns(episode: Episode, succeeded: bool) -> dict[str, np.ndarray]:
    assert episode.by_person is not None
    is_last = np.arange(len(episode.states)) == len(episode.states) - 1
    return {
        "observation.state": episode.states.astype(np.float32),
        "action": episode.actions.astype(np.float32),
        INTERVENTION_COLUMN: episode.by_person,
        CORRECTION_COLUMN: np.zeros_like(is_last) if episode.corrections is None else episode.corrections,
        "next.done": is_last,
        "next.success": is_last & succeeded,
    }


def _of_one_size(results: list[ConvertedBag | str]) -> list[ConvertedBag | str]:
    """A dataset has one size of frame for each camera: that of its first episode."""

    def sizes(bag: ConvertedBag) -> str:
        return ", ".join(f"{video.shape[1]}x{video.shape[0]}" for video in bag.episode.videos.values())

    first = next((sizes(bag) for bag in results if not isinstance(bag, str)), "")
    return [
        bag if isinstance(bag, str) or sizes(bag) == first else f"its frames are {sizes(bag)}, and the first's {first}"
        for bag in results
    ]
