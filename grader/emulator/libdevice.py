"""CUDA's math library, by symbol. Integers arrive signed, and the caller casts the result to its type."""

import importlib
import re
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from grader.emulator.ptx.integers import bit_length, high_product, permute, reverse_bits, widen
from grader.emulator.ptx.rounding import F32, F64, TO_INTEGER, from_integer, rounded, to_integer

_Function = Callable[..., Any]
_INT32 = np.iinfo(np.int32)
_24_BITS = {"i": "s24", "u": "u24"}
_MODES = {"rn": "rn", "rz": "rz", "rd": "rm", "ru": "rp"}  # to PTX's names
_TYPES = {"float": "f4", "double": "f8", "int": "i4", "uint": "u4", "ll": "i8", "ull": "u8"}


def _special(name: str, *args: np.ndarray) -> np.ndarray:
    """SciPy is slow to import, so that waits for the first call."""
    return getattr(importlib.import_module("scipy.special"), name)(*args)


def _double(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64)


def _signed(x: np.ndarray) -> np.ndarray:
    return x.astype(np.int64)


def _unsigned(x: np.ndarray) -> np.ndarray:
    return x.view(f"u{x.itemsize}").astype(np.uint64)


def _rounded(name: str, mode: str, *args: np.ndarray) -> np.ndarray:
    return rounded(name, F32 if args[0].itemsize == 4 else F64, mode, *map(_double, args))


def _convert(source: str, to: str, mode: str, x: np.ndarray) -> np.ndarray:
    form = F32 if to == "f4" else F64
    if source[0] != "f":
        return from_integer(_signed(x) if source[0] == "i" else _unsigned(x), form, mode)
    if to[0] == "f":
        return form.round(_double(x), mode)
    return to_integer(_double(x), np.dtype(to), mode, source == "f8")


def _norm(*args: np.ndarray) -> np.ndarray:
    return reduce(np.hypot, map(_double, args))


def _sinpi(x: np.ndarray) -> np.ndarray:
    whole = np.rint(x)
    return np.sin(np.pi * _double(x - whole)) * np.where(whole % 2, -1, 1)


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """What is left of `x` by the nearest multiple of `y`, and by the even one in a tie."""
    step = np.abs(_double(y))
    rest = np.fmod(np.abs(x), step)
    is_odd = np.fmod(np.abs(x), 2 * step) >= step
    goes_up = (rest > step - rest) | ((rest == step - rest) & is_odd)
    return np.where(goes_up, rest - step, rest) * np.copysign(1, x)


def _logb(x: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


def _bessel(name: str, order: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.where(order < 0, np.nan, _special(name, order, _double(x)))


_IN_NUMPY = (
    "fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p pow sin cos tan sinh cosh tanh "
    "asin acos atan atan2 asinh acosh atanh hypot fmod fmin fmax copysign isnan isinf isfinite signbit "
    "nextafter ldexp"
)
_IN_SCIPY = {
    **{name: name for name in ("erf", "erfc", "erfcx", "erfinv", "erfcinv", "j0", "j1", "y0", "y1", "exp10")},
    **{"normcdf": "ndtr", "normcdfinv": "ndtri", "lgamma": "gammaln", "tgamma": "gamma"},
    **{"cyl_bessel_i0": "i0", "cyl_bessel_i1": "i1"},
}
# A symbol is one of these names, perhaps with `f` or `d` after it for its operands' type.
_OF_FLOATS: dict[str, _Function] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{f"fast_{name}": getattr(np, name) for name in ("sin", "cos", "tan", "exp", "log", "log2", "log10")},
    **{name: partial(_special, theirs) for name, theirs in _IN_SCIPY.items()},
    "fast_exp10": partial(_special, "exp10"),
    "fast_pow": lambda x, y: np.exp2(y * np.log2(_double(x))),
    "fast_fdivide": lambda x, y: x / np.where(np.abs(y) > 2.0**126, y * np.inf, y),
    "fma": partial(_rounded, "fma", "rn"),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *args: 1 / _norm(*args)),
    "sinpi": _sinpi,
    "cospi": lambda x: _sinpi(0.5 - np.abs(_double(x)) % 2),
    "jn": partial(_bessel, "jv"),
    "yn": partial(_bessel, "yv"),
    "powi": np.pow,
    "scalbn": np.ldexp,
    "remainder": _remainder,
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "logb": _logb,
    "ilogb": lambda x: np.fmin(np.fmax(_double(_logb(x)), _INT32.min), _INT32.max).astype(np.int32),
    "round": TO_INTEGER["rna"],
    "nearbyint": np.rint,
    "llrint": partial(_convert, "f8", "i8", "rn"),
    "llround": partial(_convert, "f8", "i8", "rna"),
    "finite": np.isfinite,
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
}
# A symbol is one of these names, with `ll` after it for 64 bits.
_OF_BITS: dict[str, _Function] = {
    "popc": lambda x: np.bitwise_count(_unsigned(x)),
    "clz": lambda x: 8 * x.itemsize - bit_length(_unsigned(x)),
    "ffs": lambda x: bit_length(_unsigned(x & -x)),
    "brev": lambda x: reverse_bits(8 * x.itemsize, _unsigned(x)),
}
# A symbol is one of these names, with `u` before it for unsigned operands. They are given 64 bits wide.
_OF_INTEGERS: dict[str, _Function] = {
    "mulhi": partial(high_product, 32),
    "mul64hi": partial(high_product, 64),
    "mul24": lambda x, y: widen(x, _24_BITS[x.dtype.kind]) * widen(y, _24_BITS[y.dtype.kind]),
    "hadd": lambda x, y: (x + y) >> 1,
    "rhadd": lambda x, y: (x + y + 1) >> 1,
    "sad": lambda x, y, z: np.maximum(x, y) - np.minimum(x, y) + z,
}
_OTHERS: dict[str, _Function] = {
    "abs": np.abs,
    "llabs": np.abs,
    "byte_perm": lambda x, y, picks: permute(_unsigned(x), _unsigned(y), _unsigned(picks) & 0x7777),
    "frsqrt_rn": lambda x: 1 / np.sqrt(_double(x)),
    "hiloint2double": lambda high, low: (_unsigned(high) << 32 | _unsigned(low)).view(np.float64),
    "double2hiint": lambda x: _unsigned(x) >> 32,
    "double2loint": lambda x: _unsigned(x) & 0xFFFFFFFF,
    **dict.fromkeys(("float_as_int", "float_as_uint", "double_as_longlong"), _unsigned),
    **dict.fromkeys(
        ("int_as_float", "uint_as_float", "longlong_as_double"), lambda x: x.view(f"f{x.itemsize}")
    ),
}
_ROUNDED = re.compile(r"(?:[fd](add|sub|mul|div|rcp|sqrt)|(fma)f?)_(r[nzdu])")
_CONVERSION = re.compile(rf"({'|'.join(_TYPES)})2({'|'.join(_TYPES)})_(r[nzdu])")


def _named(name: str) -> _Function | None:
    if match := _ROUNDED.fullmatch(name):
        return partial(_rounded, match[1] or match[2], _MODES[match[3]])
    if match := _CONVERSION.fullmatch(name):
        return partial(_convert, _TYPES[match[1]], _TYPES[match[2]], _MODES[match[3]])
    if function := _OF_INTEGERS.get(name.removeprefix("u")):
        return lambda *args: function(*map(_unsigned if name[0] == "u" else _signed, args))
    of_floats = _OF_FLOATS.get(name) or _OF_FLOATS.get(re.sub("[fd]$", "", name))
    return of_floats or _OF_BITS.get(name.removesuffix("ll")) or _OTHERS.get(name)


@cache
def libdevice_function(symbol: str) -> _Function | None:
    """None for a symbol that is not CUDA's, and for `rcp64h`, whose rough result only the hardware defines."""
    function = _named(symbol.removeprefix("__nv_")) if symbol.startswith("__nv_") else None
    if function is None:
        return None

    def call(*args: Any) -> np.ndarray:
        with np.errstate(all="ignore"):
            result = function(*map(np.atleast_1d, args))
        return result if any(map(np.ndim, args)) else result[0]

    return call
