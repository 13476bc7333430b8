"""The whole decoder in one launch: the weights stream past, and the vectors chase them.

Each block owns a slice of the residual stream and the same share of every matrix's rows. A layer is six
exchanges through mailboxes. A block holds two tiles of weights in registers: it multiplies one while the next
is on its way, so memory stays busy through the arithmetic and the following wait. A poll queues behind the
block's own loads, which is why the next tile is asked for just after a wait and not just before it.

All blocks are resident and go through the same exchanges in the same order, sending before they receive, so
none can wait for ever. Every layer reuses the mailboxes: between two writes to one lies an exchange that
needs all the blocks, so all of them have read the first write by then.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from attention import (
    attend_span,
    load_angles,
    load_span,
    merge_spans,
    pack_cache,
    receive_qkv,
    receive_spans,
    rope_pairs,
    send_qkv,
)
from gated_mlp import add_down, gate_and_up, mlp_pairs
from launcher import Launch, as_constants, prepare_launch, sm_count
from mailboxes import receive_vector, send
from norm import normalise
from rope import rope_table
from torch import Tensor
from weight_stream import (
    block_count,
    load_tile,
    multiply,
    neighbouring_rows,
    own_pairs,
    own_slice,
    pack_stream,
)

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

WARPS = 8
SPAN_ELEMENTS = 16384  # of keys, and as many of values: what a block's registers hold
# The kernel uses all 255 registers, so what the compiler moves out of the loop over layers decides whether it
# spills. It was tuned on Triton 3.6 with that turned off, but Triton 3.7 spills unless it is on.
NO_HOISTING = tl.constexpr(triton.__version__.startswith("3.6."))


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled."""

    d: int
    head_dim: int
    n_heads: int
    n_kv_heads: int
    n_layers: int
    eps: float
    blocks: int
    threads: int
    pairs: int  # of rows in a tile
    qkv_steps: int
    down_steps: int  # gate and up take twice as many
    span: int  # cache rows that one block attends to
    n_spans: int


@triton.jit
def project_and_attend(
    tile: tl.tensor,
    stream: tl.tensor,
    cache: tl.tensor,
    position: tl.tensor,
    rope: tl.tensor,
    x_box: tl.tensor,
    qkv_box: tl.tensor,
    span_box: tl.tensor,
    tag: tl.tensor,
    S: tl.constexpr,
) -> tl.tensor:
    """Project q, k and v, starting with `tile`, and attend. Returns the tile of `out`, still on its way."""
    ITEMS: tl.constexpr = S.n_heads * S.n_spans
    x = receive_vector(x_box, tag, S)
    for step in tl.static_range(S.qkv_steps - 1):
        upcoming = load_tile(stream, step + 1, S)
        if step == 0:
            x = normalise(x, S)
        send_qkv(qkv_box, multiply(tile, x), step, rope, tag, S)
        tile = upcoming
    item = tl.program_id(0) % ITEMS
    keys, values = load_span(cache, item, position, S)
    send_qkv(qkv_box, multiply(tile, x), S.qkv_steps - 1, rope, tag, S)

    q, k, v = receive_qkv(qkv_box, item, tag, S)
    tile = load_tile(stream, S.qkv_steps, S)
    attend_span(cache, item, position, keys, values, q, k, v, span_box, tag, S)
    if S.blocks < ITEMS:
        for other in range(item + S.blocks, ITEMS, S.blocks):
            keys, values = load_span(cache, other, position, S)
            q, k, v = receive_qkv(qkv_box, other, tag, S)
            attend_span(cache, other, position, keys, values, q, k, v, span_box, tag, S)
    return tile


@triton.jit(do_not_specialize=["position", "first_tag"])
def decode_kernel(
    x: tl.tensor,
    position: tl.tensor,
    first_tag: tl.tensor,
    stream: tl.tensor,
    cache: tl.tensor,
    angles: tl.tensor,
    boxes: tl.tensor,
    answer: tl.tensor,
    S: tl.constexpr,
) -> None:
    STEP: tl.constexpr = S.d * S.d // 2  # words
    x_box, heads_box, middle_box, qkv_box = boxes, boxes + S.d, boxes + 2 * S.d, boxes + 3 * S.d
    ff_box = qkv_box + S.qkv_steps * S.d
    span_box = ff_box + S.down_steps * S.d

    own = own_slice(S)
    residual = tl.load(x + own)
    rope = load_angles(angles + position * S.head_dim, own_pairs(0, S) % (S.head_dim // 2), S)
    tile = load_tile(stream, 0, S)

    for layer in tl.range(S.n_layers, disable_licm=NO_HOISTING):
        tag = (first_tag + layer) & 1
        send(x_box + own, residual, tag)
        tile = project_and_attend(tile, stream, cache, position, rope, x_box, qkv_box, span_box, tag, S)
        stream += (S.qkv_steps + 1) * STEP
        cache += S.n_kv_heads * S.n_spans * S.span * S.head_dim

        spans = receive_spans(span_box, tag, S)
        upcoming = load_tile(stream, 0, S)
        heads = merge_spans(spans, S)
        send(heads_box + own, heads, tag)
        tl.store(answer + (1 + layer) * S.d + own, heads)
        residual += multiply(tile, receive_vector(heads_box, tag, S))
        send(middle_box + own, residual, tag)

        tile = gate_and_up(upcoming, stream, middle_box, ff_box, tag, S)
        stream += 2 * S.down_steps * STEP
        residual, tile = add_down(residual, tile, stream, ff_box, tag, layer, S)
        stream += S.down_steps * STEP
    tl.store(answer + own, residual)


@dataclass
class Decoder:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, Tensor]
    n_layers: int
    tag: int = 1  # of the next layer to run; the mailboxes start as zeros


def plan(cfg: dict[str, Any], max_seq_len: int, multiprocessors: int) -> Shape:
    d, head_dim = cfg["d"], cfg["d"] // cfg["n_heads"]
    # With fewer than 128 SMs, the full size's tiles outgrow the registers: they spill, which is right but slow.
    blocks = block_count(d, multiprocessors)
    qkv_steps = 1 + triton.cdiv(2 * cfg["n_kv_heads"], cfg["n_heads"])
    down_steps = triton.cdiv(cfg["d_ff"], d)
    rows = triton.next_power_of_2(max_seq_len)
    span = min(rows, SPAN_ELEMENTS // head_dim)
    return Shape(
        **{key: cfg[key] for key in ("d", "n_heads", "n_kv_heads", "n_layers", "eps")},
        head_dim=head_dim,
        blocks=blocks,
        threads=32 * WARPS,
        pairs=d // 2 // blocks,
        qkv_steps=qkv_steps,
        down_steps=down_steps,
        span=span,
        n_spans=rows // span,
    )


def pack_layer(weights: dict[str, Tensor], layer: int, shape: Shape) -> Tensor:
    w = {name: weight[layer] for name, weight in weights.items()}
    matrices = [
        rope_pairs(w["qkv"] * w["attention_norm"], shape.head_dim),
        neighbouring_rows(w["out"]),
        *mlp_pairs(w["mlp_norm"], w["gate_up"], w["down"]),
    ]
    return pack_stream(matrices, shape.d, shape.blocks)


def build_decoder(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Decoder:
    if len(kv_cache[0][0]) != 1:
        raise ValueError("this solution decodes one sequence, so batch must be 1")
    device = weights["qkv"].device
    shape = plan(cfg, max_seq_len, sm_count(weights["qkv"]))
    # Each mailbox is a multiple of d: a step of down takes d activations, and the spans send two numbers a place.
    box_words = (3 + shape.qkv_steps + shape.down_steps + 2 * shape.n_spans) * shape.d
    answer = torch.empty(1 + shape.n_layers, 1, shape.d, device=device)
    state = (
        torch.stack([pack_layer(weights, layer, shape) for layer in range(shape.n_layers)]),
        pack_cache(kv_cache, shape.n_spans, shape.span),
        rope_table(shape.head_dim, cfg["rope_base"], max_seq_len).to(device),
        torch.zeros(box_words, dtype=torch.int32, device=device),
        answer,
        as_constants(shape),
    )
    launch = prepare_launch(decode_kernel, shape.blocks, num_warps=WARPS, launch_cooperative_grid=True)
    return Decoder(launch, state, (answer[0], answer[1:].unflatten(2, (shape.n_heads, -1))), shape.n_layers)


def decode(decoder: Decoder, x: Tensor, position: int) -> tuple[Tensor, Tensor]:
    decoder.launch(x, position, decoder.tag, *decoder.state)
    decoder.tag = (decoder.tag + decoder.n_layers) & 1
    return decoder.answer
