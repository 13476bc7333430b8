"""One head of one sequence, an *item*, which one block updates with its whole state in registers.

An item keeps its own copy of all that it reads, so no two blocks share any state. Its inputs are (head_dim, 2, 2)
numbers, laid out as [[q, v], [k, z]]. All four go through the convolution: z's taps let only the newest token through.
The window is a ring of `n_taps` rows, so a call writes one row and moves none.
"""

import torch
import triton
import triton.language as tl
from mailboxes import receive, send
from torch import Tensor
from torch.nn.functional import pad
from weight_stream import multiply


def by_head(qkv: Tensor, z: Tensor, n_heads: int, head_dim: int) -> Tensor:
    """(..., rows, qkv), and a z that broadcasts against v's heads, as (..., n_heads, rows, head_dim, 4)."""
    qk, v = qkv.unflatten(-1, (-1, head_dim)).tensor_split([-n_heads], dim=-2)
    q, k = qk.repeat_interleave(2 * n_heads // qk.shape[-2], dim=-2).chunk(2, dim=-2)
    return torch.stack([q, v, k, z.expand_as(v)], dim=-1).transpose(-3, -4).contiguous()


def pack_heads(weights: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """For each layer and head: its taps, newest first; its rows of a and b, as d words; and its rate and bias."""
    n_heads, taps = weights["log_rate"].shape[1], weights["taps"].flip(1)
    only_newest = pad(taps.new_ones(1), (0, taps.shape[1] - 1))[:, None, None]
    ab = (weights["ab"] * weights["norm"][:, None]).unflatten(1, (2, n_heads))
    return (
        by_head(taps, only_newest, n_heads, weights["head_norm"].shape[1]),
        ab.permute(0, 2, 3, 1).contiguous().view(torch.int32),
        torch.stack([weights["log_rate"].float().exp(), weights["step_bias"].float()], dim=-1),
    )


def pack_cache(kv_cache: list[tuple[Tensor, Tensor]], lanes: int) -> tuple[Tensor, Tensor]:
    """Each layer's and item's ring, whose row 0 is the next to be written, and its state. Spare lanes hold zeros."""
    windows, states = (torch.stack(part) for part in zip(*kv_cache, strict=True))
    spare = lanes - states.shape[1]
    rings = by_head(pad(windows, (0, 0, 1, 0, 0, spare)), windows.new_zeros(1), *states.shape[2:4])
    return rings, pad(states, (0, 0, 0, 0, 0, 0, 0, spare))


@triton.jit
def square(S: tl.constexpr) -> tl.tensor:
    return tl.arange(0, S.head_dim)[:, None] * S.head_dim + tl.arange(0, S.head_dim)[None, :]


@triton.jit
def load_item(
    heads: tl.tuple, cache: tl.tuple, item: tl.tensor, newest: tl.tensor, S: tl.constexpr
) -> tl.tuple:
    """Start loading all that an item needs, if there is such an item. `newest` is the ring's row for this token."""
    WIDTH: tl.constexpr = 4 * S.head_dim
    taps, ab, decays = heads
    rings, states = cache
    head, exists = item % S.n_heads, item < S.items
    ages, places = tl.arange(0, S.n_taps)[:, None], tl.arange(0, WIDTH)[None, :]
    rows = item * S.n_taps + (newest + S.n_taps - ages) % S.n_taps
    return (
        tl.load(ab + head * S.d + tl.arange(0, S.d)[:, None], exists, 0),
        tl.load(decays + 2 * head),
        tl.load(decays + 2 * head + 1),
        tl.load(taps + (head * S.n_taps + ages) * WIDTH + places, exists, 0.0),
        tl.load(rings + rows * WIDTH + places, exists & (ages > 0), 0.0),
        tl.load(states + item * (S.head_dim * S.head_dim) + square(S), exists, 0.0),
    )


@triton.jit
def receive_inputs(box: tl.tensor, item: tl.tensor, tag: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """(4 * head_dim,): the item's q, v, k and z from the projection's mailbox, interleaved, in one wait."""
    head, places = item % S.n_heads, tl.arange(0, 4 * S.head_dim)
    later = places // 2 % 2  # k comes after q, and z after v
    key_head = later * S.n_key_heads + head // (S.n_heads // S.n_key_heads)
    value_head = 2 * S.n_key_heads + later * S.n_heads + head
    rows = tl.where(places % 2 == 0, key_head, value_head) * S.head_dim + places // 4
    return receive(box + rows * S.lanes + item // S.n_heads, tag, S.threads)


@triton.jit
def convolve(taps: tl.tensor, window: tl.tensor, inputs: tl.tensor, S: tl.constexpr) -> tl.tuple:
    """q, k, v and z, after their convolution and SiLU."""
    recent = tl.where(tl.arange(0, S.n_taps)[:, None] == 0, inputs[None, :], window.to(tl.float32))
    mixed = tl.sum(recent * taps.to(tl.float32), axis=0)
    qk, vz = tl.split(tl.reshape(mixed * tl.sigmoid(mixed), (S.head_dim, 2, 2)))
    q, k = tl.split(qk)
    v, z = tl.split(vz)
    return q, k, v, z


@triton.jit
def decay_and_beta(loaded: tl.tuple, x: tl.tensor) -> tl.tuple:
    """Their two rows are too few to share out, so the item's own block multiplies them."""
    ab, rate, bias = loaded[:3]
    a, b = tl.split(tl.reshape(multiply(ab, x), (2,)))
    softplus = tl.maximum(a + bias, 0.0) + tl.log(1 + tl.exp(-tl.abs(a + bias)))
    return tl.exp(-rate * softplus), tl.sigmoid(b)


@triton.jit
def unit(vector: tl.tensor, S: tl.constexpr) -> tl.tensor:
    return vector * tl.rsqrt(tl.sum(vector * vector) + S.eps)


@triton.jit
def update_item(
    loaded: tl.tuple,
    gates: tl.tuple,
    inputs: tl.tensor,
    cache: tl.tuple,
    item: tl.tensor,
    newest: tl.tensor,
    box: tl.tensor,
    answer: tl.tensor,
    tag: tl.tensor,
    S: tl.constexpr,
) -> None:
    """The delta rule. The head's gated output is sent first, since other blocks wait for it and none for the state."""
    taps, window, state = loaded[3:]
    decay, beta = gates
    rings, states = cache
    q, k, v, z = convolve(taps, window, inputs, S)
    q, k = unit(q, S)[:, None], unit(k, S)[:, None]
    state *= decay
    state += k * (beta * (v - tl.sum(k * state, axis=0)))[None, :]
    output = tl.sum(q * state, axis=0) * S.head_dim**-0.5

    dims = tl.arange(0, S.head_dim)
    gated = output * tl.rsqrt(tl.sum(output * output) / S.head_dim + S.eps) * z
    send(box + (item % S.n_heads * S.head_dim + dims) * S.lanes + item // S.n_heads, gated, tag)
    tl.store(answer + item * S.head_dim + dims, output)
    tl.store(states + item * (S.head_dim * S.head_dim) + square(S), state)
    tl.store(rings + (item * S.n_taps + newest) * inputs.numel + tl.arange(0, inputs.numel), inputs)
