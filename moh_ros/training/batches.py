"""Batches. Each depends only on the seed and its number, so a resumed run or more processes see the same samples."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import count

import numpy as np
import torch
from torch import Tensor

from moh_ros.policy.manifest import Manifest, TextPrompt
from moh_ros.policy.processor import model_space, zero_pad
from moh_ros.policy.prompt import PromptTokenizer
from moh_ros.training import augmentation
from moh_ros.training.dataset import Dataset

Batch = dict[str, Tensor]  # The arguments of `MohModel.forward`.

_AT_REST = 0.3  # The share of states whose velocities are zeroed: an arm that waits for a slow model observes at rest.
_RESIDENT_SHARE = 0.5  # Of the GPU's free memory.


class Frames:
    """Reads frames from the disk or, if `resident` and they fit, keeps them all on the GPU."""

    def __init__(self, dataset: Dataset, device: torch.device, resident: bool) -> None:
        self.dataset, self.device, self.resident = dataset, device, None
        if resident and len(dataset) * dataset.frame_bytes < _RESIDENT_SHARE * _free_bytes(device):
            self.resident = frames = torch.empty((len(dataset), *dataset.frame_shape), dtype=torch.uint8, device=device)

            def upload(episode: int) -> None:
                start, stop = dataset.starts[episode : episode + 2].tolist()
                frames[start:stop].copy_(torch.from_numpy(dataset.episode_frames(episode)))

            with ThreadPoolExecutor(8) as pool:
                list(pool.map(upload, range(len(dataset.names))))

    def fetch(self, steps: np.ndarray) -> np.ndarray:
        """The host's half of the work."""
        return self.dataset.frames(steps) if self.resident is None else steps

    def pixels(self, fetched: Tensor) -> Tensor:
        return fetched if self.resident is None else self.resident.index_select(0, fetched)


class Batches:
    """Goes through `steps` in a new order each epoch. `share` is this process's part of each batch of `size`."""

    def __init__(
        self,
        frames: Frames,
        steps: np.ndarray,
        manifest: Manifest,
        prompt_tokenizer: PromptTokenizer,
        size: int,
        share: slice,
        seed: int,
        augment: float,
    ) -> None:
        self._frames, self._steps, self._manifest, self._prompt_tokenizer = frames, steps, manifest, prompt_tokenizer
        self._size, self._share, self._seed, self._augment = size, share, seed, augment
        self._space = model_space(manifest)
        self._order = lru_cache(2)(lambda epoch: np.random.default_rng([seed, 0, epoch]).permutation(steps))
        state = manifest.embodiment.state if manifest.embodiment else ()
        self._velocities = np.flatnonzero([dimension.quantity == "velocity" for dimension in state])
        self._prompts = None
        if not (isinstance(manifest.prompt, TextPrompt) and manifest.prompt.with_state):
            self._prompts = _padded(
                [prompt_tokenizer.tokens(text, np.empty(0)) for text in frames.dataset.instructions]
            )

    def __len__(self) -> int:
        """Batches in an epoch."""
        return -(-len(self._steps) // self._size)

    def starting_at(self, number: int) -> Generator[Batch, None, None]:
        """Without end. The next batch is read while this one is used."""
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(self._prepare, number)
            for following in count(number + 1):
                arrays, pending = pending.result(), pool.submit(self._prepare, following)
                yield self._upload(arrays)

    def _prepare(self, number: int) -> dict[str, np.ndarray]:
        dataset, config, share, size = self._frames.dataset, self._manifest.model, self._share, self._size
        rng = np.random.default_rng([self._seed, 1, number])
        epochs, places = np.divmod(np.arange(number * size, (number + 1) * size)[share], len(self._steps))
        steps = np.concatenate([self._order(int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)])
        states = dataset.states[steps]
        arrays = {"pixels": self._frames.fetch(steps)}
        if self._augment:
            warp, colour = augmentation.draw(rng, (size, dataset.frame_shape[0]), self._augment)
            arrays |= {"warp": warp[share], "colour": colour[share]}
            states[np.ix_(rng.random(size)[share] < _AT_REST, self._velocities)] = 0
        if config.head == "flow":
            arrays["noise"] = rng.standard_normal((size, config.chunk_steps, config.action_dim), np.float32)[share]
            arrays["time"] = (0.999 * rng.beta(1.5, 1, size) + 0.001).astype(np.float32)[share]
        normalized, ids = self._space.state(states), dataset.instruction_ids[steps]
        if self._prompts is None:
            texts = [dataset.instructions[index] for index in ids]
            tokens, counts = _padded(list(map(self._prompt_tokenizer.tokens, texts, normalized)))
        else:
            tokens, counts = (table[ids] for table in self._prompts)
        actions = self._space.labels(dataset.chunks(steps, config.chunk_steps)[0], states)
        arrays |= {"state": zero_pad(normalized, config.action_dim), "actions": zero_pad(actions, config.action_dim)}
        return arrays | {"tokens": tokens, "token_counts": counts}

    def _upload(self, arrays: dict[str, np.ndarray]) -> Batch:
        batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if (device := self._frames.device).type == "cuda":
            batch = {name: tensor.pin_memory().to(device, non_blocking=True) for name, tensor in batch.items()}
        batch["pixels"] = self._frames.pixels(batch["pixels"])
        if self._augment:
            batch["pixels"] = augmentation.apply(batch["pixels"], batch.pop("warp"), batch.pop("colour"))
        return batch


def _free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def _padded(prompts: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    counts = np.array([len(prompt) for prompt in prompts])
    return np.array([prompt + [0] * (counts.max() - len(prompt)) for prompt in prompts]), counts
