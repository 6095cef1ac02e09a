"""Times the `cuda` back end on full-size models of many shapes, beside the plainer forms. Needs an 80 GB GPU.

    python benchmarks/shapes.py [SHAPE...]

Each row is what `moh bench --preset ... --baseline ...` gives. The shapes are built and compiled side by side, in a
process each, and then timed one at a time while the others wait.
"""

from __future__ import annotations

import gc
import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from moh_ros.model.config import preset
from moh_ros.policy.benchmark import Benchmark, baseline_form, preset_policy, random_bundle

SHAPES = {
    "pi05": {},
    "fp8": {"precision": "fp8", "baseline": None},
    "one-horizon": {"options": {"horizons": (30,), "gate": False}},
    "one-camera": {"cameras": 1},
    "three-cameras": {"cameras": 3},
    "200-tokens": {"tokens": 200},
    "pi0": {"kind": "pi0"},
    "pireg": {"kind": "pireg"},
    "50-steps": {"options": {"horizons": tuple(range(5, 51, 5))}},
}


def measure(name: str, barrier: multiprocessing.Barrier, turn: multiprocessing.Lock) -> None:
    def alone(work: object) -> object:
        barrier.wait()
        with turn:
            result = work()
        barrier.wait()
        return result

    shape = SHAPES[name]
    torch.set_num_threads(2)
    with tempfile.TemporaryDirectory() as cache:
        config = preset(shape.get("kind", "pi05"), **shape.get("options", {}))
        bundle = random_bundle(config, shape.get("cameras", 2), Path(cache))
        policy = preset_policy(bundle, shape.get("tokens"), "cuda", shape.get("precision", "bf16"), 2)
        benchmark = Benchmark(policy, None, 200)
        result, ours = alone(benchmark.measure), policy.backend.run(benchmark.inputs).actions
    print(name, json.dumps(result), flush=True)
    del policy.backend  # The GPU cannot hold both forms of every shape.
    gc.collect()
    torch.cuda.empty_cache()
    baseline = shape.get("baseline", "compiled")
    form = baseline and baseline_form(baseline, policy.backend_config, benchmark.inputs)
    if times := alone(lambda: form and benchmark.time(form.run, baseline).summary()):
        difference = np.linalg.norm(form.run(benchmark.inputs).actions - ours) / np.linalg.norm(ours)
        print(name, baseline, json.dumps(times | {"relative_difference": float(difference)}), flush=True)


def guarded(name: str, barrier: multiprocessing.Barrier, turn: multiprocessing.Lock) -> None:
    try:
        measure(name, barrier, turn)
    except Exception:
        barrier.abort()  # Or the others would wait for ever.
        raise


if __name__ == "__main__":
    names, context = sys.argv[1:] or list(SHAPES), multiprocessing.get_context("fork")
    shared = (context.Barrier(len(names)), context.Lock())
    processes = [context.Process(target=guarded, args=(name, *shared)) for name in names]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
