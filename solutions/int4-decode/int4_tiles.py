"""Tiles of int4 weights for `ring_product`: the codes, and then a word of scale and zero point for each group and row.

A segment lies within one group. The tensor cores give each segment's sum of codes times `x` by itself, so the scale
and the zero point are applied once to that sum.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

import torch
import warp
from ring import TEAM
from ring_product import SEGMENTS, cut_into_tiles
from torch import Tensor
from torch.nn.functional import pad
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

# With the other bits cleared, the low byte of a bf16 number is that many times 2**-133. Tensor cores multiply such
# subnormal numbers at full speed, so two weights cost one mask. `x` is made larger, so the sums are ordinary floats.
LIFT = gl.constexpr(2.0**70)
UNDO_LIFT = gl.constexpr(2.0 ** (133 - 70))


def int4_format(d: int, group: int) -> dict[str, int]:
    """The fields of `S` that describe a tile. A group that is wider than a tile counts as several."""
    segment = min(group, 32 if d >= 32 * SEGMENTS.value else 16)
    width = SEGMENTS.value * segment
    group = min(group, width)
    return {"segment": segment, "group": group, "tile_bytes": 256 * max(16, segment) + 32 * width // group}


def pack_int4(packed: Tensor, scales: Tensor, zeros: Tensor, segment: int, group: int, blocks: int) -> Tensor:
    """(tiles, blocks, words), with each tile in the order in which `int4_times` reads it."""
    width = SEGMENTS.value * segment
    segments = cut_into_tiles(packed, width // 2, blocks).unflatten(3, (SEGMENTS.value, -1))
    segments = pad(segments, (0, -segment % 16 // 2))
    # A byte of a row is (warp, product, which of its two segments, step, lane, half of the word).
    codes = segments.view(*segments.shape[:3], TEAM.value, 4, 2, -1, 4, 2).permute(0, 1, 3, 6, 2, 7, 4, 8, 5)
    words = torch.stack([scales, zeros.bfloat16()], dim=-1).view(torch.int32).squeeze(-1)
    words = words.repeat_interleave(2 * packed.shape[1] // words.shape[1] // group, dim=1)
    by_group = cut_into_tiles(words, width // group, blocks).transpose(2, 3)
    return torch.cat([codes.flatten(2).view(torch.int32), by_group.flatten(2)], dim=2)


@gluon.jit
def _as_subnormals(word: gl.tensor) -> gl.tuple:
    """Eight codes as the tensor cores' first operand. The last four come out 16 times too large."""
    return word & 0x000F000F, word >> 8 & 0x000F000F, word & 0x00F000F0, word >> 8 & 0x00F000F0


@gluon.jit
def int4_operand(numbers: gl.tuple) -> gl.tuple:
    """A pair of words for each 16 columns of a segment, and the rounded numbers' sums over segments 2t and 2t + 1."""
    steps, sums = (), (gl.to_tensor(0.0),) * 4
    for step in gl.static_range(len(numbers)):
        x = numbers[step]
        steps += (
            (warp.to_word(x[0] * LIFT, x[2] * LIFT), warp.to_word(x[1] * (LIFT / 16), x[3] * (LIFT / 16))),
        )
        sums = warp.multiply_add(_as_subnormals(gl.to_tensor(0x11111111)), steps[step], sums)
    return steps, sums[0], sums[1]


@gluon.jit
def _scaled(of_codes: gl.tensor, of_x: gl.tensor, word: gl.tensor) -> gl.tensor:
    return warp.as_float(word << 16) * (of_codes - warp.as_float(word & -65536) * of_x)


@gluon.jit
def int4_times(tile: gl.tensor, x: gl.tuple, S: gl.constexpr) -> gl.tensor:
    """Lane 4g + t gets row g's sum over the warp's segments 2t and 2t + 1."""
    steps, even_x, odd_x = x
    lane, member = warp.lane(), warp.thread() >> 5
    own_group = (8 * member + 2 * (lane & 3)) // (S.group // S.segment)
    scales = tile + 4096 * len(steps) + 32 * own_group + (lane & -4)
    even_scale = warp.read(scales)
    odd_scale = warp.read(scales + 32) if S.group == S.segment else even_scale

    sums = ((gl.to_tensor(0.0),) * 4,) * 4
    for step in gl.static_range(len(steps)):
        words, added = warp.read_piece(tile + 512 * (member * len(steps) + step) + 16 * lane), ()
        for m in gl.static_range(4):
            added += (warp.multiply_add(_as_subnormals(words[m]), steps[step], sums[m]),)
        sums = added
    even, odd = sums[0][0], sums[0][3]
    for m in gl.static_range(1, 4):
        even, odd = gl.where((lane & 3) == m, sums[m][0], even), gl.where((lane & 3) == m, sums[m][3], odd)
    return (_scaled(even, even_x, even_scale) + _scaled(odd, odd_x, odd_scale)) * UNDO_LIFT
