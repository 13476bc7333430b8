"""One token through a Llama-style layer, with the weights from a `ring`, in either format of `ring_product`.

Each block owns a slice of the residual stream, two numbers to a thread, and the same share of every matrix's rows. A
layer is six exchanges through mailboxes: the residual, q, k and v, the spans' attention, the heads, the residual again,
and the activations. The loader fills the ring through all of them.

All blocks are resident and go through the same exchanges in the same order, sending before they receive, so none can
wait for ever. Between two writes to one mailbox lies an exchange of the residual, which needs all the blocks.

A bundle of queries is a few heads that share their keys, and has its own copy of them. A row of the cache is written
by the lanes that will read it, so later tokens of the same launch need no barrier.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

from typing import Any, NamedTuple

import torch
import warp
from ring import TEAM, THREADS, scratch, size_ring, sync_team
from ring_product import (
    BF16_SEGMENT,
    BF16_TILE_BYTES,
    gates_beside_ups,
    multiply,
    norm_factor,
    pairs_each,
    product_of,
    product_scratch,
    receive_for_norm,
    receive_operands,
    swiglu,
)
from team_attention import (
    angle_pairs,
    attend_rows,
    attention_scratch,
    cache_rows,
    first_row,
    head_words,
    load_rows,
    merge_spans,
    nothing_seen,
    own_words,
    prefetch_rows,
    qkv_in_rope_order,
    rope_order,
    send_span,
    size_attention,
    span_words,
    turn,
)
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from warp_mailboxes import receive, send
from weight_stream import block_count

MATRICES = ("qkv", "out", "gate_up", "down")
MOST_QUERIES = 4  # so that each of them, the key and the value has a warp to receive it


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled. `plan` leaves the last two fields to the solution."""

    d: int
    d_ff: int
    head_dim: int
    n_heads: int
    n_kv_heads: int
    n_layers: int
    eps: float
    head_norms: bool  # whether each head of q and k is normalised
    blocks: int
    pairs: int  # of rows that a block has of `out` and `down`
    qkv_pairs: int
    ff_pairs: int
    bundles: int
    queries: int
    merged_pairs: int
    n_spans: int
    head_words: int
    cache_rows: int
    segment: int
    group: int
    sums_rows: int
    heads_at: int  # in the ring's scratch: an item's queries, key and value
    results_at: int  # and its warps' results
    tile_bytes: int
    buffers: int
    flight: int
    shared_kib: int
    stream_tiles: int = 0
    passes: int = 1


class Layers(NamedTuple):
    """What the layers keep beside their matrices, and then the mailboxes."""

    gains: Tensor  # (n_layers, 2 * d + 2 * head_dim)
    cache: Tensor  # (n_layers, bundles, cache_rows, words)
    angles: Tensor  # (cache_rows, head_dim / 2, cosine and sine)
    x: Tensor
    qkv: Tensor
    spans: Tensor
    heads: Tensor
    middle: Tensor
    ff: Tensor


def plan(
    cfg: dict[str, Any],
    weights: dict[str, Tensor],
    kv_cache: list,
    card: Any,
    segment: int = BF16_SEGMENT,
    group: int = 0,
    tile_bytes: int = BF16_TILE_BYTES,
) -> Shape:
    batch, n_kv_heads, rows, head_dim = kv_cache[0][0].shape
    d, n_heads, blocks = cfg["d"], cfg["n_heads"], block_count(cfg["d"], card.multi_processor_count)
    if batch != 1:
        raise ValueError("this solution decodes one sequence, so batch must be 1")
    if d > 2 * THREADS.value * blocks:
        raise ValueError(f"d must be at most {2 * THREADS.value * blocks} on this card, not {d}")
    heights = {"pairs": d, "qkv_pairs": (n_heads + 2 * n_kv_heads) * head_dim, "ff_pairs": 2 * cfg["d_ff"]}
    pairs = {name: pairs_each(height, blocks) for name, height in heights.items()}
    queries, sums_rows = min(MOST_QUERIES, n_heads // n_kv_heads), 2 * max(pairs.values())
    heads_at = product_scratch(sums_rows)
    results_at = heads_at + 4 * (queries + 2) * head_words(head_dim)
    return Shape(
        **{key: cfg[key] for key in ("d", "d_ff", "n_heads", "n_kv_heads", "n_layers", "eps")},
        head_norms="q_norm" in weights,
        blocks=blocks,
        **pairs,
        **size_attention(n_heads // queries, queries, head_dim, blocks),
        cache_rows=rows,
        segment=segment,
        group=group,
        sums_rows=sums_rows,
        heads_at=heads_at,
        results_at=results_at,
        **size_ring(tile_bytes, results_at + attention_scratch(queries, head_dim), card),
    )


def layer_matrices(weights: dict[str, Tensor], layer: int, shape: Shape, suffix: str = "") -> list[Tensor]:
    """A layer's MATRICES, with rows that are combined afterwards as neighbours: a RoPE pair, or gate and up."""
    qkv, out, gate_up, down = (weights[name + suffix][layer] for name in MATRICES)
    return [qkv_in_rope_order(qkv, shape.n_kv_heads, shape.head_dim), out, gates_beside_ups(gate_up), down]


def make_layers(weights: dict[str, Tensor], kv_cache: list, rope_base: float, shape: Shape) -> Layers:
    norms = [weights["attention_norm"], weights["mlp_norm"]]
    unused = norms[0].new_ones(shape.n_layers, shape.head_dim)
    norms += [rope_order(weights.get(name, unused)) for name in ("q_norm", "k_norm")]
    cache = torch.cat([cache_rows(keys, values) for keys, values in kv_cache])
    boxes = (
        shape.d,
        2 * shape.blocks * shape.qkv_pairs,
        span_words(shape),
        shape.n_heads * shape.head_dim,
        shape.d,
        shape.blocks * shape.ff_pairs,
    )
    return Layers(
        torch.cat(norms, dim=1).float(),
        cache.repeat_interleave(shape.n_heads // shape.n_kv_heads // shape.queries, dim=1),
        angle_pairs(shape.head_dim, rope_base, shape.cache_rows).to(cache.device),
        *(cache.new_zeros(words) for words in boxes),
    )


@gluon.jit
def own_place(S: gl.constexpr) -> gl.tuple:
    """Where this thread's two numbers lie in the residual stream, and whether it has any."""
    return 2 * (gl.program_id(0) * S.pairs + warp.thread()), warp.thread() < S.pairs


@gluon.jit
def exchange_for_norm(
    residual: gl.tuple,
    box: gl.tensor,
    gains: gl.tensor,
    tag: gl.tensor,
    PREPARE: gl.constexpr,
    S: gl.constexpr,
) -> gl.tuple:
    place, is_mine = own_place(S)
    send(box + place, residual, tag, is_mine)
    return receive_for_norm(box, gains, tag, PREPARE, S)


@gluon.jit
def _gains_of(L: gl.tuple, layer: gl.tensor, S: gl.constexpr) -> gl.tensor:
    return L.gains + layer * (2 * (S.d + S.head_dim))


@gluon.jit
def _cache_of(L: gl.tuple, layer: gl.tensor, item: gl.tensor, S: gl.constexpr) -> gl.tensor:
    bundle = layer * S.bundles + item // S.n_spans
    return L.cache + bundle.to(gl.int64) * (S.cache_rows * 2 * S.head_words)


@gluon.jit
def prefetch_layer(L: gl.tuple, layer: gl.tensor, position: gl.tensor, S: gl.constexpr) -> None:
    """Bring into L2 what a layer reads that doesn't come through the ring."""
    word = 16 * (warp.thread() * S.blocks + gl.program_id(0))
    warp.touch(_gains_of(L, layer, S) + word, word < 2 * (S.d + S.head_dim))
    for item in range(gl.program_id(0), S.bundles * S.n_spans, S.blocks):
        prefetch_rows(_cache_of(L, layer, item, S), item % S.n_spans, position, S)


@gluon.jit
def receive_heads(
    L: gl.tuple, layer: gl.tensor, position: gl.tensor, item: gl.tensor, tag: gl.tensor, S: gl.constexpr
) -> None:
    """Put an item's queries, key and value in shared memory, each by one warp, after their norms and RoPE."""
    member, head = warp.number(), item // S.n_spans * S.queries
    if member < S.queries + 2:
        is_query, is_value = member < S.queries, member > S.queries
        kv_head = S.n_heads + head // (S.n_heads // S.n_kv_heads) + (member - S.queries) * S.n_kv_heads
        head_gains = _gains_of(L, layer, S) + 2 * S.d + gl.where(is_query, 0, S.head_dim)
        places, angles, gains = (), (), ()
        for first in gl.static_range(0, S.head_dim, 128):
            places += (first + 4 * warp.lane(),)
            inside = gl.minimum(first + 4 * warp.lane(), S.head_dim - 4)
            angles += (warp.load_constant_floats(L.angles + position * S.head_dim + inside),)
            if S.head_norms:
                gains += (warp.load_constant_floats(head_gains + inside),)
        box = L.qkv + gl.where(is_query, head + member, kv_head) * S.head_dim
        numbers = receive(box, places, S.head_dim, tag)
        normed = _normalise_head(numbers, gains, S) if S.head_norms else numbers
        for p in gl.static_range(len(places)):
            plain = numbers[p]
            turned = turn(normed[p][0], normed[p][1], angles[p][0], angles[p][1])
            turned_too = turn(normed[p][2], normed[p][3], angles[p][2], angles[p][3])
            words = (
                gl.where(is_value, warp.to_word(plain[0], plain[1]), turned),
                gl.where(is_value, warp.to_word(plain[2], plain[3]), turned_too),
            )
            target = scratch(S) + S.heads_at + 4 * member * S.head_words + 2 * places[p]
            warp.write_pair(target, words, places[p] < 2 * S.head_words)
    sync_team()


@gluon.jit
def _normalise_head(numbers: gl.tuple, gains: gl.tuple, S: gl.constexpr) -> gl.tuple:
    squares, normed = 0.0, ()
    for k in gl.static_range(4 * len(numbers)):
        squares += numbers[k // 4][k % 4] * numbers[k // 4][k % 4]
    factor = gl.rsqrt(warp.sum_over(squares, 32) * (1.0 / S.head_dim) + S.eps)
    for p in gl.static_range(len(numbers)):
        four = ()
        for k in gl.static_range(4):
            four += (numbers[p][k] * gains[p][k] * factor,)
        normed += (four,)
    return normed


@gluon.jit
def _received(head: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """This lane's first piece of what `receive_heads` has left. Its others follow 64 bytes apart."""
    return scratch(S) + S.heads_at + 4 * head * S.head_words + 16 * (warp.lane() & 3)


@gluon.jit
def read_queries(S: gl.constexpr) -> gl.tuple:
    pieces = ()
    for p in gl.static_range(S.head_words // 16):
        pieces += (warp.read_piece(_received(warp.lane() >> 2 & S.queries - 1, S) + 64 * p),)
    return pieces


@gluon.jit
def add_new_row(
    rows: gl.tuple, cache: gl.tensor, first: gl.tensor, position: gl.tensor, S: gl.constexpr
) -> gl.tuple:
    """Put the token's own key and value among eight rows, and in the cache."""
    is_new, joined = first + (warp.lane() >> 2) == position, ()
    for p in gl.static_range(len(rows)):
        joined += (warp.reread_piece(rows[p], _received(S.queries, S) + 64 * p, is_new),)
    for p in gl.static_range(len(rows)):
        warp.store_piece(own_words(cache, first, S) + 16 * p, joined[p], is_new)
    return joined


@gluon.jit
def attend_item(
    L: gl.tuple, layer: gl.tensor, position: gl.tensor, item: gl.tensor, tag: gl.tensor, S: gl.constexpr
) -> None:
    STRIDE: gl.constexpr = 8 * TEAM * S.n_spans
    cache, start = _cache_of(L, layer, item, S), first_row(item % S.n_spans, S)
    rows, seen = load_rows(cache, start, position, S), nothing_seen()
    receive_heads(L, layer, position, item, tag, S)
    for first in range(start, position + 1, STRIDE):
        if first + 8 > position:
            rows = add_new_row(rows, cache, first, position, S)
        even = first + 2 * (warp.lane() & 3)
        seen = attend_rows(seen, read_queries(S), rows, (even <= position, even < position), S)
        if first + STRIDE <= position:
            rows = load_rows(cache, first + STRIDE, position, S)
    send_span(L.spans, item, seen, tag, S)


@gluon.jit
def send_heads(L: gl.tuple, answer: gl.tensor, tag: gl.tensor, S: gl.constexpr) -> None:
    """Merge the spans for this block's slice of the heads' outputs. Send that, and store it in `answer`."""
    for base in range(32 * warp.number(), S.merged_pairs * S.n_spans, THREADS):
        two, pair, is_sender = merge_spans(L.spans, base, tag, S)
        send(L.heads + 2 * pair, two, tag, is_sender)
        warp.store(answer + 2 * pair, two[0], is_sender)
        warp.store(answer + 2 * pair + 1, two[1], is_sender)


@gluon.jit
def add_product(
    residual: gl.tuple, tile: gl.tensor, x: gl.tuple, TIMES: gl.constexpr, S: gl.constexpr
) -> gl.tuple:
    tile = multiply(tile, x, S.pairs, 1, TIMES, S)
    if 32 * warp.number() < S.pairs:
        update = product_of(warp.thread(), 1, S)
        residual = residual[0] + update[0], residual[1] + update[1]
    return residual, tile


@gluon.jit
def run_layer(
    residual: gl.tuple,
    tile: gl.tensor,
    L: gl.tuple,
    layer: gl.tensor,
    position: gl.tensor,
    heads_answer: gl.tensor,
    tag: gl.tensor,
    PREPARE: gl.constexpr,
    TIMES: gl.constexpr,
    S: gl.constexpr,
) -> gl.tuple:
    """This thread's numbers of the residual after one more layer, and the next tile. `tag` flips with each layer."""
    block, gains = gl.program_id(0), _gains_of(L, layer, S)
    x = exchange_for_norm(residual, L.x, gains, tag, PREPARE, S)
    tile = multiply(tile, x, S.qkv_pairs, 0, TIMES, S)
    for base in range(32 * warp.number(), S.qkv_pairs, THREADS):
        pair, factor = base + warp.lane(), norm_factor(S)
        a, b = product_of(pair, 0, S)
        send(L.qkv + 2 * (block * S.qkv_pairs + pair), (a * factor, b * factor), tag, pair < S.qkv_pairs)

    for item in range(block, S.bundles * S.n_spans, S.blocks):
        attend_item(L, layer, position, item, tag, S)
    send_heads(L, heads_answer, tag, S)
    x = receive_operands(L.heads, tag, S.n_heads * S.head_dim, PREPARE, S)
    residual, tile = add_product(residual, tile, x, TIMES, S)

    x = exchange_for_norm(residual, L.middle, gains + S.d, tag, PREPARE, S)
    if layer + 1 < S.n_layers:
        prefetch_layer(L, layer + 1, position, S)
    tile = multiply(tile, x, S.ff_pairs, 0, TIMES, S)
    for base in range(32 * warp.number(), S.ff_pairs, THREADS):
        pair = base + warp.lane()
        activation = swiglu(product_of(pair, 0, S), norm_factor(S))
        send(L.ff + block * S.ff_pairs + pair, (activation,), tag, pair < S.ff_pairs)
    return add_product(residual, tile, receive_operands(L.ff, tag, S.d_ff, PREPARE, S), TIMES, S)
