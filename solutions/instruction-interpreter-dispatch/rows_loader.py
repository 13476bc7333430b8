"""The warp of `gluon_rows` that loads tiles into a block's buffers.

It walks the hosts ahead of the warps that compute them, and replaces each one's entry with its *seat*: the buffer, and
the parity of that buffer's signal. Lane b keeps the state of buffer b. A new tile takes the free buffer whose matrix
is needed again last.
"""

import warp
from rows_plan import NEVER, unpack_entry
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

SEATED = gl.constexpr(1 << 30)
REST = gl.constexpr(50)  # nanoseconds between a warp's looks for its tile's seat


@gluon.jit
def wait_for_tile(C: gl.tuple, host: gl.tensor, AT: gl.constexpr) -> gl.tensor:
    """Returns the buffer that holds it."""
    entry, turns = warp.read(C.shared + AT.lists + 4 * host), 0
    while entry < SEATED:
        warp.sleep(REST)
        entry, turns = warp.read(C.shared + AT.lists + 4 * host), warp.spin(turns)
    _, buffer, parity = unpack_entry(entry - SEATED)
    warp.wait_for_signal(C.shared + AT.arrived + 8 * buffer, parity)
    return buffer


@gluon.jit
def load_tiles(C: gl.tuple, hosts: gl.tensor, S: gl.constexpr, AT: gl.constexpr) -> None:
    lane, shared = warp.lane(), C.shared
    # Of this lane's buffer: its matrix, that one's next host, which load brought it, and how many hosts it has had.
    held, next_use, load, parity, given = (
        0 * lane - 1,
        0 * lane + 2 * NEVER,
        0 * lane - NEVER,
        0 * lane + 1,
        0 * lane,
    )
    loads = 0
    for first in range(0, hosts, 32):
        entries = warp.read(shared + AT.lists + 4 * gl.minimum(first + lane, hosts - 1))
        for host in range(first, gl.minimum(first + 32, hosts)):
            slot, next_host, matrix = unpack_entry(warp.from_lane(entries, host - first))
            is_mine = held == matrix
            if warp.lanes_where(is_mine) == 0:
                source = C.bank + (matrix * S.blocks + gl.program_id(0)) * (S.tile_bytes // 4)
                oldest = warp.lowest_bit(warp.lanes_where(load == loads - S.flight))
                if oldest >= 0:  # else its buffer has been loaded again since
                    warp.wait_for_signal(shared + AT.arrived + 8 * oldest, warp.from_lane(parity, oldest))
                buffer = _best_free(shared + AT.finished, given, next_use, S)
                warp.copy_in(
                    shared + buffer * S.tile_bytes,
                    (source,),
                    S.tile_bytes,
                    shared + AT.arrived + 8 * buffer,
                )
                is_mine = lane == buffer
                held, load = gl.where(is_mine, matrix, held), gl.where(is_mine, loads, load)
                parity, loads = parity ^ is_mine.to(gl.int32), loads + 1
            warp.write(shared + AT.lists + 4 * host, SEATED | slot | lane << 10 | parity << 20, is_mine)
            next_use, given = gl.where(is_mine, next_host, next_use), given + is_mine.to(gl.int32)


@gluon.jit
def _best_free(finished: gl.tensor, given: gl.tensor, next_use: gl.tensor, S: gl.constexpr) -> gl.tensor:
    lane, best, turns = warp.lane(), -1, 0
    offer = warp.opaque(gl.where(lane < S.buffers, next_use * 32 + lane, -1))
    while best < 0:
        is_free = warp.read(finished + 4 * lane) == given
        best, turns = warp.highest(gl.where(is_free, offer, -1)), warp.spin(turns)
    return best & 31
