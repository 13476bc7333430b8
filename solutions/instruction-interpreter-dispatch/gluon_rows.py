"""An interpreter in which each block owns eight rows of every matrix, and keeps the tiles that it will need again.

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
from launcher import as_constants, prepare_launch, register_limit
from rows_layout import ROWS, WARPS, Tuning, fits, lay_out
from rows_loader import load_tiles, wait_for_tile
from rows_opcodes import as_tiles, as_vector, cheap_op, fetch, reads_two, tile_times
from rows_plan import make_plan, unpack_entry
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
PREFERENCE = 2

SPARE_REST = gl.constexpr(300)  # nanoseconds between a spare block's polls


class Call(NamedTuple):
    """The kernel's pointers, and the address of its shared memory."""

    program: Any
    bank: Any
    slots: Any
    boxes: Any
    next_boxes: Any
    shared: Any


@gluon.jit
def listed_slot(C: gl.tuple, place: gl.tensor, AT: gl.constexpr) -> gl.tensor:
    return unpack_entry(warp.read(C.shared + AT.lists + 4 * place))[0]


@gluon.jit
def do_matvecs(C: gl.tuple, end: gl.tensor, S: gl.constexpr, AT: gl.constexpr) -> None:
    host = warp.take_ticket(C.shared + AT.tickets)
    while host < end:
        slot, buffer = listed_slot(C, host, AT), 0
        while slot != 0:  # the host, and then its riders
            prepare_to_send(C, slot, S)
            source = fetch(C.program, slot - 1)[1]
            warp.wait_for_signal(C.shared + AT.done + 8 * source, 0)
            x = completed(C, find_in_block(C, source, S, AT), (source,), 0, S)
            buffer = wait_for_tile(C, host, AT)
            send_rows(C, slot, tile_times(C.shared + buffer * S.tile_bytes, x), S, AT)
            slot = warp.read(C.shared + AT.links + 4 * slot)
        warp.combine("add.s32", C.shared + AT.finished + 4 * buffer, 1, warp.lane() == 0)
        host = warp.take_ticket(C.shared + AT.tickets)


@gluon.jit
def do_cheap_ops(
    C: gl.tuple,
    first: gl.tensor,
    end: gl.tensor,
    cheap_warp: gl.tensor,
    S: gl.constexpr,
    AT: gl.constexpr,
) -> None:
    place = first + warp.take_ticket(C.shared + AT.tickets + 4)
    while place < end:
        slot = listed_slot(C, place, AT)
        op, src0, src1, _ = fetch(C.program, slot - 1)
        warp.wait_for_signal(C.shared + AT.done + 8 * gl.where(reads_two(op), src1, src0), 0)
        warp.wait_for_signal(C.shared + AT.done + 8 * src0, 0)
        a, b = find_in_block(C, src0, S, AT), filled_with(0, S)
        if reads_two(op):
            b = find_in_block(C, src1, S, AT)
        both = completed(C, a + b, (src0, src1), 0, S)
        result = cheap_op(op, both[: S.pieces], both[S.pieces :], S)
        share_in_block(C, cheap_warp, slot, as_vector(result), S, AT)
        if slot % S.blocks == gl.program_id(0):
            send_whole(C, slot, result, S)
        place = first + warp.take_ticket(C.shared + AT.tickets + 4)


@gluon.jit
def do_spare_ops(C: gl.tuple, first: gl.tensor, end: gl.tensor, S: gl.constexpr, AT: gl.constexpr) -> None:
    first += gl.program_id(0) - S.blocks
    place = first + warp.take_ticket(C.shared + AT.tickets) * S.spare_blocks
    while place < end:
        slot = listed_slot(C, place, AT)
        op, src0, src1, _ = fetch(C.program, slot - 1)
        wanted = filled_with(EMPTY, S) + filled_with(gl.where(reads_two(op), EMPTY, 0), S)
        both = completed(C, wanted, (src0, src1), SPARE_REST, S)
        send_whole(C, slot, cheap_op(op, both[: S.pieces], both[S.pieces :], S), S)
        place = first + warp.take_ticket(C.shared + AT.tickets) * S.spare_blocks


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
) -> None:
    C = Call(program, bank, slots, boxes, next_boxes, warp.claim_shared(S.shared_kib))
    # The shuffle shows the compiler that all the lanes have the same number.
    block, role = gl.program_id(0), warp.from_lane(warp.thread() >> 5, 0)
    own_x0 = gl.load(x0 + ROWS * gl.minimum(block, S.blocks - 1) + (warp.lane() >> 2))
    hosts_end, cheap_end, spare_end = make_plan(C, S, AT)
    if block >= S.blocks:
        do_spare_ops(C, cheap_end, spare_end, S, AT)
    elif role == 0:
        load_tiles(C, hosts_end, S, AT)
    elif role <= S.cheap_warps:
        if role == 1:
            send_rows(C, 0, own_x0, S, AT)
        do_cheap_ops(C, hosts_end, cheap_end, role - 1, S, AT)
    else:
        do_matvecs(C, hosts_end, S, AT)


class RowsInterpreter:
    def __init__(self, bank: Tensor, cfg: dict[str, Any], multiprocessors: int, tuning: Tuning) -> None:
        shape, places = lay_out(cfg, multiprocessors, tuning)
        self.bank = as_tiles(bank)
        self.slots = bank.new_empty(shape.n + 1, shape.d, dtype=torch.float32)
        self.boxes = list(self.bank.new_full((2, shape.n + 1, shape.d // 2), EMPTY.value))
        self.constants = [as_constants(each) for each in (shape, places)]
        self.compiled: Any = None  # Triton's kernel once it has run, which knows its registers and spills
        blocks = shape.blocks + shape.spare_blocks
        self.launch = prepare_launch(
            interpret_rows,
            blocks,
            num_warps=WARPS.value,
            maxnreg=register_limit(1, WARPS.value),
            launch_cooperative_grid=True,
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
