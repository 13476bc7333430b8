"""The sizes and the buffers of `branching`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import triton
from ring import TEAM, size_ring
from ring_product import BF16_TILE_BYTES, BF16_WIDTH, gates_beside_ups, pack_bf16, pairs_each, product_scratch
from team_attention import (
    angle_pairs,
    attention_scratch,
    cache_rows,
    qkv_in_rope_order,
    size_attention,
    span_words,
)
from torch import Tensor
from torch.nn.functional import pad
from weight_stream import block_count


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled."""

    d: int
    n_heads: int
    n_kv_heads: int
    n_layers: int
    n_nodes: int
    vocab: int
    prompt_len: int
    eps: float
    tokens: int  # the nodes, padded
    width: int  # d, padded to whole tiles
    blocks: int
    strips: int  # that a block has of `out`, and of each `width` columns of `down`
    qkv_strips: int
    ff_strips: int
    vocab_strips: int
    down_steps: int
    cache_rows: int
    head_dim: int
    head_words: int
    bundles: int
    queries: int
    n_spans: int
    merged_pairs: int
    sums_rows: int
    squares_at: int  # in the ring's scratch: each warp's part of each node's sum of squares
    residual_at: int  # this block's slice, by strip and thread
    predicted_at: int
    results_at: int
    tile_bytes: int
    buffers: int
    flight: int
    shared_kib: int
    stream_tiles: int = 0
    passes: int = 1


class Buffers(NamedTuple):
    """What lasts from call to call, then two mailboxes, and then what passes between the stages."""

    stream: Tensor
    embedding: Tensor
    logit_bias: Tensor
    angles: Tensor
    cache: Tensor
    length: Tensor
    counter: Tensor
    best_box: Tensor
    spans: Tensor
    q: Tensor
    x: Tensor
    heads: Tensor
    activations: Tensor


def plan(cfg: dict[str, Any], card: Any) -> Shape:
    d, n_heads, n_nodes, head_dim = cfg["d"], cfg["n_heads"], cfg["n_nodes"], cfg["d"] // cfg["n_heads"]
    blocks, padded, width = (
        block_count(d, card.multi_processor_count),
        triton.next_power_of_2(n_nodes),
        max(d, BF16_WIDTH),
    )
    heights = {
        "strips": d,
        "qkv_strips": d + 2 * cfg["n_kv_heads"] * head_dim,
        "ff_strips": 2 * cfg["d_ff"],
        "vocab_strips": cfg["vocab"],
    }
    strips, tokens = {name: pairs_each(rows, blocks) // 4 for name, rows in heights.items()}, max(16, padded)
    squares_at = product_scratch(8 * tokens)
    residual_at = squares_at + 4 * tokens * TEAM.value
    predicted_at = residual_at + 32 * tokens * strips["strips"]
    results_at = predicted_at + 4 * 32
    return Shape(
        **{
            key: cfg[key]
            for key in ("d", "n_heads", "n_kv_heads", "n_layers", "n_nodes", "vocab", "prompt_len", "eps")
        },
        tokens=tokens,
        width=width,
        blocks=blocks,
        **strips,
        down_steps=triton.cdiv(cfg["d_ff"], width),
        cache_rows=cfg["prompt_len"] + cfg["calls_per_reply"] * n_nodes,
        **size_attention(n_heads * triton.cdiv(padded, 8), 8, head_dim, blocks),
        sums_rows=8 * tokens,
        squares_at=squares_at,
        residual_at=residual_at,
        predicted_at=predicted_at,
        results_at=results_at,
        **size_ring(BF16_TILE_BYTES, results_at + attention_scratch(8, head_dim), card),
    )


def matrices(weights: dict[str, Tensor], shape: Shape) -> Iterator[Tensor]:
    """In the order of the stream. Each norm's gain is folded into the matrix after it."""
    for layer in range(shape.n_layers):
        qkv, down = weights["qkv"][layer] * weights["attention_norm"][layer], weights["down"][layer]
        yield qkv_in_rope_order(qkv, shape.n_kv_heads, shape.head_dim)
        yield weights["out"][layer]
        yield gates_beside_ups(weights["gate_up"][layer] * weights["mlp_norm"][layer])
        yield from pad(down, (0, -down.shape[1] % shape.width)).split(shape.width, dim=1)
    yield weights["embedding"] * weights["final_norm"]


def make_buffers(weights: dict[str, Tensor], rope_base: float, shape: Shape) -> Buffers:
    prompt, batch = (
        cache_rows(weights["prompt_keys"], weights["prompt_values"]),
        shape.tokens * shape.width // 2,
    )
    return Buffers(
        stream=torch.cat([pack_bf16(matrix, shape.blocks) for matrix in matrices(weights, shape)]),
        embedding=weights["embedding"],
        logit_bias=weights["logit_bias"],
        angles=angle_pairs(shape.head_dim, rope_base, shape.cache_rows).to(prompt.device),
        cache=pad(prompt, (0, 0, 0, shape.cache_rows - shape.prompt_len)),
        length=prompt.new_zeros(1),
        counter=prompt.new_zeros(1),
        best_box=prompt.new_zeros(shape.tokens * shape.blocks * 4),
        spans=prompt.new_zeros(span_words(shape)),
        q=prompt.new_zeros(shape.n_heads * shape.tokens * shape.head_words),
        x=prompt.new_zeros(batch),
        heads=prompt.new_zeros(batch),
        activations=prompt.new_zeros(shape.down_steps * batch),
    )
