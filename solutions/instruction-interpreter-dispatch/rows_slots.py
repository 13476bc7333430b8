"""How the slots of `gluon_rows` reach their readers.

Each slot has a *mailbox* in global memory, in bf16. A piece of it is EMPTY until it is written, so a reader polls the
data and needs no flag. There are two sets of mailboxes: whoever writes a piece also empties it for the next call.

A cheap op's result also stays in shared memory until its warp has the next one. A reader that comes too late for
that takes it from the mailbox, which one block fills.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

import warp
from rows_layout import ROWS
from rows_opcodes import as_vector
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

EMPTY = gl.constexpr(-1)  # as two bf16 numbers, a NaN that rounding never gives


@gluon.jit
def filled_with(word: gl.tensor, S: gl.constexpr) -> gl.tuple:
    word = gl.to_tensor(word)
    return ((word, word, word, word),) * S.pieces


@gluon.jit
def _mailbox(slot: gl.tensor, S: gl.constexpr) -> gl.tensor:
    return slot * (S.d // 2)


@gluon.jit
def prepare_to_send(C: gl.tuple, slot: gl.tensor, S: gl.constexpr) -> None:
    """Bring this block's piece of the mailbox into L2, or its readers would wait for memory."""
    warp.touch(C.boxes + _mailbox(slot, S) + 4 * gl.program_id(0), warp.lane() == 0)


@gluon.jit
def send_rows(C: gl.tuple, slot: gl.tensor, rows: gl.tensor, S: gl.constexpr, AT: gl.constexpr) -> None:
    """Publish this block's numbers of a slot. Lane l has number l // 4."""
    lane, block, numbers = warp.lane(), gl.program_id(0), ()
    for row in gl.static_range(ROWS):
        numbers += (warp.from_lane(rows, 4 * row),)
    place = _mailbox(slot, S) + 4 * block
    warp.store_piece(C.boxes + place, as_vector(numbers)[0], lane == 0)
    warp.give_signal(C.shared + AT.done + 8 * slot)
    warp.store(C.slots + slot * S.d + ROWS * block + (lane >> 2), rows, (lane & 3) == 0)
    warp.store_piece(C.next_boxes + place, filled_with(EMPTY, S)[0], lane == 0)


@gluon.jit
def send_whole(C: gl.tuple, slot: gl.tensor, numbers: gl.tuple, S: gl.constexpr) -> None:
    vector, lane = as_vector(numbers), warp.lane()
    for p in gl.static_range(S.pieces):
        place = _mailbox(slot, S) + 128 * p + 4 * lane
        warp.store_piece(C.boxes + place, vector[p], True)
        warp.store_piece(C.next_boxes + place, filled_with(EMPTY, S)[0], True)
        for k in gl.static_range(8 * p, 8 * p + 8, 4):
            four = (numbers[k], numbers[k + 1], numbers[k + 2], numbers[k + 3])
            warp.store_piece(C.slots + slot * S.d + 256 * p + 8 * lane + k % 8, four, True)


@gluon.jit
def share_in_block(
    C: gl.tuple, cheap_warp: gl.tensor, slot: gl.tensor, vector: gl.tuple, S: gl.constexpr, AT: gl.constexpr
) -> None:
    lane, holds = warp.lane(), C.shared + AT.holds + 4 * cheap_warp
    warp.write(holds, 0, lane == 0)
    warp.sync_warp()
    for p in gl.static_range(S.pieces):
        warp.write_piece(C.shared + AT.results + cheap_warp * (2 * S.d) + 512 * p + 16 * lane, vector[p])
    warp.sync_warp()
    warp.write(holds, slot + 1, lane == 0)
    warp.give_signal(C.shared + AT.done + 8 * slot)


@gluon.jit
def find_in_block(C: gl.tuple, slot: gl.tensor, S: gl.constexpr, AT: gl.constexpr) -> gl.tuple:
    """The slot if a cheap warp holds it, both before and after it is read; else EMPTY."""
    lane, holds, vector = warp.lane(), C.shared + AT.holds, filled_with(EMPTY, S)
    holder = warp.lowest_bit(warp.lanes_where(warp.read(holds + 4 * lane) == slot + 1))
    if holder >= 0:
        found = ()
        for p in gl.static_range(S.pieces):
            found += (warp.read_piece(C.shared + AT.results + holder * (2 * S.d) + 512 * p + 16 * lane),)
        warp.sync_warp()
        if warp.read(holds + 4 * holder) == slot + 1:
            vector = found
    return vector


@gluon.jit
def completed(C: gl.tuple, pieces: gl.tuple, slots: gl.tuple, REST: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """Poll for what is EMPTY among the pieces of some slots, REST nanoseconds apart. Only those are read again."""
    turns = 0
    while _any_empty(pieces):
        if turns > 0:
            warp.sleep(REST)
        polled = ()
        for p in gl.static_range(len(pieces)):
            source = C.boxes + _mailbox(slots[p // S.pieces], S) + 128 * (p % S.pieces) + 4 * warp.lane()
            polled += (warp.reload_piece(pieces[p], source, pieces[p][0] == EMPTY),)
        pieces, turns = polled, warp.spin(turns)
    return pieces


@gluon.jit
def _any_empty(pieces: gl.tuple) -> gl.tensor:
    empty = pieces[0][0] == EMPTY
    for p in gl.static_range(1, len(pieces)):
        empty |= pieces[p][0] == EMPTY
    return warp.lanes_where(empty) != 0
