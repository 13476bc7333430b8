"""The sizes and the buffers of `branching`."""

from typing import Any, NamedTuple

import torch
import triton
from attention import rope_pairs
from gated_mlp import mlp_pairs
from rope import rope_table
from torch import Tensor
from torch.nn.functional import pad
from weight_stream import block_count, neighbouring_rows, pack_stream

WARPS = 8
DEPTH = 32  # columns that a warp multiplies at a time
CHUNK_ELEMENTS = 8192  # of keys, and as many of values
LEAST_DOT = 16  # the rows and the depth of the tensor cores' smallest product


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
    head_dim: int
    tokens: int  # the nodes, padded
    blocks: int
    threads: int
    pairs: int  # of rows in a tile
    splits: int
    depth: int
    qkv_steps: int
    down_steps: int  # gate and up take twice as many
    stream_steps: int
    n_spans: int
    chunk: int  # cache rows that a block attends to at a time
    cache_rows: int


class Buffers(NamedTuple):
    """What lasts from call to call, and then what passes between the stages."""

    stream: Tensor
    embedding: Tensor
    logit_bias: Tensor
    angles: Tensor
    cache: Tensor
    length: Tensor
    counter: Tensor
    best_box: Tensor
    x: Tensor
    squares: Tensor
    q: Tensor
    outputs: Tensor
    log_weights: Tensor
    heads: Tensor
    activations: Tensor  # (down_steps, tokens, d)


def plan(cfg: dict[str, Any], multiprocessors: int) -> Shape:
    d, n_heads, head_dim = cfg["d"], cfg["n_heads"], cfg["d"] // cfg["n_heads"]
    blocks, tokens = block_count(d, multiprocessors), max(LEAST_DOT, triton.next_power_of_2(cfg["n_nodes"]))
    splits = min(WARPS, d // LEAST_DOT)
    qkv_steps, down_steps = 1 + triton.cdiv(2 * cfg["n_kv_heads"], n_heads), triton.cdiv(cfg["d_ff"], d)
    chunk = max(LEAST_DOT, min(128, CHUNK_ELEMENTS // head_dim))
    rows = cfg["prompt_len"] + cfg["calls_per_reply"] * cfg["n_nodes"] + tokens
    return Shape(
        **{
            key: cfg[key]
            for key in ("d", "n_heads", "n_kv_heads", "n_layers", "n_nodes", "vocab", "prompt_len", "eps")
        },
        head_dim=head_dim,
        tokens=tokens,
        blocks=blocks,
        threads=32 * WARPS,
        pairs=d // 2 // blocks,
        splits=splits,
        depth=min(DEPTH, d // splits),
        qkv_steps=qkv_steps,
        down_steps=down_steps,
        stream_steps=cfg["n_layers"] * (qkv_steps + 1 + 3 * down_steps) + triton.cdiv(cfg["vocab"], d),
        n_spans=max(1, blocks // n_heads),
        chunk=chunk,
        cache_rows=triton.cdiv(rows, chunk) * chunk,
    )


def pack_weights(weights: dict[str, Tensor], shape: Shape) -> Tensor:
    """Each norm's gain is folded into the matrix after it."""
    parts = [
        [
            rope_pairs(weights["qkv"][layer] * weights["attention_norm"][layer], shape.head_dim),
            neighbouring_rows(weights["out"][layer]),
            *mlp_pairs(weights["mlp_norm"][layer], weights["gate_up"][layer], weights["down"][layer]),
        ]
        for layer in range(shape.n_layers)
    ]
    parts.append(
        [neighbouring_rows(pad(weights["embedding"] * weights["final_norm"], (0, 0, 0, shape.vocab % 2)))]
    )
    return torch.cat([pack_stream(matrices, shape.d, shape.blocks) for matrices in parts]).view(
        torch.bfloat16
    )


def make_buffers(weights: dict[str, Tensor], rope_base: float, shape: Shape) -> Buffers:
    prompt = torch.stack([weights["prompt_keys"], weights["prompt_values"]], dim=1)
    vectors, items = shape.tokens * shape.d, shape.n_heads * shape.n_spans
    return Buffers(
        stream=pack_weights(weights, shape),
        embedding=weights["embedding"],
        logit_bias=weights["logit_bias"],
        angles=rope_table(shape.head_dim, rope_base, shape.cache_rows).to(prompt.device),
        cache=pad(prompt, (0, 0, 0, shape.cache_rows - shape.prompt_len)),
        length=prompt.new_zeros(1, dtype=torch.int32),
        counter=prompt.new_zeros(1, dtype=torch.int32),
        best_box=prompt.new_zeros(shape.blocks * shape.tokens * 2, dtype=torch.int32),
        x=prompt.new_empty(vectors),
        squares=prompt.new_empty(shape.blocks * shape.tokens, dtype=torch.float32),
        q=prompt.new_empty(vectors),
        outputs=prompt.new_empty(shape.n_spans * vectors, dtype=torch.float32),
        log_weights=prompt.new_empty(items * shape.tokens, dtype=torch.float32),
        heads=prompt.new_empty(vectors),
        activations=prompt.new_empty(shape.down_steps * vectors),
    )
