"""`tl.reduce` and `tl.associative_scan`, with the combining function applied to whole arrays at once."""

import functools
from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from operator import itemgetter
from typing import cast

import numpy as np

from grader.emulator.translate import arithmetic
from grader.emulator.translate.ir import Type

Combine = Callable[..., Sequence[np.ndarray]]
_SHORT = 8
_IN_ANY_ORDER = {np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax, *arithmetic.ON_BITS.values()}


@cache
def in_numpy(name: str, kind: Type, axis: int, scans: bool) -> arithmetic.Function | None:
    """A reduction or a scan whose combining function is this one operation, if NumPy has it."""
    tables = arithmetic.ON_FLOATS | arithmetic.ON_BITS | arithmetic.ON_SIGNED | arithmetic.ON_UNSIGNED
    ufunc, element = tables.get(name), kind.element
    if ufunc not in _IN_ANY_ORDER or (element == "i1" and name not in arithmetic.ON_BITS):
        return None
    if scans and element in ("f16", "bf16"):
        return (
            None  # NumPy would round once for each element, and a GPU does so once for each level of a tree
        )
    along = _quickest(cast(np.ufunc, ufunc), kind, axis, scans)
    if name in arithmetic.ON_UNSIGNED:
        return arithmetic.on_unsigned(along, element)
    return arithmetic.on_floats(along, element, element)


def _quickest(ufunc: np.ufunc, kind: Type, axis: int, scans: bool) -> arithmetic.Function:
    """NumPy's own reduction is slow where its inner loop is short."""
    length, inner = kind.shape[axis], prod(kind.shape[axis + 1 :])
    if scans:
        return lambda array: ufunc.accumulate(array, axis, array.dtype)
    if kind.element == "f16":
        return lambda array: ufunc.reduce(array, axis, np.float32).astype(np.float16)
    if ufunc is np.add and kind.element == "f32" and axis == len(kind.shape) - 1:
        ones, rest = np.ones(length, np.float32), kind.shape[:-1]
        return lambda array: array.reshape(-1, length).dot(ones).reshape(rest)
    if length == 2 or (length <= _SHORT and inner <= _SHORT and axis > 0):
        slices = itemgetter(*[(slice(None),) * axis + (at,) for at in range(length)])
        return slices if length == 1 else lambda array: functools.reduce(ufunc, slices(array))
    return lambda array: ufunc.reduce(array, axis, array.dtype)


def reduce(combine: Combine, axis: int, *arrays: np.ndarray) -> list[np.ndarray]:
    level = [np.moveaxis(array, axis, 0) for array in arrays]
    while len(level[0]) > 1:  # a power of two
        level = list(combine(*(array[::2] for array in level), *(array[1::2] for array in level)))
    return [array[0] for array in level]


def scan(combine: Combine, axis: int, *arrays: np.ndarray) -> list[np.ndarray]:
    level = [np.moveaxis(array, axis, 0) for array in arrays]
    for distance in (1 << i for i in range(len(level[0]).bit_length() - 1)):
        combined = combine(*(array[:-distance] for array in level), *(array[distance:] for array in level))
        level = [
            np.concatenate([array[:distance], rest]) for array, rest in zip(level, combined, strict=True)
        ]
    return [np.moveaxis(array, 0, axis) for array in level]


def at_once(function: Combine, *arrays: np.ndarray) -> list[np.ndarray]:
    """Apply a function without branches, which may give one number for all elements."""
    return [np.broadcast_to(result, arrays[0].shape) for result in function(*arrays)]


def one_by_one(function: Combine, pack: int, *arrays: np.ndarray) -> list[np.ndarray]:
    """Apply a function on scalars, which takes and gives `pack` elements of each array at a time."""
    rows = zip(*(array.reshape(-1, pack) for array in arrays), strict=True)
    results = [function(*(number for packed in row for number in packed)) for row in rows]
    return [
        np.array([result[first : first + pack] for result in results]).reshape(arrays[0].shape)
        for first in range(0, len(results[0]), pack)
    ]
