"""One token through a Llama-style layer, with the weights from a `lookahead` queue of either format.

Each block owns a slice of the residual stream and the same share of every matrix's rows. A layer is six exchanges
through mailboxes. All blocks are resident and go through the same exchanges in the same order, sending before they
receive, so none can wait for ever. Between two writes to one mailbox lies an exchange that needs all the blocks.

Attention takes three of the exchanges and multiplies no tile. So the queue runs low just before it, which also leaves
registers for the cache's rows, and is topped up between its waits: memory then has work through all of them.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from attention import (
    attend_span,
    head_slice,
    load_angles,
    load_span,
    merge_spans,
    pack_cache,
    receive_qkv,
    receive_spans,
    rope_pairs,
    turn,
)
from gated_mlp import gate_up_pairs, swiglu
from lookahead import multiply_next, top_up
from mailboxes import receive_long_vector, receive_vector, send
from norm import normalise
from rope import rope_table
from torch import Tensor
from weight_stream import block_count, neighbouring_rows, own_pairs, own_slice

WARPS = 8
SPAN_ELEMENTS = 8192  # of keys, and as many of values; twice as many would spill, beside the queue
MATRICES = ("qkv", "out", "gate_up", "down")
# How many tiles are on their way. A layer starts and ends with USUAL.
FEW, USUAL, MANY = tl.constexpr(2), tl.constexpr(3), tl.constexpr(4)


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled. `plan` leaves the last fields to the solution."""

    d: int
    head_dim: int
    n_heads: int
    n_kv_heads: int
    n_layers: int
    eps: float
    head_norms: bool  # whether each head of q and k is normalised
    blocks: int
    threads: int
    pairs: int  # of rows in a tile
    qkv_steps: int
    out_steps: int
    down_steps: int  # gate and up take twice as many
    span: int  # cache rows that one block attends to at a time
    n_spans: int
    spans_each: int  # of one head, that a block attends to
    stream_steps: int
    passes: int = 1
    group: int = 0  # for `int4_stream`
    segment: int = 0


def plan(cfg: dict[str, Any], weights: dict[str, Tensor], kv_cache: list, multiprocessors: int) -> Shape:
    batch, n_kv_heads, rows, head_dim = kv_cache[0][0].shape
    if batch != 1:
        raise ValueError("this solution decodes one sequence, so batch must be 1")
    d, n_heads, blocks = cfg["d"], cfg["n_heads"], block_count(cfg["d"], multiprocessors)
    qkv_steps = triton.cdiv((n_heads + 2 * n_kv_heads) * head_dim, d)
    out_steps, down_steps = n_heads * head_dim // d, triton.cdiv(cfg["d_ff"], d)
    rows = triton.next_power_of_2(rows)
    n_spans = max(1, blocks // n_heads, rows * head_dim // SPAN_ELEMENTS)  # at least one item for every block
    return Shape(
        **{key: cfg[key] for key in ("d", "n_heads", "n_kv_heads", "n_layers", "eps")},
        head_dim=head_dim,
        head_norms="q_norm" in weights,
        blocks=blocks,
        threads=32 * WARPS,
        pairs=d // 2 // blocks,
        qkv_steps=qkv_steps,
        out_steps=out_steps,
        down_steps=down_steps,
        span=triton.cdiv(rows, n_spans),
        n_spans=n_spans,
        spans_each=min(n_spans, n_heads * n_spans // blocks),
        stream_steps=cfg["n_layers"] * (qkv_steps + out_steps + 3 * down_steps),
    )


def layer_pairs(matrices: list[Tensor], shape: Shape) -> list[Tensor]:
    """A layer's MATRICES as pairs of rows, in the order of the stream."""
    qkv, out, gate_up, down = matrices
    return [
        rope_pairs(qkv, shape.head_dim),
        neighbouring_rows(out),
        gate_up_pairs(gate_up, shape.d),
        neighbouring_rows(down),
    ]


def layer_state(
    weights: dict[str, Tensor], kv_cache: list, rope_base: float, shape: Shape
) -> tuple[Tensor, ...]:
    """The gains, cache, angles and mailboxes that `run_layer` takes."""
    names = ["attention_norm", "mlp_norm", *["q_norm", "k_norm"] * shape.head_norms]
    gains = torch.cat([weights[name] for name in names], dim=1)
    vectors = 2 + shape.qkv_steps + shape.down_steps + shape.out_steps * (1 + 2 * shape.n_spans)
    return (
        gains,
        pack_cache(kv_cache, shape.n_spans, shape.span),
        rope_table(shape.head_dim, rope_base, shape.n_spans * shape.span).to(gains.device),
        gains.new_zeros(vectors * shape.d, dtype=torch.int32),
    )


@triton.jit
def exchange_normalised(
    residual: tl.tensor, box: tl.tensor, gains: tl.tensor, tag: tl.tensor, S: tl.constexpr
) -> tl.tensor:
    """Send this block's slice of the residual stream, and return the whole of it after a norm."""
    send(box + own_slice(S), residual, tag)
    gain = tl.load(gains + tl.arange(0, S.d))
    return normalise(receive_vector(box, tag, S), S) * gain.to(tl.float32)


@triton.jit
def receive_head(
    box: tl.tensor, item: tl.tensor, gains: tl.tensor, rope: tl.tensor, tag: tl.tensor, S: tl.constexpr
) -> tl.tuple:
    """An item's q, k and v. A norm needs a whole head, so it and RoPE are applied here and not by the sender."""
    q, k, v = receive_qkv(box, item, tag, S)
    if S.head_norms:
        places = tl.arange(0, S.head_dim // 2)[:, None] + tl.arange(0, 2)[None, :] * (S.head_dim // 2)
        q_gain, k_gain = tl.load(gains + places), tl.load(gains + S.head_dim + places)
        q, k = normalise(q, S) * q_gain.to(tl.float32), normalise(k, S) * k_gain.to(tl.float32)
    return turn(q, rope), turn(k, rope), v


@triton.jit
def add_product(
    residual: tl.tensor,
    queue: tl.tuple,
    box: tl.tensor,
    tag: tl.tensor,
    STEPS: tl.constexpr,
    DEPTH: tl.constexpr,
    LOAD: tl.constexpr,
    PRODUCTS: tl.constexpr,
    S: tl.constexpr,
) -> tl.tuple:
    """Wait for the STEPS * d numbers in `box`, and add the next matrix times them to this block's slice."""
    vectors = receive_long_vector(box, tag, STEPS, S)
    terms, queue = multiply_next(queue, vectors[0], DEPTH, LOAD, PRODUCTS, S)
    for step in tl.static_range(1, STEPS):
        more, queue = multiply_next(queue, vectors[step], DEPTH, LOAD, PRODUCTS, S)
        terms += more
    return residual + tl.sum(terms, axis=0), queue


@triton.jit
def attend_head(
    first: tl.tensor,
    cache: tl.tensor,
    position: tl.tensor,
    angles: tl.tensor,
    gains: tl.tensor,
    qkv_box: tl.tensor,
    span_box: tl.tensor,
    tag: tl.tensor,
    S: tl.constexpr,
) -> None:
    """Attend over this block's `S.spans_each` spans of one head, from the item `first` on."""
    keys, values = load_span(cache, first, position, S)
    rope = load_angles(angles + position * S.head_dim, tl.arange(0, S.head_dim // 2), S)
    q, k, v = receive_head(qkv_box, first, gains, rope, tag, S)
    for item in tl.range(S.spans_each, disable_licm=True):
        attend_span(cache, first + item, position, keys, values, q, k, v, span_box, tag, S)
        if item + 1 < S.spans_each:
            keys, values = load_span(cache, first + item + 1, position, S)


@triton.jit
def run_layer(
    residual: tl.tensor,
    queue: tl.tuple,
    state: tl.tuple,
    layer: tl.tensor,
    position: tl.tensor,
    heads_answer: tl.tensor,
    tag: tl.tensor,
    LOAD: tl.constexpr,
    PRODUCTS: tl.constexpr,
    S: tl.constexpr,
) -> tl.tuple:
    """This block's slice of the residual stream after one more layer, and the queue. `tag` flips with each layer."""
    gains, cache, angles, x_box = state
    gains += layer * 2 * (S.d + S.head_dim * S.head_norms)
    cache += layer * (S.n_kv_heads * S.n_spans * S.span * S.head_dim)
    middle_box, qkv_box = x_box + S.d, x_box + 2 * S.d
    ff_box = qkv_box + S.qkv_steps * S.d
    heads_box = ff_box + S.down_steps * S.d
    span_box = heads_box + S.out_steps * S.d

    x = exchange_normalised(residual, x_box, gains, tag, S)
    for step in tl.static_range(S.qkv_steps):
        terms, queue = multiply_next(queue, x, FEW, LOAD, PRODUCTS, S)
        send(qkv_box + step * S.d + own_slice(S), tl.sum(terms, axis=0), tag)

    for first in tl.static_range(0, S.n_heads * S.n_spans, S.blocks * S.spans_each):
        item = first + tl.program_id(0) * S.spans_each
        attend_head(item, cache, position, angles, gains + 2 * S.d, qkv_box, span_box, tag, S)
    queue = top_up(queue, USUAL, LOAD, S)

    spans = receive_spans(span_box, tag, S)
    queue = top_up(queue, MANY, LOAD, S)
    heads = merge_spans(spans, S)
    send(heads_box + head_slice(S), heads, tag)
    tl.store(heads_answer + head_slice(S), heads)
    residual, queue = add_product(residual, queue, heads_box, tag, S.out_steps, MANY - 1, LOAD, PRODUCTS, S)

    x = exchange_normalised(residual, middle_box, gains + S.d, tag, S)
    for step in tl.static_range(2 * S.down_steps):
        terms, queue = multiply_next(queue, x, FEW, LOAD, PRODUCTS, S)
        send(ff_box + own_pairs(step, S), swiglu(tl.sum(terms, axis=0)), tag)
    return add_product(residual, queue, ff_box, tag, S.down_steps, USUAL, LOAD, PRODUCTS, S)
