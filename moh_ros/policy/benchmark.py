"""Times a policy from raw frames in host memory to actions in host memory."""

import logging
import resource
import runpy
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from moh_ros.backends.base import Backend, BackendConfig, ModelInputs, ModelOutputs
from moh_ros.backends.fp8 import measure_input_ranges
from moh_ros.backends.verify import probe
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.model.config import ModelConfig
from moh_ros.model.model import random_model
from moh_ros.policy.bundle import Bundle
from moh_ros.policy.manifest import Manifest, Scaling, TaskPrompt
from moh_ros.policy.policy import Policy, make_backend_config
from moh_ros.policy.processor import Processor
from moh_ros.policy.prompt import PromptTokenizer
from moh_ros.resources import shipped

TASK = "pour the milk into the cup"
MAX_SECONDS, MIN_RUNS = 10.0, 3  # A slow model ends its runs early.

log = logging.getLogger(__name__)


class _FixedPrompt(PromptTokenizer):
    """A preset has no tokenizer, so its prompt is any tokens of the given number."""

    def __init__(self, tokens: list[int]) -> None:
        self._tokens = tokens

    def tokens(self, instruction: str, state: NDArray[np.floating]) -> list[int]:
        return self._tokens


def random_bundle(config: ModelConfig, cameras: int, folder: Path) -> Bundle:
    """Random weights for an arm of eight joints. `folder` takes only the cache."""
    unit = Scaling.identity(8)
    names, prompt = [f"camera{i}" for i in range(cameras)], TaskPrompt(instructions=(TASK,))
    manifest = Manifest.parse(dict(model=config, cameras=names, prompt=prompt, state=unit, actions=unit), "preset")  # noqa: C408
    return Bundle(folder, manifest, random_model(config))


def preset_policy(
    bundle: Bundle, prompt_tokens: int | None, backend: str, precision: str, threads: int | None
) -> Policy:
    model, processor = bundle.manifest.model, Processor(bundle)
    count = min(16, model.max_prompt_tokens) if prompt_tokens is None else prompt_tokens
    if not 1 <= count <= model.max_prompt_tokens:
        raise MohError(f"this preset takes prompts of 1 to {model.max_prompt_tokens} tokens")
    processor.prompt_tokenizer = _FixedPrompt(processor.random.integers(model.vocabulary, size=count).tolist())
    config = replace(make_backend_config(bundle, len(processor.cameras), threads=threads), precision=precision)
    if precision == "fp8" and torch.cuda.is_available():
        config = replace(config, input_ranges=measure_input_ranges(config, [probe(config)], "cuda"))
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return Policy(processor, config, backend)


class Benchmark:
    """Feeds a policy's processor and any back end with a few random frames of `frame_size` (width, height), in turn."""

    def __init__(self, policy: Policy, frame_size: Sequence[int] | None, runs: int) -> None:
        self.policy, self.runs = policy, runs
        manifest, random = policy.manifest, np.random.default_rng(0)
        width, height = frame_size or [manifest.model.vision.image_size] * 2
        self._frames = [
            {name: random.integers(0, 256, (height, width, 3), np.uint8) for name in policy.cameras} for _ in range(4)
        ]
        self._state = np.array(manifest.state.centre[0])
        self._task = manifest.prompt.instructions[0] if isinstance(manifest.prompt, TaskPrompt) else TASK
        self.inputs = policy.processor.encode(self._frames[0], self._state, self._task)

    def time(self, run: Callable[[ModelInputs], ModelOutputs], name: str) -> np.ndarray:
        """(runs, 3) milliseconds to prepare the inputs, to `run` them, and to restore the actions."""
        processor, frames, marks = self.policy.processor, cycle(self._frames), []
        run(self.inputs)
        log.info("Timing %s", name)  # A progress bar's thread would take time from what is measured.
        for _ in range(self.runs):
            images, start = next(frames), time.perf_counter()
            inputs, prepared = processor.encode(images, self._state, self._task), time.perf_counter()
            outputs, computed = run(inputs), time.perf_counter()
            processor.decode(outputs, self._state)
            marks.append((start, prepared, computed, time.perf_counter()))
            if computed - marks[0][0] > MAX_SECONDS and len(marks) >= MIN_RUNS:
                break
        return 1000 * np.diff(marks)

    def measure(self) -> dict[str, Any]:
        backend = self.policy.backend
        timings, on_gpu = self.time(backend.run, backend.name), backend.name in ("cuda", "tensorrt")
        result = {
            "backend": backend.name,
            "precision": backend.precision,
            "device": torch.cuda.get_device_name() if on_gpu else f"CPU, threads: {self.policy.backend_config.threads}",
            **_summary(timings),
            "peak_host_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
            "peak_gpu_gb": torch.cuda.max_memory_reserved() / 1e9 if backend.name == "cuda" else None,
        }
        stages = backend.stage_ms(self.inputs) if hasattr(backend, "stage_ms") else {}
        prepare, model, restore = np.median(timings, axis=0)
        rest = {"copies, less overlap" if stages else "model": model - sum(stages.values())}
        stages = {"prepare": prepare, **stages, **rest, "restore": restore}
        return result | {"stages_ms": {name: float(value) for name, value in stages.items()}}

    def baseline(self, name: str) -> dict[str, float]:
        """The times of a plainer form of the same model, and how far its actions are from the back end's."""
        form = baseline_form(name, self.policy.backend_config, self.inputs)
        theirs, ours = form.run(self.inputs).actions, self.policy.backend.run(self.inputs).actions
        difference = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
        return _summary(self.time(form.run, name)) | {"relative_difference": difference}


def baseline_form(name: str, config: BackendConfig, inputs: ModelInputs) -> Backend:
    forms = runpy.run_path(str(shipped("benchmarks/baselines.py")))["BASELINES"]
    if name not in forms:
        raise UnknownNameError("baseline", name, [*forms, "none"])
    if name == "compiled" and not torch.cuda.is_available():
        raise MohError("the compiled baseline needs a GPU")
    return forms[name](config, inputs)


def _summary(timings: np.ndarray) -> dict[str, float]:
    total = timings.sum(1)
    return {"median_ms": float(np.median(total)), "p99_ms": float(np.percentile(total, 99)), "runs": len(total)}
