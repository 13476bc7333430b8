"""The fastest interpreter: each block owns eight rows of every matrix, and keeps the tiles that it will need again.

Every block runs the whole program, each of its warps on another instruction. One warp loads tiles (rows_loader), most
take the MATVECs, and the rest take the cheap ops, so that a cheap op costs no trip through memory. A few spare
blocks compute the cheap ops that no MATVEC needs (rows_plan).

A warp first waits until its own block has done its part of an operand, and only then polls for the other blocks'
parts (rows_slots). Warps take their jobs in program order, but for riders, which nothing in these blocks reads. So
the earliest unfinished job can always run, given that all blocks are resident: the launch is cooperative.

It needs a Hopper or later GPU, and sizes that `rows_layout.fits`. Anywhere else it runs `triton_dataflow`.
"""

from typing import Any, NamedTuple

import torch
import triton_dataflow
import warp
from launcher import as_constants, prepare_launch
from rows_layout import ROWS, WARPS, Tuning, fits, lay_out
from rows_loader import load_tiles, next_job, unpack_job
from rows_opcodes import as_tiles, as_vector, cheap_op, fetch, reads_two, tile_times
from rows_plan import CHEAP, SPARE, kind_of, make_plan
from rows_slots import (
    EMPTY,
    completed,
    filled_with,
    find_in_block,
    prepare_to_send,
    send_rows,
    send_whole,
    share_in_block,
)
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

DEVICES = ("cuda", "emulator")
PREFERENCE = 4


class Call(NamedTuple):
    """The kernel's pointers, and the address of its shared memory."""

    program: Any
    bank: Any
    slots: Any
    boxes: Any
    next_boxes: Any
    shared: Any


@gluon.jit
def do_matvecs(C: gl.tuple, S: gl.constexpr, AT: gl.constexpr, T: gl.constexpr) -> None:
    job = next_job(C, AT, T)
    while job > 0:
        slot, buffer, parity = unpack_job(job)
        prepare_to_send(C, slot, S, T)
        source = fetch(C.program, slot - 1)[1]
        warp.wait_for_signal(C.shared + AT.done + 8 * source, 0)
        x = completed(C, find_in_block(C, source, S, AT), (source,), T.rest, S, T)
        warp.wait_for_signal(C.shared + AT.arrived + 8 * buffer, parity)
        send_rows(C, slot, tile_times(C.shared + buffer * S.tile_bytes, x), S, AT, T)
        warp.combine("add.s32", C.shared + AT.finished + 4 * buffer, 1, warp.lane() == 0)
        job = next_job(C, AT, T)


@gluon.jit
def do_cheap_ops(
    C: gl.tuple, cheap_warp: gl.tensor, S: gl.constexpr, AT: gl.constexpr, T: gl.constexpr
) -> None:
    tickets = C.shared + AT.tickets + 4
    i = warp.take_ticket(tickets)
    while i < S.n:
        if kind_of(C, i, AT) == CHEAP:
            op, src0, src1, _ = fetch(C.program, i)
            warp.wait_for_signal(C.shared + AT.done + 8 * gl.where(reads_two(op), src1, src0), 0)
            warp.wait_for_signal(C.shared + AT.done + 8 * src0, 0)
            a, b = find_in_block(C, src0, S, AT), filled_with(0, S)
            if reads_two(op):
                b = find_in_block(C, src1, S, AT)
            both = completed(C, a + b, (src0, src1), T.rest, S, T)
            result = cheap_op(op, both[: S.pieces], both[S.pieces :], S)
            share_in_block(C, cheap_warp, i + 1, as_vector(result), S, AT)
            if i % S.blocks == gl.program_id(0):
                send_whole(C, i + 1, result, S, T)
        i = warp.take_ticket(tickets)


@gluon.jit
def do_spare_ops(C: gl.tuple, S: gl.constexpr, AT: gl.constexpr, T: gl.constexpr) -> None:
    tickets, seat = C.shared + AT.tickets, gl.program_id(0) - S.blocks
    i = warp.take_ticket(tickets) * S.spare_blocks + seat
    while i < S.n:
        if kind_of(C, i, AT) == SPARE:
            op, src0, src1, _ = fetch(C.program, i)
            wanted = filled_with(EMPTY, S) + filled_with(gl.where(reads_two(op), EMPTY, 0), S)
            both = completed(C, wanted, (src0, src1), T.spare_rest, S, T)
            send_whole(C, i + 1, cheap_op(op, both[: S.pieces], both[S.pieces :], S), S, T)
        i = warp.take_ticket(tickets) * S.spare_blocks + seat


@gluon.jit
def interpret_rows(
    x0: gl.tensor,
    program: gl.tensor,
    bank: gl.tensor,
    slots: gl.tensor,
    boxes: gl.tensor,
    next_boxes: gl.tensor,
    S: gl.constexpr,
    AT: gl.constexpr,
    T: gl.constexpr,
) -> None:
    C = Call(program, bank, slots, boxes, next_boxes, warp.claim_shared(S.shared_kib))
    # The shuffle shows the compiler that all the lanes have the same number.
    block, role = gl.program_id(0), warp.from_lane(warp.thread() >> 5, 0)
    own_x0 = gl.load(x0 + ROWS * gl.minimum(block, S.blocks - 1) + (warp.lane() >> 2))
    make_plan(C, S, AT, T)
    if block >= S.blocks:
        do_spare_ops(C, S, AT, T)
    elif role == 0:
        load_tiles(C, S, AT, T)
    elif role <= T.cheap_warps:
        if role == 1:
            send_rows(C, 0, own_x0, S, AT, T)
        do_cheap_ops(C, role - 1, S, AT, T)
    else:
        do_matvecs(C, S, AT, T)


class RowsInterpreter:
    def __init__(self, bank: Tensor, cfg: dict[str, Any], multiprocessors: int, tuning: Tuning) -> None:
        shape, places = lay_out(cfg, multiprocessors, tuning)
        self.bank = as_tiles(bank, tuning.block_major)
        self.slots = bank.new_empty(shape.n + 1, shape.d, dtype=torch.float32)
        self.boxes = list(self.bank.new_full((2, tuning.copies, shape.n + 1, shape.d // 2), EMPTY.value))
        self.constants = [as_constants(each) for each in (shape, places, tuning)]
        self.compiled: Any = None  # Triton's kernel once it has run, which knows its registers and spills
        blocks = shape.blocks + shape.spare_blocks
        self.launch = prepare_launch(
            interpret_rows, blocks, num_warps=WARPS.value, launch_cooperative_grid=True
        )

    def run(self, x0: Tensor, program: Tensor) -> Tensor:
        self.boxes.reverse()
        self.compiled = self.launch(x0, program, self.bank, self.slots, *self.boxes, *self.constants)
        return self.slots


def build_interpreter(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Any:
    card = torch.cuda.get_device_properties(weights["bank"].device)
    if fits(cfg, card):
        return RowsInterpreter(weights["bank"], cfg, card.multi_processor_count, Tuning())
    return triton_dataflow.build_interpreter(weights, kv_cache, cfg, max_seq_len)


def run_program(interpreter: Any, x0: Tensor, program: Tensor) -> Tensor:
    return interpreter.run(x0, program)
