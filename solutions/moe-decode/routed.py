"""All the layers in one launch. Each token has a team of blocks, which streams the experts that the token picks.

A block owns a slice of its token's residual stream. A layer is three exchanges through the team's mailboxes:

1. The residual. A few blocks then multiply it by their rows of the router, which they loaded during the last layer.
2. The logits. Every block picks the same experts from them, and only now can start to load their weights.
3. The activations. The chosen experts' neurons, side by side, are one wide MLP, and each block computes an equal share.
   Its rows of `down` are on their way during this wait.

A block holds two tiles in registers, and multiplies one while the next loads. Teams never wait for each other, so with
several tokens one team's weights can use the memory while another routes.

All blocks are resident, and each sends before it receives, so none can wait for ever. The first and third
exchanges need the whole team, and one of them lies between any two writes to a mailbox.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from launcher import Launch, as_constants, prepare_launch, sm_count
from mailboxes import receive, receive_vector, send
from norm import normalise
from top_k import pick, top_k
from torch import Tensor
from torch.nn.functional import pad
from weight_stream import block_count, multiply, neighbouring_rows, own_slice

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

WARPS = 8
TILE_WORDS = 16384  # two tiles fill half of an SM's registers


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled. A tile is (columns, pairs of rows), as in `weight_stream`."""

    d: int
    d_ff: int  # padded to whole tiles of gate and up
    n_experts: int
    top_k: int
    n_layers: int
    eps: float
    n_tokens: int
    team: int  # blocks
    threads: int
    logits: int  # n_experts, as a power of two
    slots: int  # top_k, as a power of two
    router_pairs: int
    routers: int  # blocks of a team that have rows of the router
    up_pairs: int  # neurons in a tile of gate and up
    pairs: int  # in a tile of `down`, and in a block's slice of the residual
    span: int  # neurons in a tile of `down`
    down_steps: int  # gate and up take twice as many


@triton.jit
def member(S: tl.constexpr) -> tl.tensor:
    return tl.program_id(0) % S.team


@triton.jit
def load_rows(start: tl.tensor, exists: tl.tensor, PAIRS: tl.constexpr, S: tl.constexpr) -> tl.tensor:
    words = tl.arange(0, S.d)[:, None] * PAIRS + tl.arange(0, PAIRS)[None, :]
    return tl.load(start + words, exists, 0, eviction_policy="evict_first")


@triton.jit
def load_router(router: tl.tensor, layer: tl.tensor, S: tl.constexpr) -> tl.tensor:
    start = router + (layer * S.routers + member(S)) * (S.d * S.router_pairs)
    return load_rows(start, (member(S) < S.routers) & (layer < S.n_layers), S.router_pairs, S)


@triton.jit
def route(tile: tl.tensor, x: tl.tensor, box: tl.tensor, tag: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """The token's largest logits and their experts, which are the same in every block of the team."""
    if member(S) < S.routers:
        rows = member(S) * 2 * S.router_pairs + tl.arange(0, 2 * S.router_pairs)
        send(box + rows, tl.reshape(multiply(tile, x), rows.shape), tag)
    every = tl.arange(0, S.logits)
    return top_k(tl.where(every < S.n_experts, receive(box + every, tag, S.threads), float("-inf")), S.slots)


@triton.jit
def gates_of(logits: tl.tensor, S: tl.constexpr) -> tl.tensor:
    shares = tl.where(tl.arange(0, S.slots) < S.top_k, tl.exp(logits - tl.max(logits)), 0.0)
    return shares / tl.sum(shares)


@triton.jit
def first_neuron(step: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """Of this block's tile of gate and up, counting through the chosen experts."""
    return (step * S.team + member(S)) * S.up_pairs


@triton.jit
def load_gate_up(gate_up: tl.tensor, experts: tl.tensor, step: tl.tensor, S: tl.constexpr) -> tl.tensor:
    slot, neuron = first_neuron(step, S) // S.d_ff, first_neuron(step, S) % S.d_ff
    return load_rows(gate_up + (pick(experts, slot) * S.d_ff + neuron) * S.d, slot < S.top_k, S.up_pairs, S)


@triton.jit
def send_activations(
    box: tl.tensor,
    tile: tl.tensor,
    x: tl.tensor,
    gates: tl.tensor,
    step: tl.tensor,
    tag: tl.tensor,
    S: tl.constexpr,
) -> None:
    """They carry their expert's gate, so that `down` is one plain product."""
    gate, up = tl.split(multiply(tile, x))
    activations = gate * tl.sigmoid(gate) * up * pick(gates, first_neuron(step, S) // S.d_ff)
    send(box + first_neuron(step, S) + tl.arange(0, S.up_pairs), activations, tag)


@triton.jit
def load_down(down: tl.tensor, experts: tl.tensor, step: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """This block's rows of `down`, for a span of neurons that may cover several experts."""
    neurons = step * S.span + tl.arange(0, S.span)
    slots = neurons // S.d_ff
    owners = tl.gather(experts, tl.minimum(slots, S.top_k - 1), axis=0)
    columns = (owners * S.team + member(S)) * S.d_ff + neurons % S.d_ff
    words = columns[:, None] * S.pairs + tl.arange(0, S.pairs)[None, :]
    return tl.load(down + words, (slots < S.top_k)[:, None], 0, eviction_policy="evict_first")


@triton.jit
def run_experts(
    x: tl.tensor,
    logits: tl.tensor,
    experts: tl.tensor,
    gate_up: tl.tensor,
    down: tl.tensor,
    box: tl.tensor,
    tag: tl.tensor,
    S: tl.constexpr,
) -> tl.tensor:
    """This block's slice of the layer's update."""
    LAST: tl.constexpr = 2 * S.down_steps - 1
    tile = load_gate_up(gate_up, experts, 0, S)
    upcoming = load_gate_up(gate_up, experts, 1, S)
    gates = gates_of(logits, S)
    # Two steps a turn, so that the two tiles swap roles without being copied.
    for step in range(0, LAST - 1, 2):
        send_activations(box, tile, x, gates, step, tag, S)
        tile = load_gate_up(gate_up, experts, step + 2, S)
        send_activations(box, upcoming, x, gates, step + 1, tag, S)
        upcoming = load_gate_up(gate_up, experts, step + 3, S)
    send_activations(box, tile, x, gates, LAST - 1, tag, S)
    rows = load_down(down, experts, 0, S)
    send_activations(box, upcoming, x, gates, LAST, tag, S)

    update = tl.zeros((S.pairs, 2), tl.float32)
    for step in tl.static_range(S.down_steps):
        activations = receive(box + step * S.span + tl.arange(0, S.span), tag, S.threads)
        next_rows = load_down(down, experts, step + 1, S) if step + 1 < S.down_steps else rows
        update += multiply(rows, activations)
        rows = next_rows
    return update


@triton.jit(do_not_specialize=["first_tag"])
def mixture_kernel(
    x: tl.tensor,
    first_tag: tl.tensor,
    router: tl.tensor,
    gate_up: tl.tensor,
    down: tl.tensor,
    x_boxes: tl.tensor,
    logit_boxes: tl.tensor,
    neuron_boxes: tl.tensor,
    hidden: tl.tensor,
    updates: tl.tensor,
    choices: tl.tensor,
    S: tl.constexpr,
) -> None:
    token, slots = tl.program_id(0) // S.team, tl.arange(0, S.slots)
    logit_box, neuron_box = logit_boxes + token * S.logits, neuron_boxes + token * (S.down_steps * S.span)
    own = own_slice(S)  # in (n_tokens, d)
    residual = tl.load(x + own)
    router_tile = load_router(router, 0, S)

    for layer in tl.range(S.n_layers, disable_licm=True):
        tag = (first_tag + layer) & 1
        send(x_boxes + own, residual, tag)
        normed = normalise(receive_vector(x_boxes + token * S.d, tag, S), S)
        logits, experts = route(router_tile, normed, logit_box, tag, S)
        router_tile = load_router(router, layer + 1, S)
        update = run_experts(normed, logits, experts, gate_up, down, neuron_box, tag, S)
        residual += update

        tl.store(updates + layer * (S.n_tokens * S.d) + own, update)
        if member(S) == 0:
            tl.store(choices + (layer * S.n_tokens + token) * S.top_k + slots, experts, slots < S.top_k)
        gate_up += S.n_experts * S.d_ff * S.d
        down += S.n_experts * S.d_ff * S.d // 2
    tl.store(hidden + own, residual)


def plan(cfg: dict[str, Any], multiprocessors: int) -> Shape:
    if (tokens := cfg["n_tokens"]) > multiprocessors:
        raise ValueError(
            f"each token needs an SM, so n_tokens must be at most {multiprocessors}, not {tokens}"
        )
    d, logits = cfg["d"], triton.next_power_of_2(cfg["n_experts"])
    team = block_count(d, multiprocessors // tokens)
    pairs, router_pairs = d // 2 // team, triton.cdiv(logits // 2, team)
    span = max(2 * team, min(TILE_WORDS // pairs, triton.next_power_of_2(cfg["top_k"] * cfg["d_ff"])))
    up_pairs = span // 2 // team
    d_ff = triton.cdiv(cfg["d_ff"], up_pairs) * up_pairs
    return Shape(
        **{key: cfg[key] for key in ("d", "n_experts", "top_k", "n_layers", "eps")},
        d_ff=d_ff,
        n_tokens=tokens,
        team=team,
        threads=32 * WARPS,
        logits=logits,
        slots=triton.next_power_of_2(cfg["top_k"]),
        router_pairs=router_pairs,
        routers=logits // 2 // router_pairs,
        up_pairs=up_pairs,
        pairs=pairs,
        span=span,
        down_steps=triton.cdiv(cfg["top_k"] * d_ff, span),
    )


def as_tiles(rows: Tensor, pairs: int) -> Tensor:
    """(n, 2, columns) pairs of bf16 rows as (n / pairs, columns, pairs) words."""
    return rows.unflatten(0, (-1, pairs)).permute(0, 3, 1, 2).contiguous().view(torch.int32)


def pack_weights(weights: dict[str, Tensor], shape: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """The router, gate and up, and `down`, each by layer and expert. The norm's gain is folded into the first two."""
    gain, extra = weights["norm"][:, None], shape.d_ff - weights["down"].shape[-1]
    router = pad(weights["router"] * gain, (0, 0, 0, shape.logits - shape.n_experts))
    gate_up = pad((weights["gate_up"] * gain[:, None]).unflatten(2, (2, -1)), (0, 0, 0, extra))
    return (
        as_tiles(neighbouring_rows(router.flatten(0, 1)), shape.router_pairs),
        as_tiles(gate_up.transpose(2, 3).flatten(0, 2), shape.up_pairs),
        as_tiles(neighbouring_rows(pad(weights["down"], (0, extra)).flatten(0, 2)), shape.pairs),
    )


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
    shape, device = plan(cfg, sm_count(weights["down"])), weights["down"].device
    boxes = [
        torch.zeros(shape.n_tokens, words, dtype=torch.int32, device=device)
        for words in (shape.d, shape.logits, shape.down_steps * shape.span)
    ]
    answer = (
        torch.empty(shape.n_tokens, shape.d, device=device),
        torch.empty(shape.n_layers, shape.n_tokens, shape.d, device=device),
        torch.empty(shape.n_layers, shape.n_tokens, shape.top_k, dtype=torch.int32, device=device),
    )
    blocks = shape.n_tokens * shape.team
    launch = prepare_launch(mixture_kernel, blocks, num_warps=WARPS, launch_cooperative_grid=True)
    state = *pack_weights(weights, shape), *boxes, *answer, as_constants(shape)
    return Mixture(launch, state, answer, shape.n_layers)


def decode(mixture: Mixture, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    mixture.launch(x, mixture.tag, *mixture.state)
    mixture.tag = (mixture.tag + mixture.n_layers) & 1
    return mixture.answer
