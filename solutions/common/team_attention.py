"""Attention by a team of warps, on tensor cores, for up to eight queries that share their keys and values.

The cache's rows are dealt out, eight at a time, to `S.n_spans` blocks and then to their warps, so the work stays even
as the cache grows. A block merges its warps' results in shared memory, and sends that to the blocks that merge the
spans. An *item* is one span for one of the `S.bundles` sets of `S.queries` queries.

A cache row is a key and then a value, each of `S.head_words` words. Lane 4g + t holds every fourth piece of query g,
and of the warp's row g. Scores are in units of log 2.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

from typing import Any

import torch
import triton
import warp
from ring import TEAM, THREADS, scratch, sync_team
from rope import rope_table
from torch import Tensor
from torch.nn.functional import pad
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from warp_mailboxes import receive, send

NO_SCORE = gl.constexpr(-1e30)  # finite, so that a warp with no rows yet gives no NaN
LOG2_E = gl.constexpr(1.4426950408889634)


def head_words(head_dim: int) -> int:
    """A head is padded until each of four lanes has a piece."""
    return max(16, head_dim // 2)


def size_attention(bundles: int, queries: int, head_dim: int, blocks: int) -> dict[str, int]:
    """Attention's fields of `S`, but for `results_at`. All the sizes are powers of two."""
    return {
        "head_dim": head_dim,
        "head_words": head_words(head_dim),
        "bundles": bundles,
        "queries": queries,
        "n_spans": min(32, triton.cdiv(blocks, bundles)),
        "merged_pairs": triton.cdiv(bundles * queries * head_dim // 2, blocks),
    }


def span_words(shape: Any) -> int:
    """The size of the mailbox for `send_span`."""
    return 2 * shape.bundles * shape.n_spans * shape.queries * shape.head_dim


def angle_pairs(head_dim: int, base: float, rows: int) -> Tensor:
    """(rows, head_dim / 2, cosine and sine), on the CPU."""
    return rope_table(head_dim, base, rows).transpose(1, 2).contiguous()


def attention_scratch(queries: int, head_dim: int) -> int:
    return 4 * TEAM.value * queries * (2 * head_words(head_dim) + 2)


def rope_order(heads: Tensor) -> Tensor:
    """(..., head_dim), reordered so that the two numbers which RoPE turns together are neighbours."""
    return heads.unflatten(-1, (2, -1)).transpose(-1, -2).flatten(-2)


def qkv_in_rope_order(qkv: Tensor, n_kv_heads: int, head_dim: int) -> Tensor:
    """The rows of q and k are reordered, and those of v are not."""
    heads = qkv.unflatten(0, (-1, head_dim))
    turned = rope_order(heads[:-n_kv_heads].transpose(1, 2)).transpose(1, 2)
    return torch.cat([turned, heads[-n_kv_heads:]]).flatten(0, 1)


def cache_rows(keys: Tensor, values: Tensor) -> Tensor:
    """(..., rows, 2 * head_words) words."""
    both = torch.stack([rope_order(keys), values], dim=-2)
    return pad(both, (0, 2 * head_words(keys.shape[-1]) - keys.shape[-1])).flatten(-2).view(torch.int32)


@gluon.jit
def turn(a: gl.tensor, b: gl.tensor, cos: gl.tensor, sin: gl.tensor) -> gl.tensor:
    """RoPE of a pair of numbers, as a word."""
    return warp.to_word(a * cos - b * sin, b * cos + a * sin)


@gluon.jit
def first_row(span: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """Of this warp's first eight. Its next are 8 * TEAM * S.n_spans further on."""
    return 8 * (warp.number() * S.n_spans + span)


@gluon.jit
def own_words(cache: gl.tensor, first: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """Where this lane's first piece of eight rows lies. Its others follow 16 words apart."""
    return cache + (first + (warp.lane() >> 2)) * (2 * S.head_words) + 4 * (warp.lane() & 3)


@gluon.jit
def load_rows(cache: gl.tensor, first: gl.tensor, end: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """This lane's pieces of a key and then of a value, or zeros from row `end` on."""
    source, pieces = own_words(cache, first, S), ()
    for word in gl.static_range(0, 2 * S.head_words, 16):
        pieces += (warp.load_piece(source + word, first + (warp.lane() >> 2) < end),)
    return pieces


@gluon.jit
def prefetch_rows(cache: gl.tensor, span: gl.tensor, end: gl.tensor, S: gl.constexpr) -> None:
    """Bring this warp's rows into L2."""
    for first in range(first_row(span, S), end, 8 * TEAM * S.n_spans):
        source = own_words(cache, first, S) + 12 * (warp.lane() & 3)
        for word in gl.static_range(0, 2 * S.head_words, 64):
            is_inside = word + 16 * (warp.lane() & 3) < 2 * S.head_words
            warp.touch(source + word, is_inside & (first + (warp.lane() >> 2) < end))


@gluon.jit
def _result(query: gl.tensor, member: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """Where a warp keeps its output for a query, and where it leaves its best score and total weight."""
    area, place = scratch(S) + S.results_at, query * TEAM + member
    return area + 8 * S.head_words * place, area + 8 * S.head_words * TEAM * S.queries + 8 * place


@gluon.jit
def _own_output(piece: gl.constexpr, S: gl.constexpr) -> gl.tensor:
    """Where four of this lane's numbers of an output lie. A piece of a value makes two such pieces."""
    output = _result(warp.lane() >> 2, warp.thread() >> 5, S)[0]
    return output + 128 * (piece // 2) + 32 * (warp.lane() & 3) + 16 * (piece % 2)


@gluon.jit
def nothing_seen() -> gl.tuple:
    """A query's best score so far, and this lane's part of its total weight."""
    return gl.to_tensor(NO_SCORE), gl.to_tensor(1.0)


@gluon.jit
def attend_rows(seen: gl.tuple, q: gl.tuple, rows: gl.tuple, visible: gl.tuple, S: gl.constexpr) -> gl.tuple:
    """Take in eight more rows. `visible` says if query g sees the rows 2t and 2t + 1."""
    top, total = seen
    upper, lower = (gl.to_tensor(0.0),) * 4, (gl.to_tensor(0.0),) * 4
    for p in gl.static_range(len(q)):
        # Each half of a piece makes eight of the operand's rows, and counts in one of the two products.
        halves = q[p][0], q[p][2], q[p][1], q[p][3]
        upper = warp.multiply_add(halves, (rows[p][0], rows[p][1]), upper)
        lower = warp.multiply_add(halves, (rows[p][2], rows[p][3]), lower)
    even = gl.where(visible[0], (upper[0] + lower[2]) * (LOG2_E * S.head_dim**-0.5), NO_SCORE)
    odd = gl.where(visible[1], (upper[1] + lower[3]) * (LOG2_E * S.head_dim**-0.5), NO_SCORE)
    new_top = gl.maximum(top, warp.max_over(gl.maximum(even, odd), 4))
    even, odd, fade = warp.exp2(even - new_top), warp.exp2(odd - new_top), warp.exp2(top - new_top)

    shares, is_query = warp.to_word(even, odd), warp.lane() < 4 * S.queries
    for p in gl.static_range(2 * len(q)):
        old = warp.reread_piece((gl.to_tensor(0),) * 4, _own_output(p, S), is_query & (top > NO_SCORE))
        values, mixed = rows[len(q) + p // 2], ()
        for k in gl.static_range(0, 4, 2):
            two = warp.multiply_eight(shares, warp.transposed(values[p % 2 * 2 + k // 2]))
            mixed += (warp.as_float(old[k]) * fade + two[0], warp.as_float(old[k + 1]) * fade + two[1])
        warp.write_piece(_own_output(p, S), mixed, is_query)
    return new_top, total * fade + even + odd


@gluon.jit
def _share_results(seen: gl.tuple, S: gl.constexpr) -> None:
    """Complete this warp's results in shared memory, and wait for the team."""
    top, total = seen
    lane, is_query = warp.lane(), warp.lane() < 4 * S.queries
    for p in gl.static_range(S.head_words // 8):
        warp.write_piece(_own_output(p, S), (gl.to_tensor(0),) * 4, is_query & (top == NO_SCORE))
    weights = _result(lane >> 2, warp.thread() >> 5, S)[1]
    warp.write_pair(weights, (top, warp.sum_over(total, 4)), is_query & ((lane & 3) == 0))
    sync_team()


@gluon.jit
def _merge_warps(query: gl.tensor, pair: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """Two numbers of a query's output over this block's rows, and the log of those rows' total weight."""
    weights, top = (), gl.to_tensor(NO_SCORE)
    for member in gl.static_range(TEAM):
        weights += (warp.read_pair(_result(query, member, S)[1]),)
        top = gl.maximum(top, weights[member][0])
    first, second, total = 0.0, 0.0, 0.0
    for member in gl.static_range(TEAM):
        share = warp.exp2(weights[member][0] - top)
        two = warp.read_pair(_result(query, member, S)[0] + 8 * pair)
        first, second, total = (
            first + share * two[0],
            second + share * two[1],
            total + share * weights[member][1],
        )
    return first * warp.reciprocal(total), second * warp.reciprocal(total), top + warp.log2(total)


@gluon.jit
def send_span(box: gl.tensor, item: gl.tensor, seen: gl.tuple, tag: gl.tensor, S: gl.constexpr) -> None:
    """Send a piece for each two numbers of the item's outputs: those two, and the log of the span's weight."""
    PAIRS: gl.constexpr = S.queries * S.head_dim // 2
    _share_results(seen, S)
    for base in range(32 * warp.number(), PAIRS, THREADS):
        pair = gl.minimum(base + warp.lane(), PAIRS - 1)
        a, b, weight = _merge_warps(pair // (S.head_dim // 2), pair % (S.head_dim // 2), S)
        send(box + 4 * (item * PAIRS + pair), (a, b, weight, weight), tag, base + warp.lane() < PAIRS)


@gluon.jit
def merge_spans(box: gl.tensor, base: gl.tensor, tag: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """A block merges `S.merged_pairs` pairs of outputs, with a thread for each span. `base` is this warp's first.

    Returns two numbers, which pair they are in (bundles, queries, head_dim / 2), and whether this lane passes them on.
    """
    OF_ITEM: gl.constexpr = S.queries * S.head_dim // 2
    ALL: gl.constexpr = S.bundles * OF_ITEM
    own, span = (base + warp.lane()) // S.n_spans, warp.lane() % S.n_spans
    pair = gl.where(own < S.merged_pairs, gl.program_id(0) * S.merged_pairs + own, ALL)
    place = 4 * ((pair // OF_ITEM * S.n_spans + span) * OF_ITEM + pair % OF_ITEM)
    a, b, weight, _ = receive(box, (place,), 4 * ALL * S.n_spans, tag)[0]
    share = warp.exp2(weight - warp.max_over(weight, S.n_spans))
    a, b = warp.sum_over(share * a, S.n_spans), warp.sum_over(share * b, S.n_spans)
    scale = warp.reciprocal(warp.sum_over(share, S.n_spans))
    return (a * scale, b * scale), pair, (pair < ALL) & (span == 0)
