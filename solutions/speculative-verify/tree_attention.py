"""Attention for all the nodes at once. A layer's cache is (keys and values, n_kv_heads, cache_rows, head_dim).

Each node's key and value go to the row at `length` plus its number. An item is one head over every `n_spans`-th chunk
of rows, so the work stays even as the cache grows. A block then merges the items for its own slice of the heads.
"""

import triton
import triton.language as tl
from attention import NO_SCORE, load_angles, merge_spans, turn
from batch_stream import own_columns
from weight_stream import own_pairs


@triton.jit
def load_node_angles(angles: tl.tensor, positions: tl.tensor, S: tl.constexpr) -> tl.tensor:
    return load_angles(
        angles + positions[:, None] * S.head_dim, own_pairs(0, S)[None, :] % (S.head_dim // 2), S
    )


@triton.jit
def store_qkv(
    rows: tl.tensor,
    step: tl.tensor,
    rope: tl.tensor,
    q: tl.tensor,
    cache: tl.tensor,
    length: tl.tensor,
    S: tl.constexpr,
) -> None:
    """Turn this block's rows of q or k by RoPE, or leave rows of v. q is (n_heads, tokens, head_dim)."""
    HALF: tl.constexpr = S.head_dim // 2
    rows, pair = tl.reshape(rows, (S.tokens, S.pairs, 2)), own_pairs(step, S)[None, :, None]
    head, nodes = pair // HALF, tl.arange(0, S.tokens)[:, None, None]
    places = nodes * S.head_dim + pair % HALF + tl.arange(0, 2)[None, None, :] * HALF
    rows = tl.where(head < S.n_heads + S.n_kv_heads, turn(rows, rope), rows)
    tl.store(q + head * (S.tokens * S.head_dim) + places, rows, head < S.n_heads)
    strip = head - S.n_heads
    in_cache = (strip >= 0) & (strip < 2 * S.n_kv_heads)
    tl.store(cache + (strip * S.cache_rows + length) * S.head_dim + places, rows, in_cache)


@triton.jit
def attend_item(
    item: tl.tensor,
    q: tl.tensor,
    cache: tl.tensor,
    length: tl.tensor,
    ancestors: tl.tensor,
    outputs: tl.tensor,
    log_weights: tl.tensor,
    S: tl.constexpr,
) -> None:
    """Store each node's output over this item's rows, and the log of their total weight."""
    head, nodes, dims = item // S.n_spans, tl.arange(0, S.tokens), tl.arange(0, S.head_dim)[None, :]
    queries = tl.load(q + (head * S.tokens + nodes[:, None]) * S.head_dim + dims)
    keys = cache + head // (S.n_heads // S.n_kv_heads) * (S.cache_rows * S.head_dim)
    values = keys + S.n_kv_heads * S.cache_rows * S.head_dim
    top, total = tl.full((S.tokens,), NO_SCORE, tl.float32), tl.full((S.tokens,), 1, tl.float32)
    mixed = tl.zeros((S.tokens, S.head_dim), tl.float32)
    for first in tl.range(item % S.n_spans * S.chunk, length + S.n_nodes, S.n_spans * S.chunk, num_stages=1):
        rows = first + tl.arange(0, S.chunk)
        places = rows[:, None] * S.head_dim + dims
        chunk_keys, chunk_values = tl.load(keys + places), tl.load(values + places)
        scores = tl.dot(queries, tl.trans(chunk_keys)) * S.head_dim**-0.5
        node = rows[None, :] - length
        is_ancestor = (node < S.n_nodes) & (ancestors[:, None] >> (node & 31) & 1 == 1)
        scores = tl.where((node < 0) | is_ancestor, scores, NO_SCORE)
        new_top = tl.maximum(top, tl.max(scores, axis=1))
        shares, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        mixed = tl.dot(shares.to(tl.bfloat16), chunk_values, mixed * fade[:, None])
        top, total = new_top, total * fade + tl.sum(shares, axis=1)
    tl.store(outputs + (item * S.tokens + nodes[:, None]) * S.head_dim + dims, mixed / total[:, None])
    tl.store(log_weights + item * S.tokens + nodes, top + tl.log(total))


@triton.jit
def merge_items(outputs: tl.tensor, log_weights: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """(tokens, 2 * PAIRS): this block's slice of the heads' outputs."""
    columns = own_columns(S)[None]
    items = columns // S.head_dim * S.n_spans + tl.arange(0, S.n_spans)[:, None, None]
    rows = items * S.tokens + tl.arange(0, S.tokens)[None, :, None]
    spans = tl.join(tl.load(outputs + rows * S.head_dim + columns % S.head_dim), tl.load(log_weights + rows))
    merged = merge_spans(tl.reshape(spans, (S.n_spans, S.tokens * 2 * S.pairs, 2)), S)
    return tl.reshape(merged, (S.tokens, 2 * S.pairs))
