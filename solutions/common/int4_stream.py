"""A stream of int4 tiles, with the steps and the pairs of rows of `weight_stream`.

A tile is 2 * PAIRS rows by D columns: first its codes, eight columns to a word, then a word of scale and zero point
for each row and group. The columns are cut into *segments* of `S.segment`, each within one group. A thread has four
rows of one segment, so it sums a row's codes times `x` by itself, and applies the scale once to that sum.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from weight_stream import cut_into_steps, unpack

# A code that is masked out of its word, and read as a float, is a subnormal number: code * 2**(bit - 149), where
# `bit` is its place in the word. A GPU multiplies those at full speed, so a weight costs one mask and one multiply-add.
# `x` is made this much larger, so that the products are ordinary floats.
LIFT = tl.constexpr(2.0**80)
UNDO_LIFT = tl.constexpr(2.0 ** (149 - 80))


def segment_length(d: int, group: int, pairs: int, threads: int) -> int:
    """The longest that gives each thread four words of a load, if the group allows."""
    return min(group, max(8, d * 2 * pairs // (4 * threads)))


def scale_words(scales: Tensor, zeros: Tensor) -> Tensor:
    """Each group's scale and zero point, as two bf16 numbers in a word."""
    return torch.stack([scales, zeros.bfloat16()], dim=-1).view(torch.int32).squeeze(-1)


def pack_int4_stream(
    codes: list[Tensor], scales: list[Tensor], d: int, group: int, segment: int, blocks: int
) -> Tensor:
    """(steps, blocks, words of a tile), from each matrix's int32 words of codes and of scales, as pairs of rows."""
    code_steps = torch.cat([cut_into_steps(pairs, d, d // 8) for pairs in codes])
    scale_steps = torch.cat([cut_into_steps(pairs, d, d // group) for pairs in scales])
    # The codes become (steps, blocks, words of a segment, segments, pairs, 2).
    by_segment = (
        code_steps.unflatten(2, (-1, segment // 8)).unflatten(1, (blocks, -1)).permute(0, 1, 4, 3, 2, 5)
    )
    by_group = scale_steps.unflatten(1, (blocks, -1)).transpose(2, 3)
    return torch.cat([by_segment.flatten(2), by_group.flatten(2)], dim=2)


@triton.jit
def load_tile(stream: tl.tensor, step: tl.tensor, S: tl.constexpr, exists: tl.tensor) -> tl.tuple:
    """Start loading this block's tile. Codes are (words of a segment * segments, rows), scales (segments, rows)."""
    ROWS: tl.constexpr = 2 * S.pairs
    CODES: tl.constexpr = S.d // 8 * ROWS
    tile = stream + (step * S.blocks + tl.program_id(0)) * (CODES + S.d // S.group * ROWS)
    segments, rows = tl.arange(0, S.d // S.segment)[:, None], tl.arange(0, ROWS)[None, :]
    codes = tile + tl.arange(0, S.d // 8)[:, None] * ROWS + rows
    scales = tile + CODES + segments // (S.group // S.segment) * ROWS + rows
    return (
        tl.load(codes, exists, eviction_policy="evict_first"),
        tl.load(scales, exists, eviction_policy="evict_first"),
    )


@triton.jit
def _as_subnormals(words: tl.tensor) -> tl.tensor:
    """(..., 2, 2, 2): a word's eight codes in order, at bits 0, 4, 8 and 12 of one half and then of the other."""
    halves = tl.join(words, words >> 16)
    even, odd = tl.join(halves & 0xF, halves & 0xF00), tl.join(halves & 0xF0, halves & 0xF000)
    return tl.join(even, odd).to(tl.float32, bitcast=True)


@triton.jit
def products(tile: tl.tuple, x: tl.tensor) -> tl.tensor:
    """(segments, PAIRS, 2): the dot product of each segment of the tile's rows with `x`."""
    codes, scales = tile
    SEGMENTS: tl.constexpr = scales.shape[0]
    WORDS: tl.constexpr = codes.shape[0] // SEGMENTS
    codes = tl.reshape(codes, (WORDS, SEGMENTS, codes.shape[1]))
    # All that depends only on `x` is the same for a matrix's tiles, and the compiler works it out once.
    x_sums = tl.sum(tl.reshape(x, (SEGMENTS, 8 * WORDS)), axis=1)[:, None]
    x *= LIFT / (1 << tl.arange(0, x.numel) % 4 * 4).to(tl.float32)
    x = tl.permute(tl.reshape(x, (SEGMENTS, WORDS, 2, 2, 2)), (1, 0, 2, 3, 4))[:, :, None]
    sums = tl.sum(_as_subnormals(codes) * x, axis=0)
    sums = tl.sum(tl.sum(tl.sum(sums, axis=4), axis=3), axis=2)  # all inside each thread
    scale, zero = tl.split(unpack(scales))
    return tl.reshape(scale * (sums * UNDO_LIFT - zero * x_sums), (SEGMENTS, codes.shape[2] // 2, 2))
