"""The tiles of `weight_stream` times a few tokens' vectors at once, on tensor cores.

The vectors would crowd the tiles out of the registers, so here a tile loads ahead only as far as L2. `S.tokens` is a
power of two, at least 16. The product is too small to share among warps, so each of `S.splits` warps takes `S.depth`
columns at a time, and their sums are added at the end.
"""

import triton
import triton.language as tl

AHEAD = tl.constexpr(1)  # tiles on their way to L2
FETCHED = tl.constexpr(32)  # the bf16 numbers that one prefetch asks for: 64 bytes


@triton.jit
def _tile(stream: tl.tensor, step: tl.tensor, S: tl.constexpr) -> tl.tensor:
    return stream + (step * S.blocks + tl.program_id(0)).to(tl.int64) * (S.d * 2 * S.pairs)


@triton.jit
def prefetch_tile(stream: tl.tensor, step: tl.tensor, S: tl.constexpr) -> None:
    if step < S.stream_steps:
        lines = _tile(stream, step, S) + tl.arange(0, S.d * 2 * S.pairs // FETCHED) * FETCHED
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l", [lines], tl.int32, False, 1
        )


@triton.jit
def multiply_batch(stream: tl.tensor, step: tl.tensor, vectors: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """(tokens, 2 * PAIRS): this block's tile of `step` times (tokens, d) bf16 `vectors`. `stream` points to bf16."""
    ROWS: tl.constexpr = 2 * S.pairs
    prefetch_tile(stream, step + AHEAD, S)
    splits, columns = tl.arange(0, S.splits)[:, None, None] * S.depth, tl.arange(0, S.depth)
    x = vectors + tl.arange(0, S.tokens)[None, :, None] * S.d + splits + columns[None, None, :]
    weights = (
        _tile(stream, step, S) + (splits + columns[None, :, None]) * ROWS + tl.arange(0, ROWS)[None, None, :]
    )
    sums = tl.zeros((S.splits, S.tokens, ROWS), tl.float32)
    for _ in range(S.d // (S.splits * S.depth)):
        sums = tl.dot(tl.load(x), tl.load(weights, eviction_policy="evict_first"), sums)
        x += S.splits * S.depth
        weights += S.splits * S.depth * ROWS
    return tl.sum(sums, axis=0)


@triton.jit
def own_columns(S: tl.constexpr) -> tl.tensor:
    """(1, 2 * PAIRS): the places in each token's `d` numbers that this block computes."""
    return tl.program_id(0) * (2 * S.pairs) + tl.arange(0, 2 * S.pairs)[None, :]


@triton.jit
def store_slice(vectors: tl.tensor, values: tl.tensor, S: tl.constexpr) -> None:
    tl.store(vectors + tl.arange(0, S.tokens)[:, None] * S.d + own_columns(S), values)


@triton.jit
def store_for_norm(vectors: tl.tensor, squares: tl.tensor, values: tl.tensor, S: tl.constexpr) -> None:
    """Store this block's slice of the vectors, and its share of their sums of squares."""
    store_slice(vectors, values, S)
    tl.store(squares + tl.program_id(0) * S.tokens + tl.arange(0, S.tokens), tl.sum(values * values, axis=1))


@triton.jit
def norm_factors(squares: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """(tokens, 1): what RMSNorm multiplies each vector by. It is applied to the product, not to the vector."""
    shares = tl.load(squares + tl.arange(0, S.blocks)[:, None] * S.tokens + tl.arange(0, S.tokens)[None, :])
    return tl.rsqrt(tl.sum(shares, axis=0) / S.d + S.eps)[:, None]
