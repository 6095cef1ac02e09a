"""Pieces that every kernel uses."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from moh_ros.backends import fp8

FP8_MAX = tl.constexpr(fp8.FP8_MAX)


@triton.jit
def await_inputs(HOPPER: tl.constexpr) -> None:
    """On Hopper a kernel starts while the one before it still runs, and must call this before it reads that one's
    output or writes anything. Only then may the next start, so the output of any earlier kernel is safe to read.
    """
    if HOPPER:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def prefetch(weights: tl.tensor, size: tl.tensor, HOPPER: tl.constexpr) -> None:
    """Loads this program's share of `size` bytes into L2, so that memory never idles between GEMMs."""
    if HOPPER:
        programs = tl.num_programs(0) * tl.num_programs(1) * tl.num_programs(2)
        program = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))
        share = tl.cdiv(size, programs * 128) * 128
        tl.inline_asm_elementwise(
            """{
            .reg .pred go; .reg .b32 thread;
            mov.u32 thread, %tid.x; setp.eq.u32 go, thread, 32; setp.gt.and.s32 go, $2, 0, go;
            @go cp.async.bulk.prefetch.L2.global [$1], $2;
            mov.u32 $0, 0;
            }""",
            "=r,l,r",
            [weights.to(tl.int64) + program * share, tl.minimum(share, size // 16 * 16 - program * share)],
            dtype=tl.int32,
            is_pure=False,
            pack=1,
        )


@triton.jit
def emit(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor, scale: tl.tensor) -> None:
    """Stores the input of the next GEMM: as it is or, where that GEMM runs in FP8, scaled and saturated."""
    if pointers.dtype.element_ty == tl.float8e4nv:
        values = tl.clamp(values * scale, -FP8_MAX, FP8_MAX, propagate_nan=tl.PropagateNan.ALL)
    tl.store(pointers, values.to(pointers.dtype.element_ty), mask)
