"""A training run, from demonstrations to a model bundle."""

import json
import logging
import math
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from moh_ros.control.robot import load_robot
from moh_ros.data.discovery import find_sources, first_layout
from moh_ros.data.episodes import DataOptions
from moh_ros.errors import MohError
from moh_ros.model.loss import Loss
from moh_ros.policy.bundle import Bundle, check_free, load_bundle, save_bundle
from moh_ros.policy.processor import Processor
from moh_ros.scratch import locked
from moh_ros.tasks import instruction
from moh_ros.training.batches import BatchLoader, FrameLoader
from moh_ros.training.checkpoints import Checkpoints, latest_checkpoint
from moh_ros.training.dataset import CacheFormat, Dataset, load_dataset
from moh_ros.training.grippers import with_consensus
from moh_ros.training.initialization import architecture, build_model, choose_cameras, make_manifest
from moh_ros.training.modes import fit_to_memory, free_bytes, is_large, merged_weights, set_mode
from moh_ros.training.monitor import Monitor
from moh_ros.training.settings import TrainingSettings, choose_recipe
from moh_ros.training.trainer import Trainer

RUN_FOLDER = "training"  # Inside the bundle: logs, and until the end the checkpoint and the decoded frames.
# Settings that may change when a run resumes. The data and the first weights are compared by their digests.
_NOT_IN_IDENTITY = {"init", "robot", "task", "shard", "cuda_graph", "checkpoint_every", "cache", "workers"}
_NOT_IN_IDENTITY |= set(DataOptions.model_fields)
_RECORD_EVERY = 20
_VALIDATIONS, _VALIDATION_BATCHES = 10, 8
_VALIDATION_SPACING = 100  # Steps at least, so a short run validates only at its end.
_log = logging.getLogger(__name__)


def train(data: Sequence[Path], out: Path, settings: TrainingSettings) -> dict[str, Any]:
    """Writes a bundle to `out`, resuming the run that was interrupted there if any. Returns a summary."""
    check_free(out)
    if os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true":
        settings = settings.model_copy(update={"shard": True})
    if settings.optimizer == "muon" and (settings.shard or settings.mode == "lora"):
        raise MohError("--optimizer muon works on whole matrices, so it goes with neither sharding nor --mode lora")
    return TrainingRun(data, out, settings).execute()


class TrainingRun:
    """The constructor chooses the architecture, the episodes, the mode and the batch, and writes nothing."""

    def __init__(self, data: Sequence[Path], out: Path, settings: TrainingSettings) -> None:
        self._out, self._folder = out, out / RUN_FOLDER
        self._init = init = load_bundle(settings.init) if settings.init is not None else None
        self._config = architecture(settings, init)
        robot = load_robot(settings.robot) if settings.robot is not None else None
        preferred = init.manifest.embodiment if init else None
        options = settings.for_training(preferred)
        self._sources = find_sources(data, robot, settings.task and instruction(settings.task), options)
        layout = choose_cameras(first_layout(self._sources, preferred), init)
        resize = init.manifest.resize if init else "antialiased"
        self._form = CacheFormat(layout, self._config.vision.image_size, resize)
        self._processes = processes = PartialState(cpu=not torch.cuda.is_available())
        on_gpu, count = processes.device.type == "cuda", processes.num_processes
        native = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        self._bf16 = settings.precision == "bf16" or (settings.precision == "auto" and native)
        recipe = choose_recipe(settings, on_gpu)
        if recipe.batch % count:
            raise MohError(f"a batch of {recipe.batch} cannot be shared among {count} processes")
        if settings.mode == "auto" and (latest := latest_checkpoint(self._folder)):  # Whatever memory is free now.
            mode, batch = latest[1]["identity"]["mode"], settings.batch or latest[1]["identity"]["batch"]
        else:
            cameras, free = len(layout.cameras), free_bytes(processes)
            mode, batch = fit_to_memory(self._config, settings, cameras, recipe.batch, count, self._bf16, free)
        self._mode, self._settings = mode, settings.model_copy(update={"mode": mode})
        self._recipe = recipe.model_copy(update={"batch": batch})

    def execute(self) -> dict[str, Any]:
        """Decodes the episodes, trains, and writes the bundle. Returns a summary."""
        settings, main = self._settings, self._processes.is_main_process
        self._folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self._folder) if main else nullcontext())
            except BlockingIOError:
                raise MohError(f"another run is writing to {self._out}") from None
            cache = settings.cache or self._folder / "frames"
            try:
                summary = self._fit(load_dataset(self._sources, self._form, cache, settings.workers))
            except torch.cuda.OutOfMemoryError:
                tried = f"--mode {self._mode} and a batch of {self._recipe.batch}"
                fix = "lower --batch" + (", or use --mode lora" if self._init and self._mode == "whole" else "")
                raise MohError(f"the GPU's memory ran out with {tried}; {fix}") from None
            if main and settings.cache is None:
                shutil.rmtree(cache)
        return summary

    def _fit(self, dataset: Dataset) -> dict[str, Any]:
        settings, recipe, init, processes = self._settings, self._recipe, self._init, self._processes
        training_steps, held_steps = dataset.split(settings.validation)
        manifest = with_consensus(make_manifest(self._config, dataset, training_steps, init), dataset, init)
        torch.manual_seed(settings.seed)
        model = build_model(manifest, init)
        bundle = Bundle(init.folder if init else self._out, manifest, model)  # With the tokenizer of `init`.
        processor = Processor(bundle)
        for text in dataset.instructions:
            processor.prompt_tokenizer.check(text)

        initial, small = model.state_dict(), not is_large(model)
        set_mode(model, self._mode, settings, self._bf16)
        graph = small and manifest.prompt.kind == "tasks"
        trainer = Trainer(model, recipe, settings, processes, self._bf16, graph)

        identity = settings.model_dump(mode="json", exclude=_NOT_IN_IDENTITY) | recipe.model_dump()
        identity |= {"data": dataset.digest(), "model": manifest.model.model_dump(), "init": _digest(init)}
        self._checkpoints = checkpoints = Checkpoints(self._folder, identity, processes)
        self._resumed = checkpoints.resume(trainer.state())
        part, first_step = recipe.batch // processes.num_processes, self._resumed[0]
        share = slice(processes.process_index * part, (processes.process_index + 1) * part)
        frames = FrameLoader(dataset, processes.device, resident=small)
        loader = partial(BatchLoader, frames, processor, recipe.batch, share)
        held_out = [dataset.names[episode] for episode in sorted(set(dataset.episodes_of(held_steps).tolist()))]
        validation = loader(held_steps, seed=0, augment=0) if held_out else None
        with Monitor(self._folder, first_step, processes.is_main_process) as monitor:
            monitor.print(
                f"{len(dataset.names)} episodes ({len(held_out)} held out), {len(dataset)} steps; training "
                f"{sum(weight.numel() for weight in trainer.weights.values()):,} weights on "
                f"{processes.num_processes} x {processes.device.type} in {'bfloat16' if self._bf16 else 'float32'}"
                + (f", from step {first_step}" if first_step else "")
            )
            figures = self._loop(trainer, loader(training_steps, settings.seed, settings.augment), validation, monitor)
        trained = trainer.result()
        summary = {**figures, "batch": recipe.batch, "episodes": len(dataset.names), "held_out": held_out}
        if processes.is_main_process:
            if init:
                init.check_unchanged()  # The frozen weights are read from its files again.
            save_bundle(self._out, manifest, merged_weights(initial, trained), bundle.tokenizer)
            record = summary | {"settings": settings.model_dump(mode="json")}
            (self._folder / "summary.json").write_text(json.dumps(record, indent=1) + "\n")
            checkpoints.remove()
            _log.info("Wrote the model to %s", self._out)
        return summary

    def _loop(
        self, trainer: Trainer, batches: BatchLoader, validation: BatchLoader | None, monitor: Monitor
    ) -> dict[str, float]:
        """Trains from the resumed step to the recipe's end. Returns the last losses and rates."""
        recipe, every, (step, elapsed) = self._recipe, self._settings.checkpoint_every, self._resumed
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
                saving = every and step % every == 0 and progress < 1
                if not (validating or saving or step % _RECORD_EVERY == 0):
                    continue
                figures = _mean_losses("train", trainer, window)
                if not math.isfinite(total := figures["train/total"]):
                    raise MohError(f"the loss is {total} at step {step}; try a lower --learning-rate")
                speed = len(window) * recipe.batch / (time.monotonic() - origin - window_start)
                figures |= {"learning_rate": rate, "samples_per_second": speed}
                if validating:
                    loss = figures["train/mix"]
                    line = f"step {step}, {elapsed:.0f} s, {speed:.0f} samples/s: fused loss {loss:.4f}"
                    if validation is not None:
                        count = min(_VALIDATION_BATCHES, len(validation))
                        with closing(validation.starting_at(0)) as held_out, trainer.averaged():
                            losses = [trainer.validate(batch) for batch in islice(held_out, count)]
                        figures |= _mean_losses("validation", trainer, losses)
                        line += f", on held-out episodes {figures['validation/mix']:.4f}"
                    monitor.print(line)
                monitor.record(step, progress, figures)
                if saving:
                    self._checkpoints.save(trainer.state(), step, elapsed)
                window, window_start = [], time.monotonic() - origin
        return figures | {"steps": step, "seconds": elapsed}


def _mean_losses(prefix: str, trainer: Trainer, losses: list[torch.Tensor]) -> dict[str, float]:
    means = trainer.mean(torch.stack(losses).mean(0)).tolist()
    return {f"{prefix}/{term}": mean for term, mean in zip(Loss._fields, means, strict=True)}


def _digest(init: Bundle | None) -> list[float] | None:
    """Enough of each tensor to tell one model from another, without reading gigabytes."""
    return [weight.flatten()[-1].item() for weight in init.model.parameters()] if init else None
