"""`moh bench`."""

import json
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from moh_ros.backends.names import check_names
from moh_ros.cli.options import integers, names
from moh_ros.errors import MohError


def command(
    model: Annotated[str | None, Argument(help="A shipped name or a bundle; demo if there is no --preset.")] = None,
    preset: Annotated[str | None, Option(help="Random weights instead: pi05, pi0, pireg or small.")] = None,
    backend: str = "auto",
    precision: Annotated[str, Option(help="bf16 or fp8, on a GPU.")] = "bf16",
    cameras: Annotated[int | None, Option(min=1, max=8, help="Of a preset; 2 by default.")] = None,
    prompt_tokens: Annotated[int | None, Option(help="Of a preset; 16 by default.")] = None,
    horizons: Annotated[str | None, Option(help="Of a preset; 3,6,...,30 by default.")] = None,
    frame_size: Annotated[str | None, Option(help="Such as 640,480; the model's own by default.")] = None,
    baseline: Annotated[str, Option(help="Plainer forms to time too: padded, compiled or none.")] = "padded",
    runs: Annotated[int, Option(min=1)] = 500,
    threads: Annotated[int | None, Option(min=1, help="Of the CPU; one for a small model by default.")] = None,
    as_json: Annotated[bool, Option("--json")] = False,
) -> None:
    """Time a model from raw frames to actions."""
    check_names(backend, precision)
    steps, size = integers(horizons, "--horizons"), integers(frame_size, "--frame-size")
    if (model and preset) or (not preset and (cameras, prompt_tokens, steps) != (None, None, None)):
        raise MohError("give a model, or --preset with its --cameras, --prompt-tokens and --horizons, but not both")
    if size is not None and (len(size) != 2 or not all(0 < side <= 8192 for side in size)):
        raise MohError("--frame-size takes a width and a height of at most 8192, such as 640,480")
    start = time.perf_counter()
    import torch

    from moh_ros.model.config import preset as preset_config
    from moh_ros.policy.benchmark import Benchmark, preset_policy, random_bundle
    from moh_ros.policy.policy import load_policy

    with tempfile.TemporaryDirectory() as scratch:
        if preset:
            config = preset_config(preset, **({} if steps is None else {"horizons": steps, "gate": len(steps) > 1}))
            bundle = random_bundle(config, cameras or 2, Path(scratch))
            policy = preset_policy(bundle, prompt_tokens, backend, precision, threads)
        else:
            policy = load_policy(model or "demo", backend, precision=precision, threads=threads)
        startup = time.perf_counter() - start
        torch.set_num_threads(policy.backend_config.threads)
        benchmark = Benchmark(policy, size, runs)
        result = benchmark.measure() | {"startup_s": startup}
        result["baselines"] = {name: benchmark.baseline(name) for name in names(baseline) or () if name != "none"}
    print(json.dumps(result) if as_json else _table(result))


def _table(result: dict[str, Any]) -> str:
    median = result["median_ms"]
    rows = [(name, value, "ms") for name, value in result["stages_ms"].items()]
    rows += [("median", median, f"ms, of {result['runs']} runs"), ("p99", result["p99_ms"], "ms")]
    for name, times in result["baselines"].items():
        rows.append((f"{name} baseline", times["median_ms"], f"ms, {times['median_ms'] / median:.1f} times as long"))
    rows += [("start-up", result["startup_s"], "s"), ("peak host memory", result["peak_host_gb"], "GB")]
    rows += [("peak GPU memory", result["peak_gpu_gb"], "GB")] if result["peak_gpu_gb"] else []
    title = f"{result['backend']} in {result['precision']} on {result['device']}"
    return "\n".join([title, *(f"  {name:<22}{value:9.2f} {unit}" for name, value, unit in rows)])
