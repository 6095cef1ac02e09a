"""The options of a training run, and the optimiser's defaults for fine-tuning and for training from scratch."""

import math
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from moh_ros.data.episodes import DataOptions
from moh_ros.schema import Record

Mode = Literal["whole", "expert", "lora"]
Optimizer = Literal["adamw", "muon"]


class TrainingSettings(DataOptions):
    """The options of `moh train`. None leaves a value to the recipe."""

    init: str | None = None
    mode: Literal["auto", Mode] = "auto"
    lora_rank: PositiveInt = 16
    robot: str | None = None
    task: str | None = None
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    batch: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    optimizer: Optimizer | None = None
    horizons: tuple[PositiveInt, ...] | None = None
    head: Literal["flow", "regression"] | None = None
    gate: bool = True
    balance_weight: float = Field(0.001, ge=0)
    reweight: bool = False
    augment: float = Field(1.0, ge=0, le=3)
    validation: float = Field(0.05, ge=0, lt=1)
    seed: int = Field(0, ge=0, lt=2**32)
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    shard: bool = False
    cuda_graph: bool = True
    checkpoint_every: NonNegativeInt = 1000
    cache: Path | None = None
    workers: NonNegativeInt = 0


class Recipe(Record):
    """The optimiser's settings. A run ends at `steps` or after `seconds`, whichever comes first."""

    steps: int | None
    seconds: float | None
    batch: int
    learning_rate: float
    optimizer: Optimizer
    final_ratio: float
    warmup_steps: int
    weight_decay: float
    average_decay: float | None

    def progress(self, step: int, elapsed: float) -> float:
        """The share of the run that is done at `step`, after `elapsed` seconds."""
        return min(1.0, max(step / (self.steps or math.inf), elapsed / (self.seconds or math.inf)))

    def rate(self, step: int, elapsed: float) -> float:
        """The learning rate: a linear warm-up, over no more than a tenth of the run, then a cosine."""
        share = min(0.1, self.warmup_steps / self.steps) if self.steps else 0.0
        warm = min(1.0, max((step + 1) / self.warmup_steps, self.progress(step + 1, elapsed) / 0.1))
        decayed = max(0.0, self.progress(step, elapsed) - share) / (1 - share)
        cosine = (1 + math.cos(math.pi * decayed)) / 2
        return self.learning_rate * warm * (self.final_ratio + (1 - self.final_ratio) * cosine)


def choose_recipe(settings: TrainingSettings, on_gpu: bool) -> Recipe:
    """The MoH authors' schedule for fine-tuning, and a faster one with weight averaging from scratch."""
    tuning = settings.init is not None
    optimizer = settings.optimizer or ("adamw" if tuning or settings.shard else "muon")
    return Recipe(
        steps=settings.steps or (None if settings.minutes else 10_000),
        seconds=settings.minutes and 60 * settings.minutes,
        batch=settings.batch or (256 if on_gpu and not tuning else 32),
        learning_rate=settings.learning_rate or (5e-5 if tuning else {"adamw": 2e-3, "muon": 4e-3}[optimizer]),
        optimizer=optimizer,
        final_ratio=0.02 if tuning else 0.01,
        warmup_steps=1000 if tuning else 200,
        weight_decay=0.0 if tuning else 0.05,
        average_decay=None if tuning else 0.999,
    )
