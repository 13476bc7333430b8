"""The warp of `gluon_rows` that loads tiles into a block's buffers.

It walks the hosts ahead of the warps that compute them, and replaces each one's entry with its *seat*: the buffer, and
the parity of that buffer's signal. Lane b keeps the state of buffer b. A new tile takes the free buffer whose matrix
is needed again last.
"""

import warp
from rows_plan import NEVER, tile_of, unpack_entry
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

SEATED = gl.constexpr(1 << 30)


@gluon.jit
def wait_for_tile(C: gl.tuple, host: gl.tensor, AT: gl.constexpr, T: gl.constexpr) -> gl.tensor:
    """Returns the buffer that holds it."""
    entry, turns = warp.read(C.shared + AT.lists + 4 * host), 0
    while entry < SEATED:
        warp.sleep(T.job_rest)
        entry, turns = warp.read(C.shared + AT.lists + 4 * host), warp.spin(turns)
    _, buffer, parity = unpack_entry(entry - SEATED)
    warp.wait_for_signal(C.shared + AT.arrived + 8 * buffer, parity)
    return buffer


@gluon.jit
def load_tiles(C: gl.tuple, hosts: gl.tensor, S: gl.constexpr, AT: gl.constexpr, T: gl.constexpr) -> None:
    lane, shared = warp.lane(), C.shared
    # Of this lane's buffer: its matrix, that one's next host, which load brought it, and how many hosts it has had.
    held, next_use, load, parity, given = (
        0 * lane - 1,
        0 * lane + 2 * NEVER,
        0 * lane - NEVER,
        0 * lane + 1,
        0 * lane,
    )
    loads, last_load_at = 0, warp.clock() - T.gap
    for first in range(0, hosts, 32):
        entries = warp.read(shared + AT.lists + 4 * gl.minimum(first + lane, hosts - 1))
        for host in range(first, gl.minimum(first + 32, hosts)):
            slot, next_host, matrix = unpack_entry(warp.from_lane(entries, host - first))
            is_mine = held == matrix
            if warp.lanes_where(is_mine) == 0:
                source, policy = tile_of(C, matrix, S, T), _policy(slot, matrix, next_host, T)
                can_go = _can_go(slot, next_use, S, T)
                oldest = warp.lowest_bit(warp.lanes_where(load == loads - T.flight))
                if oldest >= 0:  # else its buffer has been loaded again since
                    warp.wait_for_signal(shared + AT.arrived + 8 * oldest, warp.from_lane(parity, oldest))
                warp.wait_cycles(last_load_at, T.gap)
                merit = next_use + gl.where(held < T.pin, T.pin_bias, 0)
                buffer = _best_free(shared + AT.finished, given, can_go, merit)
                warp.copy_in(
                    shared + buffer * S.tile_bytes,
                    source,
                    S.tile_bytes,
                    shared + AT.arrived + 8 * buffer,
                    policy,
                )
                is_mine = lane == buffer
                held, load = gl.where(is_mine, matrix, held), gl.where(is_mine, loads, load)
                parity, loads, last_load_at = parity ^ is_mine.to(gl.int32), loads + 1, warp.clock()
            warp.write(shared + AT.lists + 4 * host, SEATED | slot | lane << 10 | parity << 20, is_mine)
            next_use, given = gl.where(is_mine, next_host, next_use), given + is_mine.to(gl.int32)


@gluon.jit
def _can_go(slot: gl.tensor, next_use: gl.tensor, S: gl.constexpr, T: gl.constexpr) -> gl.tensor:
    exists = warp.lane() < S.buffers
    is_far = exists & (next_use > slot + T.hold)
    return gl.where(warp.lanes_where(is_far) != 0, is_far, exists)


@gluon.jit
def _best_free(finished: gl.tensor, given: gl.tensor, can_go: gl.tensor, merit: gl.tensor) -> gl.tensor:
    lane, best, turns = warp.lane(), -1, 0
    offer = warp.opaque(gl.where(can_go, merit * 32 + lane, -1))
    while best < 0:
        is_free = warp.read(finished + 4 * lane) == given
        best, turns = warp.highest(gl.where(is_free, offer, -1)), warp.spin(turns)
    return best & 31


@gluon.jit
def _policy(slot: gl.tensor, matrix: gl.tensor, next_host: gl.tensor, T: gl.constexpr) -> gl.tensor:
    """Whether L2 should keep the tile."""
    first, normal, last = (
        warp.cache_policy("evict_first"),
        warp.cache_policy("evict_normal"),
        warp.cache_policy("evict_last"),
    )
    kept = (next_host - slot > T.keep_from) & (next_host - slot <= T.keep_to) & (next_host != NEVER)
    policy = gl.where(
        kept, gl.where(T.keep_last != 0, last, normal), gl.where(T.others_normal != 0, normal, first)
    )
    return gl.where(matrix < T.pin, gl.where(T.pin_last != 0, last, normal), policy)
