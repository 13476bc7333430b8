"""The largest of numbers that are spread over all the blocks, in one exchange. Every block learns its index.

A *best* is a finite number and its index. Ties go to the lowest index.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

import warp
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from warp_mailboxes import receive, send


@gluon.jit
def no_best() -> gl.tuple:
    return gl.to_tensor(-1e30), gl.to_tensor(0)


@gluon.jit
def keep_larger(best: gl.tuple, value: gl.tensor, index: gl.tensor, when: gl.tensor) -> gl.tuple:
    wins = when & ((value > best[0]) | ((value == best[0]) & (index < best[1])))
    return gl.where(wins, value, best[0]), gl.where(wins, index, best[1])


@gluon.jit
def best_over(best: gl.tuple, LANES: gl.constexpr) -> gl.tuple:
    """Among each LANES neighbouring lanes, a power of two."""
    for bit in gl.static_range(5):
        if 1 << bit < LANES:
            other = warp.lane() ^ (1 << bit)
            best = keep_larger(best, warp.from_lane(best[0], other), warp.from_lane(best[1], other), True)
    return best


@gluon.jit
def send_best(box: gl.tensor, best: gl.tuple, tag: gl.tensor, when: gl.tensor) -> None:
    """Offer this block's best. `box` has four words for each block."""
    index = warp.as_float(best[1] << 1)  # the lowest bit is the tag's
    send(box + 4 * gl.program_id(0), (best[0], index, index, index), tag, when)


@gluon.jit
def receive_best(box: gl.tensor, tag: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """The index of the largest number that any block offered, in every lane."""
    places, best = (), no_best()
    for first in gl.static_range(0, S.blocks, 32):
        places += (4 * (first + warp.lane()),)
    offers = receive(box, places, 4 * S.blocks, tag)
    for p in gl.static_range(len(places)):
        best = keep_larger(best, offers[p][0], warp.as_word(offers[p][1]) >> 1, places[p] < 4 * S.blocks)
    return best_over(best, 32)[1]
