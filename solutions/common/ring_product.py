"""A matrix from the `ring` times one vector, on tensor cores.

A block has an equal run of the matrix's rows, in *strips* of eight. A tile is one strip by 64 *segments* of
`S.segment` columns. Each four lanes of the team hold the vector's numbers for one segment of each tile, so a warp
waits only for its own numbers, and keeps them in registers for the whole matrix. The warps' sums meet in shared memory.

The tensor cores see a warp's eight segments as eight columns. The weights for two segments make the 16 rows of the
other operand. So four products cover all eight, and of product m only the columns 2m and 2m + 1 count.

A format of weights is two functions: `PREPARE` turns a lane's numbers into an operand, and `TIMES` multiplies a tile
by that. This file has them for bf16, and int4_tiles.py for int4.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

import torch
import triton
import warp
from ring import TEAM, THREADS, release_tile, scratch, sync_team, wait_for_tile
from torch import Tensor
from torch.nn.functional import pad
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from warp_mailboxes import receive

SEGMENTS = gl.constexpr(64)  # in a tile
BF16_SEGMENT, BF16_WIDTH, BF16_TILE_BYTES = 16, 1024, 16384


def pairs_each(rows: int, blocks: int) -> int:
    """The pairs of a matrix's rows that each block has: a whole number of strips."""
    return 4 * triton.cdiv(rows, 8 * blocks)


def cut_into_tiles(matrix: Tensor, width: int, blocks: int) -> Tensor:
    """(tiles, blocks, 8 rows, `width` columns), strip by strip, padded with zeros."""
    rows, columns = matrix.shape
    padded = pad(matrix, (0, -columns % width, 0, -rows % (8 * blocks)))
    return padded.view(blocks, -1, 8, padded.shape[1] // width, width).permute(1, 3, 0, 2, 4).flatten(0, 1)


def pack_bf16(matrix: Tensor, blocks: int, width: int = BF16_WIDTH) -> Tensor:
    """(tiles, blocks, words), in the order in which `bf16_times` reads them. A warp has 128 columns of the `width`."""
    tiles = cut_into_tiles(matrix, width, blocks)
    # A column is (warp, product, which of its two segments, lane, word, number).
    parts = tiles.unflatten(3, (-1, 4, 2, 4, 2, 2))
    return parts.permute(0, 1, 3, 4, 2, 6, 7, 5, 8).flatten(2).view(torch.int32)


def gates_beside_ups(gate_up: Tensor) -> Tensor:
    """(..., 2 * d_ff, columns), with each gate's row followed by its up's."""
    return gate_up.unflatten(-2, (2, -1)).transpose(-3, -2).flatten(-3, -2)


def product_scratch(sums_rows: int) -> int:
    return 4 * TEAM.value * (1 + 2 * sums_rows)


@gluon.jit
def bf16_operand(numbers: gl.tuple) -> gl.tuple:
    x = numbers[0]
    return warp.to_word(x[0], x[1]), warp.to_word(x[2], x[3])


@gluon.jit
def bf16_times(tile: gl.tensor, x: gl.tuple, S: gl.constexpr) -> gl.tensor:
    """Lane 4g + t gets row g's sum over the warp's segments 2t and 2t + 1."""
    lane, zero = warp.lane(), gl.to_tensor(0.0)
    own, total = tile + 2048 * (warp.thread() >> 5) + 16 * lane, zero
    for m in gl.static_range(4):
        sums = warp.multiply_add(warp.read_piece(own + 512 * m), x, (zero, zero, zero, zero))
        total = gl.where((lane & 3) == m, sums[0] + sums[3], total)
    return total


@gluon.jit
def lane_places(COLUMNS: gl.constexpr, S: gl.constexpr) -> gl.tuple:
    """Where this lane's numbers lie in a vector, in fours. A segment of 8 leaves half of the lanes with none."""
    thread = warp.thread() & THREADS - 1  # knowing its range, the compiler drops most checks of these places
    quad, first, places = thread >> 2, 4 * (thread & 3), ()
    if S.segment < 16:
        first = gl.where(first < S.segment, first, COLUMNS)
    for tile in gl.static_range(0, COLUMNS, SEGMENTS * S.segment):
        for within in gl.static_range(0, S.segment, 16):
            places += (tile + quad * S.segment + within + first,)
    return places


@gluon.jit
def as_operands(numbers: gl.tuple, PREPARE: gl.constexpr, S: gl.constexpr) -> gl.tuple:
    """One for each tile of a strip."""
    EACH: gl.constexpr = (S.segment + 15) // 16
    operands = ()
    for first in gl.static_range(0, len(numbers), EACH):
        of_tile = ()
        for p in gl.static_range(first, first + EACH):
            of_tile += (numbers[p],)
        operands += (PREPARE(of_tile),)
    return operands


@gluon.jit
def receive_operands(
    box: gl.tensor, tag: gl.tensor, COLUMNS: gl.constexpr, PREPARE: gl.constexpr, S: gl.constexpr
) -> gl.tuple:
    return as_operands(receive(box, lane_places(COLUMNS, S), COLUMNS, tag), PREPARE, S)


@gluon.jit
def receive_for_norm(
    box: gl.tensor, gains: gl.tensor, tag: gl.tensor, PREPARE: gl.constexpr, S: gl.constexpr
) -> gl.tuple:
    """The residual stream times a norm's gains. The norm's factor is applied to the product: see `norm_factor`."""
    places, own_gains = lane_places(S.d, S), ()
    for p in gl.static_range(len(places)):
        own_gains += (warp.load_constant_floats(gains + gl.minimum(places[p], S.d - 4)),)
    x, scaled, squares = receive(box, places, S.d, tag), (), 0.0
    for p in gl.static_range(len(places)):
        four = ()
        for k in gl.static_range(4):
            four += (x[p][k] * own_gains[p][k],)
            squares += x[p][k] * x[p][k]
        scaled += (four,)
    warp.write(scratch(S) + 4 * (warp.thread() >> 5), warp.sum_over(squares, 32), warp.lane() == 0)
    return as_operands(scaled, PREPARE, S)


@gluon.jit
def norm_factor(S: gl.constexpr) -> gl.tensor:
    """Of the last `receive_for_norm`, after a `multiply`."""
    a, b = warp.read_floats(scratch(S)), warp.read_floats(scratch(S) + 16)
    squares = (a[0] + a[1]) + (a[2] + a[3]) + ((b[0] + b[1]) + (b[2] + b[3]))
    return gl.rsqrt(squares * (1.0 / S.d) + S.eps)


@gluon.jit
def sums_of(side: gl.tensor, member: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """Where a warp leaves its `S.sums_rows` sums."""
    return scratch(S) + 4 * (TEAM + (side * TEAM + member) * S.sums_rows)


@gluon.jit
def multiply(
    tile: gl.tensor, x: gl.tuple, PAIRS: gl.constexpr, side: gl.tensor, TIMES: gl.constexpr, S: gl.constexpr
) -> gl.tensor:
    """Multiply PAIRS pairs of rows, from `tile` on, and wait for the team. Returns the next tile's number.

    The sums go to one of two sides, 0 or 1. Use them in turn: a warp may start a product while one reads the last.
    """
    lane = warp.lane()
    for strip in range(PAIRS // 4):
        total = 0.0
        for k in gl.static_range(len(x)):
            total += TIMES(wait_for_tile(tile, S), x[k], S)
            release_tile(tile, S)
            tile += 1
        row = sums_of(side, warp.thread() >> 5, S) + 32 * strip + (lane & -4)
        warp.write(row, warp.sum_over(total, 4), (lane & 3) == 0)
    sync_team()
    return tile


@gluon.jit
def product_of(pair: gl.tensor, side: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """The results for one of this block's pairs of rows."""
    pair = gl.minimum(pair, S.sums_rows // 2 - 1)
    first, second = warp.read_pair(sums_of(side, 0, S) + 8 * pair)
    for member in gl.static_range(1, TEAM):
        more = warp.read_pair(sums_of(side, member, S) + 8 * pair)
        first, second = first + more[0], second + more[1]
    return first, second


@gluon.jit
def swiglu(pair: gl.tuple, factor: gl.tensor) -> gl.tensor:
    """From the products of a gate and its up, and the norm's factor."""
    gate, up = pair[0] * factor, pair[1] * factor
    return gate * warp.sigmoid(gate) * up
