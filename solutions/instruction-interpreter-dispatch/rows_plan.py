"""The plan of `gluon_rows`, which every block makes for itself, with a thread for each instruction.

A slot is *needed* if a MATVEC reads it, directly or through cheap ops. Each instruction is of one of four kinds:

- CHEAP: a cheap op that is needed. Every block computes it.
- SPARE: any other cheap op. It is left to the spare blocks.
- HOST: a MATVEC that is needed, or that is the last on its matrix. Its matrix is loaded when its turn comes.
- RIDER: any other MATVEC. It waits for the next host on its matrix, and uses that one's tile.

The plan lists the first three kinds, each in program order, and links each host to its riders. An entry of a list
holds a slot, the slot of the next host on the same matrix, and the matrix.
"""

import warp
from rows_layout import WARPS
from rows_opcodes import MATVEC, fetch, reads_two
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

NEVER = gl.constexpr(1023)  # also the mask of a slot's ten bits
ROUNDS = gl.constexpr(5)  # the longest chain of cheap ops that the plan can show to be unneeded


@gluon.jit
def unpack_entry(entry: gl.tensor) -> gl.tuple:
    return entry & NEVER, entry >> 10 & NEVER, entry >> 20


@gluon.jit
def make_plan(C: gl.tuple, S: gl.constexpr, AT: gl.constexpr) -> gl.tuple:
    """Returns where the lists of the hosts, the cheap ops and the spare ops end."""
    i, shared = warp.thread(), C.shared
    op, src0, src1, matrix = fetch(C.program, gl.minimum(i, S.n - 1))
    _clear(shared, S, AT)
    exists = i < S.n
    is_matvec = exists & (op == MATVEC)
    warp.sync_block()

    warp.combine("max.s32", shared + AT.last_use + 4 * matrix, i, is_matvec)
    # At first every slot counts as needed. Each round drops those that only dropped cheap ops read.
    needed = exists
    for turn in range(1, ROUNDS + 1):
        warp.write(shared + AT.read_in + 4 * src0, turn, needed | is_matvec)
        warp.write(shared + AT.read_in + 4 * src1, turn, needed & reads_two(op))
        warp.sync_block()
        needed = exists & (warp.read(shared + AT.read_in + 4 * gl.minimum(i + 1, S.n)) >= turn)
    is_host = is_matvec & (needed | (warp.read(shared + AT.last_use + 4 * matrix) == i))
    warp.combine("or.b32", shared + AT.hosts + 4 * ((i >> 5) * S.n_bank + matrix), 1 << warp.lane(), is_host)
    place, ends = _place_in_lists(
        shared + AT.counts, is_host, needed & ~is_matvec, exists & ~needed & ~is_matvec
    )

    next_host, is_rider = _next_host(shared + AT.hosts, matrix, S), is_matvec & ~is_host
    warp.write(shared + AT.lists + 4 * place, (i + 1) | next_host << 10 | matrix << 20, exists & ~is_rider)
    warp.write(
        shared + AT.links + 4 * (i + 1),
        warp.exchange(shared + AT.links + 4 * next_host, i + 1, is_rider),
        is_rider,
    )
    warp.fence_before_copies()
    warp.sync_block()
    return ends


@gluon.jit
def _place_in_lists(
    counts: gl.tensor, is_host: gl.tensor, is_cheap: gl.tensor, is_spare: gl.tensor
) -> gl.tuple:
    """This waits for the whole block. The three lists' counts share a word, with ten bits each."""
    lane, own_warp, earlier, all_lanes = warp.lane(), warp.thread() >> 5, 0, 0
    kinds = (is_host, is_cheap, is_spare)
    for k in gl.static_range(3):
        members = warp.lanes_where(kinds[k])
        earlier += warp.bit_count(members & ~(-1 << lane)) << 10 * k
        all_lanes += warp.bit_count(members) << 10 * k
    warp.write(counts + 4 * own_warp, all_lanes, lane == 0)
    warp.sync_block()
    of_warps = warp.read(counts + 4 * lane)
    earlier += warp.total(gl.where(lane < own_warp, of_warps, 0))
    hosts, cheap, spare = unpack_entry(warp.total(of_warps))
    before = unpack_entry(earlier)
    place = gl.where(is_host, before[0], gl.where(is_cheap, hosts + before[1], hosts + cheap + before[2]))
    return place, (hosts, hosts + cheap, hosts + cheap + spare)


@gluon.jit
def _clear(shared: gl.tensor, S: gl.constexpr, AT: gl.constexpr) -> None:
    i = warp.thread()
    for first in gl.static_range(AT.read_in, AT.lists, 4 * 32 * WARPS):
        warp.write(shared + first + 4 * i, 0, first + 4 * i < AT.lists)
    warp.make_signal(shared + AT.done, i == 0)
    warp.make_signal(shared + AT.done + 8 * (i + 1), i < S.n)
    warp.make_signal(shared + AT.arrived + 8 * i, i < S.buffers)


@gluon.jit
def _next_host(hosts: gl.tensor, matrix: gl.tensor, S: gl.constexpr) -> gl.tensor:
    own_word, nearest = warp.thread() >> 5, gl.to_tensor(NEVER)
    for word in gl.static_range((S.n + 31) // 32):
        later = gl.where(word == own_word, -2 << warp.lane(), gl.where(word > own_word, -1, 0))
        bits = warp.read(hosts + 4 * (word * S.n_bank + matrix)) & later
        nearest = gl.minimum(nearest, gl.where(bits != 0, 32 * word + warp.lowest_bit(bits) + 1, NEVER))
    return nearest
