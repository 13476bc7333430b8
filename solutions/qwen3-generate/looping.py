"""Every token in one launch: `token_layer` 28 times, the output matrix, an argmax, and round again.

The weights are one stream that wraps round, so the next token's first tiles load while the blocks agree on this one.
Every block learns each token from `argmax`, and fetches its own slice of that token's embedding. Mailboxes publish
nothing but themselves, so a barrier in each token publishes the cache rows that it wrote.
"""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from argmax import keep_larger, receive_largest, send_largest
from attention import NO_SCORE
from launcher import Launch, as_constants, prepare_launch, sm_count
from lookahead import multiply_next, open_queue
from sync import arrive, reset, wait_until
from token_layer import (
    MATRICES,
    USUAL,
    WARPS,
    Shape,
    exchange_normalised,
    layer_pairs,
    layer_state,
    plan,
    run_layer,
)
from torch import Tensor
from torch.nn.functional import pad
from weight_stream import load_tile, neighbouring_rows, own_slice, pack_stream, products

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

# With this many steps in a turn of a loop, each tile is back in the same registers, and none is copied.
STEPS_A_TURN = tl.constexpr(USUAL.value + 1)


@triton.jit
def send_best_logit(
    queue: tl.tuple,
    x: tl.tensor,
    logits: tl.tensor,
    box: tl.tensor,
    tag: tl.tensor,
    VOCAB: tl.constexpr,
    S: tl.constexpr,
) -> tl.tuple:
    """Store this block's share of the logits, and offer the largest. Returns the queue."""
    best, best_token = tl.full((S.pairs, 2), NO_SCORE, tl.float32), tl.zeros((S.pairs, 2), tl.int32)
    for first in tl.range(0, VOCAB, STEPS_A_TURN * S.d, disable_licm=True):
        for step in tl.static_range(STEPS_A_TURN):
            terms, queue = multiply_next(queue, x, USUAL, load_tile, products, S)
            rows, tokens = tl.sum(terms, axis=0), first + step * S.d + own_slice(S)
            tl.store(logits + tokens, rows, tokens < VOCAB)
            best, best_token = keep_larger(best, best_token, tl.where(tokens < VOCAB, rows, NO_SCORE), tokens)
    send_largest(box, tl.reshape(best, (1, 2 * S.pairs)), tl.reshape(best_token, (1, 2 * S.pairs)), tag)
    return queue


@triton.jit(do_not_specialize=["position", "earlier"])
def generate_kernel(
    first_token: tl.tensor,
    position: tl.tensor,
    earlier: tl.tensor,
    stream: tl.tensor,
    gains: tl.tensor,
    cache: tl.tensor,
    angles: tl.tensor,
    boxes: tl.tensor,
    embedding: tl.tensor,
    final_gains: tl.tensor,
    final_box: tl.tensor,
    counter: tl.tensor,
    tokens: tl.tensor,
    logits: tl.tensor,
    heads: tl.tensor,
    VOCAB: tl.constexpr,
    S: tl.constexpr,
) -> None:
    """`earlier` is 1 if the earlier calls made an odd number of tokens, which decides the tags."""
    state, best_box = (gains, cache, angles, boxes), final_box + S.d
    token = tl.load(first_token)
    queue = open_queue(stream, USUAL, load_tile, S)
    for t in tl.range(S.passes, disable_licm=True):
        residual = tl.load(embedding + token * S.d + own_slice(S)).to(tl.float32)
        for layer in tl.range(S.n_layers, disable_licm=True):
            tag = (1 + (earlier + t) * S.n_layers + layer) & 1
            outputs = heads + (layer * S.passes + t) * (S.n_heads * S.head_dim)
            residual, queue = run_layer(
                residual, queue, state, layer, position + t, outputs, tag, load_tile, products, S
            )

        arrive(counter)
        token_tag = (1 + earlier + t) & 1
        x = exchange_normalised(residual, final_box, final_gains, token_tag, S)
        wait_until(counter, (t + 1) * S.blocks)  # at once: every block arrived before it sent
        queue = send_best_logit(queue, x, logits + t * VOCAB, best_box, token_tag, VOCAB, S)
        token = tl.sum(receive_largest(best_box, token_tag, 1, S))
        tl.store(tokens + t, token, tl.program_id(0) == 0)
    reset(counter)  # every block has offered its last logit, so none still waits


@dataclass
class Model:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, Tensor, Tensor]
    n_tokens: int
    earlier: int = 0


def pack_weights(weights: dict[str, Tensor], shape: Shape) -> Tensor:
    parts = [
        layer_pairs([weights[name][layer] for name in MATRICES], shape) for layer in range(shape.n_layers)
    ]
    padding = -len(weights["embedding"]) % (STEPS_A_TURN.value * shape.d)
    parts.append([neighbouring_rows(pad(weights["embedding"], (0, 0, 0, padding)))])
    return torch.cat([pack_stream(matrices, shape.d, shape.blocks) for matrices in parts])


def build_model(weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int) -> Model:
    embedding, n_tokens = weights["embedding"], cfg["n_tokens"]
    shape = plan(cfg, weights, kv_cache, sm_count(embedding))
    stream = pack_weights(weights, shape)
    shape = shape._replace(stream_steps=len(stream), passes=n_tokens)
    answer = (
        stream.new_empty(n_tokens),
        stream.new_empty(n_tokens, cfg["vocab"], dtype=torch.float32),
        stream.new_empty(shape.n_layers, n_tokens, shape.n_heads, shape.head_dim, dtype=torch.float32),
    )
    state = (
        stream,
        *layer_state(weights, kv_cache, cfg["rope_base"], shape),
        embedding,
        weights["final_norm"],
        stream.new_zeros(shape.d + 2 * shape.blocks),
        stream.new_zeros(1),
        *answer,
        cfg["vocab"],
        as_constants(shape),
    )
    launch = prepare_launch(generate_kernel, shape.blocks, num_warps=WARPS, launch_cooperative_grid=True)
    return Model(launch, state, answer, n_tokens)


def generate(model: Model, token: Tensor, position: int) -> tuple[Tensor, Tensor, Tensor]:
    model.launch(token, position, model.earlier, *model.state)
    model.earlier = (model.earlier + model.n_tokens) & 1
    return model.answer
