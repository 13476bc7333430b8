"""Every token in one launch: `token_layer` 28 times, the output matrix, an argmax, and round again.

The weights are one stream that wraps round, so the next token's first tiles load while the blocks agree on this one.
Each block offers its best logit through a mailbox and reads all the offers. So it learns the token, and fetches its own
slice of that token's embedding.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

from dataclasses import dataclass
from typing import Any

import torch
import warp
from launcher import Launch, as_constants
from ring import TEAM, card_of, load_stream, open_ring, prepare_ring_launch, sync_team
from ring_product import bf16_operand, bf16_times, multiply, norm_factor, pack_bf16, product_of
from token_layer import (
    exchange_for_norm,
    layer_matrices,
    make_layers,
    own_place,
    plan,
    prefetch_layer,
    run_layer,
)
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from warp_argmax import best_over, keep_larger, no_best, receive_best, send_best

DEVICES = ("cuda", "emulator")
PREFERENCE = 1


@gluon.jit
def store_logits(
    tile: gl.tensor, x: gl.tuple, logits: gl.tensor, VOCAB: gl.constexpr, S: gl.constexpr
) -> gl.tuple:
    """Store this block's share, a strip at a time. Returns the first four threads' best of them, and the next tile."""
    STRIPS: gl.constexpr = (VOCAB + 8 * S.blocks - 1) // (8 * S.blocks)
    best, member = no_best(), warp.number()
    for strip in range(STRIPS):
        tile = multiply(tile, x, 4, strip & 1, bf16_times, S)
        if member == 0:
            two, factor = product_of(warp.lane() & 3, strip & 1, S), norm_factor(S)
            for k in gl.static_range(2):
                token = 8 * (gl.program_id(0) * STRIPS + strip) + 2 * warp.lane() + k
                exists = (warp.lane() < 4) & (token < VOCAB)
                warp.store(logits + token, two[k] * factor, exists)
                best = keep_larger(best, two[k] * factor, token, exists)
    sync_team()  # the sums have been read
    return best, tile


@gluon.jit(do_not_specialize=["position", "earlier"])
def generate_kernel(
    first_token: gl.tensor,
    position: gl.tensor,
    earlier: gl.tensor,
    stream: gl.tensor,
    L: gl.tuple,
    embedding: gl.tensor,
    final_gains: gl.tensor,
    final_box: gl.tensor,
    best_box: gl.tensor,
    answer: gl.tuple,
    VOCAB: gl.constexpr,
    S: gl.constexpr,
) -> None:
    """`earlier` is 1 if the earlier calls made an odd number of tokens, which decides the tags."""
    tokens, logits, heads = answer
    role = open_ring(S)
    if role == TEAM:
        load_stream(stream, S)
    elif role < TEAM:
        token, tile = gl.load(first_token), 0
        for t in range(S.passes):
            place, is_mine = own_place(S)
            row = embedding + token * S.d + place
            residual = (
                gl.load(row, is_mine, 0.0).to(gl.float32),
                gl.load(row + 1, is_mine, 0.0).to(gl.float32),
            )
            prefetch_layer(L, 0, position + t, S)
            for layer in range(S.n_layers):
                tag = (1 + (earlier + t) * S.n_layers + layer) & 1
                outputs = heads + (layer * S.passes + t) * (S.n_heads * S.head_dim)
                residual, tile = run_layer(
                    residual, tile, L, layer, position + t, outputs, tag, bf16_operand, bf16_times, S
                )

            token_tag = (1 + earlier + t) & 1
            x = exchange_for_norm(residual, final_box, final_gains, token_tag, bf16_operand, S)
            best, tile = store_logits(tile, x, logits + t * VOCAB, VOCAB, S)
            send_best(best_box, best_over(best, 4), token_tag, warp.thread() == 0)
            if 32 * role < S.pairs:
                token = receive_best(best_box, token_tag, S)
                warp.store(tokens + t, token, (gl.program_id(0) == 0) & (warp.thread() == 0))


@dataclass
class Model:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, Tensor, Tensor]
    n_tokens: int
    earlier: int = 0


def build_model(weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int) -> Model:
    embedding, n_tokens = weights["embedding"], cfg["n_tokens"]
    shape = plan(cfg, weights, kv_cache, card_of(embedding))
    matrices = (matrix for layer in range(shape.n_layers) for matrix in layer_matrices(weights, layer, shape))
    stream = torch.cat(
        [*(pack_bf16(each, shape.blocks) for each in matrices), pack_bf16(embedding, shape.blocks)]
    )
    answer = (
        stream.new_empty(n_tokens),
        stream.new_empty(n_tokens, cfg["vocab"], dtype=torch.float32),
        stream.new_empty(shape.n_layers, n_tokens, shape.n_heads, shape.head_dim, dtype=torch.float32),
    )
    state = (
        stream,
        make_layers(weights, kv_cache, cfg["rope_base"], shape),
        embedding,
        weights["final_norm"].float(),
        stream.new_zeros(shape.d),
        stream.new_zeros(4 * shape.blocks),
        answer,
        cfg["vocab"],
        as_constants(shape._replace(stream_tiles=len(stream), passes=n_tokens)),
    )
    return Model(prepare_ring_launch(generate_kernel, shape.blocks), state, answer, n_tokens)


def generate(model: Model, token: Tensor, position: int) -> tuple[Tensor, Tensor, Tensor]:
    model.launch(token, position, model.earlier, *model.state)
    model.earlier = (model.earlier + model.n_tokens) & 1
    return model.answer
