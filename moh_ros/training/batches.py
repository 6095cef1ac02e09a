"""Batches. Each depends only on the seed and its number, so a resumed run or more processes see the same samples."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from moh_ros.policy.manifest import TextPrompt
from moh_ros.policy.processor import Processor, zero_pad
from moh_ros.training.dataset import Dataset

Batch = dict[str, Tensor]  # The arguments of `MohModel.forward`.

_AT_REST = 0.3  # The share of states whose velocities are zeroed: an arm that waits for a slow model observes at rest.
_RESIDENT_SHARE = 0.5  # Of the GPU's free memory.
_SHIFT, _ZOOM, _TURN = 0.03, 0.03, 0.03  # Of the picture's width; relative; radians.
_CRISP = 0.25  # The share that is not warped: resampling blurs, and a live frame is not resampled.
_GAIN, _CONTRAST, _SATURATION, _TINT = 0.25, 0.25, 0.4, 0.05
_LUMA = np.array([0.299, 0.587, 0.114])


class FrameLoader:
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
        """On the host: (B, cameras, S, S, 3) frames or, if they are on the GPU, their indices for `pixels`."""
        return self.dataset.frames(steps) if self.resident is None else steps

    def pixels(self, fetched: Tensor) -> Tensor:
        return fetched if self.resident is None else self.resident.index_select(0, fetched)


@dataclass
class BatchLoader:
    """Goes through the dataset's `steps` in a new order each epoch."""

    frames: FrameLoader
    processor: Processor
    size: int
    share: slice  # This process's part of each batch.
    steps: np.ndarray
    seed: int
    augment: float

    def __post_init__(self) -> None:
        manifest, tokens = self.processor.manifest, self.processor.prompt_tokenizer.tokens
        self._order = lru_cache(2)(lambda epoch: np.random.default_rng([self.seed, 0, epoch]).permutation(self.steps))
        state = manifest.embodiment.state if manifest.embodiment else ()
        self._velocities = np.flatnonzero([dimension.quantity == "velocity" for dimension in state])
        self._prompts = None
        if not (isinstance(manifest.prompt, TextPrompt) and manifest.prompt.with_state):
            self._prompts = _padded([tokens(text, np.empty(0)) for text in self.frames.dataset.instructions])

    def __len__(self) -> int:
        """Batches in an epoch."""
        return -(-len(self.steps) // self.size)

    def starting_at(self, number: int) -> Generator[Batch, None, None]:
        """Yields batches from that number on, without end. Each is read while the one before it is used."""
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(self._prepare, number)
            for following in count(number + 1):
                arrays, pending = pending.result(), pool.submit(self._prepare, following)
                yield self._upload(arrays)

    def _prepare(self, number: int) -> dict[str, np.ndarray]:
        dataset, config, share, size = self.frames.dataset, self.processor.manifest.model, self.share, self.size
        rng = np.random.default_rng([self.seed, 1, number])
        epochs, places = np.divmod(np.arange(number * size, (number + 1) * size)[share], len(self.steps))
        steps = np.concatenate([self._order(int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)])
        states = dataset.states[steps]
        arrays = {"pixels": self.frames.fetch(steps)}
        if self.augment:
            warp, colour = draw_augmentation(rng, (size, dataset.frame_shape[0]), self.augment)
            arrays |= {"warp": warp[share], "colour": colour[share]}
            states[np.ix_(rng.random(size)[share] < _AT_REST, self._velocities)] = 0
        if config.head == "flow":
            arrays["noise"] = rng.standard_normal((size, config.chunk_steps, config.action_dim), np.float32)[share]
            arrays["time"] = (0.999 * rng.beta(1.5, 1, size) + 0.001).astype(np.float32)[share]
        normalized, ids = self.processor.space.state(states), dataset.instruction_ids[steps]
        if self._prompts is None:
            texts = [dataset.instructions[index] for index in ids]
            tokens, counts = _padded(list(map(self.processor.prompt_tokenizer.tokens, texts, normalized)))
        else:
            tokens, counts = (table[ids] for table in self._prompts)
        chunks, recorded = dataset.chunks(steps, config.chunk_steps)
        actions = self.processor.space.labels(chunks, states)
        if dataset.is_correction.any():
            arrays["known"] = dataset.known(steps, recorded)
        arrays |= {"state": zero_pad(normalized, config.action_dim), "actions": zero_pad(actions, config.action_dim)}
        return arrays | {"tokens": tokens, "token_counts": counts}

    def _upload(self, arrays: dict[str, np.ndarray]) -> Batch:
        batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if (device := self.frames.device).type == "cuda":
            batch = {name: tensor.pin_memory().to(device, non_blocking=True) for name, tensor in batch.items()}
        batch["pixels"] = self.frames.pixels(batch["pixels"])
        if self.augment:
            batch["pixels"] = apply_augmentation(batch["pixels"], batch.pop("warp"), batch.pop("colour"))
        return batch


def draw_augmentation(
    rng: np.random.Generator, shape: tuple[int, int], strength: float
) -> tuple[np.ndarray, np.ndarray]:
    """Random affine maps, two a picture: of position, (*shape, 2, 3), and of colour, (*shape, 3, 4)."""

    def uniform(bound: float, rows: int = 1, columns: int = 1) -> np.ndarray:
        return rng.uniform(-bound, bound, (*shape, rows, columns)) * strength

    linear = uniform(_ZOOM) * np.eye(2) + uniform(_TURN) * np.array([[0, -1], [1, 0]])
    warp = np.concatenate([linear, uniform(2 * _SHIFT, 2)], -1) * (rng.random((*shape, 1, 1)) > _CRISP) + np.eye(2, 3)
    mixing = np.eye(3) + uniform(_SATURATION) * (np.eye(3) - _LUMA) + uniform(_TINT, 3, 3)
    gain, contrast = np.exp(uniform(_GAIN)), np.exp(uniform(_CONTRAST))
    colour = gain * np.concatenate([contrast * mixing, (1 - contrast) * np.full((3, 1), 127.5)], -1)
    return warp.astype(np.float32), colour.astype(np.float32)


def apply_augmentation(pixels: Tensor, warp: Tensor, colour: Tensor) -> Tensor:
    """(B, cameras, S, S, 3) uint8 to the same in float32, from 0 to 255."""
    planes, colour = pixels.flatten(0, 1).permute(0, 3, 1, 2).float(), colour.flatten(0, 1)
    grid = F.affine_grid(warp.flatten(0, 1), list(planes.shape), align_corners=False)
    warped = F.grid_sample(planes, grid, padding_mode="border", align_corners=False).flatten(2)
    tinted = torch.baddbmm(colour[..., 3:], colour[..., :3], warped).clamp_(0, 255)
    return tinted.transpose(1, 2).reshape(pixels.shape).contiguous()


def _free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def _padded(prompts: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    counts = np.array([len(prompt) for prompt in prompts])
    return np.array([prompt + [0] * (counts.max() - len(prompt)) for prompt in prompts]), counts
