"""The weights as one stream of equal tiles, in the order in which the blocks need them.

A tile is 2 * PAIRS rows of a matrix by D columns. It is stored transposed, as (D, PAIRS) words that each hold
one bf16 from each of two rows, so most of a dot product is summed inside a thread. The two rows of a word are
those that are combined afterwards: a RoPE pair, or a gate and its up. A step is one tile for every block.

`S` is the kernel's constants, a named tuple: here `S.d`, and `S.pairs`, which is d / 2 / blocks.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad


def cut_into_steps(pairs: Tensor, d: int, width: int) -> Tensor:
    """(n, 2, columns) pairs of rows as (steps, d / 2 pairs, `width` columns, 2), padded with zeros."""
    n, _, columns = pairs.shape
    padded = pad(pairs, (0, -columns % width, 0, 0, 0, -n % (d // 2)))
    return padded.view(-1, d // 2, 2, padded.shape[2] // width, width).permute(0, 3, 1, 4, 2).flatten(0, 1)


def neighbouring_rows(matrix: Tensor) -> Tensor:
    """A matrix as (n, 2, columns) pairs of rows. Block by block, a step of its product is `own_slice`."""
    return matrix.unflatten(0, (-1, 2))


def pack_stream(matrices: list[Tensor], d: int, blocks: int) -> Tensor:
    """(steps, blocks, d, PAIRS) int32, from bf16 matrices that are given as (n, 2, columns) pairs of rows.

    A matrix takes a step for each d rows and d columns; the steps go along its columns first.
    """
    steps = torch.cat([cut_into_steps(pairs, d, d) for pairs in matrices])
    return steps.unflatten(1, (blocks, -1)).transpose(2, 3).contiguous().view(torch.int32).squeeze(-1)


def block_count(d: int, multiprocessors: int) -> int:
    """A power of two, with at most one block an SM, and at least four pairs of rows in a tile."""
    return min(2 ** (multiprocessors.bit_length() - 1), d // 8)


@triton.jit
def own_pairs(step: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """Which pairs of a matrix's rows this block has in the matrix's `step`."""
    return step * (S.d // 2) + tl.program_id(0) * S.pairs + tl.arange(0, S.pairs)


@triton.jit
def own_slice(S: tl.constexpr) -> tl.tensor:
    """(PAIRS, 2): the places in a vector of `d` numbers that this block computes."""
    return own_pairs(0, S)[:, None] * 2 + tl.arange(0, 2)[None, :]


@triton.jit
def load_tile(stream: tl.tensor, step: tl.tensor, S: tl.constexpr, exists: tl.tensor = None) -> tl.tensor:
    """Start loading this block's tile of `step`. Nothing waits for it until it is used."""
    start = stream + step * (S.d * S.d // 2) + tl.program_id(0) * (S.d * S.pairs)
    words = tl.arange(0, S.d)[:, None] * S.pairs + tl.arange(0, S.pairs)[None, :]
    return tl.load(start + words, exists, eviction_policy="evict_first")


@triton.jit
def unpack(words: tl.tensor) -> tl.tensor:
    """The (..., 2) floats in words. Until this, a tile takes half the registers that bf16 numbers would."""
    return tl.join(words << 16, words & -65536).to(tl.float32, bitcast=True)


@triton.jit
def products(tile: tl.tensor, x: tl.tensor) -> tl.tensor:
    """(D, PAIRS, 2): the terms of `multiply`. Several tiles' can be added inside each thread, and summed once."""
    return unpack(tile) * x[:, None, None]


@triton.jit
def multiply(tile: tl.tensor, x: tl.tensor) -> tl.tensor:
    """(PAIRS, 2): the dot product of each of the tile's rows with `x`."""
    return tl.sum(products(tile, x), axis=0)
