"""Calibrates FP8 on recorded observations, and keeps the result only if the model still acts the same."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from moh_ros.backends.base import Backend, BackendConfig, ModelInputs, TorchBackend
from moh_ros.backends.cache import ArtifactCache
from moh_ros.backends.choice import open_backend
from moh_ros.backends.fp8 import EmulatedBackend, measure_input_ranges
from moh_ros.backends.verify import verify_backend
from moh_ros.data.discovery import first_layout
from moh_ros.data.episodes import DataLayout, Source
from moh_ros.errors import MohError
from moh_ros.policy.bundle import Bundle
from moh_ros.policy.calibration import write_input_ranges
from moh_ros.policy.consensus import consensus_steps
from moh_ros.policy.policy import make_backend_config
from moh_ros.policy.processor import Processor
from moh_ros.progress import track
from moh_ros.scratch import scratch_folder
from moh_ros.training.dataset import CacheFormat, evenly_spaced, load_dataset

HELD_OUT = 1 / 3
MAX_EPISODES = 24
MIN_OBSERVATIONS = 8


class Drift(NamedTuple):
    """How far FP8 is from float32 over some chunks. Actions are normalised, so their spread in training is about 1."""

    typical: float  # The root mean square error of the actions.
    worst: float  # The same in the worst chunk.
    more_steps: float  # Steps a chunk that FP8 agrees on and float32 does not.
    fewer_steps: float  # The reverse. Rounding adds disagreement, so these are common; they cost only inferences.

    def __str__(self) -> str:
        return (
            f"actions {self.typical:.3g} RMS and {self.worst:.3g} in the worst chunk, "
            f"agreed steps +{self.more_steps:.2g} and -{self.fewer_steps:.2g} a chunk"
        )


LIMITS = Drift(typical=0.05, worst=0.2, more_steps=1.0, fewer_steps=3.0)


def calibrate(bundle: Bundle, processor: Processor, sources: Sequence[Source], backend: str, samples: int) -> str:
    """Writes the bundle's FP8 scales and says how far they drift, or refuses and leaves the bundle as it was."""
    fitted, held_out = sample_observations(processor, sources, samples)
    with scratch_folder(bundle.folder) as scratch:
        gpu, config = torch.cuda.is_available(), make_backend_config(bundle, len(processor.cameras))
        config = replace(config, cache=ArtifactCache(scratch, bundle.model))
        ranges = measure_input_ranges(config, track(fitted, "Calibrating"), "cuda" if gpu else "cpu")
        config = replace(config, precision="fp8", input_ranges=ranges)
        if gpu:
            torch.cuda.empty_cache()
            candidate = open_backend(backend, config)
        else:
            verify_backend(candidate := EmulatedBackend(config), config)
        drift = measure_drift(candidate, config, held_out, bundle.manifest.actions.dims)
        found = f"on {len(held_out)} held-out observations ({candidate.name}): {drift}"
        if not all(value <= limit for value, limit in zip(drift, LIMITS, strict=True)):
            raise MohError(f"FP8 drifts from torch {found}. The limits are: {LIMITS}. Nothing was written; use bf16")
        write_input_ranges(bundle, ranges, scratch)
        (cache := bundle.folder / "cache").mkdir(exist_ok=True)
        for entry in scratch.glob("cache/*"):  # Engines take minutes to build.
            if not (cache / entry.name).exists():
                entry.rename(cache / entry.name)
    return f"Calibrated FP8 on {len(fitted)} observations. Drift from torch {found}"


def sample_observations(
    processor: Processor, sources: Sequence[Source], samples: int
) -> tuple[list[ModelInputs], list[ModelInputs]]:
    """Observations to calibrate on, and others to judge by: from other episodes, where there are several."""
    manifest, chosen = processor.manifest, [sources[i] for i in evenly_spaced(len(sources), MAX_EPISODES)]
    layout = DataLayout(processor.cameras, manifest.embodiment or first_layout(sources, None).embodiment)
    with scratch_folder() as cache:
        dataset = load_dataset(chosen, CacheFormat(layout, manifest.model.vision.image_size, manifest.resize), cache)
        if len(dataset) < MIN_OBSERVATIONS:
            raise MohError(f"the data has {len(dataset)} steps, and calibration needs {MIN_OBSERVATIONS} or more")

        def encode(steps: np.ndarray, count: int) -> list[ModelInputs]:
            return [dataset.encode(processor, step) for step in steps[evenly_spaced(len(steps), count)]]

        fitted, held_out = dataset.split(HELD_OUT)
        if not len(held_out):
            fitted, held_out = fitted[::2], fitted[1::2]
        judged = round(samples * HELD_OUT)
        return encode(fitted, samples - judged), encode(held_out, judged)


def measure_drift(candidate: Backend, config: BackendConfig, observations: Sequence[ModelInputs], dims: int) -> Drift:
    """Against the `torch` back end, on the first `dims` action dimensions and at the default consensus settings."""
    reference, horizons = TorchBackend(config), config.model.config.horizons
    squares, steps = [], []
    for inputs in track(observations, "Comparing with torch"):
        got, wanted = candidate.run(inputs), reference.run(inputs)
        squares.append(np.square(got.actions - wanted.actions)[:, :dims].mean())
        steps.append(consensus_steps(got.disagreement, horizons) - consensus_steps(wanted.disagreement, horizons))
    more, fewer = np.maximum(steps, 0).mean(), np.maximum(np.negative(steps), 0).mean()
    return Drift(*map(float, (np.mean(squares) ** 0.5, np.max(squares) ** 0.5, more, fewer)))
