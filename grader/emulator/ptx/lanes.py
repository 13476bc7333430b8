"""What a step works on: the device, and the lanes' registers, which it reads through operands."""

import ast
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from grader.emulator.ptx.parse import REGISTER, CannotRun
from grader.emulator.ptx.rounding import F32, F64, FORMATS

WARP = 32
_OF_THREAD: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "%tid.x": lambda thread: thread,
    "%laneid": lambda thread: thread % WARP,
    "%warpid": lambda thread: thread // WARP,
}
THREAD_REGISTERS = frozenset(_OF_THREAD)
# Triton's blocks have one dimension.
_CONSTANTS = {"%tid.y": 0, "%tid.z": 0, "%ntid.y": 1, "%ntid.z": 1, "WARP_SZ": WARP}
_OF_DEVICE = re.compile(r"%(n?smid|globaltimer|clock64|n?ctaid\.[xyz]|ntid\.x)")
_PART_OF = {
    "%clock": ("clock64", 0),
    "%globaltimer_lo": ("globaltimer", 0),
    "%globaltimer_hi": ("globaltimer", 32),
}
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: operator.lshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


class Device(Protocol):
    """`addresses` is a flat int64 array, of the active lanes only, and is never empty.

    `order` is "weak", "uncached" (a weak load that skips L1), "volatile", "relaxed", "acquire", "release" or
    "acq_rel". `scope` is "cta", "cluster", "gpu" or "sys". Values travel as unsigned integers of their width.
    """

    def load(self, addresses: np.ndarray, dtype: np.dtype, order: str, scope: str) -> np.ndarray: ...

    def store(self, addresses: np.ndarray, values: np.ndarray, order: str, scope: str) -> None: ...

    def atomic(
        self,
        addresses: np.ndarray,
        update: Callable[..., np.ndarray],
        operands: Sequence[np.ndarray],
        order: str,
        scope: str,
    ) -> np.ndarray:
        """Writes `update(old, *operands)`, in the type of `operands[0]`, and returns `old`."""

    def fence(self, order: str, scope: str) -> None: ...

    def barrier(self) -> None: ...

    def special(self, name: str) -> int:
        """A special register, without its `%`."""


class Lanes:
    """A register is a uint64 for each lane. Reads and writes touch only the `active` lanes."""

    def __init__(self, count: int, device: Device) -> None:
        self.device = device
        self.numbers = np.arange(count, dtype=np.uint64)
        self.registers: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(count, np.uint64))
        self.active: np.ndarray | slice = slice(None)

    def write(self, register: str, bits: np.ndarray) -> None:
        self.registers[register][self.active] = bits

    def each(self, value: int) -> np.ndarray:
        return np.full_like(self.numbers[self.active], value % 2**64)


Reader = Callable[[Lanes], np.ndarray]
Step = Callable[[Lanes], None]


def reader(operand: str, kind: str) -> Reader:
    """What gives the bits of an operand whose type is `kind`."""
    if REGISTER.fullmatch(operand):
        return lambda lanes: lanes.registers[operand][lanes.active].copy()
    if operand.startswith("!"):
        predicate = reader(operand[1:], kind)
        return lambda lanes: ~predicate(lanes) & 1
    if operand in _OF_THREAD:
        return lambda lanes: _OF_THREAD[operand](lanes.numbers[lanes.active])
    if operand in _PART_OF or _OF_DEVICE.fullmatch(operand):
        name, shift = _PART_OF.get(operand, (operand[1:], 0))
        return lambda lanes: lanes.each(lanes.device.special(name) >> shift)
    value = _CONSTANTS[operand] if operand in _CONSTANTS else _literal(operand, kind)
    return lambda lanes: lanes.each(value)


def elements(operand: str) -> list[str]:
    """The parts of `{a,b}` or `p|q`. Any other operand is its own only part."""
    return re.split(r",|\|(?=[$_])", operand.strip("{}"))


def destinations(operand: str) -> list[str]:
    names = elements(operand)
    if not all(name == "_" or REGISTER.fullmatch(name) for name in names):
        raise CannotRun
    return names


def _literal(text: str, kind: str) -> int:
    if exact := re.fullmatch(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})", text):
        bits, form = int(text[2:], 16), F32 if exact[1] else F64
        if kind[1:] == str(form.bits):
            return bits
        value = form.decode(np.array([bits], np.uint64))
    elif re.fullmatch(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)", text):
        value = np.array([float(text)])
    else:
        try:
            number = _evaluate(ast.parse(text.replace("U", ""), mode="eval").body)
        except SyntaxError:
            raise CannotRun from None
        if number and kind.startswith(("f", "bf")):
            raise CannotRun
        return int(number != 0) if kind == "pred" else number
    if kind not in ("f32", "f64"):
        raise CannotRun
    return int(FORMATS[kind].encode(FORMATS[kind].round(value))[0])


def _evaluate(node: Any) -> int:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
    raise CannotRun
