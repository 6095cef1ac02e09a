"""Episodes decoded once, into a folder that runs may share: for each, its frames and its few numbers."""

import fcntl
import hashlib
import logging
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from moh_ros.data.episodes import Layout, Source
from moh_ros.errors import MohError
from moh_ros.policy.manifest import Resize
from moh_ros.policy.processor import letterbox
from moh_ros.workers import run_all

_VERSION = 2
_log = logging.getLogger(__name__)


class DecodedEpisode(NamedTuple):
    frames: Path  # Raw (steps, cameras, S, S, 3) uint8.
    first_frame: int
    states: np.ndarray
    actions: np.ndarray
    instructions: list[str]
    instruction_ids: np.ndarray
    notes: list[str]


def decode_all(
    sources: Sequence[Source], layout: Layout, image_size: int, resize: Resize, cache: Path, workers: int
) -> list[DecodedEpisode | str]:
    """Each episode, or why it cannot be used. Only what `cache` lacks, or holds damaged, is decoded."""
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Runs that share a cache wait for the first one's work.
        for frames in cache.glob(f"{'[0-9a-f]' * 32}.frames"):
            if not frames.with_suffix(".npz").exists():  # Its run was killed.
                frames.unlink()
        decode = partial(_decode, layout, image_size, resize, cache)
        return run_all(decode, sources, "Reading episodes", workers, fork=True)


def _decode(layout: Layout, image_size: int, resize: Resize, cache: Path, source: Source) -> DecodedEpisode | str:
    key = repr((_VERSION, source.fingerprint(), layout.cameras, layout.embodiment, image_size, resize))
    frames = cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.frames"
    numbers = frames.with_suffix(".npz")
    if numbers.exists():
        try:
            return _load(frames)
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            _log.warning("The cache of %s is damaged, and is made again", source.name)
            numbers.unlink()
    try:
        with frames.open("wb") as file:

            def keep(images: dict[str, np.ndarray]) -> None:
                if missing := [name for name in layout.cameras if name not in images]:
                    raise MohError(f"it has no camera {', '.join(missing)}")
                file.writelines(letterbox(images[name], image_size, resize).tobytes() for name in layout.cameras)

            episode = source.read(layout, keep)
    except MohError as error:
        frames.unlink()
        return str(error)
    instructions, ids = np.unique(episode.instructions, return_inverse=True)
    tables = [np.ascontiguousarray(table, np.float32) for table in (episode.states, episode.actions)]
    notes = np.array(episode.notes, str)
    np.savez(numbers, frames.stat().st_size, episode.first_frame, *tables, instructions, ids.astype(np.int32), notes)
    return _load(frames)


def _load(frames: Path) -> DecodedEpisode:
    with frames.with_suffix(".npz").open("rb") as file, np.load(file) as stored:
        size, first_frame, states, actions, instructions, ids, notes = stored.values()
    if frames.stat().st_size != size:
        raise EOFError(frames)
    return DecodedEpisode(frames, int(first_frame), states, actions, instructions.tolist(), ids, notes.tolist())
