"""Demonstrations for training: their frames in files at the model's size, and only their few numbers in memory."""

import hashlib
import logging
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from moh_ros.backends.base import ModelInputs
from moh_ros.data.episodes import Layout, Source
from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError
from moh_ros.policy.manifest import Resize
from moh_ros.policy.processor import Processor
from moh_ros.training.frame_cache import DecodedEpisode, decode_all

_log = logging.getLogger(__name__)


class Dataset:
    """N steps of E episodes, end to end.

    Attributes:
        starts: (E + 1,) the first step of each episode, then N.
        states: (N, S), and `actions` (N, A), in the model's units.
        instruction_ids: (N,) into `instructions`.
    """

    def __init__(
        self,
        episodes: dict[str, DecodedEpisode],
        layout: Layout,
        image_size: int,
        resize: Resize,
        held_out: Collection[str],
    ) -> None:
        self.names, self.layout, self.resize, parts = list(episodes), layout, resize, list(episodes.values())
        for name, part in episodes.items():
            if (part.states.shape[1], part.actions.shape[1]) != (parts[0].states.shape[1], parts[0].actions.shape[1]):
                raise MohError(f"{name} and {self.names[0]} differ in their numbers of state or action dimensions")
        self.frame_shape = (len(layout.cameras), image_size, image_size, 3)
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
        return chunks, recorded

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


def first_layout(sources: Sequence[Source], preferred: Embodiment | None) -> Layout:
    """That of the first episode that has one."""
    faults = []
    for source in sources:
        try:
            return source.layout(preferred)
        except MohError as error:
            faults.append(f"{source.name}: {error}")
    raise MohError(f"no episode can be used. {faults[0]}")


def load_dataset(
    sources: Sequence[Source],
    layout: Layout,
    image_size: int,
    cache: Path,
    workers: int = 0,
    resize: Resize = "antialiased",
) -> Dataset:
    """Decodes what `cache` lacks. An episode that cannot be used is named and left out."""
    results = decode_all(sources, layout, image_size, resize, cache, workers)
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
    return Dataset(episodes, layout, image_size, resize, {source.name for source in sources if source.held_out})
