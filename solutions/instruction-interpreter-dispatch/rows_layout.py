"""The sizes that `gluon_rows` knows when it is compiled, and where everything lies in a block's shared memory."""

from typing import Any, NamedTuple

import triton
from triton.experimental.gluon import language as gl

ROWS = gl.constexpr(8)  # of every matrix, that a block owns
WARPS = gl.constexpr(16)
SHARED_BYTES = 227 * 1024
MOST_BUFFERS, MOST_SPARE_BLOCKS, MOST_MATRICES = 16, 4, 256


class Tuning(NamedTuple):
    """`benchmarks.gpu_interpreters` tries other values."""

    cheap_warps: int = 5
    flight: int = 3  # tiles on their way at once, which results and polls may have to queue behind


class Places(NamedTuple):
    """Offsets in bytes. The buffers come first, from 0, and each holds a tile."""

    results: int  # each cheap warp's last result
    # While the plan is made, these four lie over the end of the above.
    read_in: int  # for each slot, the last round that found it to be read
    last_use: int  # for each matrix, its last MATVEC
    hosts: int  # for each 32 instructions and each matrix, a bit for each host
    counts: int  # for each warp, how many of its instructions go on each list
    # These start as zeros, as those four do.
    links: int  # for each slot of a host or a rider, the next rider's slot, or 0
    finished: int  # for each buffer, how many jobs are done with it
    holds: int  # for each cheap warp, 1 + the slot in its `results`
    tickets: int  # the next host, and the next cheap op
    lists: int  # the entries of the hosts, the cheap ops and the spare ops
    done: int  # for each slot, a signal that this block has done its part
    arrived: int  # for each buffer, a signal that a tile has come


class Shape(NamedTuple):
    n: int
    d: int
    eps: float
    n_bank: int
    blocks: int  # that own rows
    spare_blocks: int
    pieces: int  # of a vector, in each lane
    tile_bytes: int
    buffers: int
    shared_kib: int
    cheap_warps: int
    flight: int


def fits(cfg: dict[str, Any], card: Any) -> bool:
    """The plan takes a thread for each instruction, and a vector must fill a warp's lanes and fit its registers."""
    sizes_fit = cfg["d"] in (256, 512, 768, 1024) and cfg["n_instr"] <= 32 * WARPS.value
    has_room = card.major >= 9 and card.shared_memory_per_block_optin >= SHARED_BYTES
    has_sms = card.multi_processor_count > cfg["d"] // ROWS.value
    return sizes_fit and cfg["n_bank"] <= MOST_MATRICES and has_room and has_sms


def lay_out(cfg: dict[str, Any], multiprocessors: int, tuning: Tuning) -> tuple[Shape, Places]:
    n, d, n_bank = cfg["n_instr"], cfg["d"], cfg["n_bank"]
    words = {"links": n + 1, "finished": 32, "holds": 32, "tickets": 2, "lists": n}
    sizes = {name: 8 * triton.cdiv(count, 2) for name, count in words.items()}
    sizes |= {"done": 8 * (n + 1), "arrived": 8 * MOST_BUFFERS}
    tile_bytes, results_bytes, blocks = 2 * ROWS.value * d, 2 * d * tuning.cheap_warps, d // ROWS.value
    buffers = min(MOST_BUFFERS, (SHARED_BYTES - results_bytes - sum(sizes.values())) // tile_bytes)

    places = {"results": buffers * tile_bytes}
    start = end = places["results"] + results_bytes
    passing = {"counts": 32, "hosts": WARPS.value * n_bank, "last_use": n_bank, "read_in": n + 1}
    for name, count in passing.items():
        places[name] = start = start - 4 * count
    for name, size in sizes.items():
        places[name], end = end, end + size
    spare_blocks = min(MOST_SPARE_BLOCKS, multiprocessors - blocks)
    shape = Shape(
        n,
        d,
        cfg["eps"],
        n_bank,
        blocks,
        spare_blocks,
        d // 256,
        tile_bytes,
        buffers,
        triton.cdiv(end, 1024),
        *tuning,
    )
    return shape, Places(**places)
