"""The sizes and the packed weights of `routed`."""

import math
from typing import Any, NamedTuple

import torch
import triton
from ring import THREADS, size_ring
from ring_product import (
    BF16_SEGMENT,
    BF16_TILE_BYTES,
    BF16_WIDTH,
    pack_bf16,
    pairs_each,
    product_scratch,
)
from torch import Tensor
from torch.nn.functional import pad
from weight_stream import block_count

WARP_COLUMNS = 128  # of a tile


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled."""

    d: int
    d_ff: int  # padded to whole WARP_COLUMNS
    n_experts: int
    top_k: int
    n_layers: int
    eps: float
    n_tokens: int
    crew: int  # blocks
    routers: int  # blocks of a crew that have rows of the router
    router_pairs: int  # of rows, in each of those
    ff_pairs: int  # neurons that a block computes
    pairs: int  # in a block's slice of the residual
    strip_tiles: int  # of the router, and of gate and up
    part: int  # columns of `down` that one copy brings
    expert_mask: int
    box_words: int  # of a crew's three mailboxes
    segment: int
    sums_rows: int
    choices_at: int  # in the ring's scratch
    tile_bytes: int
    buffers: int
    flight: int
    shared_kib: int


class Weights(NamedTuple):
    """The matrices are by layer, expert and strip."""

    gains: Tensor
    router: Tensor
    gate_up: Tensor
    down: Tensor


def plan(cfg: dict[str, Any], card: Any) -> Shape:
    d, tokens, n_experts, top_k = cfg["d"], cfg["n_tokens"], cfg["n_experts"], cfg["top_k"]
    if tokens * triton.cdiv(d, 2 * THREADS.value) > card.multi_processor_count:
        raise ValueError(
            f"each token needs an SM for every {2 * THREADS.value} of d, and this card has too few"
        )
    crew, d_ff = (
        block_count(d, card.multi_processor_count // tokens),
        cfg["d_ff"] + -cfg["d_ff"] % WARP_COLUMNS,
    )
    heights = {"router_pairs": n_experts, "ff_pairs": 2 * top_k * d_ff, "pairs": d}
    pairs = {name: pairs_each(rows, crew) for name, rows in heights.items()}
    routers, sums_rows = triton.cdiv(n_experts, 2 * pairs["router_pairs"]), 2 * max(pairs.values())
    choices_at = product_scratch(sums_rows)
    return Shape(
        **{key: cfg[key] for key in ("d", "n_experts", "top_k", "n_layers", "eps")},
        d_ff=d_ff,
        n_tokens=tokens,
        crew=crew,
        routers=routers,
        **pairs,
        strip_tiles=triton.cdiv(d, BF16_WIDTH),
        part=math.gcd(d_ff, BF16_WIDTH),
        expert_mask=triton.next_power_of_2(n_experts) - 1,
        box_words=d + 2 * routers * pairs["router_pairs"] + crew * pairs["ff_pairs"],
        segment=BF16_SEGMENT,
        sums_rows=sums_rows,
        choices_at=choices_at,
        **size_ring(BF16_TILE_BYTES, choices_at + 8 * (top_k + 1), card),
    )


def pack_weights(weights: dict[str, Tensor], shape: Shape) -> Weights:
    extra = shape.d_ff - weights["down"].shape[-1]
    router = pad(weights["router"], (0, 0, 0, 2 * shape.routers * shape.router_pairs - shape.n_experts))
    # Each gate's row is followed by its up's.
    gate_ups = (
        pad(layer.unflatten(1, (2, -1)), (0, 0, 0, extra)).transpose(1, 2) for layer in weights["gate_up"]
    )
    downs = (pad(layer, (0, extra)) for layer in weights["down"])
    return Weights(
        weights["norm"].float(),
        pack_bf16(router.flatten(0, 1), 1),
        torch.cat([pack_bf16(layer.flatten(0, 2), 1) for layer in gate_ups]),
        torch.cat([pack_bf16(layer.flatten(0, 1), 1, WARP_COLUMNS) for layer in downs]),
    )
