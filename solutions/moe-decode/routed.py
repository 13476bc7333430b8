"""All the layers in one launch. Each token has a crew of blocks, which streams the experts that the token picks.

A block owns a slice of its token's residual stream. A layer is three exchanges through the crew's mailboxes:

1. The residual. A few blocks then multiply it by their rows of the router, which they loaded during the last layer.
2. The logits. The warp that fills a block's `ring` waits for them itself, and picks the same experts as all the others.
3. The activations. The chosen experts' neurons, side by side, are one wide MLP, and each block computes an equal share.
   Its rows of `down` arrive during this wait.

Crews never wait for each other, so with several tokens one crew's weights can use the memory while another routes.

All blocks are resident, and each sends before it receives, so none can wait for ever. The first and third
exchanges need the whole crew, and one of them lies between any two writes to a mailbox.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

from dataclasses import dataclass
from typing import Any

import torch
import warp
from expert_plan import pack_weights, plan
from launcher import Launch, as_constants
from ring import TEAM, THREADS, card_of, load_tile, open_ring, prepare_ring_launch, scratch, wait_for_tile
from ring_product import (
    bf16_operand,
    bf16_times,
    multiply,
    norm_factor,
    product_of,
    receive_for_norm,
    receive_operands,
    swiglu,
)
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from warp_mailboxes import receive, send

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

TILE_WORDS = gl.constexpr(4096)
LOWEST = gl.constexpr(-(1 << 31))


@gluon.jit
def own_token(S: gl.constexpr) -> gl.tensor:
    return gl.program_id(0) // S.crew


@gluon.jit
def member(S: gl.constexpr) -> gl.tensor:
    return gl.program_id(0) % S.crew


@gluon.jit
def choice(slot: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """Where the loader leaves a chosen expert's number, and then its share of the softmax. Their total comes last."""
    return scratch(S) + S.choices_at + 8 * slot


# The loader


@gluon.jit
def _order_like_floats(bits: gl.tensor) -> gl.tensor:
    """Makes the bits of floats compare as the floats do. Applied again, it undoes that."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@gluon.jit
def choose_experts(box: gl.tensor, tag: gl.tensor, S: gl.constexpr) -> None:
    """Wait for the logits, and fill in each `choice`. An expert's number rides in the last bits of its logit."""
    lane, places, keys = warp.lane(), (), ()
    for first in gl.static_range(0, S.n_experts, 128):
        places += (first + 4 * lane,)
    logits = receive(box, places, S.n_experts, tag)
    for k in gl.static_range(4 * len(places)):
        expert = places[k // 4] + k % 4
        key = _order_like_floats(warp.as_word(logits[k // 4][k % 4])) & ~S.expert_mask | expert
        keys += (gl.where(expert < S.n_experts, key, LOWEST),)

    total, top = 0.0, 0.0
    for slot in gl.static_range(S.top_k):
        own, left = gl.to_tensor(LOWEST), ()
        for k in gl.static_range(len(keys)):
            own = gl.maximum(own, keys[k])
        best = warp.highest(own)
        for k in gl.static_range(len(keys)):
            left += (gl.where(keys[k] == best, LOWEST, keys[k]),)
        keys, logit = left, warp.as_float(_order_like_floats(best) & ~S.expert_mask)
        if slot == 0:
            top = logit
        share = warp.exp2((logit - top) * 1.4426950408889634)
        warp.write_pair(choice(slot, S), (best & S.expert_mask, share), lane == 0)
        total += share
    warp.write(choice(S.top_k, S), total, lane == 0)
    warp.sync_warp()


@gluon.jit
def locate(neuron: gl.tensor, layer: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """A neuron of the wide MLP as its expert, counted over all layers, and its place. Padding repeats the last."""
    expert = warp.read(choice(gl.minimum(neuron // S.d_ff, S.top_k - 1), S))
    return (layer * S.n_experts + expert).to(gl.int64), neuron % S.d_ff


@gluon.jit
def load_strips(
    tile: gl.tensor, matrix: gl.tensor, first: gl.tensor, STRIPS: gl.constexpr, S: gl.constexpr
) -> gl.tensor:
    """Load neighbouring strips of a matrix with `d` columns. Returns the next tile's number."""
    for k in range(STRIPS * S.strip_tiles):
        load_tile(tile + k, (matrix + (first * S.strip_tiles + k) * TILE_WORDS,), S)
    return tile + STRIPS * S.strip_tiles


@gluon.jit
def load_down(tile: gl.tensor, down: gl.tensor, layer: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """This block's rows of the chosen experts' `down`. A tile may have columns of several experts."""
    for strip in range(member(S) * (S.pairs // 4), (member(S) + 1) * (S.pairs // 4)):
        for first in range(0, S.crew * S.ff_pairs, 1024):
            sources = ()
            for part in gl.static_range(0, 1024, S.part):
                expert, neuron = locate(first + part, layer, S)
                sources += (down + 4 * ((expert * (S.d // 8) + strip) * S.d_ff + neuron),)
            load_tile(tile, sources, S)
            tile += 1
    return tile


@gluon.jit
def load_layers(W: gl.tuple, logit_box: gl.tensor, first_tag: gl.tensor, S: gl.constexpr) -> None:
    ROUTER_STRIPS: gl.constexpr = S.router_pairs // 4
    tile = 0
    for layer in range(S.n_layers):
        if member(S) < S.routers:
            tile = load_strips(
                tile, W.router, (layer * S.routers + member(S)) * ROUTER_STRIPS, ROUTER_STRIPS, S
            )
        choose_experts(logit_box, (first_tag + layer) & 1, S)
        for first in range(member(S) * S.ff_pairs, (member(S) + 1) * S.ff_pairs, 4):
            expert, neuron = locate(first, layer, S)
            tile = load_strips(tile, W.gate_up, expert * (S.d_ff // 4) + neuron // 4, 1, S)
        tile = load_down(tile, W.down, layer, S)
    wait_for_tile(tile - 1, S)


# The team


@gluon.jit
def send_logits(tile: gl.tensor, x: gl.tuple, box: gl.tensor, tag: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """This uses the same side as the next product, whose tiles can't come before the logits are sent."""
    tile = multiply(tile, x, S.router_pairs, 1, bf16_times, S)
    for base in range(32 * warp.number(), S.router_pairs, THREADS):
        pair, factor = base + warp.lane(), norm_factor(S)
        a, b = product_of(pair, 1, S)
        send(
            box + 2 * (member(S) * S.router_pairs + pair),
            (a * factor, b * factor),
            tag,
            pair < S.router_pairs,
        )
    return tile


@gluon.jit
def send_activations(
    tile: gl.tensor, x: gl.tuple, box: gl.tensor, tag: gl.tensor, S: gl.constexpr
) -> gl.tensor:
    """They carry their expert's gate, so that `down` is one plain product. The tiles' signals publish the choices."""
    tile = multiply(tile, x, S.ff_pairs, 1, bf16_times, S)
    for base in range(32 * warp.number(), S.ff_pairs, THREADS):
        pair = base + warp.lane()
        neuron = member(S) * S.ff_pairs + pair
        share = warp.as_float(warp.read(choice(gl.minimum(neuron // S.d_ff, S.top_k - 1), S) + 4))
        gate = share * warp.reciprocal(warp.as_float(warp.read(choice(S.top_k, S))))
        activation = gl.where(
            neuron < S.top_k * S.d_ff, gate * swiglu(product_of(pair, 1, S), norm_factor(S)), 0.0
        )
        send(box + neuron, (activation,), tag, pair < S.ff_pairs)
    return tile


@gluon.jit
def run_layers(
    x0: gl.tensor, gains: gl.tensor, boxes: gl.tuple, answer: gl.tuple, first_tag: gl.tensor, S: gl.constexpr
) -> None:
    x_box, logit_box, neuron_box = boxes
    hidden, updates, choices = answer
    thread, token = warp.thread(), own_token(S)
    place, is_mine = 2 * (member(S) * S.pairs + thread), thread < S.pairs
    own = token * S.d + place
    residual, tile = (gl.load(x0 + own, is_mine, 0.0), gl.load(x0 + own + 1, is_mine, 0.0)), 0
    ahead = 16 * (thread * S.crew + member(S))
    warp.touch(gains + ahead, ahead < S.n_layers * S.d)
    for layer in range(S.n_layers):
        tag, row = (first_tag + layer) & 1, layer * S.n_tokens + token
        send(x_box + place, residual, tag, is_mine)
        x = receive_for_norm(x_box, gains + layer * S.d, tag, bf16_operand, S)
        if member(S) < S.routers:
            tile = send_logits(tile, x, logit_box, tag, S)
        tile = send_activations(tile, x, neuron_box, tag, S)
        if member(S) == 0:
            for first in gl.static_range(0, S.top_k, THREADS):
                expert = warp.read(choice(gl.minimum(first + thread, S.top_k - 1), S))
                warp.store(choices + row * S.top_k + first + thread, expert, first + thread < S.top_k)

        activations = receive_operands(neuron_box, tag, S.crew * S.ff_pairs, bf16_operand, S)
        tile = multiply(tile, activations, S.pairs, 0, bf16_times, S)
        if 32 * warp.number() < S.pairs:
            update = product_of(thread, 0, S)
            residual = residual[0] + update[0], residual[1] + update[1]
            for k in gl.static_range(2):
                warp.store(updates + row * S.d + place + k, update[k], is_mine)
    for k in gl.static_range(2):
        warp.store(hidden + own + k, residual[k], is_mine)


@gluon.jit(do_not_specialize=["first_tag"])
def mixture_kernel(
    x: gl.tensor, first_tag: gl.tensor, W: gl.tuple, boxes: gl.tensor, answer: gl.tuple, S: gl.constexpr
) -> None:
    role, x_box = open_ring(S), boxes + own_token(S) * S.box_words
    logit_box, neuron_box = x_box + S.d, x_box + S.d + 2 * S.routers * S.router_pairs
    if role == TEAM:
        load_layers(W, logit_box, first_tag, S)
    elif role < TEAM:
        run_layers(x, W.gains, (x_box, logit_box, neuron_box), answer, first_tag, S)


@dataclass
class Mixture:
    launch: Launch
    state: tuple[Any, ...]
    answer: tuple[Tensor, Tensor, Tensor]
    n_layers: int
    tag: int = 1  # of the next layer to run; the mailboxes start as zeros


def build_mixture(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Mixture:
    shape, device = plan(cfg, card_of(weights["down"])), weights["down"].device
    answer = (
        torch.empty(shape.n_tokens, shape.d, device=device),
        torch.empty(shape.n_layers, shape.n_tokens, shape.d, device=device),
        torch.empty(shape.n_layers, shape.n_tokens, shape.top_k, dtype=torch.int32, device=device),
    )
    boxes = torch.zeros(shape.n_tokens, shape.box_words, dtype=torch.int32, device=device)
    state = pack_weights(weights, shape), boxes, answer, as_constants(shape)
    return Mixture(
        prepare_ring_launch(mixture_kernel, shape.n_tokens * shape.crew), state, answer, shape.n_layers
    )


def decode(mixture: Mixture, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    mixture.launch(x, mixture.tag, *mixture.state)
    mixture.tag = (mixture.tag + mixture.n_layers) & 1
    return mixture.answer
