"""A tree of drafts in one launch: the layers on tensor cores, then the choice of a path, all on the device.

Each block owns a slice of every node's residual stream and the same share of every matrix's rows. The nodes' vectors
are too large to poll, so they pass as bf16, with five barriers over the grid in a layer. One warp of each block takes
no part in those, and fills a `ring` with the next weights. All blocks are resident and pass the same barriers, so none
can wait for ever.

At the end every block learns all the predictions and works out the path for itself, so keeping that path's cache rows
needs no further wait.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

from dataclasses import dataclass
from typing import Any

import torch
import warp
from batch_product import load_batch, multiply_strip, norm_factors, store_pair
from launcher import Launch, as_constants
from memory_plan import make_buffers, plan
from ring import TEAM, card_of, load_stream, open_ring, prepare_ring_launch, scratch, sync_team
from ring_product import product_of, swiglu
from torch import Tensor
from tree import accept_path, depth_of, find_ancestors, keep_path
from tree_attention import attend_item, prefetch_cache, store_heads, store_qkv
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from warp_argmax import best_over, keep_larger, no_best, receive_best, send_best

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

BARRIERS = gl.constexpr(5)  # in a layer


@gluon.jit
def grid_barrier(counter: gl.tensor, passed: gl.tensor, S: gl.constexpr) -> None:
    """Wait for every block's team. The counter started at zero, and `passed` barriers came before this one."""
    sync_team()
    if warp.number() == 0:
        warp.add_and_release(counter, warp.lane() == 0)
        turns = 0
        while warp.lanes_where(warp.acquire(counter) < (passed + 1) * S.blocks) != 0:
            turns = warp.spin(turns)
    sync_team()


@gluon.jit
def has_node(S: gl.constexpr) -> gl.tensor:
    """Whether this warp gets results from `multiply_strip`."""
    return warp.number() < S.tokens // 8


@gluon.jit
def own_pair(k: gl.tensor, STRIPS: gl.constexpr) -> gl.tensor:
    """This thread's pair of a matrix's rows, in the block's k-th strip of it."""
    return 4 * (gl.program_id(0) * STRIPS + k) + (warp.thread() & 3)


@gluon.jit
def residual_of(k: gl.tensor, S: gl.constexpr) -> gl.tensor:
    return scratch(S) + S.residual_at + 8 * (4 * S.tokens * k + warp.thread())


@gluon.jit
def embed(b: gl.tuple, drafts: gl.tensor, S: gl.constexpr) -> None:
    if has_node(S):
        node = warp.thread() >> 2
        row = b.embedding + gl.load(drafts + node, node < S.n_nodes, 0) * S.d
        for k in gl.static_range(S.strips):
            pair = own_pair(k, S.strips)
            two = gl.load(row + 2 * pair).to(gl.float32), gl.load(row + 2 * pair + 1).to(gl.float32)
            warp.write_pair(residual_of(k, S), two, True)
            store_pair(b.x, node, pair, two, True, S)


@gluon.jit
def add_product(
    b: gl.tuple, strip: gl.tensor, batch: gl.tensor, STEPS: gl.constexpr, S: gl.constexpr
) -> None:
    """Add the matrix from `strip` on, times STEPS batches, to the residual, and store that in `b.x`."""
    for step in range(STEPS):
        x = load_batch(batch + step * (S.tokens * S.width // 2), S)
        for k in range(S.strips):
            multiply_strip(strip, x, S)
            if has_node(S):
                old, update = warp.read_pair(residual_of(k, S)), product_of(warp.thread(), strip & 1, S)
                two = old[0] + update[0], old[1] + update[1]
                warp.write_pair(residual_of(k, S), two, True)
                store_pair(b.x, warp.thread() >> 2, own_pair(k, S.strips), two, step == STEPS - 1, S)
            strip += 1


@gluon.jit
def project_qkv(
    b: gl.tuple, strip: gl.tensor, layer: gl.tensor, length: gl.tensor, ancestors: gl.tensor, S: gl.constexpr
) -> None:
    x = load_batch(b.x, S)
    factor, position = (
        norm_factors(x, S),
        length + depth_of(warp.from_lane(ancestors, warp.thread() >> 2 & 31)),
    )
    for k in range(S.qkv_strips):
        pair = own_pair(k, S.qkv_strips)
        angle = b.angles + position * S.head_dim + 2 * pair % S.head_dim
        rope = gl.load(angle), gl.load(angle + 1)
        multiply_strip(strip + k, x, S)
        if has_node(S):
            two = product_of(warp.thread(), strip + k & 1, S)
            store_qkv(b, layer, length, pair, (two[0] * factor, two[1] * factor), rope, S)


@gluon.jit
def gate_and_up(b: gl.tuple, strip: gl.tensor, S: gl.constexpr) -> None:
    x = load_batch(b.x, S)
    factor = norm_factors(x, S)
    for k in range(S.ff_strips):
        multiply_strip(strip + k, x, S)
        if has_node(S):
            neuron, own = (
                own_pair(k, S.ff_strips),
                swiglu(product_of(warp.thread(), strip + k & 1, S), factor),
            )
            two = own, warp.from_lane(own, warp.lane() ^ 1)
            is_first = ((neuron & 1) == 0) & (neuron < S.down_steps * S.width)
            store_pair(b.activations, warp.thread() >> 2, neuron >> 1, two, is_first, S)


@gluon.jit
def first_strip(layer: gl.tensor, S: gl.constexpr) -> gl.tensor:
    return gl.to_tensor(layer) * (S.qkv_strips + S.ff_strips + (1 + S.down_steps) * S.strips)


@gluon.jit
def run_layer(
    b: gl.tuple,
    layer: gl.tensor,
    length: gl.tensor,
    ancestors: gl.tensor,
    heads_answer: gl.tensor,
    tag: gl.tensor,
    S: gl.constexpr,
) -> None:
    qkv, passed = first_strip(layer, S), layer * BARRIERS
    out = qkv + S.qkv_strips
    gate_up = out + S.strips

    grid_barrier(b.counter, passed, S)
    project_qkv(b, qkv, layer, length, ancestors, S)
    grid_barrier(b.counter, passed + 1, S)
    for item in range(gl.program_id(0), S.bundles * S.n_spans, S.blocks):
        attend_item(b, layer, length, ancestors, item, tag, S)
    store_heads(b, heads_answer, tag, S)
    if layer + 1 < S.n_layers:
        prefetch_cache(b, layer + 1, length, S)
    grid_barrier(b.counter, passed + 2, S)
    add_product(b, out, b.heads, 1, S)
    grid_barrier(b.counter, passed + 3, S)
    gate_and_up(b, gate_up, S)
    grid_barrier(b.counter, passed + 4, S)
    add_product(b, gate_up + S.ff_strips, b.activations, S.down_steps, S)


@gluon.jit
def predict(b: gl.tuple, logits: gl.tensor, tag: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """Store this block's share of the logits. Returns node n's best token in lane n."""
    strip, node, best = first_strip(S.n_layers, S), warp.thread() >> 2, no_best()
    ahead = 8 * gl.program_id(0) * S.vocab_strips + 16 * warp.thread()
    warp.touch(b.logit_bias + ahead, (16 * warp.thread() < 8 * S.vocab_strips) & (ahead < S.vocab))
    grid_barrier(b.counter, S.n_layers * BARRIERS, S)
    x = load_batch(b.x, S)
    factor = norm_factors(x, S)
    for k in range(S.vocab_strips):
        token = 2 * own_pair(k, S.vocab_strips)
        bias = (
            gl.load(b.logit_bias + token, token < S.vocab),
            gl.load(b.logit_bias + token + 1, token + 1 < S.vocab),
        )
        multiply_strip(strip + k, x, S)
        if has_node(S):
            two = product_of(warp.thread(), strip + k & 1, S)
            for j in gl.static_range(2):
                logit, exists = (
                    two[j] * factor + bias[j].to(gl.float32),
                    (node < S.n_nodes) & (token + j < S.vocab),
                )
                warp.store(logits + node * S.vocab + token + j, logit, exists)
                best = keep_larger(best, logit, token + j, exists)
    is_sender = (node < S.n_nodes) & ((warp.thread() & 3) == 0)
    send_best(b.best_box + node * (4 * S.blocks), best_over(best, 4), tag, is_sender)

    for each in range(warp.number(), S.n_nodes, TEAM):
        predicted = receive_best(b.best_box + each * (4 * S.blocks), tag, S)
        warp.write(scratch(S) + S.predicted_at + 4 * each, predicted, warp.lane() == 0)
    sync_team()
    return warp.read(scratch(S) + S.predicted_at + 4 * gl.minimum(warp.lane(), S.n_nodes - 1))


@gluon.jit
def store_path(answer: gl.tensor, path: gl.tensor, ancestors: gl.tensor, S: gl.constexpr) -> None:
    node = warp.lane()
    warp.store(answer + depth_of(ancestors), node, path >> node & 1 == 1)
    warp.store(answer + node, -1, (node >= warp.bit_count(path)) & (node < S.n_nodes))


@gluon.jit(do_not_specialize=["restart", "earlier"])
def verify_kernel(
    drafts: gl.tensor,
    parents: gl.tensor,
    restart: gl.tensor,
    earlier: gl.tensor,
    b: gl.tuple,
    answer: gl.tuple,
    S: gl.constexpr,
) -> None:
    """`earlier` is 1 after an odd number of calls, which decides the mailboxes' tags."""
    path_answer, predicted_answer, logits, heads = answer
    role = open_ring(S)
    if role == TEAM:
        load_stream(b.stream, S)
    elif role < TEAM:
        length, ancestors = (
            gl.where(restart == 1, S.prompt_len, gl.load(b.length)),
            find_ancestors(parents, S),
        )
        embed(b, drafts, S)
        prefetch_cache(b, 0, length, S)
        for layer in range(S.n_layers):
            tag = (1 + earlier * S.n_layers + layer) & 1
            run_layer(b, layer, length, ancestors, heads + layer * (S.n_nodes * S.d), tag, S)
        predicted = predict(b, logits, 1 - earlier, S)

        path = accept_path(drafts, parents, predicted, ancestors, S)
        keep_path(b.cache, length, path, S)
        if (gl.program_id(0) == 0) & (role == TEAM - 1):
            warp.store(
                b.counter, 0, warp.lane() == 0
            )  # every block has offered its logits, so none still waits
            warp.store(b.length, length + warp.bit_count(path), warp.lane() == 0)
            warp.store(predicted_answer + warp.lane(), predicted, warp.lane() < S.n_nodes)
            store_path(path_answer, path, ancestors, S)


@dataclass
class Verifier:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, ...]
    earlier: int = 0


def build_verifier(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Verifier:
    device, shape = weights["qkv"].device, plan(cfg, card_of(weights["qkv"]))
    answer = (
        torch.empty(shape.n_nodes, dtype=torch.int32, device=device),
        torch.empty(shape.n_nodes, dtype=torch.int32, device=device),
        torch.empty(shape.n_nodes, shape.vocab, device=device),
        torch.empty(shape.n_layers, shape.n_nodes, shape.n_heads, shape.head_dim, device=device),
    )
    buffers = make_buffers(weights, cfg["rope_base"], shape)
    constants = as_constants(shape._replace(stream_tiles=len(buffers.stream)))
    return Verifier(prepare_ring_launch(verify_kernel, shape.blocks), (buffers, answer, constants), answer)


def verify(verifier: Verifier, tokens: Tensor, parents: Tensor, restart: int) -> tuple[Tensor, ...]:
    verifier.launch(tokens, parents, restart, verifier.earlier, *verifier.state)
    verifier.earlier ^= 1
    return verifier.answer
