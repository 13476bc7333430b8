"""A tree of drafts in one launch: the layers on tensor cores, then the choice of a path, all on the device.

Each block owns a slice of every node's residual stream and the same share of every matrix's rows. The nodes' vectors
are too large to poll, so they pass as bf16, with a barrier over the grid between each two of a layer's six stages. The
next tiles of weights are on their way to L2 through every barrier. All blocks are resident and pass the same barriers,
so none can wait for ever.

At the end every block learns all the predictions and works out the path for itself, so keeping that path's cache rows
needs no further wait.
"""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from argmax import keep_larger, receive_largest, send_largest
from attention import NO_SCORE
from batch_stream import (
    AHEAD,
    multiply_batch,
    norm_factors,
    own_columns,
    prefetch_tile,
    store_for_norm,
    store_slice,
)
from gated_mlp import swiglu
from launcher import Launch, as_constants, prepare_launch, sm_count
from memory_plan import WARPS, make_buffers, plan
from sync import grid_barrier, reset
from torch import Tensor
from tree import accept_path, find_ancestors, keep_path
from tree_attention import attend_item, load_node_angles, merge_items, store_qkv
from weight_stream import own_pairs

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

STAGES = 4  # of the pipeline from L2 to the tensor cores
BARRIERS = tl.constexpr(6)  # in a layer


@triton.jit
def run_layer(
    residual: tl.tensor,
    layer: tl.tensor,
    length: tl.tensor,
    ancestors: tl.tensor,
    depths: tl.tensor,
    heads_answer: tl.tensor,
    b: tl.tuple,
    S: tl.constexpr,
) -> tl.tensor:
    qkv = layer * (S.qkv_steps + 1 + 3 * S.down_steps)  # each matrix's first step
    out = qkv + S.qkv_steps
    gate_up, down = out + 1, out + 1 + 2 * S.down_steps
    cache = b.cache + layer * (2 * S.n_kv_heads * S.cache_rows * S.head_dim)
    nodes, passed = tl.arange(0, S.tokens)[:, None], layer * BARRIERS

    store_for_norm(b.x, b.squares, residual, S)
    rope = load_node_angles(b.angles, length + depths, S)
    grid_barrier(b.counter, passed)
    factors = norm_factors(b.squares, S)
    for step in tl.range(S.qkv_steps, disable_licm=True):
        store_qkv(multiply_batch(b.stream, qkv + step, b.x, S) * factors, step, rope, b.q, cache, length, S)

    grid_barrier(b.counter, passed + 1)
    for item in range(tl.program_id(0), S.n_heads * S.n_spans, S.blocks):
        attend_item(item, b.q, cache, length, ancestors, b.outputs, b.log_weights, S)

    grid_barrier(b.counter, passed + 2)
    heads = merge_items(b.outputs, b.log_weights, S)
    store_slice(b.heads, heads, S)
    tl.store(heads_answer + (layer * S.n_nodes + nodes) * S.d + own_columns(S), heads, nodes < S.n_nodes)

    grid_barrier(b.counter, passed + 3)
    residual += multiply_batch(b.stream, out, b.heads, S)
    store_for_norm(b.x, b.squares, residual, S)

    grid_barrier(b.counter, passed + 4)
    factors = norm_factors(b.squares, S)
    for step in tl.range(2 * S.down_steps, disable_licm=True):
        pairs = tl.reshape(multiply_batch(b.stream, gate_up + step, b.x, S) * factors, (S.tokens, S.pairs, 2))
        tl.store(
            b.activations + (step // 2 * S.tokens + nodes) * S.d + own_pairs(step % 2, S)[None, :],
            swiglu(pairs),
        )

    grid_barrier(b.counter, passed + 5)
    for step in tl.range(S.down_steps, disable_licm=True):
        residual += multiply_batch(b.stream, down + step, b.activations + step * (S.tokens * S.d), S)
    return residual


@triton.jit
def predict(
    residual: tl.tensor, logits: tl.tensor, tag: tl.tensor, b: tl.tuple, S: tl.constexpr
) -> tl.tensor:
    """Store this block's share of the logits, and return every node's best token."""
    STEPS: tl.constexpr = (S.vocab + S.d - 1) // S.d
    store_for_norm(b.x, b.squares, residual, S)
    grid_barrier(b.counter, S.n_layers * BARRIERS)
    factors, nodes = norm_factors(b.squares, S), tl.arange(0, S.tokens)[:, None]
    best, best_token = tl.full(residual.shape, NO_SCORE, tl.float32), tl.zeros(residual.shape, tl.int32)
    for step in tl.range(STEPS, disable_licm=True):
        tokens = step * S.d + own_columns(S)
        bias = tl.load(b.logit_bias + tokens, tokens < S.vocab, NO_SCORE).to(tl.float32)
        rows = multiply_batch(b.stream, S.stream_steps - STEPS + step, b.x, S) * factors + bias
        tl.store(logits + nodes * S.vocab + tokens, rows, (nodes < S.n_nodes) & (tokens < S.vocab))
        best, best_token = keep_larger(best, best_token, rows, tokens)
    send_largest(b.best_box, best, best_token, tag)
    return receive_largest(b.best_box, tag, S.tokens, S)


@triton.jit(do_not_specialize=["restart", "tag"])
def verify_kernel(
    drafts: tl.tensor,
    parents: tl.tensor,
    restart: tl.tensor,
    tag: tl.tensor,
    b: tl.tuple,
    answer: tl.tuple,
    S: tl.constexpr,
) -> None:
    path_answer, predicted_answer, logits, heads_answer = answer
    for step in tl.static_range(AHEAD):
        prefetch_tile(b.stream, step, S)
    nodes = tl.arange(0, S.tokens)
    tokens = tl.load(drafts + nodes, nodes < S.n_nodes, 0)
    residual = tl.load(b.embedding + tokens[:, None] * S.d + own_columns(S)).to(tl.float32)
    length = tl.where(restart == 1, S.prompt_len, tl.load(b.length))
    ancestors, depths = find_ancestors(parents, S)

    for layer in tl.range(S.n_layers, disable_licm=True):
        residual = run_layer(residual, layer, length, ancestors, depths, heads_answer, b, S)
    predicted = predict(residual, logits, tag, b, S)

    path = accept_path(tokens, parents, predicted, ancestors, depths, S)
    keep_path(b.cache, length, path, S)
    reset(b.counter)  # every block has offered its logits, so none still waits
    if tl.program_id(0) == 0:
        tl.store(b.length, length + tl.sum((path >= 0).to(tl.int32)))
        tl.store(path_answer + nodes, path, nodes < S.n_nodes)
        tl.store(predicted_answer + nodes, predicted, nodes < S.n_nodes)


@dataclass
class Verifier:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, ...]
    tag: int = 1  # of the next call's mailbox


def build_verifier(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Verifier:
    device, shape = weights["qkv"].device, plan(cfg, sm_count(weights["qkv"]))
    answer = (
        torch.empty(shape.n_nodes, dtype=torch.int32, device=device),
        torch.empty(shape.n_nodes, dtype=torch.int32, device=device),
        torch.empty(shape.n_nodes, shape.vocab, device=device),
        torch.empty(shape.n_layers, shape.n_nodes, shape.n_heads, shape.head_dim, device=device),
    )
    launch = prepare_launch(
        verify_kernel, shape.blocks, num_warps=WARPS, num_stages=STAGES, launch_cooperative_grid=True
    )
    return Verifier(
        launch, (make_buffers(weights, cfg["rope_base"], shape), answer, as_constants(shape)), answer
    )


def verify(verifier: Verifier, tokens: Tensor, parents: Tensor, restart: int) -> tuple[Tensor, ...]:
    verifier.launch(tokens, parents, restart, verifier.tag, *verifier.state)
    verifier.tag ^= 1
    return verifier.answer
