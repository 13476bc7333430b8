"""Attention for all the nodes. A bundle of `team_attention` is eight nodes' queries for one head.

A layer's cache is (n_kv_heads, cache_rows, words). Each node's key and value go to the row at `length` plus its number.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

import warp
from batch_product import store_pair
from ring import TEAM, THREADS, sync_team
from team_attention import (
    attend_rows,
    first_row,
    load_rows,
    merge_spans,
    nothing_seen,
    prefetch_rows,
    send_span,
    turn,
)
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def _head_and_node(bundle: gl.tensor, query: gl.tensor, S: gl.constexpr) -> gl.tuple:
    EACH: gl.constexpr = S.bundles // S.n_heads
    return bundle // EACH, bundle % EACH * 8 + query


@gluon.jit
def _rows_of(b: gl.tuple, layer: gl.tensor, kv_head: gl.tensor, S: gl.constexpr) -> gl.tensor:
    return b.cache + (layer * S.n_kv_heads + kv_head) * (S.cache_rows * 2 * S.head_words)


@gluon.jit
def prefetch_cache(b: gl.tuple, layer: gl.tensor, length: gl.tensor, S: gl.constexpr) -> None:
    for item in range(gl.program_id(0), S.n_kv_heads * S.n_spans, S.blocks):
        prefetch_rows(_rows_of(b, layer, item // S.n_spans, S), item % S.n_spans, length, S)


@gluon.jit
def store_qkv(
    b: gl.tuple,
    layer: gl.tensor,
    length: gl.tensor,
    pair: gl.tensor,
    two: gl.tuple,
    rope: gl.tuple,
    S: gl.constexpr,
) -> None:
    """Turn this thread's two numbers of q or k by RoPE, or leave those of v. `b.q` is (n_heads, tokens, words)."""
    node, head, word = warp.thread() >> 2, pair // (S.head_dim // 2), pair % (S.head_dim // 2)
    is_query, is_value = head < S.n_heads, head >= S.n_heads + S.n_kv_heads
    cos, sin = gl.where(is_value, 1.0, rope[0]), gl.where(is_value, 0.0, rope[1])
    turned = turn(two[0], two[1], cos, sin)
    warp.store(b.q + (head * S.tokens + node) * S.head_words + word, turned, is_query)
    row = _rows_of(b, layer, (head - S.n_heads) % S.n_kv_heads, S) + (length + node) * (2 * S.head_words)
    is_cached = ~is_query & (head < S.n_heads + 2 * S.n_kv_heads) & (node < S.n_nodes)
    warp.store(row + gl.where(is_value, S.head_words, 0) + word, turned, is_cached)


@gluon.jit
def _sees(marks: gl.tensor, node: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """The older rows have negative numbers as nodes."""
    return (node < 0) | ((node < S.n_nodes) & (marks >> (node & 31) & 1 == 1))


@gluon.jit
def attend_item(
    b: gl.tuple,
    layer: gl.tensor,
    length: gl.tensor,
    ancestors: gl.tensor,
    item: gl.tensor,
    tag: gl.tensor,
    S: gl.constexpr,
) -> None:
    STRIDE: gl.constexpr = 8 * TEAM * S.n_spans
    head, node = _head_and_node(item // S.n_spans, warp.lane() >> 2, S)
    cache, start = _rows_of(b, layer, head // (S.n_heads // S.n_kv_heads), S), first_row(item % S.n_spans, S)
    end, marks, q = length + S.n_nodes, warp.from_lane(ancestors, node), ()
    for word in gl.static_range(0, S.head_words, 16):
        q += (
            warp.load_piece(
                b.q + (head * S.tokens + node) * S.head_words + word + 4 * (warp.lane() & 3), True
            ),
        )
    rows, seen = load_rows(cache, start, end, S), nothing_seen()
    if item >= S.blocks:
        sync_team()  # the last item's results have been read
    for first in range(start, end, STRIDE):
        upcoming, even = load_rows(cache, first + STRIDE, end, S), first + 2 * (warp.lane() & 3) - length
        seen = attend_rows(seen, q, rows, (_sees(marks, even, S), _sees(marks, even + 1, S)), S)
        rows = upcoming
    send_span(b.spans, item, seen, tag, S)


@gluon.jit
def store_heads(b: gl.tuple, answer: gl.tensor, tag: gl.tensor, S: gl.constexpr) -> None:
    """Merge the spans for this block's share of the heads' outputs. `answer` is (n_nodes, d)."""
    HALF: gl.constexpr = S.head_dim // 2
    for base in range(32 * warp.number(), S.merged_pairs * S.n_spans, THREADS):
        two, place, is_sender = merge_spans(b.spans, base, tag, S)
        head, node = _head_and_node(place // (8 * HALF), place // HALF % 8, S)
        pair, is_real = head * HALF + place % HALF, is_sender & (node < S.n_nodes)
        store_pair(b.heads, node, pair, two, is_real, S)
        warp.store(answer + node * S.d + 2 * pair, two[0], is_real)
        warp.store(answer + node * S.d + 2 * pair + 1, two[1], is_real)
