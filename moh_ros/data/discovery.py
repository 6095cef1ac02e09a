"""Finds the episodes in the folders that a user names."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from moh_ros.control.robot import Robot
from moh_ros.data.bag_source import BagSource
from moh_ros.data.bags.reader import is_bag
from moh_ros.data.episodes import DataOptions, Source
from moh_ros.errors import MohError

_log = logging.getLogger(__name__)


def find_sources(
    paths: Iterable[Path], robot: Robot | None = None, task: str | None = None, options: DataOptions | None = None
) -> list[Source]:
    """Every bag, and every episode of every LeRobot dataset, at or under `paths`: each once, in a stable order."""
    visited: set[Path] = set()
    chosen = options or DataOptions()

    def walk(path: Path) -> Iterator[Source]:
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

    sources: list[Source] = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise MohError(f"{path} does not exist")
        repeated = any(earlier.is_relative_to(path.resolve()) for earlier in visited)
        if not (found := list(walk(path))) and not repeated:
            raise MohError(
                f"{path} holds no rosbag (.mcap or .db3) and no episode of a LeRobot dataset (meta/info.json)"
            )
        sources += found
    return sources
