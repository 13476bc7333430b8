"""Random bf16 weights with outliers, as trained ones have.

There are two kinds. Single numbers in a matrix are far larger than the rest. And channels differ in scale: what
writes a channel multiplies it by its scale, and what reads it divides again. That costs floating point no accuracy,
but a solution can no longer clamp an activation, skip the small ones, or give many of them one integer scale.
"""

from concurrent.futures import ThreadPoolExecutor

import torch
from hard_inputs import chance, massive_channel
from torch import Generator, Tensor

USUAL_OCTAVES, OUTLIER_OCTAVES = 3, 6  # how far a channel's scale lies from 1, in powers of two
OUTLIER_CHANNELS = 1 / 32
OUTLIER_GATE = 16.0  # a few gates are this much larger, and their ups as much smaller
OUTLIER_SIZE = 0.5  # of the norm of its row
ROWS_PER_OUTLIER = 4
PIECE = 1 << 18  # numbers drawn at a time: few enough to stay in the CPU's cache


def normal(generator: Generator, *shape: int, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return torch.empty(shape).normal_(mean, std, generator=generator).bfloat16()


def channel_scales(generator: Generator, *shape: int, group: int = 1) -> Tensor:
    """A scale for each channel: most are from 1/8 to 8, and a few are 1/64 or 64. `group` neighbours share one."""
    shape = *shape[:-1], shape[-1] // group
    octaves = torch.empty(shape).uniform_(-USUAL_OCTAVES, USUAL_OCTAVES, generator=generator)
    outlying = chance(generator, OUTLIER_CHANNELS, *shape)
    return (
        torch.where(outlying, octaves.sign() * OUTLIER_OCTAVES, octaves).exp2().repeat_interleave(group, -1)
    )


def norm_gains(generator: Generator, scales: Tensor) -> Tensor:
    """The gains of a norm whose output has these channel scales. Give its reader the same as `reads`."""
    return (torch.empty(scales.shape).normal_(1.0, 0.2, generator=generator) * scales).bfloat16()


def matrices(
    generator: Generator,
    *shape: int,
    gain: float = 1.0,
    reads: Tensor | None = None,
    writes: Tensor | None = None,
) -> Tensor:
    """(..., rows, columns) matrices, each of which makes a vector about `gain` times as large, number for number.

    `reads` (..., columns) and `writes` (..., rows) are the channel scales of the vector and of the product. Their
    leading axes are broadcast.
    """
    *leading, rows, columns = shape
    drawn = torch.empty(shape, dtype=torch.bfloat16)
    column_factors = gain / (torch.ones(1) if reads is None else reads).expand(*leading, columns)
    row_factors = (torch.ones(1) if writes is None else writes).expand(*leading, rows)

    def draw(matrix: Tensor, by_row: Tensor, by_column: Tensor, seed: int) -> None:
        own, height = Generator().manual_seed(seed), max(1, PIECE // columns)
        for piece, factors in zip(matrix.split(height), by_row.split(height), strict=True):
            piece.copy_(_heavy_tailed(own, *piece.shape).mul_(by_column).mul_(factors[:, None]))

    # A generator draws on one core, so each matrix has its own.
    each = drawn.view(-1, rows, columns)
    seeds = torch.randint(2**62, (len(each),), generator=generator).tolist()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(draw, each, row_factors.reshape(-1, rows), column_factors.reshape(-1, columns), seeds))
    return drawn


def _heavy_tailed(generator: Generator, rows: int, columns: int) -> Tensor:
    numbers = torch.empty(rows * columns).normal_(std=columns**-0.5, generator=generator)
    places = torch.randint(len(numbers), (-(-rows // ROWS_PER_OUTLIER),), generator=generator)
    numbers[places] = numbers[places].sign() * OUTLIER_SIZE
    return numbers.view(rows, columns)


def gated_mlp_weights(
    generator: Generator, *leading: int, d: int, d_ff: int, reads: Tensor, gain: float = 1.0, group: int = 1
) -> tuple[Tensor, Tensor]:
    """`gate_up` (..., 2 * d_ff, d) and `down` (..., d, d_ff), after a norm with the channel scales `reads`.

    On a row with a massive channel every neuron is about equally active, so no part of `down` can be left out.
    """
    neurons = channel_scales(generator, *leading, d_ff, group=group)
    gates = torch.where(chance(generator, OUTLIER_CHANNELS, *leading, d_ff), OUTLIER_GATE, 1.0)
    writes = torch.cat([gates, neurons / gates], dim=-1)
    gate_up = matrices(generator, *leading, 2 * d_ff, d, reads=reads, writes=writes)
    ups = torch.where(chance(generator, 0.5, *leading, d_ff), 0.4, -0.4)
    # What gate and up come to, once the norm has made the massive channel sqrt(d).
    wanted = torch.cat([torch.full_like(ups, 2.0), ups], dim=-1) * writes
    gate_up[..., massive_channel(d)] = wanted * d**-0.5 / reads[..., massive_channel(d), None]
    return gate_up, matrices(generator, *leading, d, d_ff, gain=gain, reads=neurons)


def widened(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights in fp32, for a reference's handle."""
    return {name: weight.float() for name, weight in weights.items()}
