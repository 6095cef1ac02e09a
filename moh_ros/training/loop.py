"""The training loop."""

import math
import time
from contextlib import closing
from itertools import islice

import torch

from moh_ros.errors import MohError
from moh_ros.model.loss import Loss
from moh_ros.training.batches import Batches
from moh_ros.training.checkpoints import Checkpoints
from moh_ros.training.monitor import Monitor
from moh_ros.training.settings import Recipe
from moh_ros.training.trainer import Trainer

_RECORD_EVERY = 20
_VALIDATIONS, _VALIDATION_BATCHES = 10, 8
_VALIDATION_SPACING = 100  # Steps at least, so a short run validates only at its end.


def run_loop(
    trainer: Trainer,
    recipe: Recipe,
    batches: Batches,
    validation: Batches | None,
    monitor: Monitor,
    checkpoints: Checkpoints,
    checkpoint_every: int,
    done: tuple[int, float],
) -> dict[str, float]:
    """Trains from the steps and seconds `done` to the recipe's end. Returns the last figures."""
    step, elapsed = done
    origin, window, window_start = time.monotonic() - elapsed, [], elapsed
    progress, figures = recipe.progress(step, elapsed), {}
    with closing(batches.starting_at(step)) as stream:
        while progress < 1:
            rate = recipe.rate(step, elapsed)
            window.append(trainer.step(next(stream), step, rate))
            step, elapsed = step + 1, time.monotonic() - origin
            if recipe.seconds:  # The processes must agree on the time, as it ends the run.
                elapsed = trainer.mean(torch.tensor(elapsed)).item()
            before, progress = progress, recipe.progress(step, elapsed)
            validating = int(progress * _VALIDATIONS) > int(before * _VALIDATIONS)
            validating &= progress == 1 or progress * _VALIDATIONS * _VALIDATION_SPACING <= step
            saving = checkpoint_every and step % checkpoint_every == 0 and progress < 1
            if not (validating or saving or step % _RECORD_EVERY == 0):
                continue
            figures = _named("train", trainer, window)
            if not math.isfinite(figures["train/total"]):
                raise MohError(f"the loss is {figures['train/total']} at step {step}; try a lower --learning-rate")
            speed = len(window) * recipe.batch / (time.monotonic() - origin - window_start)
            figures |= {"learning_rate": rate, "samples_per_second": speed}
            if validating:
                line = f"step {step}, {elapsed:.0f} s, {speed:.0f} samples/s: fused loss {figures['train/mix']:.4f}"
                if validation is not None:
                    count = min(_VALIDATION_BATCHES, len(validation))
                    with closing(validation.starting_at(0)) as held_out, trainer.averaged():
                        losses = [trainer.validate(batch) for batch in islice(held_out, count)]
                    figures |= _named("validation", trainer, losses)
                    line += f", on held-out episodes {figures['validation/mix']:.4f}"
                monitor.say(line)
            monitor.record(step, progress, figures)
            if saving:
                checkpoints.save(trainer.state(), step, elapsed)
            window, window_start = [], time.monotonic() - origin
    return figures | {"steps": step, "seconds": elapsed}


def _named(prefix: str, trainer: Trainer, losses: list[torch.Tensor]) -> dict[str, float]:
    means = trainer.mean(torch.stack(losses).mean(0)).tolist()
    return {f"{prefix}/{term}": mean for term, mean in zip(Loss._fields, means, strict=True)}
