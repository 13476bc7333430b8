"""The IR's element types in NumPy. Integers are held signed, and the floats that NumPy lacks as their bits."""

from functools import cache
from typing import Any

import numpy as np

from grader.emulator.errors import Unsupported

_HELD_AS_BITS = {"bf16": "u2", "f8E4M3FN": "u1", "f8E5M2": "u1"}
_NATIVE = {
    "i1": "?",
    "i8": "i1",
    "i16": "i2",
    "i32": "i4",
    "i64": "i8",
    "f16": "f2",
    "f32": "f4",
    "f64": "f8",
}
_TYPES = {name: np.dtype(code) for name, code in (_NATIVE | _HELD_AS_BITS | {"pointer": "i8"}).items()}
_BF16_NAN = 0x7FFF


def numpy_type(element: str) -> np.dtype:
    if element not in _TYPES:
        raise Unsupported(f"the emulator has no {element}")
    return _TYPES[element]


def is_held_as_bits(element: str) -> bool:
    return element in _HELD_AS_BITS


@cache
def unsigned_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def unsigned(data: Any) -> Any:
    return data.view(unsigned_type(data.dtype))


def decode(data: Any, element: str) -> Any:
    """Numbers that NumPy can do arithmetic on."""
    if element == "bf16":
        return (data.astype(np.uint32) << 16).view(np.float32)
    return _fp8_values(element)[data] if element in _HELD_AS_BITS else data


def encode(numbers: Any, element: str) -> Any:
    """`numbers` as `element` holds them; floats round to nearest, ties to even."""
    if element == "bf16":
        floats = np.asarray(numbers, np.float32)
        bits = floats.view(np.uint32)
        rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
        return np.where(floats != floats, _BF16_NAN, rounded).astype(np.uint16)
    if element in _HELD_AS_BITS:
        return _encode_fp8(np.asarray(numbers, np.float32), element)
    return np.asarray(numbers).astype(numpy_type(element), copy=False)


@cache
def _fp8_values(element: str) -> np.ndarray:
    codes = np.arange(256, dtype=np.uint16)
    if element == "f8E5M2":
        return (codes << 8).view(np.float16).astype(np.float32)
    # The same fields as a float16, with an exponent one bit shorter and biased by 8 less.
    values = ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view(np.float16).astype(np.float32) * 256
    values[[0x7F, 0xFF]] = np.nan
    return values


def _encode_fp8(floats: np.ndarray, element: str) -> np.ndarray:
    """Saturates at the largest finite value, as the GPU's conversion does."""
    positive = _fp8_values(element)[:128]
    finite = positive[np.isfinite(positive)]
    midpoints = (finite[:-1] + finite[1:]) / 2
    below, above = (np.searchsorted(midpoints, np.abs(floats), side) for side in ("left", "right"))
    codes = np.where(below % 2, above, below) | np.signbit(floats) * 0x80
    return np.where(np.isnan(floats), 0x7F, codes).astype(np.uint8)
