"""A GPU as the kernels see it: how they are launched on it, or compiled for it, and in which tiles."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from triton import cdiv, next_power_of_2
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

HOPPER_TILES = Path(__file__).with_name("hopper.json")  # Written by benchmarks/tune.py.
MAX_UNTUNED_ROWS = 256  # Past this, a GEMM is bound by arithmetic, and cuBLAS is hard to beat.


class Tile(NamedTuple):
    """The block of work of one kernel program, and its launch options."""

    rows: int  # For a GEMM, 0 leaves it to cuBLAS.
    columns: int  # Of a GEMM's output; for attention, keys at a time.
    depth: int  # Of a GEMM's inner dimension at a time; for attention, value dimensions.
    split: int = 1  # Parts of the inner dimension or of the keys, each in a program of its own.
    warps: int = 4
    stages: int = 3
    extra: int = 0  # More rows of a GEMM; for attention, keys that are read early.
    tma: bool = False
    ahead: int | None = None  # The weights to prefetch: those of this many GEMMs later.


CUBLAS = Tile(0, 0, 0)


class GpuTarget:
    """A GPU of `capability`, such as 90 for sm_90, with `sm_count` multiprocessors."""

    def __init__(self, capability: int, sm_count: int) -> None:
        self.capability, self.sm_count = capability, sm_count
        self.hopper = capability == 90
        # For each shape, the best tile up to each number of rows.
        self.tuned: dict[str, dict[int, Tile]] = {}
        if self.hopper:
            for shape, tiles in json.loads(HOPPER_TILES.read_text()).items():
                self.tuned[shape] = {int(rows): Tile(*tile) for rows, tile in tiles.items()}

    @classmethod
    def current(cls) -> "GpuTarget":
        device = torch.cuda.get_device_properties(torch.cuda.current_device())
        return cls(10 * device.major + device.minor, device.multi_processor_count)

    def launch(self, kernel: Any, grid: tuple[int, ...], *args: object, **constants: object) -> None:
        kernel[grid](*args, **constants, HOPPER=self.hopper, launch_pdl=self.hopper)

    def gemm_tile(self, rows: int, weight: torch.Tensor, splittable: bool) -> Tile:
        (n, k), depth = weight.shape, 128 // weight.itemsize
        blocks = cdiv(rows, 64) * cdiv(n, 64)
        split = max(1, min(self.sm_count // blocks, k // (4 * depth), 8)) if splittable else 1
        library = rows > MAX_UNTUNED_ROWS and n % 16 == k % 16 == 0
        usual = CUBLAS if library else Tile(64, 64, depth, split, stages=4)
        return self.choose(f"gemm {n}x{k} {8 * weight.itemsize}-bit", rows, usual)

    def attention_tile(self, kind: str, rows: int, sequences: int, head_dim: int) -> Tile:
        split = max(1, min(self.sm_count // (cdiv(rows, 64) * sequences), 8))
        usual = Tile(64, 32, max(16, next_power_of_2(head_dim)), split, stages=2 if head_dim <= 256 else 1)
        return self.choose(f"attention {kind} {head_dim}", rows, usual)

    def choose(self, shape: str, rows: int, usual: Tile) -> Tile:
        """The tuned tile for the nearest number of rows at or above `rows`, or else for the most."""
        if not (tiles := self.tuned.get(shape)):
            return usual
        return tiles[min((limit for limit in tiles if limit >= rows), default=max(tiles))]


class OfflineTarget(GpuTarget):
    """Compiles each launch into Triton's cache, and runs nothing, so tensors may be on "meta".

    It stands in for Triton's driver, and so belongs in a process that uses no GPU.
    """

    def __init__(self, capability: int, sm_count: int) -> None:
        super().__init__(capability, sm_count)
        self.compiled: dict[str, Any] = {}

    def launch(self, kernel: Any, grid: tuple[int, ...], *args: object, **constants: object) -> None:
        driver.set_active(self)
        binary = kernel.run(*args, grid=grid, warmup=True, **constants, HOPPER=self.hopper, launch_pdl=self.hopper)
        self.compiled[binary.hash] = binary

    def get_current_device(self) -> int:
        return self.capability  # Triton keeps its kernels by device.

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.capability, 32)
