"""A window: a tensor descriptor, or one of Triton 3.6's block pointers."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from grader.emulator.ramps import Pattern, Ramp

Numbers = tuple[int, ...]


class Window(NamedTuple):
    base: int
    shape: Numbers
    strides: Numbers
    offsets: Numbers
    pads_with_nan: bool = False


def described(rank: int, pads_with_nan: bool, base: int, *numbers: int) -> Window:
    """`numbers` are the shape, the strides, and for a block pointer the offsets."""
    return Window(
        base, numbers[:rank], numbers[rank : 2 * rank], numbers[2 * rank :] or (0,) * rank, pads_with_nan
    )


def advanced(window: Window, *steps: Any) -> Window:
    return window._replace(offsets=tuple(a + b for a, b in zip(window.offsets, steps, strict=True)))


def pointers(window: Window, block: Numbers, size: int) -> Ramp | np.ndarray:
    """The addresses of a block's elements. For a gather or a scatter, the first offset is an array of rows."""
    first, *offsets = window.offsets
    steps = tuple(stride * size for stride in window.strides)
    base = window.base + sum(offset * step for offset, step in zip(offsets, steps[1:], strict=True))
    if isinstance(first, np.ndarray):
        return base + first.astype(np.int64)[:, None] * steps[0] + _grid(block[1:], steps[1:]).offsets
    return Ramp(base + first * steps[0], _grid(block, steps))


def within(window: Window, block: Numbers, axes: Numbers) -> np.ndarray | None:
    """Which elements of a block are inside the window along `axes`; None if all are."""
    mask = None
    for axis in axes:
        start, length = window.offsets[axis], window.shape[axis]
        if isinstance(start, np.ndarray) or not 0 <= start <= length - block[axis]:
            at = start if isinstance(start, np.ndarray) else start + np.arange(block[axis])
            inside = ((at >= 0) & (at < length)).reshape(-1, *[1] * (len(block) - axis - 1))
            mask = inside if mask is None else mask & inside
    return mask


@lru_cache(256)
def _grid(block: Numbers, steps: Numbers) -> Pattern:
    return Pattern(np.tensordot(np.array(steps), np.indices(block), 1))
