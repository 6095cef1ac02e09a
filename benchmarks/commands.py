"""Times each command and the Python API, cold and warm, on a small input and on one ten times as large.

    python benchmarks/commands.py DIR [--only report serve]

DIR is a new folder for what the commands write. A cold run is the first on its input, and so fills any cache; a warm
one repeats it. Each is a process of its own, and its memory is the peak of the largest process in it.
"""

import argparse
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from moh_ros.ros.spin import keep_private

SIZES = (1, 10)
TASK, STATE = "put the pen in the drawer", np.zeros(8)
MOH = [sys.executable, "-m", "moh_ros"]


def write_checkpoint(folder: Path, size: int) -> None:
    """A random π0.5 of about 8 million weights for each unit of `size`, with statistics and a tokenizer."""
    import torch
    from safetensors.torch import save_file
    from sentencepiece import SentencePieceTrainer

    from moh_ros.importers.weight_map import WeightMap
    from moh_ros.model.config import preset

    stacks = {name: {"width": 256, "depth": 2 * size, "mlp_width": 1536} for name in ("vision", "backbone", "expert")}
    stacks["vision"]["kind"] = "siglip"
    shapes = WeightMap(preset("pi05", **stacks, heads=4, head_dim=64, vocabulary=64)).shapes
    (folder / "assets").mkdir(parents=True)
    save_file(
        {name: torch.randn(shape).bfloat16() / 50 for name, shape in shapes.items()}, folder / "model.safetensors"
    )
    statistics = dict.fromkeys(("state", "actions"), {"q01": [-1] * 8, "q99": [1] * 8})  # noqa: RUF024
    (folder / "assets" / "norm_stats.json").write_text(json.dumps({"norm_stats": statistics}))
    SentencePieceTrainer.train(
        sentence_iterator=iter([TASK]), model_writer=(model := io.BytesIO()), model_type="char", minloglevel=2
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())


def write_trials(rollouts: Path, folder: Path, count: int) -> None:
    """`count` hard links to the bag in `rollouts`, with noisy raw VGA frames in place of its own."""
    from moh_ros.data import messages
    from moh_ros.data.bags.reader import read_bag
    from moh_ros.data.bags.writer import BagWriter

    frame = np.random.default_rng(0).normal(128, 3, (480, 640, 3)).astype(np.uint8)
    robot, task, info, *entries = read_bag(next(rollouts.iterdir()))
    with BagWriter(folder / "0", robot.parse().data, task.parse().data, json.loads(info.parse().data)) as bag:
        for entry in entries:
            if entry.msgtype == "sensor_msgs/msg/Image":
                bag.write(entry.topic, entry.time_ns, messages.image(entry.time_ns, frame))
            else:
                bag.write_raw(*entry)
    for number in range(1, count):
        shutil.copytree(bag.path, folder / str(number), copy_function=os.link)


def apart(work: Callable[[], Any]) -> Any:
    """In a new process. What this one imported would count as warm, and as its children's memory."""
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(work)


def timed(words: str) -> str:
    start = time.perf_counter()
    with Path("log").open("a") as log:
        process = subprocess.Popen([*MOH, *words.split()], stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"moh {words} failed; see {Path('log').resolve()}")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss >> 10} MB"


def repeated(start: float, side: int, infer: Callable[[dict[str, np.ndarray]], object]) -> tuple[str, str]:
    """The time from `start` to the first chunk, and the median of the next ones."""
    frames = dict.fromkeys(("scene", "wrist"), np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8))
    times = [(infer(frames), time.perf_counter())[1] for _ in range(200)]
    return f"{times[0] - start:.1f} s to the first chunk", f"{1e3 * np.median(np.diff(times)):.1f} ms a chunk"


def called(side: int) -> tuple[str, str]:
    start = time.perf_counter()
    from moh_ros import consensus_steps, load_policy

    policy = load_policy("demo")
    return repeated(
        start, side, lambda frames: consensus_steps(policy.predict(frames, STATE, TASK).disagreement, policy.horizons)
    )


def served(side: int) -> tuple[str, str]:
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    start = time.perf_counter()
    with subprocess.Popen([*MOH, "serve", "demo", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(found[1] for line in server.stderr if (found := re.search(r"ws://.*:(\d+)", line)))
            client = WebsocketClientPolicy("127.0.0.1", int(port))
            return repeated(
                start, side, lambda frames: client.infer({"images": frames, "state": STATE, "prompt": TASK})
            )
        finally:
            server.terminate()


def beside_launch(name: str, words: str, speed: float = 1.0) -> tuple[str, str]:
    """Times a command twice beside one simulated launch. It includes the time that the arm takes."""
    launch = [
        "launch",
        "task:=pen_in_drawer",
        "seed:=77",
        "autostart:=false",
        f"speed_scale:={speed}",
        f"record:={name}",
    ]
    with Path("log").open("a") as log, subprocess.Popen([*MOH, *launch], stdout=log, stderr=log) as process:
        try:
            return timed(words), timed(words)
        finally:
            process.terminate()


def tried(size: int) -> tuple[str, str]:
    """The second run finds every trial done, and only gives the table."""
    conditions = {"consensus": {}, "fixed": {"consensus": {"fixed_steps": 5}}}
    Path(f"plan{size}.yaml").write_text(
        json.dumps({"task": TASK, "timeout": 20, "trials": size, "conditions": conditions})
    )
    return beside_launch(f"sitting{size}", f"trials plan{size}.yaml")


def cases(size: int) -> Iterator[tuple[str, str, str | Callable[[], tuple[str, str]]]]:
    """A name, its input, and a function or the words after `moh`, in which RUN tells the two runs apart."""
    bags, model, side = f"bags{size}cold", f"model{size}cold", round(300 * size**0.5)
    yield "demos", f"{9 * size} episodes", f"demos bags{size}RUN --episodes {3 * size} --seed 77 --spread 1.2"
    train = f"train {bags} --out trained{size}RUN --steps {20 * size} --cache frames{size}"
    yield "train", f"those, {20 * size} steps", train
    yield "dataset", f"{9 * size} episodes", f"dataset {bags} --out dataset{size}RUN"
    yield "eval", f"{9 * size} episodes", f"eval demo --episodes {3 * size} --seed 77"
    yield "eval --data", f"{9 * size} episodes", f"eval demo --data {bags}"
    yield "sweep", f"{3 * size} episodes a setting", f"sweep demo --episodes {size} --seed 77"
    yield "sweep --data", f"{9 * size} episodes", f"sweep demo --data {bags}"
    launch = f"launch task:=pen_in_drawer episodes:=1 seed:=77 speed_scale:={1 / size} record:=rollout{size}RUN"
    yield "launch", f"an episode at speed {1 / size:g}", launch
    yield "report", "that bag", f"report rollout{size}cold --out report{size}.html"
    yield "report DIR", f"{20 * size} bags with VGA frames", f"report trials{size} --out trials{size}.html"
    yield "label", "that bag", f"label {next(Path().glob(f'rollout{size}cold/*'), '')} success"
    run = "run pen_in_drawer --timeout 200"
    yield "run", f"a task at speed {1 / size:g}", partial(beside_launch, f"run{size}", run, 1 / size)
    yield "trials", f"{2 * size} trials", partial(tried, size)
    source = f"checkpoint{size} --tokenizer checkpoint{size}/tokenizer.model --cameras scene,wrist"
    yield "import", f"{2 * size} layers", f"import {source} model{size}RUN"
    yield "export", "that model", f"export {model}"
    yield "bench", "that model", f"bench {model} --runs 5 --baseline none"
    yield "load_policy", f"demo, {side}² frames", partial(called, side)
    yield "serve", f"demo, {side}² frames", partial(served, side)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", help="these rows, whose inputs an earlier run has left in the folder")
    parser.add_argument("--domain", default="59", help="a ROS domain that nothing else uses")
    options = parser.parse_args()
    keep_private(options.domain)
    options.folder.mkdir(parents=True, exist_ok=bool(options.only))
    os.chdir(options.folder)
    for size in SIZES:
        if not Path(f"checkpoint{size}").exists():
            apart(partial(write_checkpoint, Path(f"checkpoint{size}"), size))
    print("| Command | Input | Cold | Warm |\n| --- | --- | --- | --- |")
    for name, given, work in (case for both in zip(*map(cases, SIZES), strict=True) for case in both):
        if options.only and name not in options.only:
            continue
        if name == "report DIR" and not (trials := Path(str(work).split()[1])).exists():
            apart(partial(write_trials, Path("rollout1cold"), trials, int(given.split()[0])))
        if isinstance(work, str):
            cold, warm = (timed(work.replace("RUN", run)) for run in ("cold", "warm"))
        else:
            cold, warm = apart(work)
        print(f"| `{name}` | {given} | {cold} | {warm} |", flush=True)


if __name__ == "__main__":
    main()
