"""All the layers in one launch: the weights stream past every block, and each head's state visits one.

Each block owns a slice of the residual stream and the same share of every matrix's rows, which come through a `ring`.
One block has the whole of a head, so its convolution, delta rule and norm need no exchange. A layer has three: the
residual, the projections, and the heads' outputs.

All blocks are resident, and each sends before it receives, so none can wait for ever. Only the exchange of the residual
is sure to need all the blocks. So one of those lies between any two writes to a mailbox: the residual's has two copies.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import warp
from delta_head import (
    apply_delta_rule,
    convolve,
    decay_and_beta,
    find_item,
    head_scratch,
    input_factor,
    measure_input,
    pack_heads,
    prefetch_item,
)
from launcher import Launch, as_constants
from ring import (
    TEAM,
    THREADS,
    card_of,
    load_stream,
    open_ring,
    prepare_ring_launch,
    release_tile,
    size_ring,
    sync_team,
    wait_for_tile,
)
from ring_product import (
    BF16_SEGMENT,
    BF16_TILE_BYTES,
    bf16_operand,
    bf16_times,
    pack_bf16,
    pairs_each,
    product_of,
    product_scratch,
    receive_operands,
    sums_of,
)
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from warp_mailboxes import send
from weight_stream import block_count

DEVICES = ("cuda", "emulator")
PREFERENCE = 1


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled."""

    d: int
    n_layers: int
    n_heads: int
    n_key_heads: int
    head_dim: int
    n_taps: int
    eps: float
    batch: int
    blocks: int
    pairs: int  # of rows that a block has of `out`
    qkvz_pairs: int
    row_lanes: int
    segment: int
    sums_rows: int
    head_at: int  # in the ring's scratch
    tile_bytes: int
    buffers: int
    flight: int
    shared_kib: int
    stream_tiles: int = 0
    passes: int = 1


@gluon.jit
def multiply_each(
    tile: gl.tensor,
    box: gl.tensor,
    tag: gl.tensor,
    COLUMNS: gl.constexpr,
    PAIRS: gl.constexpr,
    side: gl.constexpr,
    S: gl.constexpr,
) -> gl.tensor:
    """`ring_product.multiply` for each sequence's vector in `box`. Its sums are from the pair `sequence * PAIRS` on."""
    lane, vectors = warp.lane(), ()
    for sequence in gl.static_range(S.batch):
        vectors += (receive_operands(box + sequence * COLUMNS, tag, COLUMNS, bf16_operand, S),)
    for strip in range(PAIRS // 4):
        totals = (gl.to_tensor(0.0),) * S.batch
        for k in gl.static_range((COLUMNS + 1023) // 1024):
            address, added = wait_for_tile(tile, S), ()
            for sequence in gl.static_range(S.batch):
                added += (totals[sequence] + bf16_times(address, vectors[sequence][k], S),)
            release_tile(tile, S)
            totals, tile = added, tile + 1
        row = sums_of(side, warp.thread() >> 5, S) + 32 * strip + (lane & -4)
        for sequence in gl.static_range(S.batch):
            warp.write(row + 8 * PAIRS * sequence, warp.sum_over(totals[sequence], 4), (lane & 3) == 0)
    sync_team()
    return tile


@gluon.jit
def update_heads(
    H: gl.tuple,
    layer: gl.tensor,
    newest: gl.tensor,
    boxes: gl.tuple,
    tags: gl.tuple,
    answer: gl.tensor,
    S: gl.constexpr,
) -> None:
    """`newest` is the window's row for this token."""
    x_box, qkvz_box, gated_box = boxes
    x_tag, tag = tags
    for item in range(gl.program_id(0), S.batch * S.n_heads, S.blocks):
        parts, sequence = find_item(H, layer, item, S), item // S.n_heads
        measure_input(parts[1], x_box + sequence * S.d, x_tag, S)
        factor = input_factor(S)
        gates = decay_and_beta(parts[2], factor, S)
        convolve(
            parts,
            item % S.n_heads,
            newest,
            factor,
            qkvz_box + sequence * (2 * S.blocks * S.qkvz_pairs),
            tag,
            S,
        )
        apply_delta_rule(parts[4], gates, gated_box + item * S.head_dim, answer + item * S.head_dim, tag, S)


@gluon.jit(do_not_specialize=["calls"])
def deltanet_kernel(
    x: gl.tensor,
    calls: gl.tensor,
    stream: gl.tensor,
    H: gl.tuple,
    boxes: gl.tuple,
    answer: gl.tuple,
    S: gl.constexpr,
) -> None:
    OUTPUTS: gl.constexpr = S.n_heads * S.head_dim
    x_boxes, qkvz_box, gated_box = boxes
    hidden, heads = answer
    role, block, thread = open_ring(S), gl.program_id(0), warp.thread()
    if role == TEAM:
        load_stream(stream, S)
    elif role < TEAM:
        own, is_mine = (
            thread // S.pairs * S.d + 2 * (block * S.pairs + thread % S.pairs),
            thread < S.batch * S.pairs,
        )
        residual, tile = (gl.load(x + own, is_mine, 0.0), gl.load(x + own + 1, is_mine, 0.0)), 0
        for layer in range(S.n_layers):
            turn = calls * S.n_layers + layer
            x_box, x_tag, tag = x_boxes + (turn & 1) * (S.batch * S.d), ~turn >> 1 & 1, ~turn & 1
            send(x_box + own, residual, x_tag, is_mine)
            for item in range(block, S.batch * S.n_heads, S.blocks):
                prefetch_item(find_item(H, layer, item, S), S)
            tile = multiply_each(tile, x_box, x_tag, S.d, S.qkvz_pairs, 0, S)
            for base in range(32 * role, S.batch * S.qkvz_pairs, THREADS):
                pair = base + warp.lane()
                place = 2 * ((pair // S.qkvz_pairs * S.blocks + block) * S.qkvz_pairs + pair % S.qkvz_pairs)
                send(qkvz_box + place, product_of(pair, 0, S), tag, pair < S.batch * S.qkvz_pairs)

            outputs = heads + layer * (S.batch * OUTPUTS)
            update_heads(H, layer, calls % S.n_taps, (x_box, qkvz_box, gated_box), (x_tag, tag), outputs, S)
            tile = multiply_each(tile, gated_box, tag, OUTPUTS, S.pairs, 1, S)
            if 32 * role < S.batch * S.pairs:
                update = product_of(thread, 1, S)
                residual = residual[0] + update[0], residual[1] + update[1]
        warp.store(hidden + own, residual[0], is_mine)
        warp.store(hidden + own + 1, residual[1], is_mine)


def plan(cfg: dict[str, Any], batch: int, card: Any) -> Shape:
    d, head_dim, blocks = cfg["d"], cfg["head_dim"], block_count(cfg["d"], card.multi_processor_count)
    if head_dim > 128 or batch * d > 2 * THREADS.value * blocks:
        raise ValueError(f"head_dim must be at most 128, and batch * d at most {2 * THREADS.value * blocks}")
    pairs = pairs_each(d, blocks)
    qkvz_pairs = pairs_each(2 * (cfg["n_key_heads"] + cfg["n_heads"]) * head_dim, blocks)
    sums_rows = 2 * batch * max(pairs, qkvz_pairs)
    return Shape(
        **{key: cfg[key] for key in ("d", "n_layers", "n_heads", "n_key_heads", "head_dim", "n_taps", "eps")},
        batch=batch,
        blocks=blocks,
        pairs=pairs,
        qkvz_pairs=qkvz_pairs,
        row_lanes=min(32, head_dim, 4 * THREADS.value // head_dim),
        segment=BF16_SEGMENT,
        sums_rows=sums_rows,
        head_at=product_scratch(sums_rows),
        **size_ring(BF16_TILE_BYTES, product_scratch(sums_rows) + head_scratch(head_dim), card),
    )


def pack_layer(weights: dict[str, Tensor], layer: int, shape: Shape) -> Tensor:
    """Each norm's gain is folded into the matrix after it."""
    qkvz = weights["qkvz"][layer] * weights["norm"][layer]
    out = weights["out"][layer] * weights["head_norm"][layer].repeat(shape.n_heads)
    return torch.cat([pack_bf16(qkvz, shape.blocks), pack_bf16(out, shape.blocks)])


@dataclass
class DeltaNet:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, Tensor]
    n_taps: int
    calls: int = 0  # modulo 4 * n_taps, which is enough for the windows and the tags


def build_deltanet(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> DeltaNet:
    shape, device = plan(cfg, len(kv_cache[0][0]), card_of(weights["out"])), weights["out"].device
    stream = torch.cat([pack_layer(weights, layer, shape) for layer in range(shape.n_layers)])
    answer = (
        torch.empty(shape.batch, shape.d, device=device),
        torch.empty(shape.n_layers, shape.batch, shape.n_heads, shape.head_dim, device=device),
    )
    sizes = 2 * shape.d, 2 * shape.blocks * shape.qkvz_pairs, shape.n_heads * shape.head_dim
    state = (
        stream,
        pack_heads(weights, kv_cache, shape.row_lanes),
        tuple(stream.new_zeros(shape.batch * size) for size in sizes),
        answer,
        as_constants(shape._replace(stream_tiles=len(stream))),
    )
    return DeltaNet(prepare_ring_launch(deltanet_kernel, shape.blocks), state, answer, shape.n_taps)


def decode(net: DeltaNet, x: Tensor) -> tuple[Tensor, Tensor]:
    net.launch(x, net.calls, *net.state)
    net.calls = (net.calls + 1) % (4 * net.n_taps)
    return net.answer
