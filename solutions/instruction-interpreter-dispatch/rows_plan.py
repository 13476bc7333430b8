"""The plan of `gluon_rows`, which every block makes for itself, with a thread for each instruction.

A slot is *needed* if a MATVEC reads it, directly or through cheap ops. Each instruction is of one of four kinds:

- CHEAP: a cheap op that is needed. Every block computes it.
- SPARE: any other cheap op. It is left to the spare blocks.
- HOST: a MATVEC that is needed, or that is the last on its matrix. Its matrix is loaded when its turn comes.
- RIDER: any other MATVEC. It can wait for the next host on its matrix, and use that one's tile.

An entry holds the kind, the next host on the same matrix, and the matrix.
"""

import warp
from rows_layout import WARPS
from rows_opcodes import MATVEC, fetch, reads_two
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

SPARE = gl.constexpr(0)
CHEAP = gl.constexpr(1)
HOST = gl.constexpr(2)
RIDER = gl.constexpr(3)
NEVER = gl.constexpr(1023)


@gluon.jit
def unpack_entry(entry: gl.tensor) -> gl.tuple:
    return entry & 3, entry >> 2 & NEVER, entry >> 12


@gluon.jit
def kind_of(C: gl.tuple, i: gl.tensor, AT: gl.constexpr) -> gl.tensor:
    return warp.read(C.shared + AT.plan + 4 * i) & 3


@gluon.jit
def tile_of(C: gl.tuple, matrix: gl.tensor, S: gl.constexpr, T: gl.constexpr) -> gl.tensor:
    block = gl.program_id(0)
    return C.bank + (block * S.n_bank + matrix if T.block_major else matrix * S.blocks + block) * (
        S.tile_bytes // 4
    )


@gluon.jit
def make_plan(C: gl.tuple, S: gl.constexpr, AT: gl.constexpr, T: gl.constexpr) -> None:
    i, shared = warp.thread(), C.shared
    op, src0, src1, matrix = fetch(C.program, gl.minimum(i, S.n - 1))
    _clear(shared, S, AT)
    exists = i < S.n
    is_matvec = exists & (op == MATVEC)
    warp.bring_to_l2(
        tile_of(C, matrix, S, T), S.tile_bytes, is_matvec & (i < T.early) & (gl.program_id(0) < S.blocks)
    )
    warp.sync_block()

    warp.combine("max.s32", shared + AT.last_use + 4 * matrix, i, is_matvec)
    # At first every slot counts as needed. Each round drops those that only dropped cheap ops read.
    needed = exists
    for turn in range(1, T.rounds + 1):
        warp.write(shared + AT.read_in + 4 * src0, turn, needed | is_matvec)
        warp.write(shared + AT.read_in + 4 * src1, turn, needed & reads_two(op))
        warp.sync_block()
        needed = exists & (warp.read(shared + AT.read_in + 4 * gl.minimum(i + 1, S.n)) >= turn)
    is_host = is_matvec & (needed | (warp.read(shared + AT.last_use + 4 * matrix) == i))
    warp.combine("or.b32", shared + AT.hosts + 4 * ((i >> 5) * S.n_bank + matrix), 1 << warp.lane(), is_host)
    warp.sync_block()

    kind = gl.where(is_matvec, gl.where(is_host, HOST, RIDER), gl.where(needed, CHEAP, SPARE))
    warp.write(
        shared + AT.plan + 4 * i, kind | _next_host(shared + AT.hosts, matrix, S) << 2 | matrix << 12, exists
    )
    warp.sync_block()


@gluon.jit
def _clear(shared: gl.tensor, S: gl.constexpr, AT: gl.constexpr) -> None:
    i = warp.thread()
    for first in gl.static_range(AT.read_in, AT.plan, 4 * 32 * WARPS):
        warp.write(shared + first + 4 * i, 0, first + 4 * i < AT.plan)
    warp.make_signal(shared + AT.done, i == 0)
    warp.make_signal(shared + AT.done + 8 * (i + 1), i < S.n)
    warp.make_signal(shared + AT.arrived + 8 * i, i < S.buffers)


@gluon.jit
def _next_host(hosts: gl.tensor, matrix: gl.tensor, S: gl.constexpr) -> gl.tensor:
    own_word, nearest = warp.thread() >> 5, gl.to_tensor(NEVER)
    for word in gl.static_range((S.n + 31) // 32):
        later = gl.where(word == own_word, -2 << warp.lane(), gl.where(word > own_word, -1, 0))
        bits = warp.read(hosts + 4 * (word * S.n_bank + matrix)) & later
        nearest = gl.minimum(nearest, gl.where(bits != 0, 32 * word + warp.lowest_bit(bits), NEVER))
    return nearest
