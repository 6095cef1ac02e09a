"""The work between GEMMs, a token or a step at a time."""

import triton
import triton.language as tl

from moh_ros.backends.kernels.common import await_inputs, emit, prefetch


@triton.jit
def add_and_norm(
    x: tl.tensor,
    parts: tl.tensor,
    gate: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    new_x: tl.tensor,
    out: tl.tensor,
    out_scale: tl.tensor,
    WIDTH: tl.constexpr,
    SPLIT: tl.constexpr,
    CENTRED: tl.constexpr,
    EPSILON: tl.constexpr,
    BW: tl.constexpr,
    HOPPER: tl.constexpr,
) -> None:
    """Adds the gated sum of a GEMM's `parts` to a row of the stream, then normalises and modulates it."""
    column = tl.arange(0, BW)
    mask, at = column < WIDTH, tl.program_id(0) * WIDTH + column
    gates = 1.0 if gate is None else tl.load(gate + column, mask, other=0.0)
    shifts = 0.0 if shift is None else tl.load(shift + column, mask, other=0.0)
    gains = tl.load(gain + column, mask, other=0.0)
    await_inputs(HOPPER)
    row = tl.load(x + at, mask, other=0.0)
    if SPLIT:
        update = tl.zeros((BW,), tl.float32)
        for part in tl.static_range(SPLIT):
            update += tl.load(parts + part * tl.num_programs(0) * WIDTH + at, mask, other=0.0).to(tl.float32)
        row += update * gates
        tl.store(new_x + at, row, mask)
    if CENTRED:
        row = tl.where(mask, row - tl.sum(row) / WIDTH, 0.0)
    emit(out + at, row * tl.rsqrt(tl.sum(row * row) / WIDTH + EPSILON) * gains + shifts, mask, out_scale)


@triton.jit
def mix(
    h: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    slots: tl.tensor,
    active: tl.tensor,
    fused: tl.tensor,
    disagreement: tl.tensor,
    gate_weights: tl.tensor,
    WIDTH: tl.constexpr,
    ACTIONS: tl.constexpr,
    HORIZONS: tl.constexpr,
    BH: tl.constexpr,
    BA: tl.constexpr,
    BK: tl.constexpr,
    HOPPER: tl.constexpr,
) -> None:
    """For one step of the chunk: each horizon's prediction and gate logit, their fusion and their disagreement."""
    step, horizon, a = tl.program_id(0), tl.arange(0, BH), tl.arange(0, BA)
    token = tl.load(slots + step * HORIZONS + horizon, horizon < HORIZONS, other=0)
    reaches = tl.load(active + step * HORIZONS + horizon, horizon < HORIZONS, other=0) != 0
    y = tl.zeros((BH, BA), tl.float32) + tl.load(bias + a, a <= ACTIONS, other=0.0)[None, :]
    prefetch(weight, (ACTIONS + 1) * WIDTH * 4, HOPPER)
    await_inputs(HOPPER)
    for start in range(0, WIDTH, BK):
        k = (start + tl.arange(0, BK))[None, :]
        w = tl.load(weight + a[:, None] * WIDTH + k, (a[:, None] <= ACTIONS) & (k < WIDTH), other=0.0)
        y = tl.dot(tl.load(h + token[:, None] * WIDTH + k, k < WIDTH, other=0.0), w.T, y)
    logits = tl.where(reaches, tl.sum(tl.where(a[None, :] == ACTIONS, y, 0.0), 1), -float("inf"))
    weights = tl.exp(logits - tl.max(logits))
    weights /= tl.sum(weights)
    y = tl.where(a[None, :] < ACTIONS, y, 0.0)
    mean = tl.sum(weights[:, None] * y, 0)
    tl.store(fused + step * ACTIONS + a, mean, a < ACTIONS)
    tl.store(disagreement + step, tl.sum(weights * tl.sum(tl.abs(y - mean[None, :]), 1)))
    tl.store(gate_weights + step * HORIZONS + horizon, weights, horizon < HORIZONS)
