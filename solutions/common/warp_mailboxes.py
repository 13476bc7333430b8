"""The mailboxes of mailboxes.py, with the same rules, for warps that each wait for their own numbers.

The lowest bit of every float is a tag. It stays in the value that is received, which is then off by at most one ulp.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

import warp
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def _tagged(value: gl.tensor, tag: gl.tensor) -> gl.tensor:
    return warp.as_word(value) & -2 | tag


@gluon.jit
def send(target: gl.tensor, values: gl.tuple, tag: gl.tensor, when: gl.tensor) -> None:
    """Up to four neighbouring floats from each lane."""
    words = ()
    for k in gl.static_range(len(values)):
        words += (_tagged(values[k], tag),)
    if len(values) == 4:
        warp.store_piece(target, words, when)
    else:
        for k in gl.static_range(len(values)):
            warp.store(target + k, words[k], when)


@gluon.jit
def _is_stale(piece: gl.tuple, tag: gl.tensor) -> gl.tensor:
    return ((piece[0] ^ tag) | (piece[1] ^ tag) | (piece[2] ^ tag) | (piece[3] ^ tag)) & 1 != 0


@gluon.jit
def receive(box: gl.tensor, places: gl.tuple, end: gl.tensor, tag: gl.tensor) -> gl.tuple:
    """Wait for four floats at each of this lane's `places`. Those from `end` on are zeros, but for the tag."""
    pieces, wanted, turns = ((tag, tag, tag, tag),) * len(places), (), 0
    for p in gl.static_range(len(places)):
        wanted += (places[p] < end,)
    is_waiting = True
    while is_waiting:
        polled, stale, any_stale = (), (), False
        for p in gl.static_range(len(places)):
            polled += (warp.reload_piece(pieces[p], box + places[p], wanted[p]),)
        for p in gl.static_range(len(places)):
            stale += (_is_stale(polled[p], tag),)
            any_stale |= stale[p]
        pieces, wanted, turns, is_waiting = polled, stale, warp.spin(turns), warp.lanes_where(any_stale) != 0
    floats = ()
    for p in gl.static_range(len(places)):
        four = ()
        for k in gl.static_range(4):
            four += (warp.as_float(pieces[p][k]),)
        floats += (four,)
    return floats
