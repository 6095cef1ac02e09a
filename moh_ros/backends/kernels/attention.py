"""Attention over the cached prefix and a short window of action tokens, neither of which is ever copied."""

import triton
import triton.language as tl

from moh_ros.backends.kernels.common import await_inputs, emit, prefetch

NEVER = tl.constexpr(-1e30)  # Finite, so that a row that sees no key of one part stays free of NaN.


@triton.jit
def _keys_and_values(
    source: tl.tensor, present: tl.tensor, d: tl.tensor, dv: tl.tensor, VALUES: tl.constexpr, HEAD: tl.constexpr
) -> tl.tuple:
    k = tl.load(source[:, None] + d, present[:, None] & (d < HEAD), other=0.0)
    return k, tl.load(source[:, None] + VALUES + dv, present[:, None] & (dv < HEAD), other=0.0)


@triton.jit
def _online_softmax(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    visible: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
    y: tl.tensor,
    HEAD: tl.constexpr,
) -> tl.tuple:
    """One block of a running softmax, in base 2."""
    scores = tl.where(visible, tl.dot(q, k.T) * (1.4426950408889634 / HEAD**0.5), 2 * NEVER)
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
    return new_peak, total * decay + tl.sum(weights, 1), tl.dot(weights.to(v.dtype), v, y * decay[:, None])


@triton.jit(do_not_specialize=["tokens", "ahead_size"])
def attention(
    qkv: tl.tensor,
    tokens: tl.tensor,
    prefix_length: tl.tensor,
    cache: tl.tensor,
    cache_stride: tl.tensor,
    windows: tl.tensor,
    out: tl.tensor,
    out_scale: tl.tensor,
    log_sums: tl.tensor,
    ahead: tl.tensor,
    ahead_size: tl.tensor,
    QUERY_HEADS: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    HEAD: tl.constexpr,
    SHARED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BD: tl.constexpr,
    BV: tl.constexpr,
    EARLY: tl.constexpr,
    SPLIT: tl.constexpr,
    HOPPER: tl.constexpr,
) -> None:
    """Attention within `qkv` (sequences, tokens, queries | keys | values), whose key heads have QUERY_HEADS each.

    The query heads of a token are adjacent rows. Without a `cache`, the keys are the first `prefix_length` tokens,
    or all. With one, they are that many of its rows, the SHARED first tokens, and each token's window.
    Every part but the last reads EARLY keys of the cache while the kernel before this one still runs.
    The grid is (blocks of rows, SPLIT parts of the keys × slices of BV value dimensions, sequences × KEY_HEADS).
    """
    QUERIES: tl.constexpr = KEY_HEADS * QUERY_HEADS * HEAD
    STRIDE: tl.constexpr = QUERIES + 2 * KEY_HEADS * HEAD
    part, key_head = tl.program_id(1) % SPLIT, tl.program_id(2) % KEY_HEADS
    first_token = tl.program_id(2) // KEY_HEADS * tokens
    row = tl.program_id(0) * BM + tl.arange(0, BM)
    token = tl.minimum(row // QUERY_HEADS, tokens - 1)
    head = key_head * QUERY_HEADS + row % QUERY_HEADS
    d, dv = tl.arange(0, BD)[None, :], (tl.program_id(1) // SPLIT * BV + tl.arange(0, BV))[None, :]
    qkv += first_token * STRIDE
    own = qkv + QUERIES + key_head * HEAD

    prefetch(ahead, ahead_size, HOPPER)
    length = tokens if prefix_length is None else tl.load(prefix_length).to(tl.int32)
    keys = length
    if cache is not None:
        start, end = tl.load(windows + 2 * token), tl.load(windows + 2 * token + 1)
        skipped = tl.min(start) - SHARED
        keys += tl.max(end) - skipped
    taken = tl.minimum(length, (SPLIT - 1) * EARLY)
    share = tl.cdiv(tl.maximum(keys - taken - EARLY, 0), SPLIT)
    begin = taken + part * share
    stop = tl.where(part == SPLIT - 1, keys, tl.minimum(keys, begin + share))
    if EARLY:
        early = part * EARLY + tl.arange(0, EARLY)
        early_k, early_v = _keys_and_values(cache + early * cache_stride, early < taken, d, dv, HEAD, HEAD)
    await_inputs(HOPPER)

    q = tl.load(qkv + (token * STRIDE + head * HEAD)[:, None] + d, d < HEAD, other=0.0)
    peak, total, y = tl.full((BM,), NEVER, tl.float32), tl.zeros((BM,), tl.float32), tl.zeros((BM, BV), tl.float32)
    if EARLY:  # noqa: SIM102 (the first is known at compile time)
        if part < SPLIT - 1:
            peak, total, y = _online_softmax(q, early_k, early_v, (early < taken)[None, :], peak, total, y, HEAD)
    for block in range(begin, stop, BN):
        j = block + tl.arange(0, BN)
        visible = (j < stop)[None, :]
        if cache is None:
            source = own + j * STRIDE
        else:
            index = j - length
            index = tl.where(index < SHARED, index, index + skipped)
            source = tl.where(j < length, cache + j * cache_stride, own + index * STRIDE)
            visible &= (index < SHARED)[None, :] | (
                (start[:, None] <= index[None, :]) & (index[None, :] < end[:, None])
            )
        k, v = _keys_and_values(source, j < stop, d, dv, KEY_HEADS * HEAD, HEAD)
        peak, total, y = _online_softmax(q, k, v, visible, peak, total, y, HEAD)

    total = tl.maximum(total, 1e-20)
    slot = ((part * tl.num_programs(2) // KEY_HEADS) * tokens + first_token + token) * (KEY_HEADS * QUERY_HEADS) + head
    real = row < tokens * QUERY_HEADS
    emit(out + slot[:, None] * HEAD + dv, y * (1 / total)[:, None], real[:, None] & (dv < HEAD), out_scale)
    if SPLIT > 1:
        tl.store(log_sums + slot, peak + tl.log2(total), real)


@triton.jit
def merge(
    parts: tl.tensor,
    log_sums: tl.tensor,
    out: tl.tensor,
    out_scale: tl.tensor,
    HEAD: tl.constexpr,
    SPLIT: tl.constexpr,
    BD: tl.constexpr,
    BS: tl.constexpr,
    HOPPER: tl.constexpr,
) -> None:
    """Joins one row of attention's `parts` (SPLIT, rows, HEAD), each weighed by its share of the softmax."""
    part, d = tl.arange(0, BS), tl.arange(0, BD)
    slot = part * tl.num_programs(0) + tl.program_id(0)
    await_inputs(HOPPER)
    log_sum = tl.load(log_sums + slot, part < SPLIT, other=2 * NEVER)
    y = tl.load(parts + slot[:, None] * HEAD + d[None, :], (part < SPLIT)[:, None] & (d < HEAD)[None, :], other=0.0)
    weights = tl.exp2(log_sum - tl.max(log_sum))
    emit(out + tl.program_id(0) * HEAD + d, tl.sum(y * (weights / tl.sum(weights))[:, None], 0), d < HEAD, out_scale)
