"""Attention for one token, spread over all the blocks.

The cache is cut into spans of rows, and an item is one head over one span. A block attends over its item,
and then merges all the spans' outputs for its own slice of the heads.
"""

import torch
import triton
import triton.language as tl
from mailboxes import receive, send
from torch import Tensor
from weight_stream import multiply, own_pairs, pack, unpack

NO_SCORE = tl.constexpr(-1e30)  # finite, so that a span with no rows yet gives no NaN


def rope_pairs(qkv: Tensor, head_dim: int) -> Tensor:
    """A matrix of heads as pairs of rows, for `pack_stream`: each pair is one that RoPE turns."""
    return qkv.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 1)


def pack_cache(kv_cache: list[tuple[Tensor, Tensor]], n_spans: int, span: int) -> Tensor:
    """A span's keys, then its values, as words that hold the numbers i and i + head_dim / 2 of a row."""
    cache = torch.stack([torch.stack(pair, dim=2)[0] for pair in kv_cache])
    cache = torch.nn.functional.pad(cache, (0, 0, 0, n_spans * span - cache.shape[3]))
    spans = cache.unflatten(3, (n_spans, span)).transpose(2, 3)
    return torch.stack(spans.chunk(2, dim=-1), dim=-1).contiguous().view(torch.int32)


@triton.jit
def load_angles(row: tl.tensor, pairs: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """(..., 2): the cosine and sine for some pairs of a head, from a position's row of `rope_table`."""
    cosines = row + pairs
    return tl.join(tl.load(cosines), tl.load(cosines + S.head_dim // 2))


@triton.jit
def turn(pairs: tl.tensor, rope: tl.tensor) -> tl.tensor:
    a, b = tl.split(pairs)
    cos, sin = tl.split(rope)
    return tl.join(a * cos - b * sin, b * cos + a * sin)


@triton.jit
def send_qkv(
    box: tl.tensor, rows: tl.tensor, step: tl.constexpr, rope: tl.tensor, tag: tl.tensor, S: tl.constexpr
) -> None:
    """Turn this block's (PAIRS, 2) rows of q or k by RoPE, or leave rows of v, and send them."""
    pair = own_pairs(step, S)
    turned = turn(rows, rope)
    is_value = pair // (S.head_dim // 2) >= S.n_heads + S.n_kv_heads
    send(box + pair[:, None] * 2 + tl.arange(0, 2)[None, :], tl.where(is_value[:, None], rows, turned), tag)


@triton.jit
def span_start(cache: tl.tensor, item: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """Where the keys of an item, a span of one head, begin. Its values follow them."""
    kv_head = item // S.n_spans // (S.n_heads // S.n_kv_heads)
    return cache + (kv_head * S.n_spans + item % S.n_spans) * (S.span * S.head_dim)


@triton.jit
def load_span(cache: tl.tensor, item: tl.tensor, position: tl.tensor, S: tl.constexpr) -> tl.tensor:
    HALF: tl.constexpr = S.head_dim // 2
    rows = tl.arange(0, S.span)[:, None]
    keys = span_start(cache, item, S) + rows * HALF + tl.arange(0, HALF)[None, :]
    old = item % S.n_spans * S.span + rows < position
    return tl.load(keys, old, 0), tl.load(keys + S.span * HALF, old, 0)


@triton.jit
def receive_qkv(box: tl.tensor, item: tl.tensor, tag: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """An item's q, k and v, each (head_dim / 2, 2), in one wait. Shapes are powers of two, so q comes twice."""
    head, two = item // S.n_spans, tl.arange(0, 2)
    kv_heads = S.n_heads + head // (S.n_heads // S.n_kv_heads) + two * S.n_kv_heads
    sources = tl.where(two[None, :] == 0, head, kv_heads[:, None]) * S.head_dim
    dims = tl.arange(0, S.head_dim // 2)[:, None] * 2 + two[None, :]
    qq, kv = tl.split(receive(box + dims[:, :, None, None] + sources[None, None], tag, S.threads))
    q, _ = tl.split(qq)
    k, v = tl.split(kv)
    return q, k, v


@triton.jit
def attend_span(
    cache: tl.tensor,
    item: tl.tensor,
    position: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    box: tl.tensor,
    tag: tl.tensor,
    S: tl.constexpr,
) -> None:
    """One head's attention over one span of the cache. Sends its output, and the log of its total weight."""
    HALF: tl.constexpr = S.head_dim // 2
    rows, pairs = tl.arange(0, S.span), tl.arange(0, HALF)
    new_row, new_key, new_value = position - item % S.n_spans * S.span, pack(k), pack(v)
    keys = tl.where(rows[:, None] == new_row, new_key[None, :], keys)
    values = tl.where(rows[:, None] == new_row, new_value[None, :], values)
    scores = tl.sum(tl.sum(unpack(keys) * q[None], axis=2), axis=1) * S.head_dim**-0.5
    scores = tl.where(rows <= new_row, scores, NO_SCORE)
    top = tl.max(scores)
    shares = tl.exp(scores - top)
    total = tl.sum(shares)
    slots = box + item * 2 * S.head_dim + pairs[:, None] + tl.arange(0, 2)[None, :] * HALF
    send(slots, multiply(values, shares) / total, tag)
    send(slots + S.head_dim, tl.zeros_like(q) + top + tl.log(total), tag)

    first_of_group = item // S.n_spans % (S.n_heads // S.n_kv_heads) == 0
    if first_of_group & (new_row >= 0) & (new_row < S.span):
        row = span_start(cache, item, S) + new_row * HALF + pairs
        tl.store(row, new_key)
        tl.store(row + S.span * HALF, new_value)


@triton.jit
def head_slice(S: tl.constexpr) -> tl.tensor:
    """(PAIRS, 2): the places in all the heads' outputs that this block merges."""
    PAIRS: tl.constexpr = S.n_heads * S.head_dim // 2 // S.blocks
    return (tl.program_id(0) * PAIRS + tl.arange(0, PAIRS))[:, None] * 2 + tl.arange(0, 2)[None, :]


@triton.jit
def receive_spans(box: tl.tensor, tag: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """(n_spans, 2 * PAIRS, 2): each span's output and log weight, for this block's slice of the heads."""
    place = tl.reshape(head_slice(S), (1, S.n_heads * S.head_dim // S.blocks))
    item = place // S.head_dim * S.n_spans + tl.arange(0, S.n_spans)[:, None]
    slots = box + item * 2 * S.head_dim + place % S.head_dim
    return receive(slots[:, :, None] + tl.arange(0, 2)[None, None, :] * S.head_dim, tag, S.threads)


@triton.jit
def merge_spans(spans: tl.tensor, S: tl.constexpr) -> tl.tensor:
    outputs, log_weights = tl.split(spans)
    shares = tl.exp(log_weights - tl.max(log_weights, axis=0)[None, :])
    return tl.reshape(tl.sum(outputs * shares, axis=0) / tl.sum(shares, axis=0), (spans.shape[1] // 2, 2))
