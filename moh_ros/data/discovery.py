"""Finds the episodes in the folders that a user names, and says which of them could not be used."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from moh_ros.control.robot import Robot
from moh_ros.data.bag_source import BagSource
from moh_ros.data.bags.reader import is_bag
from moh_ros.data.episodes import DataLayout, DataOptions, DescribedSource, Source
from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError

_log = logging.getLogger(__name__)


class Noted(Protocol):
    @property
    def notes(self) -> Sequence[str]: ...


Read = TypeVar("Read", bound=Noted)


def find_sources(
    paths: Iterable[Path], robot: Robot | None = None, task: str | None = None, options: DataOptions | None = None
) -> list[Source]:
    """Every bag, and every episode of every LeRobot dataset, at or under `paths`: each once, in a stable order."""
    visited: set[Path] = set()
    chosen = options or DataOptions()

    def walk(path: Path) -> Iterator[DescribedSource]:
        if path.resolve() in visited:
            return
        visited.add(path.resolve())
        if (path / "meta" / "info.json").is_file():
            from moh_ros.data.lerobot.source import find_episodes

            yield from find_episodes(path, robot, task, chosen)
        elif is_bag(path):
            yield BagSource(path, robot, task, chosen.include_failed)
        elif path.is_dir():
            for child in sorted(path.iterdir()):
                if not child.name.startswith("."):
                    yield from walk(child)
        elif path.is_symlink() and not path.exists():
            _log.warning("Left out %s: it is a link to %s, which does not exist", path, path.readlink())

    sources: list[DescribedSource] = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise MohError(f"{path} does not exist")
        repeated = any(earlier.is_relative_to(path.resolve()) for earlier in visited)
        if not (found := list(walk(path))) and not repeated:
            raise MohError(
                f"{path} holds no rosbag (.mcap or .db3) and no episode of a LeRobot dataset (meta/info.json)"
            )
        sources += found
    if chosen.action_space != "cartesian":
        return [*sources]
    from moh_ros.data.cartesian_source import CartesianSource

    return [CartesianSource(source) for source in sources]


def first_layout(sources: Sequence[Source], preferred: Embodiment | None) -> DataLayout:
    """The layout of the first source that can give one."""
    faults = []
    for source in sources:
        try:
            return source.layout(preferred)
        except MohError as error:
            faults.append(f"{source.name}: {error}")
    raise MohError(f"no episode can be used. {faults[0]}")


def usable_episodes(sources: Sequence[Source], results: Sequence[Read | str]) -> dict[str, Read]:
    """Takes what was read of each source, or why not. Logs the reasons and the notes, and gives the rest by name."""
    episodes = {}
    for source, result in zip(sources, results, strict=True):
        if isinstance(result, str):
            _log.warning("Left out %s: %s", source.name, result)
        else:
            episodes[source.name] = result
    if not episodes:
        raise MohError(f"no episode can be used. {sources[0].name}: {results[0]}")
    if len(episodes) < len(sources):
        _log.warning("Left out %d of %d episodes in all", len(sources) - len(episodes), len(sources))
    for note, count in Counter(note for episode in episodes.values() for note in episode.notes).items():
        _log.warning("In %d of %d episodes, %s", count, len(episodes), note)
    return episodes
