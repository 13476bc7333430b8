"""The GPU's float formats, and arithmetic that is rounded once, in any direction. Values are float64 arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

# PTX's names: to nearest (ties to even, or away from zero), towards zero, down and up.
TO_INTEGER: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rn": np.rint,
    "rna": lambda x: np.where(np.abs(x - np.trunc(x)) == 0.5, x + np.copysign(0.5, x), np.rint(x)),
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
}


@dataclass(frozen=True)
class Format:
    bits: int
    mantissa_bits: int
    least_exponent: int
    largest: float

    def round(self, x: np.ndarray, mode: str = "rn") -> np.ndarray:
        exponent = np.maximum(np.frexp(x)[1] - 1, self.least_exponent) - self.mantissa_bits
        nearby = np.ldexp(TO_INTEGER[mode](np.ldexp(x, -exponent)), exponent)
        inwards = {"rz": True, "rm": x > 0, "rp": x < 0}.get(mode, False)
        overflow = np.where(inwards & np.isfinite(x), self.largest, np.inf)
        return np.where(np.abs(nearby) > self.largest, np.copysign(overflow, x), nearby)

    def flush(self, x: np.ndarray) -> np.ndarray:
        """Subnormal numbers become zero, and keep their sign."""
        return np.where(np.abs(x) < 2.0**self.least_exponent, np.copysign(0, x), x)

    def decode(self, bits: np.ndarray) -> np.ndarray:
        """The numbers in the low bits of a uint64 array."""
        if self.bits <= 8:
            return self._values[bits & (2**self.bits - 1)]
        if self == BF16:
            return F32.decode(bits << 16)
        return bits.astype(f"u{self.bits // 8}").view(f"f{self.bits // 8}").astype(np.float64)

    def encode(self, x: np.ndarray) -> np.ndarray:
        """The bits, as uint64, of numbers that the format holds exactly. A NaN has all but its sign set."""
        sign = 1 << self.bits - 1
        if self.bits <= 8:
            bits = np.searchsorted(self._values[:sign], np.abs(x)) + np.signbit(x) * sign
        elif self == BF16:
            bits = F32.encode(x) >> 16
        else:
            bits = x.astype(f"f{self.bits // 8}").view(f"u{self.bits // 8}")
        return np.where(np.isnan(x), np.uint64(sign - 1), bits.astype(np.uint64))

    @cached_property
    def _values(self) -> np.ndarray:
        exponent, mantissa = np.divmod(np.arange(1 << self.bits - 1), 1 << self.mantissa_bits)
        fraction = (exponent > 0) + mantissa / (1 << self.mantissa_bits)
        values = np.ldexp(fraction, np.maximum(exponent - 1, 0) + self.least_exponent)
        values = np.where(values > self.largest, np.where(mantissa == 0, np.inf, np.nan), values)
        return np.concatenate([values, -values])


F64 = Format(64, 52, -1022, float(np.finfo(np.float64).max))
F32 = Format(32, 23, -126, float(np.finfo(np.float32).max))
BF16 = Format(16, 7, -126, (2 - 2**-7) * 2.0**127)
FORMATS = {
    "f64": F64,
    "f32": F32,
    "tf32": Format(32, 10, -126, (2 - 2**-10) * 2.0**127),
    "bf16": BF16,
    "f16": Format(16, 10, -14, 65504),
    "e5m2": Format(8, 2, -14, 57344),
    "e4m3": Format(8, 3, -6, 448),
    "e2m1": Format(4, 1, 0, 6),
}
EXACT: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "fma": lambda a, b, c: a * b + c,
    "div": lambda a, b: a / b,
    "rcp": lambda a: 1 / a,
    "sqrt": lambda a: np.sqrt(a),
}
_TERMS: dict[str, Callable[..., tuple[np.ndarray, np.ndarray]]] = {
    "add": lambda a, b: (a, b),
    "sub": lambda a, b: (a, -b),
    "fma": lambda a, b, c: (a * b, c),
}


def rounded(name: str, to: Format, mode: str, *args: np.ndarray) -> np.ndarray:
    """An operation in `EXACT`, rounded once. Unless `to` is float64, a product's factors must fit a float32."""
    if to != F64:
        # A float64 holds such a product exactly, and enough of a quotient or a root to round it again.
        result = to.round(_sum_to_odd(*_TERMS[name](*args)) if name in _TERMS else EXACT[name](*args), mode)
    elif mode == "rn" and name != "fma":
        result = EXACT[name](*args)
    else:
        result = np.vectorize(_rounded_double, [np.float64])(name, mode, EXACT[name](*args), *args)
    if mode == "rm" and name in _TERMS:  # terms that cancel give -0 in this mode alone
        a, b = _TERMS[name](*args)
        result = np.where((result == 0) & (np.signbit(a) | np.signbit(b)), -0.0, result)
    return result


def from_integer(x: np.ndarray, to: Format, mode: str) -> np.ndarray:
    """`x` is int64 or uint64. Each of its halves fits a float64."""
    return rounded("add", to, mode, (x >> 32) * 2.0**32, (x & 0xFFFFFFFF).astype(np.float64))


def to_integer(x: np.ndarray, dtype: np.dtype, mode: str, from_double: bool) -> np.ndarray:
    """Saturates. A NaN gives 0, or the top bit alone if either type has 64 bits."""
    limits, whole = np.iinfo(dtype), TO_INTEGER[mode](x)
    result = np.where(whole >= float(limits.max), limits.max, np.fmax(whole, limits.min).astype(dtype))
    nan = np.uint64((from_double or limits.bits == 64) << limits.bits - 1).astype(dtype)
    return np.where(np.isnan(x), nan, result)


def _sum_to_odd(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The sum, with its last bit set if it is inexact, so that rounding it to fewer bits is right."""
    total = np.asarray(a + b)
    part_of_b = total - a
    error = (a - (total - part_of_b)) + (b - part_of_b)
    move = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(move, np.nextafter(total, np.copysign(np.inf, error)), total)


def _rounded_double(name: str, mode: str, estimate: float, *args: float) -> float:
    if name == "fma" and math.isinf(args[2]) and all(map(math.isfinite, args[:2])):
        return args[2]  # the estimate's product may have overflowed
    if not all(map(math.isfinite, args)) or math.isnan(estimate) or (name in ("div", "rcp") and not args[-1]):
        return estimate
    if name == "sqrt":
        nearest, error = estimate, Fraction(args[0]) - Fraction(estimate) ** 2
    else:
        exact = EXACT[name](*map(Fraction, args))
        if exact == 0:
            return estimate
        overflows = abs(exact) >= 2**1024 - 2**970
        nearest = (math.inf if exact > 0 else -math.inf) if overflows else float(exact)
        error = -exact if overflows else exact - Fraction(nearest)
    direction = {"rn": 0, "rp": 1, "rm": -1, "rz": int(nearest < 0) - int(nearest > 0)}[mode]
    return math.nextafter(nearest, direction * math.inf) if error * direction > 0 else nearest
