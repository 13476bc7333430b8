"""The instructions that compute a value, as functions from registers' bits to bits (all uint64 arrays)."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from grader.emulator.ptx import integers
from grader.emulator.ptx.integers import INTEGER_TYPE, dtype_of, widen, width_of
from grader.emulator.ptx.parse import CannotRun
from grader.emulator.ptx.rounding import (
    EXACT,
    F32,
    FORMATS,
    TO_INTEGER,
    Format,
    from_integer,
    rounded,
    to_integer,
)

_Function = Callable[..., np.ndarray]


class Operation(NamedTuple):
    sources: Sequence[str]  # each source operand's type
    function: _Function


def _minimum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.fmin(a, b)))  # -0 is less than +0


# The approximate functions give the nearest float, which is within the error that PTX allows them.
_FLOAT_FUNCTIONS: dict[str, _Function] = {
    "abs": lambda a: np.abs(a),
    "neg": lambda a: -a,
    "min": _minimum,
    "max": lambda a, b: -_minimum(-a, -b),
    "copysign": lambda a, b: np.copysign(b, a),
    "ex2": lambda a: np.exp2(a),
    "lg2": lambda a: np.log2(a),
    "tanh": lambda a: np.tanh(a),
    "sin": lambda a: np.sin(a),
    "cos": lambda a: np.cos(a),
    "rsqrt": lambda a: 1 / np.sqrt(a),
}
_ORDERED: dict[str, _Function] = {
    **{name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")},
    "ne": lambda a, b: (a < b) | (a > b),
}
_COMPARISONS: dict[str, _Function] = {
    **_ORDERED,
    **{
        f"{name}u": lambda a, b, test=test: test(a, b) | (a != a) | (b != b)
        for name, test in _ORDERED.items()
    },
    **{"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge},
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_CLASSES: dict[str, _Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "notanumber": np.isnan,
    "number": lambda a: a == a,
}
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
OPCODES = {name.split(".")[0] for name in (*integers.OPERATIONS, *_FLOAT_FUNCTIONS, *EXACT)}
OPCODES |= {"cvt", "selp", "setp", "testp", "dp4a"}


def operation(opcode: str, modifiers: Sequence[str]) -> Operation:
    """For `setp`, the function's result has a row for each of the two predicates."""
    kinds = [word for word in modifiers if is_type(word)]
    flags = [word for word in modifiers if word not in kinds]
    match opcode, kinds:
        case "cvt", [to, source]:
            return _conversion(to, source, flags)
        case "dp4a", [left, right] if not flags:
            return Operation(["b32"] * 3, partial(_dot_of_bytes, left[0] + "8", right[0] + "8"))
        case "selp", [kind] if not flags:
            return Operation([kind, kind, "pred"], _select)
        case "testp", [kind] if len(flags) == 1 and flags[0] in _CLASSES:
            test, form = _CLASSES[flags[0]], _format(kind)
            return Operation([kind], lambda a: test(form.decode(a)))
        case "setp", [kind]:
            return _comparison(kind, flags)
        case _, [kind] if INTEGER_TYPE.fullmatch(kind):
            return _on_integers(".".join([opcode, *flags]), kind)
        case _, [kind]:
            return _on_floats("fma" if opcode == "mad" else opcode, kind, flags)
    raise CannotRun


def is_type(word: str) -> bool:
    return bool(INTEGER_TYPE.fullmatch(word)) or word.removesuffix("x2") in (*FORMATS, "ue8m0")


def bits_of(kind: str) -> int:
    if INTEGER_TYPE.fullmatch(kind):
        return width_of(kind)
    return _format(kind).bits * _count(kind)


def allow(flags: Collection[str], known: str) -> None:
    if not set(flags) <= set(known.split()):
        raise CannotRun


def one_of(flags: Collection[str], choices: Collection[str], default: str) -> str:
    return next((flag for flag in flags if flag in choices), default)


def join(parts: Sequence[np.ndarray], width: int) -> np.ndarray:
    """The first part goes in the lowest bits."""
    return np.bitwise_or.reduce([(part & (1 << width) - 1) << i * width for i, part in enumerate(parts)])


def _format(kind: str) -> Format:
    if kind.removesuffix("x2") not in FORMATS:
        raise CannotRun
    return FORMATS[kind.removesuffix("x2")]


def _count(kind: str) -> int:
    return 2 if kind.endswith("x2") else 1


def _floats(bits: np.ndarray, kind: str, flush: bool) -> np.ndarray:
    """A row for each of the numbers that a register holds."""
    form = _format(kind)
    values = form.decode(np.stack([bits >> i * form.bits for i in range(_count(kind))]))
    return form.flush(values) if flush else values


def _float_bits(rows: np.ndarray, form: Format, flags: Collection[str], flush: bool) -> np.ndarray:
    if "satfinite" in flags:
        rows = np.clip(rows, -form.largest, form.largest)
    if "relu" in flags:
        rows = np.where(rows <= 0, 0, rows)
    if "sat" in flags:
        rows = np.where(rows > 0, np.minimum(rows, 1), 0)
    return join(list(form.encode(form.flush(rows) if flush else rows)), form.bits)


def _on_integers(name: str, kind: str) -> Operation:
    if name not in integers.OPERATIONS:
        raise CannotRun
    letters, function = integers.OPERATIONS[name]
    width, wide = width_of(kind), np.int64 if kind[0] == "s" else np.uint64
    kinds = [{"t": kind, "u": "u32", "w": f"{kind[0]}{2 * width}"}[letter] for letter in letters]

    def compute(*args: np.ndarray) -> np.ndarray:
        numbers = (widen(bits, each).view(wide) for bits, each in zip(args, kinds, strict=True))
        return function(width, *numbers).astype(np.uint64)

    return Operation(kinds, compute)


def _select(a: np.ndarray, b: np.ndarray, predicate: np.ndarray) -> np.ndarray:
    return np.where(predicate & 1, a, b)


def _dot_of_bytes(left: str, right: str, a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
    for shift in (0, 8, 16, 24):
        total = total + widen(a >> shift, left).view(np.uint64) * widen(b >> shift, right).view(np.uint64)
    return total


def _on_floats(name: str, kind: str, flags: Collection[str]) -> Operation:
    allow(flags, "NaN xorsign abs ftz" if name in ("min", "max") else "rn rz rm rp approx full ftz sat relu")
    function = EXACT.get(name) or _FLOAT_FUNCTIONS.get(name)
    if function is None:
        raise CannotRun
    form, mode, flush = _format(kind), one_of(flags, TO_INTEGER, "rn"), "ftz" in flags

    def compute(*args: np.ndarray) -> np.ndarray:
        values = [_floats(bits, kind, flush) for bits in args]
        if name == "div" and "approx" in flags:  # it multiplies by a reciprocal, which underflows
            values[1] = np.where(np.abs(values[1]) > 2.0**126, values[1] * np.inf, values[1])
        if name in EXACT:
            result = rounded(name, form, mode, *values)
        elif "xorsign" in flags:
            sign = np.where(np.signbit(values[0]) ^ np.signbit(values[1]), -1, 1)
            result = function(*map(np.abs, values)) * sign
        else:
            result = form.round(function(*values))
        if "NaN" in flags:
            result = np.where(np.isnan(values).any(axis=0), np.nan, result)
        return _float_bits(result, form, flags, flush)

    return Operation([kind] * function.__code__.co_argcount, compute)


def _comparison(kind: str, flags: Collection[str]) -> Operation:
    allow(flags, " ".join([*_COMPARISONS, *_LOGIC, "ftz"]))
    test, logic = _COMPARISONS.get(one_of(flags, _COMPARISONS, "")), _LOGIC.get(one_of(flags, _LOGIC, ""))
    if test is None:
        raise CannotRun
    is_integer = INTEGER_TYPE.fullmatch(kind)

    def compute(a: np.ndarray, b: np.ndarray, *other: np.ndarray) -> np.ndarray:
        rows = test(
            *(widen(x, kind)[None] if is_integer else _floats(x, kind, "ftz" in flags) for x in (a, b))
        )
        rows = (rows if len(rows) == 2 else np.concatenate([rows, ~rows])).astype(np.uint64)
        return logic(rows, other[0] & 1) if logic else rows

    return Operation([kind, kind, "pred"] if logic else [kind, kind], compute)


def _conversion(to: str, source: str, flags: Collection[str]) -> Operation:
    allow(flags, "rn rna rz rm rp rni rzi rmi rpi ftz sat satfinite relu")
    whole = one_of(flags, ("rni", "rzi", "rmi", "rpi"), "")[:2]
    mode = one_of(flags, TO_INTEGER, "rn")
    from_integers = INTEGER_TYPE.fullmatch(source)

    def numbers(*args: np.ndarray) -> np.ndarray:
        # Of two operands, the first goes in the upper half.
        return np.concatenate(
            [_floats(bits, source, "ftz" in flags and source == "f32") for bits in args[::-1]]
        )

    def to_integers(bits: np.ndarray) -> np.ndarray:
        if not from_integers:
            return to_integer(numbers(bits)[0], dtype_of(to), whole, source == "f64").astype(np.uint64)
        values, limits = widen(bits, source), np.iinfo(dtype_of(to))
        if "sat" in flags:
            held = np.iinfo(values.dtype)
            values = np.clip(values, max(limits.min, held.min), min(limits.max, held.max))
        return values.astype(limits.dtype).astype(np.uint64)

    def to_floats(*args: np.ndarray) -> np.ndarray:
        form = _format(to)
        if from_integers:
            rows = from_integer(widen(args[0], source)[None], form, mode)
        else:
            rows = form.round(TO_INTEGER[whole](numbers(*args)) if whole else numbers(*args), mode)
        return _float_bits(rows, form, flags, "ftz" in flags and form == F32)

    def to_scales(*args: np.ndarray) -> np.ndarray:
        """A `ue8m0` is a power of two, held as its biased exponent. 255 is NaN."""
        rows = np.abs(numbers(*args))
        codes = np.clip(TO_INTEGER[mode](np.log2(rows)) + 127, 0, 254 if "satfinite" in flags else 255)
        return join(list(np.where(np.isnan(rows), 255, codes).astype(np.uint64)), 8)

    bits_of(source)  # refuses a type that can't be read
    if INTEGER_TYPE.fullmatch(to):
        if not (from_integers or whole):
            raise CannotRun
        return Operation([source], to_integers)
    return Operation([source] * (_count(to) // _count(source)), to_scales if to == "ue8m0x2" else to_floats)
