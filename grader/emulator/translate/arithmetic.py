"""The IR's element-wise operations on NumPy arrays and scalars, rounded and wrapped as on a GPU."""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from grader.emulator.errors import Unsupported
from grader.emulator.libdevice import libdevice_function
from grader.emulator.translate.ir import Op
from grader.emulator.translate.number_formats import decode, encode, is_held_as_bits, numpy_type, unsigned

Function = Callable[..., Any]
_TOWARD_ZERO = "0"


def _high_half(a: Any, b: Any) -> Any:
    wide = np.uint64 if a.itemsize < 8 else object
    return np.asarray(np.asarray(a).astype(wide) * np.asarray(b).astype(wide) >> 8 * a.itemsize).astype(
        a.dtype
    )


def _libdevice(symbol: str) -> Function:
    if (function := libdevice_function(symbol)) is None:
        raise Unsupported(f"the emulator has no {symbol}")
    return function


ON_FLOATS: dict[str, Function] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.minimumf": np.minimum,
    "arith.maximumf": np.maximum,
    "arith.minnumf": np.fmin,
    "arith.maxnumf": np.fmax,
    "math.absf": np.abs,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.fma": lambda x, y, z: (x.astype(np.float64) * y + z).astype(x.dtype),
    "math.erf": lambda x: np.asarray(_libdevice("__nv_erf")(x), x.dtype),
    "tt.precise_sqrt": np.sqrt,
    "tt.precise_divf": np.divide,
    "tt.approx_divf": np.divide,
    **{
        f"math.{name}": getattr(np, name)
        for name in ("floor", "ceil", "exp", "exp2", "log", "log2", "sin", "cos", "sqrt")
    },
}
ON_BITS: dict[str, Function] = {
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
}
ON_SIGNED: dict[str, Function] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "arith.remsi": np.fmod,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
    "math.absi": np.abs,
}
ON_UNSIGNED: dict[str, Function] = {
    "arith.divui": np.floor_divide,
    "arith.remui": np.remainder,
    "arith.shrui": np.right_shift,
    "arith.minui": np.minimum,
    "arith.maxui": np.maximum,
    "tt.mulhiui": _high_half,
}
# By the number of MLIR's predicate. From 6 on, integers are compared as unsigned.
INTEGER_PREDICATES = [operator.eq, operator.ne, *[operator.lt, operator.le, operator.gt, operator.ge] * 2]
FIRST_UNSIGNED = 6
_FLOAT_PREDICATES = {
    1: operator.eq,
    2: operator.gt,
    3: operator.ge,
    4: operator.lt,
    5: operator.le,
    13: operator.ne,
}
_CASTS = {"arith.extf", "arith.truncf", "arith.sitofp", "arith.extsi", "arith.trunci", "tt.fp_to_fp"}


def function_of(op: Op) -> Function:
    detail = op.text("predicate") or op.text("rounding") or op.text("propagateNan") or op.text("symbol")
    result = op.result_types[0].element if op.result_types else ""
    return _function(op.name, detail, op.operand_types[-1].element if op.operands else "", result)


@cache
def _function(name: str, detail: str, given: str, made: str) -> Function:
    """`given` and `made` are element types, and `detail` is the one attribute that matters."""
    if name in ON_FLOATS:
        return on_floats(ON_FLOATS[name], given, made)
    if name in ON_BITS:
        return ON_BITS[name]
    if name in ON_SIGNED and given != "i1":
        return ON_SIGNED[name]
    if integers := ON_SIGNED.get(name) or ON_UNSIGNED.get(name):
        return on_unsigned(integers, made)
    if name in _CASTS:
        return partial(_toward_zero if detail == _TOWARD_ZERO else _cast, given, made)
    match name:
        case "arith.cmpi":
            compare = INTEGER_PREDICATES[int(detail)]
            return compare if int(detail) < FIRST_UNSIGNED else lambda a, b: compare(unsigned(a), unsigned(b))
        case "arith.cmpf" if int(detail) in _FLOAT_PREDICATES:
            return on_floats(_FLOAT_PREDICATES[int(detail)], given, made)
        case "arith.select":
            return np.where
        case "arith.extui" | "arith.uitofp":
            return lambda x: encode(unsigned(x), made)
        case "arith.fptosi" | "arith.fptoui":
            return partial(_to_integer, given, made, "i" if name == "arith.fptosi" else "u")
        case "tt.clampf":
            return on_floats(
                np.clip if int(detail) else lambda x, a, b: np.fmin(np.fmax(x, a), b), given, made
            )
        case "tt.extern_elementwise":
            function = _libdevice(detail)
            return lambda *arguments: encode(function(*arguments), made)
    raise Unsupported(f"the emulator has no {name}")


def on_floats(function: Function, given: str, made: str) -> Function:
    if not is_held_as_bits(given):
        return function
    return lambda *arguments: encode(function(*[decode(each, given) for each in arguments]), made)


def on_unsigned(function: Function, element: str) -> Function:
    if element == "i1":
        return lambda *arguments: (function(*map(unsigned, arguments)) & 1).view(bool)
    dtype = numpy_type(element)
    return lambda *arguments: function(*map(unsigned, arguments)).view(dtype)


def _cast(given: str, made: str, data: Any) -> Any:
    return encode(decode(data, given), made)


def _toward_zero(given: str, made: str, data: Any) -> Any:
    nearest = _cast(given, made, data)
    overshot = np.abs(decode(nearest, made)) > np.abs(decode(data, given))
    return (unsigned(nearest) - overshot).view(nearest.dtype)


def _to_integer(given: str, made: str, sign: str, data: Any) -> Any:
    """A GPU saturates, to at least 16 bits, and takes NaN to zero."""
    dtype, floats = numpy_type(made), decode(data, given).astype(np.float64)
    limits = np.iinfo(f"{sign}{max(2, dtype.itemsize)}")
    exact = np.where(floats != floats, 0, np.maximum(floats, limits.min)).astype(limits.dtype)
    return np.where(floats >= limits.max, limits.dtype.type(limits.max), exact).astype(dtype)
