"""GEMMs, with the work that follows each in its epilogue."""

import triton
import triton.language as tl

from moh_ros.backends.kernels.common import await_inputs, emit, prefetch


@triton.jit
def _gelu(x: tl.tensor, HOPPER: tl.constexpr) -> tl.tensor:
    inner = x * (0.7978845608 + 0.0356774081 * x * x)
    if HOPPER:
        tanh = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [inner], tl.float32, is_pure=True, pack=1)
    else:
        tanh = 2 * tl.sigmoid(2 * inner) - 1
    return 0.5 * x + 0.5 * x * tanh


@triton.jit
def _rotation(
    cos: tl.tensor, sin: tl.tensor, m: tl.tensor, pair: tl.tensor, rows: tl.tensor, N: tl.constexpr, HEAD: tl.constexpr
) -> tl.tuple:
    """RoPE's cosines and sines for a tile. The last head is the value, which does not turn."""
    if cos is None:
        c, s = 1.0, 0.0
    else:
        angle, turned = m * (HEAD // 2) + pair % (HEAD // 2), (m < rows) & (pair < (N - HEAD) // 2)
        c, s = tl.load(cos + angle, turned, other=1.0), tl.load(sin + angle, turned, other=0.0)
    return c, s


@triton.jit
def _finish(
    y: tl.tensor,
    m: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    rotation: tl.tuple,
    out: tl.tensor,
    out_scale: tl.tensor,
    N: tl.constexpr,
    EPILOGUE: tl.constexpr,
    HOPPER: tl.constexpr,
) -> None:
    """Stores a tile. For `rope` and `geglu`, the weights' rows are interleaved so that each pair is adjacent."""
    BM: tl.constexpr = y.shape[0]
    BN: tl.constexpr = y.shape[1]
    if EPILOGUE == "geglu":
        gate, value = tl.split(y.reshape(BM, BN // 2, 2))
        pair = (column // 2 + tl.arange(0, BN // 2))[None, :]
        emit(out + m * (N // 2) + pair, _gelu(gate, HOPPER) * value, (m < rows) & (pair < N // 2), out_scale)
    else:
        if EPILOGUE == "gelu":
            y = _gelu(y, HOPPER)
        if EPILOGUE == "rope":
            first, second = tl.split(y.reshape(BM, BN // 2, 2))
            c, s = rotation
            y = tl.join(first * c - second * s, second * c + first * s).reshape(BM, BN)
        n = (column + tl.arange(0, BN))[None, :]
        emit(out + m * N + n, y, (m < rows) & (n < N), out_scale)


@triton.jit
def _tile(
    source: tl.tensor,
    row: tl.tensor,
    k: tl.tensor,
    rows: tl.tensor,
    K: tl.constexpr,
    BR: tl.constexpr,
    BK: tl.constexpr,
    TMA: tl.constexpr,
) -> tl.tensor:
    if TMA:
        tile = source.load([row, k])
    else:
        r, c = (row + tl.arange(0, BR))[:, None], (k + tl.arange(0, BK))[None, :]
        tile = tl.load(source + r * K + c, (r < rows) & (c < K), other=0.0)
    return tile


@triton.jit(do_not_specialize=["rows", "ahead_size"])
def gemm(
    x: tl.tensor,
    x_extra: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    out_scale: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    ahead: tl.tensor,
    ahead_size: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    EPILOGUE: tl.constexpr,
    HEAD: tl.constexpr,
    BM: tl.constexpr,
    EXTRA: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SPLIT: tl.constexpr,
    TMA: tl.constexpr,
    HOPPER: tl.constexpr,
) -> None:
    """`x` (rows, K) times `weight` (N, K). If `SPLIT` along K, `out` is (SPLIT, rows, N): `add_and_norm` sums it.

    A program takes BM + EXTRA rows: as 128 + 64, it covers MoH's 165 and reads each weight once.
    """
    row, column, part = tl.program_id(0) * (BM + EXTRA), tl.program_id(1) * BN, tl.program_id(2)
    STEPS: tl.constexpr = (K + BK * SPLIT - 1) // (BK * SPLIT)
    prefetch(ahead, ahead_size, HOPPER)
    offset = 0.0
    if bias is not None:
        n = column + tl.arange(0, BN)
        offset = tl.load(bias + n, (n < N) & (part == 0), other=0.0).to(tl.float32)[None, :]
    m, pair = (row + tl.arange(0, BM))[:, None], (column // 2 + tl.arange(0, BN // 2))[None, :]
    y, rotation = tl.zeros((BM, BN), tl.float32), _rotation(cos, sin, m, pair, rows, N, HEAD)
    if EXTRA:
        m_extra = (row + BM + tl.arange(0, EXTRA))[:, None]
        y_extra, rotation_extra = tl.zeros((EXTRA, BN), tl.float32), _rotation(cos, sin, m_extra, pair, rows, N, HEAD)
    if STEPS == 1:  # All of this program's weights can be read while the kernel before it still runs.
        early = _tile(weight, column, part * BK, N, K, BN, BK, TMA)
    await_inputs(HOPPER)
    for step in range(STEPS):
        k = (part * STEPS + step) * BK
        w = (early if STEPS == 1 else _tile(weight, column, k, N, K, BN, BK, TMA)).T
        y = tl.dot(_tile(x, row, k, rows, K, BM, BK, TMA), w, y)
        if EXTRA:
            y_extra = tl.dot(_tile(x_extra, row + BM, k, rows, K, EXTRA, BK, TMA), w, y_extra)
    out += part * rows * N
    _finish(y * scale + offset, m, column, rows, rotation, out, out_scale, N, EPILOGUE, HOPPER)
    if EXTRA:
        _finish(y_extra * scale + offset, m_extra, column, rows, rotation_extra, out, out_scale, N, EPILOGUE, HOPPER)


@triton.jit(do_not_specialize=["rows"])
def epilogue(
    y: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    out_scale: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    N: tl.constexpr,
    EPILOGUE: tl.constexpr,
    HEAD: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    HOPPER: tl.constexpr,
) -> None:
    """The same epilogue, on a GEMM that cuBLAS made."""
    row, column = tl.program_id(1) * BM, tl.program_id(0) * BN
    m, pair = (row + tl.arange(0, BM))[:, None], (column // 2 + tl.arange(0, BN // 2))[None, :]
    await_inputs(HOPPER)
    tile = _tile(y, row, column, rows, N, BM, BN, False).to(tl.float32)
    _finish(tile, m, column, rows, _rotation(cos, sin, m, pair, rows, N, HEAD), out, out_scale, N, EPILOGUE, HOPPER)
