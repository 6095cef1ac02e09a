"""Seconds a step and peak memory of fine-tuning, in each mode, with and without MoH.

    python benchmarks/finetune.py [--preset pi05] [--batch 32]

It times `moh train`'s own step on random weights and a synthetic batch of two cameras and a 16-token prompt.
"""

import argparse
import gc
import time
from statistics import median
from typing import get_args

import torch
from accelerate import PartialState
from rich.console import Console
from rich.table import Table

from moh_ros.model.config import PRESETS, ModelConfig, preset
from moh_ros.model.model import MohModel
from moh_ros.training.modes import set_mode
from moh_ros.training.settings import Mode, TrainingSettings, choose_recipe
from moh_ros.training.trainer import Trainer


def measure(config: ModelConfig, mode: Mode, size: int, prompt: int, steps: int) -> tuple[float, float]:
    """The median seconds of a step after the first, and the most GiB that PyTorch held of the GPU."""
    on_gpu = torch.cuda.is_available()
    processes, settings = PartialState(cpu=not on_gpu), TrainingSettings(init="random", batch=size)
    side, prompt = config.vision.image_size, min(prompt, config.max_prompt_tokens)
    with torch.device(processes.device):
        model = MohModel(config)
        batch = {
            "pixels": 255 * torch.rand(size, 2, side, side, 3),
            "tokens": torch.randint(config.vocabulary, (size, prompt)),
            "token_counts": torch.full((size,), prompt),
            "state": torch.randn(size, config.action_dim),
            "actions": torch.randn(size, config.chunk_steps, config.action_dim),
        }
    set_mode(model, mode, settings, on_gpu)
    recipe = choose_recipe(settings, on_gpu)
    trainer = Trainer(model, recipe, settings, processes, bf16=on_gpu, graph=False)
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    seconds = []
    for step in range(steps + 1):
        start = time.perf_counter()
        finite = trainer.step(batch, step, recipe.rate(step, 0)).isfinite().all().item()  # Waits for the whole step.
        seconds.append(time.perf_counter() - start)
        assert finite
    return median(seconds[1:]), torch.cuda.max_memory_reserved() / 2**30 if on_gpu else float("nan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--preset", choices=PRESETS, default="pi05")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--prompt", type=int, default=16, help="tokens")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--modes", nargs="+", choices=get_args(Mode), default=get_args(Mode)[::-1])
    arguments = parser.parse_args()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    title = f"{arguments.preset}, batch {arguments.batch}, {device}"
    table = Table("mode", "one horizon, s", "MoH, s", "MoH adds", "peak with MoH, GiB", title=title)
    moh = preset(arguments.preset)
    for mode in arguments.modes:
        results = []
        for config in (moh.with_options(horizons=moh.horizons[-1:], gate=False), moh):
            results.append(measure(config, mode, arguments.batch, arguments.prompt, arguments.steps))
            print(mode, len(config.horizons), "horizons: {:.3f} s, {:.1f} GiB".format(*results[-1]), flush=True)
            gc.collect()
        (plain, _), (packed, peak) = results
        table.add_row(mode, f"{plain:.3f}", f"{packed:.3f}", f"{packed / plain - 1:.1%}", f"{peak:.1f}")
    Console().print(table)


if __name__ == "__main__":
    main()
