"""Finds the best tiles for the full-size model on a Hopper GPU, and writes them to kernels/hopper.json.

    python benchmarks/tune.py

Each candidate is timed inside its whole stage, under a CUDA graph, so that weights come from memory and neighbouring
kernels overlap as they will in use. One shape changes at a time, and keeps its best tile.
"""

import json
import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import product
from multiprocessing.pool import AsyncResult, Pool

import torch
from triton import cdiv
from triton.errors import TritonError

from moh_ros.backends.cuda_graphs import capture, device_ms
from moh_ros.backends.fp8 import fp8_linears
from moh_ros.backends.kernels.ops import fused_sampler
from moh_ros.backends.kernels.target import CUBLAS, HOPPER_TILES, GpuTarget, OfflineTarget, Tile
from moh_ros.model.config import DEFAULT_HORIZONS, preset
from moh_ros.model.model import MohModel, empty_model, random_model

Case = tuple[str, tuple[int, ...], bool]  # A stage, its horizons, and whether it runs in FP8.
Key = tuple[str, int]  # A shape, and its rows.
CASES: list[Case] = [
    ("expert", DEFAULT_HORIZONS, False),
    ("expert", (30,), False),
    ("vision", DEFAULT_HORIZONS, False),
    ("backbone", DEFAULT_HORIZONS, False),
    ("expert", DEFAULT_HORIZONS, True),
]
SM_COUNT, SHARED_BYTES = 132, 227 << 10


def stage(name: str, model: MohModel, fp8: bool, target: GpuTarget, device: str) -> Callable[[], torch.Tensor]:
    sampler = fused_sampler(model, dict.fromkeys(fp8_linears(model), 16.0) if fp8 else {}, target, device)
    config, backbone, randn = model.config, sampler.backbone, partial(torch.randn, device=device)
    context = backbone.rope.prefix_context(528, torch.tensor([528], device=device))
    if name == "vision":
        return partial(backbone.vision, sampler.ops, randn(1, 2, 224, 224, 3))
    if name == "backbone":
        x = randn(1, 528, config.backbone.width)
        return lambda: sampler.ops.qkv_rope(backbone.stack(sampler.ops, x, context)[0], backbone.last, context)
    keys = [randn(1, 528, 2560).bfloat16()[..., -512:] for _ in range(config.expert.depth)]
    context = backbone.rope.action_context(context, sampler.expert.packing)
    return partial(
        sampler.expert, sampler.ops, keys, context, randn(1, 32), randn(1, 30, 32), sampler.time_embeddings[:1]
    )


@cache
def offline_stage(case: Case) -> tuple[OfflineTarget, Callable[[], torch.Tensor]]:
    config, target = preset("pi05", horizons=case[1]), OfflineTarget(90, SM_COUNT)
    two = {name: getattr(config, name).model_copy(update={"depth": 2}) for name in ("vision", "backbone", "expert")}
    return target, stage(case[0], empty_model(config.with_options(**two)), case[2], target, "meta")


def shapes_of(case: Case) -> dict[Key, Tile]:
    """Each shape and row count that a stage asks its GPU about, with the tile that it gets now."""
    (target, run), asked = offline_stage(case), {}
    target.choose = lambda shape, rows, usual: asked.setdefault(
        (shape, rows), GpuTarget.choose(target, shape, rows, usual)
    )
    target.launch = lambda *args, **constants: None
    run()
    del target.choose, target.launch
    kinds = (" 8-bit",) if case[2] else (" 16-bit", "attention")
    return {key: tile for key, tile in asked.items() if any(kind in key[0] for kind in kinds)}


def set_tile(target: GpuTarget, shape: str, rows: int, tile: Tile) -> None:
    target.tuned.setdefault(shape, {})[cdiv(rows, 64) * 64] = tile


def precompile(job: tuple[Case, str, int, Tile]) -> None:
    target, run = offline_stage(job[0])
    asked = [False]

    def choose(shape: str, rows: int, usual: Tile) -> Tile:
        asked.append(shape == job[1])
        return job[3] if asked[-1] else usual

    def launch(kernel: object, *args: object, **constants: object) -> None:
        if asked[-1]:  # The kernel of the job's shape, and those that take its result.
            OfflineTarget.launch(target, kernel, *args, **constants)

    target.choose, target.launch = choose, launch
    run()


def gemm_tiles(shape: str, rows: int) -> Iterator[Tile]:
    """Tiles that roughly fill the GPU once."""
    (n, k), size = map(int, shape.split()[1].split("x")), 1 if shape.endswith(" 8-bit") else 2
    splits = (1, 2, 3, 4, 8) if n in (1024, 1152, 2048) else (1,)
    yield from (CUBLAS._replace(split=split) for split in splits if k % (8 * split) == 0)
    if rows > 512:
        return  # cuBLAS wins all of the backbone's.
    heights = [(32, 0), (64, 0)] if rows <= 32 else [(64, 0), (128, 0), (128, 64)]
    for (height, extra), columns, split in product(heights, (16, 32, 64, 128), splits):
        programs, area = cdiv(rows, height + extra) * cdiv(n, columns) * split, (height + extra) * columns
        if not 0.45 * SM_COUNT <= programs <= (1.5 if split == 1 else 1) * SM_COUNT or (rows > 32 > columns):
            continue
        for depth in {128 // size, 256 // size, 512 // size} if rows < 256 else {128 // size}:
            steps, stage_bytes = cdiv(k, depth * split), (height + extra + columns) * depth * size
            if steps > 1 and steps * depth * split < 1.1 * k:
                for stages in {min(budget // stage_bytes, steps + 1, 8) for budget in (100 << 10, 200 << 10)}:
                    if stages > 2 and (depth * size > 128 or rows > 32):
                        yield Tile(
                            height, columns, depth, split, 8 if area > 192 * 64 else 4, stages, extra, area > 4096
                        )
        if k // split in (256, 512, 1024) and (height + extra + columns) * (k // split) * size <= 192 << 10:
            yield Tile(height, columns, k // split, split, 8 if columns > 16 else 4, 1, extra)


def attention_tiles(shape: str, rows: int) -> Iterator[Tile]:
    sequences, depths = (32, (128,)) if "patches" in shape else (1, (64, 128, 256))
    head, early = max(depths), {5: 128, 6: 128, 10: 64} if "actions" in shape else {}
    for height, keys, depth, split in product((32, 64, 128), (32, 64), depths, (1, 2, 4, 5, 6, 10)):
        programs = cdiv(rows, height) * sequences * split * head // depth
        if 0.55 * SM_COUNT <= programs <= SM_COUNT and (height >= 64 or rows < 256):
            stages = min((SHARED_BYTES - 2 * height * head) // (2 * keys * (head + depth)), 3)
            tile = Tile(height, keys, depth, split, 8 if height == 128 else 4, stages)
            yield tile
            if split in early:
                yield tile._replace(extra=early[split], stages=2)


def neighbours(shape: str, tile: Tile) -> list[Tile]:
    changes = [{"warps": 12 - tile.warps}, {"stages": tile.stages + 1}, {"stages": max(1, tile.stages - 1)}]
    if shape.startswith("gemm"):
        changes.append({"tma": not tile.tma})
    return [tile._replace(**change) for change in changes if tile.rows]


class Search:
    """One stage on the GPU, and its best tiles so far."""

    def __init__(self, case: Case, target: GpuTarget, workers: Pool) -> None:
        self.case, self.target, self.workers, self.best = case, target, workers, shapes_of(case)
        self.pending: list[AsyncResult] = []
        self.candidates: dict[Key, list[Tile]] = {}

    def submit(self, propose: Callable[[Key, Tile], Iterable[Tile]]) -> None:
        """Starts compiling the next candidates."""
        self.candidates = {key: [tile, *propose(key, tile)] for key, tile in self.best.items()}
        jobs = [(self.case, *key, tile) for key, tiles in self.candidates.items() for tile in tiles]
        self.pending = [self.workers.apply_async(precompile, (job,)) for job in jobs]

    def sweep(self) -> None:
        """Tries the candidates, then the leaders again, since a tile's worth depends on its neighbours."""
        for job in self.pending:
            job.wait()
        for key, tile in self.best.items():
            set_tile(self.target, *key, tile)
        self.run = stage(self.case[0], full_model(self.case[1]), self.case[2], self.target, "cuda")
        self.expected, self.pool = self.run().float(), torch.cuda.graph_pool_handle()
        self.pool_keeper = capture(self.run, self.pool)
        for _ in range(2):
            for key, tiles in self.candidates.items():
                self.candidates[key] = self.pick(key, [tile._replace(ahead=self.best[key].ahead) for tile in tiles])[:8]
            for key, tile in self.best.items():
                self.pick(key, [tile._replace(ahead=ahead) for ahead in (None, 0, 1, 2) if tile.rows])
        print(f"BEST {self.case} {self.time(*next(iter(self.best.items()))):.3f} ms", flush=True)

    def pick(self, key: Key, tiles: list[Tile]) -> list[Tile]:
        times = {tile: self.time(key, tile) for tile in dict.fromkeys([self.best[key], *tiles])}
        ranked = sorted(times, key=times.get)
        self.best[key] = ranked[0]
        set_tile(self.target, *key, ranked[0])
        print(self.case[0], *key, *(f"{1000 * times[tile]:.0f}us {tuple(tile)}" for tile in ranked), sep=" | ")
        return ranked

    def time(self, key: Key, tile: Tile) -> float:
        set_tile(self.target, *key, tile)
        outputs = []
        try:
            milliseconds = device_ms(capture(lambda: outputs.append(self.run()), self.pool), repeats=7)
        except (TritonError, RuntimeError) as error:
            print(f"FAILED: {key} {tile}: {str(error)[:200]}")
            return float("inf")
        error = (outputs[-1].float() - self.expected).norm() / self.expected.norm()
        if not error < (0.3 if self.case[2] else 0.05):
            print(f"WRONG by {error:.3f}: {key} {tile}")
            return float("inf")
        return milliseconds


@cache
def full_model(horizons: tuple[int, ...]) -> MohModel:
    return random_model(preset("pi05", horizons=horizons, vocabulary=16), device="cuda")


@torch.inference_mode()
def main() -> None:
    with multiprocessing.get_context("fork").Pool(max(1, len(os.sched_getaffinity(0)) - 1)) as workers:
        target = GpuTarget.current()
        searches = [Search(case, target, workers) for case in CASES]
        for search in searches:
            search.submit(lambda key, _: (gemm_tiles if key[0].startswith("gemm") else attention_tiles)(*key))
        for search in searches:
            search.sweep()
            search.submit(lambda key, tile: neighbours(key[0], tile))
            write(target)
        for search in searches:
            search.sweep()
            write(target)


def write(target: GpuTarget) -> None:
    lines = (
        f" {json.dumps(shape)}: {json.dumps(tiles, sort_keys=True)}" for shape, tiles in sorted(target.tuned.items())
    )
    HOPPER_TILES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
