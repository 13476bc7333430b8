"""The whole sequence in one launch: the weights stay in shared memory, and only the state travels.

Each block owns a few units of the state, and loads their rows of both matrices once. In each step it sends its
units through a mailbox, multiplies the step's input while the other blocks' units arrive, and then multiplies the
whole state. Each warp takes its own slice of the columns, so no chain of tensor-core products is long.

All blocks are resident, and each sends before it receives, so none can wait for ever. Two mailboxes take turns.
A block rewrites one only after it has heard from every block through the other, so all have read it by then.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from launcher import Launch, as_constants, prepare_launch, sm_count
from mailboxes import receive, send
from torch import Tensor
from torch.nn.functional import pad
from weight_stream import block_count

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

WARPS = tl.constexpr(4)
LEAST_SLICE = 16  # columns: the depth of one tensor-core product
# A unit has four sums: r, z, and the input's and the state's parts of n. Each matrix has a row of zeros for one.
SUMS = tl.constexpr(4)
CYCLE = 4  # exchanges after which the mailboxes and their tags repeat


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled."""

    n_steps: int
    n_sequences: int
    d_in: int
    d: int
    rows: int  # the sequences, padded to a power of two
    padded_in: int
    padded_d: int
    units: int  # that a block owns


@triton.jit
def slices(ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    """The rows and columns of a matrix, laid out as (WARPS, ROWS, COLUMNS / WARPS): a slice for each warp."""
    SLICE: tl.constexpr = COLUMNS // WARPS
    columns = tl.arange(0, WARPS)[:, None, None] * SLICE + tl.arange(0, SLICE)[None, None, :]
    return tl.arange(0, ROWS)[None, :, None], columns


@triton.jit
def load_own_rows(matrix: tl.tensor, COLUMNS: tl.constexpr, S: tl.constexpr) -> tl.tensor:
    """This block's rows of a packed matrix, as the right operand of a product."""
    rows, columns = slices(SUMS * S.units, COLUMNS)
    return tl.trans(tl.load(matrix + (tl.program_id(0) * SUMS * S.units + rows) * COLUMNS + columns), 0, 2, 1)


@triton.jit
def load_input(x: tl.tensor, step: tl.tensor, S: tl.constexpr) -> tl.tensor:
    rows, columns = slices(S.rows, S.padded_in)
    exists = (step < S.n_steps) & (rows < S.n_sequences) & (columns < S.d_in)
    return tl.load(x + (step * S.n_sequences + rows) * S.d_in + columns, exists, 0.0)


@triton.jit
def send_state(box: tl.tensor, state: tl.tensor, tag: tl.tensor, S: tl.constexpr) -> None:
    """Two numbers to a word. They lie between -1 and 1, so fp16 holds them, and has a bit to spare for the tag."""
    PAIRS: tl.constexpr = S.units // 2
    halves = state.to(tl.float16).to(tl.uint16, bitcast=True).to(tl.int32)
    first, second = tl.split(tl.reshape(halves, (S.rows, PAIRS, 2)))
    slots = tl.arange(0, S.rows)[:, None] * (S.padded_d // 2) + tl.program_id(0) * PAIRS + tl.arange(0, PAIRS)
    send(box + slots, first | second << 16, tag)


@triton.jit
def receive_state(box: tl.tensor, tag: tl.tensor, S: tl.constexpr) -> tl.tensor:
    rows, columns = slices(S.rows, S.padded_d // 2)
    words = receive(box + rows * (S.padded_d // 2) + columns, tag, 32 * WARPS).to(tl.int32, bitcast=True)
    return tl.interleave(words.to(tl.int16), (words >> 16).to(tl.int16)).to(tl.float16, bitcast=True)


@triton.jit
def next_state(state: tl.tensor, sums: tl.tensor, S: tl.constexpr) -> tl.tensor:
    even, odd = tl.split(tl.reshape(sums, (S.rows, S.units, 2, 2)))
    reset, input_n = tl.split(even)
    update, state_n = tl.split(odd)
    candidate = 2 * tl.sigmoid(2 * (input_n + tl.sigmoid(reset) * state_n)) - 1  # tanh, with no overflow
    return candidate + tl.sigmoid(update) * (state - candidate)


@triton.jit(do_not_specialize=["first_exchange"])
def gru_kernel(
    x: tl.tensor,
    first_state: tl.tensor,
    lengths: tl.tensor,
    first_exchange: tl.tensor,
    input_matrix: tl.tensor,
    recurrent_matrix: tl.tensor,
    biases: tl.tensor,
    boxes: tl.tensor,
    states: tl.tensor,
    S: tl.constexpr,
) -> None:
    input_rows = load_own_rows(input_matrix, S.padded_in, S)
    recurrent_rows = load_own_rows(recurrent_matrix, S.padded_d, S)
    bias = tl.load(biases + tl.program_id(0) * SUMS * S.units + tl.arange(0, SUMS * S.units))

    sequences, units = tl.arange(0, S.rows)[:, None], tl.program_id(0) * S.units + tl.arange(0, S.units)
    own, exists = sequences * S.d + units, (sequences < S.n_sequences) & (units < S.d)
    ends = tl.load(lengths + sequences, sequences < S.n_sequences, 0)
    state = tl.load(first_state + own, exists, 0.0).to(tl.float32)
    inputs = load_input(x, 0, S)

    for step in range(S.n_steps):
        exchange = first_exchange + step
        box, tag = boxes + (exchange & 1) * (S.rows * S.padded_d // 2), (exchange // 2 + 1) & 1
        send_state(box, state, tag, S)
        sums = tl.dot(inputs, input_rows)
        whole_state = receive_state(box, tag, S)
        inputs = load_input(x, step + 1, S)  # after the wait, since a poll would queue behind it
        sums = tl.dot(whole_state, recurrent_rows, sums)
        state = tl.where(step < ends, next_state(state, tl.sum(sums, axis=0) + bias, S), state)
        tl.store(states + step * S.n_sequences * S.d + own, state.to(tl.bfloat16), exists)


@dataclass
class Gru:
    launch: Launch
    packed: tuple[Tensor, ...]
    states: Tensor
    exchange: int = 0  # the next one


def by_unit(gates: Tensor, without: int, units: int, columns: int) -> Tensor:
    """(3 * d, n) rows of r, z and n as (units, SUMS, columns), padded. The sum `without` gets a row of zeros."""
    thirds = list(gates.chunk(3))
    thirds.insert(without, torch.zeros_like(thirds[0]))
    rows = torch.stack(thirds, dim=1)
    return pad(rows, (0, columns - rows.shape[2], 0, 0, 0, units - len(rows)))


def build_gru(weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int) -> Gru:
    like, rows = weights["recurrent"], triton.next_power_of_2(cfg["n_sequences"])
    padded_in, padded_d = (
        max(triton.next_power_of_2(cfg[key]), WARPS.value * LEAST_SLICE) for key in ("d_in", "d")
    )
    # The default shape needs 128 SMs: with fewer blocks, each one's rows outgrow its shared memory.
    blocks = block_count(padded_d, sm_count(like))
    shape = Shape(**cfg, rows=rows, padded_in=padded_in, padded_d=padded_d, units=padded_d // blocks)
    packed = (
        by_unit(weights["input"], 3, padded_d, padded_in),
        by_unit(weights["recurrent"], 2, padded_d, padded_d).half(),
        by_unit(weights["input_bias"].float()[:, None], 3, padded_d, 1)
        + by_unit(weights["recurrent_bias"].float()[:, None], 2, padded_d, 1),
        like.new_zeros(2, rows, padded_d // 2, dtype=torch.int32),
    )
    launch = prepare_launch(
        gru_kernel, blocks, S=as_constants(shape), num_warps=WARPS.value, launch_cooperative_grid=True
    )
    return Gru(launch, packed, like.new_empty(shape.n_steps, shape.n_sequences, shape.d))


def run_gru(gru: Gru, x: Tensor, first_state: Tensor, lengths: Tensor) -> Tensor:
    gru.launch(x, first_state, lengths, gru.exchange, *gru.packed, gru.states)
    gru.exchange = (gru.exchange + len(x)) % CYCLE
    return gru.states
