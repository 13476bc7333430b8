"""PTX's integer and bit arithmetic. Operands are widened to int64 if their type is signed, else to uint64."""

import re
from collections.abc import Callable

import numpy as np

from grader.emulator.ptx.parse import CannotRun

INTEGER_TYPE = re.compile(r"[bsu](8|16|32|64)|pred")


def width_of(kind: str) -> int:
    return 1 if kind == "pred" else int(kind[1:])


def dtype_of(kind: str) -> np.dtype:
    if not INTEGER_TYPE.fullmatch(kind):
        raise CannotRun
    return np.dtype(f"{'i' if kind[0] == 's' else 'u'}{max(width_of(kind) // 8, 1)}")


def widen(bits: np.ndarray, kind: str) -> np.ndarray:
    """The low bits of registers, as numbers of the type `kind`."""
    spare = 64 - width_of(kind)
    return (bits << spare).view(np.int64 if kind[0] == "s" else np.uint64) >> spare


def high_product(width: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a * b >> width if width < 64 else (a.astype(object) * b.astype(object) >> 64).astype(a.dtype)


def bit_length(a: np.ndarray) -> np.ndarray:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return np.bitwise_count(a).astype(np.int64)


def reverse_bits(width: int, a: np.ndarray) -> np.ndarray:
    return np.bitwise_or.reduce([(a >> i & 1) << width - 1 - i for i in range(width)])


def permute(a: np.ndarray, b: np.ndarray, selectors: np.ndarray) -> np.ndarray:
    """Each nibble of `selectors` picks one of the eight bytes, or with its top bit that byte's sign."""
    result = np.zeros_like(a)
    for i in range(4):
        byte = (b << 32 | a) >> (selectors >> 4 * i & 7) * 8 & 0xFF
        result = result | np.where(selectors >> 4 * i & 8, (byte >> 7) * 0xFF, byte) << 8 * i
    return result


def _look_up(_: int, a: np.ndarray, b: np.ndarray, c: np.ndarray, table: np.ndarray) -> np.ndarray:
    rows = [(a if i & 4 else ~a) & (b if i & 2 else ~b) & (c if i & 1 else ~c) for i in range(8)]
    return np.bitwise_or.reduce([row * (table >> i & 1) for i, row in enumerate(rows)])


def _extract(_: int, a: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    spare = 64 - np.minimum(length & 0xFF, 64)
    return a >> (start & 0xFF) << spare >> spare


def _insert(_: int, a: np.ndarray, b: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    field = (1 << (length & 0xFF)) - 1 << (start & 0xFF)
    return b & ~field | a << (start & 0xFF) & field


def _saturate(width: int, a: np.ndarray) -> np.ndarray:
    return np.clip(a, -(1 << width - 1), (1 << width - 1) - 1)


# By name: the operands' types, and a function of the width and the operands.
# `t` is the instruction's type, `w` is twice as wide, and `u` is u32.
OPERATIONS: dict[str, tuple[str, Callable[..., np.ndarray]]] = {
    "add": ("tt", lambda _, a, b: a + b),
    "sub": ("tt", lambda _, a, b: a - b),
    "add.sat": ("tt", lambda width, a, b: _saturate(width, a + b)),
    "sub.sat": ("tt", lambda width, a, b: _saturate(width, a - b)),
    "mul.lo": ("tt", lambda _, a, b: a * b),
    "mul.wide": ("tt", lambda _, a, b: a * b),
    "mul.hi": ("tt", high_product),
    "mad.lo": ("ttt", lambda _, a, b, c: a * b + c),
    "mad.wide": ("ttw", lambda _, a, b, c: a * b + c),
    "mad.hi": ("ttt", lambda width, a, b, c: high_product(width, a, b) + c),
    "sad": ("ttt", lambda _, a, b, c: np.maximum(a, b) - np.minimum(a, b) + c),
    "div": ("tt", lambda _, a, b: (a - np.fmod(a, b)) // b),
    "rem": ("tt", lambda _, a, b: np.fmod(a, b)),
    "abs": ("t", lambda _, a: np.abs(a)),
    "neg": ("t", lambda _, a: -a),
    "min": ("tt", lambda _, a, b: np.minimum(a, b)),
    "max": ("tt", lambda _, a, b: np.maximum(a, b)),
    "and": ("tt", lambda _, a, b: a & b),
    "or": ("tt", lambda _, a, b: a | b),
    "xor": ("tt", lambda _, a, b: a ^ b),
    "not": ("t", lambda _, a: ~a),
    "cnot": ("t", lambda _, a: a == 0),
    "shl": ("tu", lambda _, a, n: a << n),
    "shr": ("tu", lambda _, a, n: a >> n),
    "shf.l.wrap": ("ttu", lambda _, a, b, n: (b << 32 | a) << (n & 31) >> 32),
    "shf.r.wrap": ("ttu", lambda _, a, b, n: (b << 32 | a) >> (n & 31)),
    "shf.l.clamp": ("ttu", lambda _, a, b, n: (b << 32 | a) << np.minimum(n, 32) >> 32),
    "shf.r.clamp": ("ttu", lambda _, a, b, n: (b << 32 | a) >> np.minimum(n, 32)),
    "lop3": ("tttu", _look_up),
    "prmt": ("ttt", lambda _, a, b, c: permute(a, b, c)),
    "bfe": ("tuu", _extract),
    "bfi": ("ttuu", _insert),
    "popc": ("t", lambda _, a: np.bitwise_count(a)),
    "clz": ("t", lambda width, a: width - bit_length(a)),
    "bfind": ("t", lambda _, a: bit_length(np.where(a < 0, ~a, a)) - 1),
    "brev": ("t", reverse_bits),
    "cvta.global": ("t", lambda _, a: a),
    "cvta.to.global": ("t", lambda _, a: a),
}
