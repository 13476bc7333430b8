"""One head of one sequence, an *item*, which one block's team updates with its whole state in registers.

An item keeps its own copy of all that it reads, so no two blocks share any state. Its inputs q, k, v and z each have a
warp. All four go through the convolution: z's taps let only the newest token through. The window is a circle of
`n_taps` rows, so a call writes one row and moves none.

`S.row_lanes` neighbouring lanes share four columns of the state, and take its rows in turn.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

from typing import NamedTuple

import torch
import warp
from ring import TEAM, THREADS, scratch, sync_team
from torch import Tensor
from torch.nn.functional import pad
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from warp_mailboxes import receive, send

Q, K, V, Z = gl.constexpr(0), gl.constexpr(1), gl.constexpr(2), gl.constexpr(3)
# The team adds up four numbers: the squares of x, the products for a and b, and the squares of the output.
SQUARES, A, B, OUTPUT = gl.constexpr(0), gl.constexpr(1), gl.constexpr(2), gl.constexpr(3)
LOG2_E = gl.constexpr(1.4426950408889634)


class Heads(NamedTuple):
    """All in fp32, by layer and then by head or by item."""

    taps: Tensor  # (4, n_taps, head_dim), newest first
    ab: Tensor  # (2, d), with the norm's gain folded in
    decays: Tensor  # the rate and the bias
    windows: Tensor  # (4, n_taps, head_dim); at first, row 0 is the next to be written
    states: Tensor  # (turns of the rows, threads, 4)


def by_head(qkv: Tensor, z: Tensor, n_heads: int, head_dim: int) -> Tensor:
    """(..., rows, qkv), and a z that broadcasts against v's heads, as (..., n_heads, 4, rows, head_dim)."""
    qk, v = qkv.unflatten(-1, (-1, head_dim)).tensor_split([-n_heads], dim=-2)
    q, k = qk.repeat_interleave(2 * n_heads // qk.shape[-2], dim=-2).chunk(2, dim=-2)
    return torch.stack([q, k, v, z.expand_as(v)], dim=-3).transpose(-2, -4).float().contiguous()


def pack_heads(weights: dict[str, Tensor], kv_cache: list[tuple[Tensor, Tensor]], row_lanes: int) -> Heads:
    windows, states = (torch.stack(part) for part in zip(*kv_cache, strict=True))
    (n_heads, head_dim), taps = states.shape[2:4], weights["taps"].flip(1)
    only_newest = pad(taps.new_ones(1), (0, taps.shape[1] - 1))[:, None, None]
    ab = (weights["ab"].float() * weights["norm"][:, None]).unflatten(1, (2, n_heads))
    return Heads(
        by_head(taps, only_newest, n_heads, head_dim),
        ab.transpose(1, 2).contiguous(),
        torch.stack([weights["log_rate"].float().exp(), weights["step_bias"].float()], dim=-1),
        by_head(pad(windows, (0, 0, 1, 0)), windows.new_zeros(1), n_heads, head_dim),
        states.reshape(-1, row_lanes, head_dim // 4, 4).transpose(1, 2).contiguous(),
    )


def head_scratch(head_dim: int) -> int:
    return 4 * 4 * (TEAM.value + head_dim)


@gluon.jit
def _vector(which: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """Where q, k, v or z lies in shared memory."""
    return scratch(S) + S.head_at + 16 * TEAM + 4 * S.head_dim * which


@gluon.jit
def _add_to_total(which: gl.constexpr, value: gl.tensor, S: gl.constexpr) -> None:
    own = scratch(S) + S.head_at + 4 * (which * TEAM + (warp.thread() >> 5))
    warp.write(own, warp.sum_over(value, 32), warp.lane() == 0)


@gluon.jit
def _total(which: gl.constexpr, S: gl.constexpr) -> gl.tensor:
    """Over the team, after a barrier."""
    parts = scratch(S) + S.head_at + 4 * which * TEAM
    a, b = warp.read_floats(parts), warp.read_floats(parts + 16)
    return (a[0] + a[1]) + (a[2] + a[3]) + ((b[0] + b[1]) + (b[2] + b[3]))


@gluon.jit
def _prefetch(start: gl.tensor, WORDS: gl.constexpr) -> None:
    for first in gl.static_range(0, WORDS, 16 * THREADS):
        warp.touch(start + first + 16 * warp.thread(), first + 16 * warp.thread() < WORDS)


@gluon.jit
def find_item(H: gl.tuple, layer: gl.tensor, item: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """Its parts of `Heads`."""
    head, own = layer * S.n_heads + item % S.n_heads, layer * (S.batch * S.n_heads) + item
    TAPS: gl.constexpr = 4 * S.n_taps * S.head_dim
    state = H.states + own * (S.head_dim * S.head_dim)
    return H.taps + head * TAPS, H.ab + head * (2 * S.d), H.decays + 2 * head, H.windows + own * TAPS, state


@gluon.jit
def prefetch_item(parts: gl.tuple, S: gl.constexpr) -> None:
    taps, ab, decays, windows, state = parts
    _prefetch(taps, 4 * S.n_taps * S.head_dim)
    _prefetch(ab, 2 * S.d)
    _prefetch(decays, 2)
    _prefetch(windows, 4 * S.n_taps * S.head_dim)
    _prefetch(state, S.head_dim * S.head_dim)


@gluon.jit
def measure_input(ab: gl.tensor, box: gl.tensor, tag: gl.tensor, S: gl.constexpr) -> None:
    """Add up the norm's squares, and a and b, whose two rows are too few to share out among blocks."""
    places, rows = (), ()
    for first in gl.static_range(0, S.d, 4 * THREADS):
        places += (first + 4 * warp.thread(),)
        own = ab + gl.minimum(first + 4 * warp.thread(), S.d - 4)
        rows += ((warp.load_constant_floats(own), warp.load_constant_floats(own + S.d)),)
    x, squares, a, b = receive(box, places, S.d, tag), 0.0, 0.0, 0.0
    for p in gl.static_range(len(places)):
        for j in gl.static_range(4):
            squares, a, b = (
                squares + x[p][j] * x[p][j],
                a + x[p][j] * rows[p][0][j],
                b + x[p][j] * rows[p][1][j],
            )
    _add_to_total(SQUARES, squares, S)
    _add_to_total(A, a, S)
    _add_to_total(B, b, S)
    sync_team()


@gluon.jit
def convolve(
    parts: gl.tuple,
    head: gl.tensor,
    newest: gl.tensor,
    factor: gl.tensor,
    box: gl.tensor,
    tag: gl.tensor,
    S: gl.constexpr,
) -> None:
    """Wait for this warp's input, and put it in shared memory after the convolution, SiLU and, for q and k, a norm."""
    which, place = warp.number(), 4 * warp.lane()
    if which <= Z:
        own, is_inside = (
            which * (S.n_taps * S.head_dim) + gl.minimum(place, S.head_dim - 4),
            place < S.head_dim,
        )
        taps, window = parts[0] + own, parts[3] + own
        newest_taps, loaded = warp.load_constant_floats(taps), ()
        for age in gl.static_range(1, S.n_taps):
            row = warp.load_piece(window + (newest + S.n_taps - age) % S.n_taps * S.head_dim, is_inside)
            loaded += ((warp.load_constant_floats(taps + age * S.head_dim), row),)
        key_head = which * S.n_key_heads + head // (S.n_heads // S.n_key_heads)
        source = gl.where(which < V, key_head, 2 * S.n_key_heads + (which - V) * S.n_heads + head)
        inputs = _scaled(receive(box + source * S.head_dim, (place,), S.head_dim, tag)[0], factor)
        warp.store_piece(window + newest * S.head_dim, inputs, is_inside)
        mixed, squares = (), 0.0
        for j in gl.static_range(4):
            total = inputs[j] * newest_taps[j]
            for age in gl.static_range(S.n_taps - 1):
                total += loaded[age][0][j] * warp.as_float(loaded[age][1][j])
            mixed += (total * warp.sigmoid(total),)
            squares += mixed[j] * mixed[j]
        scale = gl.where(which < V, gl.rsqrt(warp.sum_over(squares, 32) + S.eps), 1.0)
        warp.write_piece(_vector(which, S) + 4 * place, _scaled(mixed, scale), is_inside)


@gluon.jit
def _scaled(four: gl.tuple, scale: gl.tensor) -> gl.tuple:
    return four[0] * scale, four[1] * scale, four[2] * scale, four[3] * scale


@gluon.jit
def _plus(four: gl.tuple, others: gl.tuple, scale: gl.tensor) -> gl.tuple:
    return (
        four[0] + others[0] * scale,
        four[1] + others[1] * scale,
        four[2] + others[2] * scale,
        four[3] + others[3] * scale,
    )


@gluon.jit
def _over_rows(four: gl.tuple, S: gl.constexpr) -> gl.tuple:
    sums = ()
    for j in gl.static_range(4):
        sums += (warp.sum_over(four[j], S.row_lanes),)
    return sums


@gluon.jit
def _load_state(state: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """Four numbers of each of this thread's rows."""
    WORDS: gl.constexpr = S.row_lanes * S.head_dim
    rows = ()
    for turn in gl.static_range(S.head_dim // S.row_lanes):
        words = warp.load_piece(state + turn * WORDS + 4 * warp.thread(), 4 * warp.thread() < WORDS)
        rows += (
            (
                warp.as_float(words[0]),
                warp.as_float(words[1]),
                warp.as_float(words[2]),
                warp.as_float(words[3]),
            ),
        )
    return rows


@gluon.jit
def _of_row(which: gl.constexpr, turn: gl.constexpr, S: gl.constexpr) -> gl.tensor:
    return warp.as_float(
        warp.read(_vector(which, S) + 4 * (turn * S.row_lanes + warp.thread() % S.row_lanes))
    )


@gluon.jit
def decay_and_beta(decays: gl.tensor, factor: gl.tensor, S: gl.constexpr) -> gl.tuple:
    step = _total(A, S) * factor + gl.load(decays + 1)
    softplus = gl.maximum(step, 0.0) + warp.log2(1 + warp.exp2(-gl.abs(step) * LOG2_E)) * (1 / LOG2_E)
    return warp.exp2(-gl.load(decays) * softplus * LOG2_E), warp.sigmoid(_total(B, S) * factor)


@gluon.jit
def apply_delta_rule(
    state: gl.tensor, gates: gl.tuple, box: gl.tensor, answer: gl.tensor, tag: gl.tensor, S: gl.constexpr
) -> None:
    """The head's gated output is sent first, since other blocks wait for it and none for the state."""
    decay, beta = gates
    rows = _load_state(state, S)
    sync_team()  # q, k, v and z are there
    by_key, by_query, overlap = (gl.to_tensor(0.0),) * 4, (gl.to_tensor(0.0),) * 4, 0.0
    for turn in gl.static_range(len(rows)):
        q, k = _of_row(Q, turn, S), _of_row(K, turn, S)
        by_key, by_query, overlap = (
            _plus(by_key, rows[turn], k),
            _plus(by_query, rows[turn], q),
            overlap + q * k,
        )
    column = warp.thread() // S.row_lanes * 4
    has_columns, own = column < S.head_dim, 4 * gl.minimum(column, S.head_dim - 4)
    correction = _scaled(_plus(warp.read_floats(_vector(V, S) + own), _over_rows(by_key, S), -decay), beta)
    output = _plus(_scaled(_over_rows(by_query, S), decay), correction, warp.sum_over(overlap, S.row_lanes))
    output, is_sender = _scaled(output, S.head_dim**-0.5), has_columns & (warp.thread() % S.row_lanes == 0)

    squares = output[0] * output[0] + output[1] * output[1] + output[2] * output[2] + output[3] * output[3]
    _add_to_total(OUTPUT, gl.where(is_sender, squares, 0.0), S)
    sync_team()
    z = _scaled(
        warp.read_floats(_vector(Z, S) + own), gl.rsqrt(_total(OUTPUT, S) * (1.0 / S.head_dim) + S.eps)
    )
    send(
        box + column, (output[0] * z[0], output[1] * z[1], output[2] * z[2], output[3] * z[3]), tag, is_sender
    )
    warp.store_piece(answer + column, output, is_sender)
    for turn in gl.static_range(len(rows)):
        row = _plus(_scaled(rows[turn], decay), correction, _of_row(K, turn, S))
        warp.store_piece(state + turn * (S.row_lanes * S.head_dim) + 4 * warp.thread(), row, has_columns)


@gluon.jit
def input_factor(S: gl.constexpr) -> gl.tensor:
    """What the layer's norm multiplies x by, after `measure_input`."""
    return gl.rsqrt(_total(SQUARES, S) * (1.0 / S.d) + S.eps)
