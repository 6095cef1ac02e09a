"""A training run, from demonstrations to a model bundle."""

import json
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from moh_ros.control.robot import load_robot
from moh_ros.data.discovery import find_sources
from moh_ros.data.episodes import DataOptions
from moh_ros.errors import MohError
from moh_ros.model.config import ModelConfig
from moh_ros.model.loss import LossOptions
from moh_ros.policy.bundle import Bundle, check_free, load_bundle, save_bundle
from moh_ros.policy.prompt import PromptTokenizer
from moh_ros.scratch import locked
from moh_ros.tasks import instruction
from moh_ros.training import start
from moh_ros.training.batches import Batches, Frames
from moh_ros.training.checkpoints import Checkpoints, latest_checkpoint
from moh_ros.training.dataset import Dataset, first_layout, load_dataset
from moh_ros.training.loop import run_loop
from moh_ros.training.memory import fit_to_memory, free_bytes
from moh_ros.training.modes import is_large, merged_weights, set_mode
from moh_ros.training.monitor import Monitor
from moh_ros.training.settings import Mode, Recipe, Settings, choose_recipe
from moh_ros.training.trainer import Trainer

RUN_FOLDER = "training"  # Inside the bundle: logs, and until the end the checkpoint and the decoded frames.
# To a resumption, which compares the data and the first weights themselves.
_HARMLESS = {"init", "robot", "task", "shard", "cuda_graph", "checkpoint_every", "cache", "workers"}
_HARMLESS |= set(DataOptions.model_fields)
_log = logging.getLogger(__name__)


def train(data: Sequence[Path], out: Path, settings: Settings) -> dict[str, Any]:
    """Writes a bundle to `out`, resuming the run that was interrupted there if any. Returns a summary."""
    check_free(out)
    if os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true":
        settings = settings.model_copy(update={"shard": True})
    if settings.optimizer == "muon" and (settings.shard or settings.mode == "lora"):
        raise MohError("--optimizer muon works on whole matrices, so it goes with neither sharding nor --mode lora")
    init = load_bundle(settings.init) if settings.init is not None else None
    config = start.architecture(settings, init)
    robot = load_robot(settings.robot) if settings.robot is not None else None
    sources = find_sources(data, robot, settings.task and instruction(settings.task), settings)
    layout = start.choose_cameras(first_layout(sources, init.manifest.embodiment if init else None), init)
    processes = PartialState(cpu=not torch.cuda.is_available())
    recipe = choose_recipe(settings, processes.device.type == "cuda")
    if recipe.batch % processes.num_processes:
        raise MohError(f"a batch of {recipe.batch} cannot be shared among {processes.num_processes} processes")
    mode, batch = _choose_mode(config, settings, len(layout.cameras), recipe.batch, out / RUN_FOLDER, processes)
    settings, recipe = settings.model_copy(update={"mode": mode}), recipe.model_copy(update={"batch": batch})
    cache = settings.cache or out / RUN_FOLDER / "frames"
    with _reserved(out / RUN_FOLDER, processes):
        resize = init.manifest.resize if init else "antialiased"
        dataset = load_dataset(sources, layout, config.vision.image_size, cache, settings.workers, resize)
        try:
            summary = _fit(dataset, config, init, out, settings, mode, recipe, processes)
        except torch.cuda.OutOfMemoryError:
            fix = "lower --batch" + (", or use --mode lora" if init and mode == "whole" else "")
            raise MohError(f"the GPU's memory ran out with --mode {mode} and a batch of {batch}; {fix}") from None
        if processes.is_main_process and settings.cache is None:
            shutil.rmtree(cache)
    return summary


@contextmanager
def _reserved(folder: Path, processes: PartialState) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if processes.is_main_process:
            try:
                stack.enter_context(locked(folder))
            except BlockingIOError:
                raise MohError(f"another run is writing to {folder.parent}") from None
        yield


def _computes_in_bf16(settings: Settings, device: torch.device) -> bool:
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return settings.precision == "bf16" or (settings.precision == "auto" and native)


def _choose_mode(
    config: ModelConfig, settings: Settings, cameras: int, batch: int, folder: Path, processes: PartialState
) -> tuple[Mode, int]:
    """With its batch. A run resumes as it began, whatever is free now."""
    if settings.mode == "auto" and (latest := latest_checkpoint(folder)):
        identity = latest[1]["identity"]
        return identity["mode"], settings.batch or identity["batch"]
    bf16 = _computes_in_bf16(settings, processes.device)
    return fit_to_memory(config, settings, cameras, batch, processes.num_processes, bf16, free_bytes(processes))


def _fit(
    dataset: Dataset,
    config: ModelConfig,
    init: Bundle | None,
    out: Path,
    settings: Settings,
    mode: Mode,
    recipe: Recipe,
    processes: PartialState,
) -> dict[str, Any]:
    training_steps, held_steps = dataset.split(settings.validation)
    manifest = start.describe(config, dataset, training_steps, init)
    tokenizer = init.tokenizer if init else None
    prompt_tokenizer = PromptTokenizer(manifest, tokenizer)
    for text in dataset.instructions:
        prompt_tokenizer.check(text)

    torch.manual_seed(settings.seed)
    model = start.build_model(manifest, init)
    initial, small = model.state_dict(), not is_large(model)
    device, main = processes.device, processes.is_main_process
    bf16 = _computes_in_bf16(settings, device)
    frozen_type = torch.bfloat16 if bf16 and not settings.shard else torch.float32
    set_mode(model, mode, settings.lora_rank, frozen_type)
    options = LossOptions(balance_weight=settings.balance_weight, reweight=settings.reweight)
    graph = settings.cuda_graph and small and manifest.prompt.kind == "tasks"
    trainer = Trainer(model, recipe, options, processes, bf16, settings.shard, graph)

    identity = settings.model_dump(mode="json", exclude=_HARMLESS) | recipe.model_dump()
    identity |= {"data": dataset.digest(), "model": manifest.model.model_dump(), "init": _digest(init)}
    checkpoints = Checkpoints(out / RUN_FOLDER, identity, processes)
    done = checkpoints.resume(trainer.state())
    part = recipe.batch // processes.num_processes
    share = slice(processes.process_index * part, (processes.process_index + 1) * part)
    frames = Frames(dataset, device, resident=small)
    batches = partial(
        Batches, frames, manifest=manifest, prompt_tokenizer=prompt_tokenizer, size=recipe.batch, share=share
    )
    held_out = [dataset.names[episode] for episode in sorted(set(dataset.episodes_of(held_steps).tolist()))]
    with Monitor(out / RUN_FOLDER, done[0], main) as monitor:
        monitor.say(
            f"{len(dataset.names)} episodes ({len(held_out)} held out), {len(dataset)} steps; training "
            f"{sum(weight.numel() for weight in trainer.weights.values()):,} weights on {processes.num_processes} x "
            f"{device.type} in {'bfloat16' if bf16 else 'float32'}" + (f", from step {done[0]}" if done[0] else "")
        )
        figures = run_loop(
            trainer,
            recipe,
            batches(training_steps, seed=settings.seed, augment=settings.augment),
            batches(held_steps, seed=0, augment=0) if held_out else None,
            monitor,
            checkpoints,
            settings.checkpoint_every,
            done,
        )
    trained = trainer.result()
    summary = {**figures, "batch": recipe.batch, "episodes": len(dataset.names), "held_out": held_out}
    if main:
        if init:
            init.check_unchanged()  # The frozen weights are read from its files again.
        save_bundle(out, manifest, merged_weights(initial, trained), tokenizer)
        record = summary | {"settings": settings.model_dump(mode="json")}
        (out / RUN_FOLDER / "summary.json").write_text(json.dumps(record, indent=1) + "\n")
        checkpoints.remove()
        _log.info("Wrote the model to %s", out)
    return summary


def _digest(init: Bundle | None) -> list[float] | None:
    """Enough of each tensor to tell one model from another, without reading gigabytes."""
    return [weight.flatten()[-1].item() for weight in init.model.parameters()] if init else None
