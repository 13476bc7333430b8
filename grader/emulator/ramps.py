"""Integer and pointer tensors held as one number plus a pattern that is shared.

Most of a kernel's addresses are `base + f(arange)`, with only the base differing from block to block and from
step to step. Arithmetic on a ramp touches the base alone, and an access needs no look at each element.

The functions here take an `Index`: a ramp, a plain array, or an int that stands for every element. A ramp's
elements wrap around only when they are read, so those functions are told the type.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np

_KEPT = 512  # patterns, for each way of making them
_HALF = {size: 1 << 8 * size - 1 for size in (1, 2, 4, 8)}  # of the range of an integer of that many bytes
INT64 = np.dtype(np.int64)


class Pattern:
    """An int64 array that never changes. A dimension of one stands for any length."""

    __slots__ = ("_elements", "high", "low", "offsets")

    def __init__(self, offsets: np.ndarray) -> None:
        self.offsets = offsets
        self.low, self.high = int(offsets.min()), int(offsets.max())
        self._elements: dict[int, Any] = {}

    def elements(self, size: int) -> tuple[np.ndarray | None, bool]:
        """Taken as bytes: each one's distance from the lowest in elements of `size`, and whether those are 0, 1, 2…

        The distances are None if they are not all whole.
        """
        if size not in self._elements:
            steps, rest = np.divmod(self.offsets.ravel() - self.low, size)
            self._elements[size] = None if rest.any() else steps, np.array_equal(steps, np.arange(steps.size))
        return self._elements[size]


class Ramp:
    __slots__ = ("base", "pattern")

    def __init__(self, base: int, pattern: Pattern) -> None:
        self.base, self.pattern = base, pattern


Index: TypeAlias = Any


def wrapped(number: int, dtype: np.dtype) -> int:
    half = _HALF[dtype.itemsize]
    return (number + half) % (2 * half) - half


def dense(index: Index, dtype: np.dtype) -> Any:
    """An array, or an int as it is."""
    if type(index) is Ramp:
        offsets = _typed(index.pattern, dtype)
        return offsets + wrapped(index.base, dtype) if index.base else offsets
    return index


def repeated(number: int, rank: int) -> Ramp:
    return Ramp(number, _zeros(rank))


def add(a: Index, b: Index, dtype: np.dtype) -> Index:
    if type(a) is Ramp:
        if type(b) is int:
            return Ramp(a.base + b, a.pattern)
        if type(b) is Ramp:
            return Ramp(a.base + b.base, _sum(a.pattern, b.pattern))
    elif type(a) is int and type(b) is Ramp:
        return Ramp(a + b.base, b.pattern)
    return dense(a, dtype) + dense(b, dtype)


def subtract(a: Index, b: Index, dtype: np.dtype) -> Index:
    if type(a) is Ramp and type(b) is int:
        return Ramp(a.base - b, a.pattern)
    return dense(a, dtype) - dense(b, dtype)


def multiply(a: Index, b: Index, dtype: np.dtype) -> Index:
    if type(a) is int:
        a, b = b, a
    if type(a) is Ramp and type(b) is int:
        return Ramp(wrapped(a.base * b, dtype), _product(a.pattern, b))
    return dense(a, dtype) * dense(b, dtype)


def remainder(a: Index, b: Index, dtype: np.dtype) -> Index:
    if type(a) is Ramp and type(b) is int and -a.pattern.low <= a.base < b - a.pattern.high:
        return a
    return np.fmod(dense(a, dtype), dense(b, dtype))


def widen(index: Index, dtype: np.dtype) -> Index:
    """From `dtype` to int64."""
    if type(index) is Ramp and _fits(index, dtype):
        return index
    return dense(index, dtype).astype(np.int64)


def moved(pointer: Index, offset: Index, dtype: np.dtype, size: int) -> Index:
    """A pointer plus `offset` elements of `size` bytes. `dtype` is the offset's."""
    if type(offset) is int and type(pointer) is Ramp:
        return Ramp(pointer.base + offset * size, pointer.pattern)
    if type(offset) is Ramp and _fits(offset, dtype):
        if type(pointer) is int:
            return Ramp(pointer + offset.base * size, _product(offset.pattern, size))
        offset = Ramp(offset.base * size, _product(offset.pattern, size))
    elif type(offset) is int:
        offset *= size
    else:
        offset = dense(offset, dtype).astype(np.int64) * size
    return add(pointer, offset, INT64)


def compare(a: Index, b: Index, dtype: np.dtype, ordering: Callable[[Any, Any], Any]) -> np.ndarray:
    """Where the lowest and highest elements agree, as in most masks, the result has one element."""
    if type(a) is Ramp and type(b) is int and _fits(a, dtype):
        pattern = a.pattern
        if (lowest := ordering(a.base + pattern.low, b)) == ordering(a.base + pattern.high, b):
            return _all(lowest, pattern.offsets.ndim)
        return _compared(pattern, b - a.base, ordering)
    return ordering(dense(a, dtype), dense(b, dtype))


def rearranged(index: Index, function: Callable[..., np.ndarray], *arguments: Any) -> Index:
    """`function(array, *arguments)`, which moves or repeats elements and computes nothing."""
    if type(index) is Ramp:
        pattern = _rearranged(index.pattern, function, arguments)
        return index if pattern is index.pattern else Ramp(index.base, pattern)
    return function(index, *arguments)


def spread(array: Any, shape: tuple[int, ...]) -> np.ndarray:
    """With each dimension at its full length."""
    if array.shape == shape:
        return array
    whole = np.empty(shape, array.dtype)
    whole[...] = array
    return whole


def _fits(ramp: Ramp, dtype: np.dtype) -> bool:
    half, pattern = _HALF[dtype.itemsize], ramp.pattern
    return -half - pattern.low <= ramp.base < half - pattern.high


@cache
def _zeros(rank: int) -> Pattern:
    return Pattern(np.zeros((1,) * rank, np.int64))


@cache
def _all(truth: bool, rank: int) -> np.ndarray:
    return np.full((1,) * rank, truth)


@lru_cache(_KEPT)
def _typed(pattern: Pattern, dtype: np.dtype) -> np.ndarray:
    return pattern.offsets.astype(dtype, copy=False)


@lru_cache(_KEPT)
def _compared(pattern: Pattern, limit: int, ordering: Callable[[Any, Any], Any]) -> np.ndarray:
    return ordering(pattern.offsets, limit)


@lru_cache(_KEPT)
def _sum(a: Pattern, b: Pattern) -> Pattern:
    return Pattern(a.offsets + b.offsets)


@lru_cache(_KEPT)
def _product(pattern: Pattern, factor: int) -> Pattern:
    return Pattern(pattern.offsets * factor)


@lru_cache(_KEPT)
def _rearranged(pattern: Pattern, function: Callable[..., np.ndarray], arguments: tuple[Any, ...]) -> Pattern:
    offsets = function(pattern.offsets, *arguments)
    return pattern if offsets is pattern.offsets else Pattern(offsets)
