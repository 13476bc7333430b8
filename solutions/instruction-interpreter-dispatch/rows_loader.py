"""The warp of `gluon_rows` that loads tiles into a block's buffers, and lists the MATVECs that can then run.

It walks the MATVECs in program order, ahead of the warps that compute them. Lane b keeps the state of buffer b. A new
tile takes the free buffer whose matrix is needed again last.

A *job* is a MATVEC's slot, its buffer, and the parity of that buffer's signal. After the last job come -1s.
"""

from typing import Any, NamedTuple

import warp
from rows_layout import WARPS
from rows_plan import HOST, NEVER, RIDER, tile_of, unpack_entry
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


class Buffer(NamedTuple):
    matrix: Any
    parity: Any  # of the signal that its last tile gives
    load: Any  # which of the block's loads that was
    next_use: Any
    jobs: Any  # that it has been given so far


@gluon.jit
def next_job(C: gl.tuple, AT: gl.constexpr, T: gl.constexpr) -> gl.tensor:
    place = C.shared + AT.jobs + 4 * warp.take_ticket(C.shared + AT.tickets)
    job, turns = warp.read(place), 0
    while job == 0:
        warp.sleep(T.job_rest)
        job, turns = warp.read(place), warp.spin(turns)
    return job


@gluon.jit
def unpack_job(job: gl.tensor) -> gl.tuple:
    return job & 1023, job >> 10 & 15, job >> 14


@gluon.jit
def load_tiles(C: gl.tuple, S: gl.constexpr, AT: gl.constexpr, T: gl.constexpr) -> None:
    lane = warp.lane()
    own = Buffer(0 * lane - 1, 0 * lane + 1, 0 * lane - NEVER, 0 * lane + 2 * NEVER, 0 * lane)
    loads, jobs, last_load_at = 0, 0, warp.clock() - T.gap
    for first in range(0, S.n, 32):
        entries = warp.read(C.shared + AT.plan + 4 * gl.minimum(first + lane, S.n - 1))
        matvecs = warp.lanes_where((first + lane < S.n) & ((entries & 3) >= HOST))
        while matvecs != 0:
            i = first + warp.lowest_bit(matvecs)
            matvecs &= matvecs - 1
            kind, next_host, matrix = unpack_entry(warp.from_lane(entries, i - first))
            buffer = warp.lowest_bit(warp.lanes_where(own.matrix == matrix))
            waits = (buffer < 0) & (kind == RIDER)
            _join_riders(C, i, matrix, waits, AT)
            if not waits:
                if buffer < 0:
                    _pace(C, own, loads, last_load_at, AT, T)
                    buffer = _free_buffer(C, own, i, S, AT, T)
                    source, signal = tile_of(C, matrix, S, T), C.shared + AT.arrived + 8 * buffer
                    policy = _policy(i, matrix, next_host, T)
                    warp.copy_in(C.shared + buffer * S.tile_bytes, source, S.tile_bytes, signal, policy)
                    own = _if_in(buffer, Buffer(matrix, own.parity ^ 1, loads, own.next_use, own.jobs), own)
                    loads, last_load_at = loads + 1, warp.clock()
                listed = _list_jobs(
                    C, jobs, i + 1, buffer << 10 | warp.from_lane(own.parity, buffer) << 14, AT
                )
                own = _if_in(
                    buffer, Buffer(matrix, own.parity, own.load, next_host, own.jobs + listed - jobs), own
                )
                jobs = listed
    warp.write(C.shared + AT.jobs + 4 * (jobs + lane), -1, lane < WARPS)


@gluon.jit
def _if_in(buffer: gl.tensor, new: gl.tuple, old: gl.tuple) -> gl.tuple:
    chosen: gl.tuple = ()
    for field in gl.static_range(len(old)):
        chosen += (gl.where(warp.lane() == buffer, new[field], old[field]),)
    return Buffer(chosen[0], chosen[1], chosen[2], chosen[3], chosen[4])


@gluon.jit
def _join_riders(C: gl.tuple, i: gl.tensor, matrix: gl.tensor, waits: gl.tensor, AT: gl.constexpr) -> None:
    """Link a MATVEC to the riders that wait for its matrix, through its entry, which then has only its kind left."""
    riders, first = C.shared + AT.riders + 4 * matrix, warp.lane() == 0
    warp.write(C.shared + AT.plan + 4 * i, RIDER | warp.read(riders) << 2, first)
    warp.write(riders, gl.where(waits, i + 1, 0), first)
    warp.sync_warp()


@gluon.jit
def _list_jobs(C: gl.tuple, jobs: gl.tensor, slot: gl.tensor, tile: gl.tensor, AT: gl.constexpr) -> gl.tensor:
    """Add a MATVEC and its riders to the list, and return the list's new length."""
    while slot != 0:
        warp.write(C.shared + AT.jobs + 4 * jobs, tile | slot, warp.lane() == 0)
        jobs, slot = jobs + 1, warp.read(C.shared + AT.plan + 4 * (slot - 1)) >> 2
    return jobs


@gluon.jit
def _pace(
    C: gl.tuple, own: gl.tuple, loads: gl.tensor, last_load_at: gl.tensor, AT: gl.constexpr, T: gl.constexpr
) -> None:
    oldest = warp.lowest_bit(warp.lanes_where(own.load == loads - T.flight))
    if oldest >= 0:  # else its buffer has been loaded again since
        warp.wait_for_signal(C.shared + AT.arrived + 8 * oldest, warp.from_lane(own.parity, oldest))
    if T.gap:
        while warp.lanes_where(warp.clock() - last_load_at < T.gap) != 0:
            pass


@gluon.jit
def _free_buffer(
    C: gl.tuple, own: gl.tuple, i: gl.tensor, S: gl.constexpr, AT: gl.constexpr, T: gl.constexpr
) -> gl.tensor:
    lane = warp.lane()
    exists = lane < S.buffers
    can_go = exists & (own.next_use > i + T.hold)
    can_go = gl.where(warp.lanes_where(can_go) != 0, can_go, exists)
    merit = (own.next_use + gl.where(own.matrix < T.pin, T.pin_bias, 0)) * 32 + lane
    best, turns = -1, 0
    while best < 0:
        is_free = warp.read(C.shared + AT.finished + 4 * lane) == own.jobs
        best, turns = warp.highest(gl.where(can_go & is_free, merit, -1)), warp.spin(turns)
    return best & 31


@gluon.jit
def _policy(i: gl.tensor, matrix: gl.tensor, next_host: gl.tensor, T: gl.constexpr) -> gl.tensor:
    """Whether L2 should keep the tile."""
    kept = (next_host - i > T.keep_from) & (next_host - i <= T.keep_to) & (next_host != NEVER)
    keep = warp.cache_policy("evict_last" if T.keep_last else "evict_normal")
    policy = gl.where(kept, keep, warp.cache_policy("evict_normal" if T.others_normal else "evict_first"))
    return gl.where(matrix < T.pin, warp.cache_policy("evict_last" if T.pin_last else "evict_normal"), policy)
