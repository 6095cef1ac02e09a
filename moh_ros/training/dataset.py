"""Demonstrations for training: their frames in files at the model's size, and only their few numbers in memory."""

import fcntl
import hashlib
import logging
import zipfile
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from moh_ros.backends.base import ModelInputs
from moh_ros.convention import IDENTITY, mirror
from moh_ros.data.cartesian_source import CartesianSource
from moh_ros.data.discovery import usable_episodes
from moh_ros.data.episodes import DataLayout, Source, runs
from moh_ros.errors import MohError
from moh_ros.policy.manifest import Resize
from moh_ros.policy.processor import Processor, letterbox
from moh_ros.progress import run_all

_CACHE_VERSION = 2
_log = logging.getLogger(__name__)


class DecodedEpisode(NamedTuple):
    frames: Path  # Raw (steps, cameras, S, S, 3) uint8.
    first_frame: int
    states: np.ndarray
    actions: np.ndarray
    instructions: list[str]
    instruction_ids: np.ndarray
    notes: list[str]
    corrections: Sequence[Sequence[int]] = ()  # The first step of each, and the step after its last.

    def parts(self, name: str) -> dict[str, "DecodedEpisode"]:
        """What is learnt of it, by name: each of its corrections by itself, or else the whole."""
        return {
            f"{name}, correction {number}": self._replace(
                first_frame=self.first_frame + first,
                states=self.states[first:end],
                actions=self.actions[first:end],
                instruction_ids=self.instruction_ids[first:end],
            )
            for number, (first, end) in enumerate(self.corrections, start=1)
        } or {name: self}


class CacheFormat(NamedTuple):
    """What is decoded: the `layout`, with each frame letterboxed to `image_size` pixels square."""

    layout: DataLayout
    image_size: int
    resize: Resize = "antialiased"


class Dataset:
    """N steps of E episodes, end to end. Each correction by a person is an episode, whose task goes on after it.

    Attributes:
        starts: (E + 1,) the first step of each episode, then N.
        states: (N, S), and `actions` (N, A), in the model's units.
        instruction_ids: (N,) into `instructions`.
        is_correction: (E,)
    """

    def __init__(self, episodes: dict[str, DecodedEpisode], form: CacheFormat, held_out: Collection[str]) -> None:
        held_out = {part for name in held_out if name in episodes for part in episodes[name].parts(name)}
        episodes = {key: part for name, whole in episodes.items() for key, part in whole.parts(name).items()}
        self.names, self.layout, self.resize, parts = list(episodes), form.layout, form.resize, list(episodes.values())
        for name, part in episodes.items():
            if (part.states.shape[1], part.actions.shape[1]) != (parts[0].states.shape[1], parts[0].actions.shape[1]):
                raise MohError(f"{name} and {self.names[0]} differ in their numbers of state or action dimensions")
        self.frame_shape = (len(form.layout.cameras), form.image_size, form.image_size, 3)
        self.frame_bytes = int(np.prod(self.frame_shape))
        self.starts = np.cumsum([0, *(len(part.states) for part in parts)])
        self.states = np.concatenate([part.states for part in parts])
        self.actions = np.concatenate([part.actions for part in parts])
        self.instructions = sorted({text for part in parts for text in part.instructions})
        ids = {text: index for index, text in enumerate(self.instructions)}
        self.instruction_ids = np.concatenate(
            [np.array([ids[text] for text in part.instructions], np.int32)[part.instruction_ids] for part in parts]
        )
        self._held_out = np.array([name in held_out for name in episodes])
        self.is_correction = np.array([bool(part.corrections) for part in parts])
        self._files = [(part.frames, part.first_frame) for part in parts]

    def __len__(self) -> int:
        return len(self.states)

    def digest(self) -> str:
        """Tells these demonstrations from others, wherever their files have been moved."""
        digest = hashlib.sha256(repr((self.layout, self.instructions)).encode())
        for table in (self.starts, self.states, self.actions, self.instruction_ids):
            digest.update(np.ascontiguousarray(table).data)
        return digest.hexdigest()

    def episodes_of(self, steps: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, steps, "right") - 1

    def chunks(self, steps: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """(B, H, A) actions from each of `steps` on, and (B, H) which are recorded. After its end, an arm holds."""
        wanted, last = steps[:, None] + np.arange(horizon), self.starts[self.episodes_of(steps) + 1, None] - 1
        chunks, recorded = self.actions[np.minimum(wanted, last)], wanted <= last
        if embodiment := self.layout.embodiment:
            chunks[~recorded[..., None] & [action.quantity == "velocity" for action in embodiment.actions]] = 0
            if embodiment.deltas == "observed":
                raise MohError("`deltas: observed` describes a model's chunks; a dataset's rows are `step`, or poses")
            for dim, action in enumerate(embodiment.actions if embodiment.deltas == "step" else ()):
                if action.quantity == "cartesian":
                    chunks[~recorded, dim] = IDENTITY.get(action.joint.rpartition(".")[2], 0)
        return chunks, recorded

    def known(self, steps: np.ndarray, recorded: np.ndarray) -> np.ndarray:
        """(B, H) which actions of these `chunks` to learn. Nothing says what should follow a correction."""
        return recorded | ~self.is_correction[self.episodes_of(steps), None]

    def frames(self, steps: np.ndarray) -> np.ndarray:
        """(B, cameras, S, S, 3) uint8. Read, not mapped, so that the process does not grow with what it has seen."""
        frames = np.empty((len(steps), *self.frame_shape), np.uint8)
        for frame, step, episode in zip(frames, steps, self.episodes_of(steps), strict=True):
            self._read(episode, step, frame)
        return frames

    def episode_frames(self, episode: int) -> np.ndarray:
        frames = np.empty((self.starts[episode + 1] - self.starts[episode], *self.frame_shape), np.uint8)
        self._read(episode, self.starts[episode], frames)
        return frames

    def encode(self, processor: Processor, step: int) -> ModelInputs:
        """A back end's inputs at `step`. The frames stay as they are, since they have been resized once."""
        [frames], text = self.frames(np.array([step])), self.instructions[self.instruction_ids[step]]
        images = dict(zip(self.layout.cameras, frames, strict=True))
        return processor.encode(images, self.states[step], text)._replace(pixels=frames)

    def split(self, fraction: float) -> tuple[np.ndarray, np.ndarray]:
        """The steps to train on and to validate on. Whole episodes are held out, the same ones for every seed.

        They are those that their datasets set aside, if any do, and else a `fraction` of all.
        """
        held = self._held_out & bool(fraction)
        if not held.any():
            count = min(len(held) - 1, round(fraction * len(held)))
            held[np.random.default_rng(0).permutation(len(held))[:count]] = True
        of_step = np.repeat(held, np.diff(self.starts))
        for instruction in np.setdiff1d(self.instruction_ids[of_step], self.instruction_ids[~of_step]):
            held[self.episodes_of(np.flatnonzero(self.instruction_ids == instruction))] = False  # Its only examples.
        of_step = np.repeat(held, np.diff(self.starts))
        return np.flatnonzero(~of_step), np.flatnonzero(of_step)

    def _read(self, episode: int, step: int, into: np.ndarray) -> None:
        path, first = self._files[episode]
        with path.open("rb") as file:
            file.seek(int(first + step - self.starts[episode]) * self.frame_bytes)
            if file.readinto(into.data) != into.nbytes:
                raise MohError(f"the cache file {path} has been cut short; repeat the command to make it again")


def load_dataset(sources: Sequence[Source], form: CacheFormat, cache: Path, workers: int = 0) -> Dataset:
    """Decodes what the folder `cache` lacks or holds damaged. An episode that cannot be used is named and left out."""
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Runs that share a cache wait for the first one's work.
        for frames in cache.glob(f"{'[0-9a-f]' * 32}.frames"):
            if not frames.with_suffix(".npz").exists():  # Its run was killed.
                frames.unlink()
        results = run_all(partial(_decode, form, cache), sources, "Reading episodes", workers, fork=True)
    episodes = usable_episodes(sources, results)
    return Dataset(episodes, form, {source.name for source in sources if source.held_out})


def _decode(form: CacheFormat, cache: Path, source: Source) -> DecodedEpisode | str:
    """The episode, or why it cannot be used."""
    if isinstance(source, CartesianSource):
        return _decode_poses(form, cache, source)
    layout, image_size, resize = form
    key = repr((_CACHE_VERSION, source.fingerprint(), layout.cameras, layout.embodiment, image_size, resize))
    key += "mirrored" * layout.mirrored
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
                images = mirror(images) if layout.mirrored else images
                file.writelines(letterbox(images[name], image_size, resize).tobytes() for name in layout.cameras)

            episode = source.read(layout, keep)
    except MohError as error:
        frames.unlink()
        return str(error)
    instructions, ids = np.unique(episode.instructions, return_inverse=True)
    tables = [np.ascontiguousarray(table, np.float32) for table in (episode.states, episode.actions)]
    notes = np.array(episode.notes, str)
    corrections = () if episode.corrections is None else runs(episode.corrections)
    size = frames.stat().st_size
    np.savez(numbers, size, episode.first_frame, *tables, instructions, ids.astype(np.int32), notes, *corrections)
    return _load(frames)


def _decode_poses(form: CacheFormat, cache: Path, source: CartesianSource) -> DecodedEpisode | str:
    """Poses are worked out from the cache, so runs in both action spaces share their frames."""
    try:
        layout, convert = source.conversion(form.layout)
        if isinstance(episode := _decode(form._replace(layout=layout), cache, source.source), str):
            return episode
        states, actions = (table.astype(np.float32) for table in convert(episode.states, episode.actions))
    except MohError as error:
        return str(error)
    return episode._replace(states=states, actions=actions)


def _load(frames: Path) -> DecodedEpisode:
    with frames.with_suffix(".npz").open("rb") as file, np.load(file) as stored:
        size, first_frame, states, actions, instructions, ids, notes, *corrections = stored.values()
    if frames.stat().st_size != size:
        raise EOFError(frames)
    spans = [span.tolist() for span in corrections]
    return DecodedEpisode(frames, int(first_frame), states, actions, instructions.tolist(), ids, notes.tolist(), spans)


def evenly_spaced(size: int, count: int) -> np.ndarray:
    """Up to `count` distinct indices, evenly over `size`."""
    return np.linspace(0, size - 1, min(size, count)).round().astype(int)
