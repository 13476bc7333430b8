"""The opcodes of `gluon_rows`, each done by one warp.

A *vector* is a slot in bf16, as a tuple of pieces: piece p of lane l holds the eight numbers from 8 * (32 * p + l) on.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

import torch
import warp
from rows_layout import ROWS
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

MATVEC = gl.constexpr(0)
ADD = gl.constexpr(1)
RMSNORM = gl.constexpr(2)


def as_tiles(bank: Tensor) -> Tensor:
    """The bank in words, with each tile in the order in which `tile_times` reads it."""
    n_bank, d, _ = bank.shape
    # A column is (piece, product, upper or lower rows of the operand, lane, half of the piece, word, number).
    parts = bank.view(n_bank, d // ROWS.value, ROWS.value, d // 256, 4, 2, 4, 2, 2, 2)
    return parts.permute(0, 1, 3, 7, 4, 2, 6, 8, 5, 9).flatten().view(torch.int32)


@gluon.jit
def fetch(program: gl.tensor, i: gl.tensor) -> gl.tuple:
    """Instruction i's op, src0, src1 and matrix."""
    return warp.load_constant_piece(program + 4 * i)


@gluon.jit
def reads_two(op: gl.tensor) -> gl.tensor:
    return (op & 1) == 1


@gluon.jit
def tile_times(tile: gl.tensor, x: gl.tuple) -> gl.tensor:
    """A tile in shared memory times a vector. Lane l gets row l // 4.

    The lanes pass their own numbers to the tensor cores, which see eight columns, each a different part of `x`. The
    weights for two of those parts make the 16 rows of the other operand. So four products cover all eight, and of
    product m only the columns 2m and 2m + 1 count.
    """
    lane, zero = warp.lane(), gl.to_tensor(0.0)
    sums = ((zero, zero, zero, zero),) * 4
    for step in gl.static_range(2 * len(x)):
        columns, added = (x[step // 2][step % 2 * 2], x[step // 2][step % 2 * 2 + 1]), ()
        for m in gl.static_range(4):
            added += (
                warp.multiply_add(warp.read_piece(tile + 512 * (4 * step + m) + 16 * lane), columns, sums[m]),
            )
        sums = added
    total = zero
    for m in gl.static_range(4):
        total = gl.where((lane & 3) == m, sums[m][0] + sums[m][3], total)
    total += warp.from_lane(total, lane ^ 1)
    return total + warp.from_lane(total, lane ^ 2)


@gluon.jit
def cheap_op(op: gl.tensor, a: gl.tuple, b: gl.tuple, S: gl.constexpr) -> gl.tuple:
    """This lane's numbers of the result, in fp32."""
    if op == ADD:
        result = _add(_numbers_of(a), _numbers_of(b))
    elif op == RMSNORM:
        result = _normalise(_numbers_of(a), S)
    else:
        result = _gate(_numbers_of(a), _numbers_of(b))
    return result


@gluon.jit
def as_vector(numbers: gl.tuple) -> gl.tuple:
    vector = ()
    for first in gl.static_range(0, len(numbers), 8):
        piece = ()
        for k in gl.static_range(first, first + 8, 2):
            piece += (warp.to_word(numbers[k], numbers[k + 1]),)
        vector += (piece,)
    return vector


@gluon.jit
def _numbers_of(vector: gl.tuple) -> gl.tuple:
    numbers = ()
    for p in gl.static_range(len(vector)):
        for w in gl.static_range(4):
            numbers += (warp.as_float(vector[p][w] << 16), warp.as_float(vector[p][w] & -65536))
    return numbers


@gluon.jit
def _add(a: gl.tuple, b: gl.tuple) -> gl.tuple:
    result = ()
    for k in gl.static_range(len(a)):
        result += ((a[k] + b[k]) * 0.70710678,)
    return result


@gluon.jit
def _gate(a: gl.tuple, b: gl.tuple) -> gl.tuple:
    result = ()
    for k in gl.static_range(len(a)):
        result += (1.8 * a[k] * warp.sigmoid(b[k]),)
    return result


@gluon.jit
def _normalise(a: gl.tuple, S: gl.constexpr) -> gl.tuple:
    squares = gl.to_tensor(0.0)
    for k in gl.static_range(0, len(a), 4):
        squares += a[k] * a[k] + a[k + 1] * a[k + 1] + a[k + 2] * a[k + 2] + a[k + 3] * a[k + 3]
    for bit in gl.static_range(5):
        squares += warp.from_lane(squares, warp.lane() ^ (1 << bit))
    scale, result = gl.rsqrt(squares * (1.0 / S.d) + S.eps), ()
    for k in gl.static_range(len(a)):
        result += (a[k] * scale,)
    return result
