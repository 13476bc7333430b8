"""Loads, stores, atomics and fences, on global memory."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from grader.emulator.errors import KernelFault
from grader.emulator.ptx.arithmetic import allow, bits_of, is_type, one_of, operation
from grader.emulator.ptx.integers import widen
from grader.emulator.ptx.lanes import Lanes, Reader, Step, destinations, elements, reader
from grader.emulator.ptx.parse import CannotRun, Statement

_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel")
_SCOPES = ("cta", "cluster", "gpu", "sys")
_QUALIFIERS = " ".join([*_ORDERS, *_SCOPES, "global mmio nc ca cg cs lu cv wb wt noftz v2 v4 v8"])
_UPDATES: dict[str, Callable[..., Any]] = {
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}
_ATOMICS = (*_UPDATES, "add", "min", "max", "and", "or", "xor")


@dataclass(frozen=True)
class _Access:
    kind: str
    dtype: np.dtype
    count: int  # of elements in a vector
    order: str
    scope: str
    base: Reader
    offset: Reader

    def addresses(self, lanes: Lanes) -> np.ndarray:
        first = (self.base(lanes) + self.offset(lanes)).view(np.int64)
        size = self.count * self.dtype.itemsize
        if (first % size).any():
            raise KernelFault(f"made a {size}-byte access at an address that is not a multiple of {size}")
        return (first[:, None] + np.arange(0, size, self.dtype.itemsize)).ravel()

    def source(self, operand: str) -> Reader:
        parts = [reader(part, self.kind) for part in self._counted(elements(operand))]
        return lambda lanes: np.stack([part(lanes) for part in parts], axis=1).astype(self.dtype).ravel()

    def destination(self, operand: str) -> Callable[[Lanes, np.ndarray], None]:
        names = self._counted(destinations(operand))

        def write(lanes: Lanes, values: np.ndarray) -> None:
            bits = values.astype(np.uint64).reshape(-1, self.count)
            for name, column in zip(names, bits.T, strict=True):
                lanes.write(name, widen(column, self.kind) if self.kind[0] == "s" else column)

        return write

    def _counted(self, parts: list[str]) -> list[str]:
        if len(parts) != self.count:
            raise CannotRun
        return parts


def load(statement: Statement) -> Step:
    to, address = _operands(statement, 2)
    uncached = {"cg", "cv"} & set(statement.modifiers)
    access = _access(statement, address, "uncached" if uncached else "weak")
    write = access.destination(to)
    return lambda lanes: write(
        lanes, lanes.device.load(access.addresses(lanes), access.dtype, access.order, access.scope)
    )


def store(statement: Statement) -> Step:
    address, value = _operands(statement, 2)
    access = _access(statement, address, "weak")
    values = access.source(value)
    return lambda lanes: lanes.device.store(
        access.addresses(lanes), values(lanes), access.order, access.scope
    )


def atomic(statement: Statement) -> Step:
    """`atom`, or `red`, which returns nothing."""
    name, returns = one_of(statement.modifiers, _ATOMICS, ""), statement.opcode == "atom"
    operands = _operands(statement, returns + 2 + (name == "cas"))
    access = _access(statement, operands[returns], "relaxed", name)
    sources = [access.source(operand) for operand in operands[returns + 1 :]]
    write = access.destination(operands[0]) if returns else None
    # On global memory, an atomic sum of float32 flushes subnormal numbers.
    flags = ["ftz"] if access.kind == "f32" else []
    function = _UPDATES.get(name) or operation(name, [*flags, access.kind]).function

    def update(old: np.ndarray, *values: np.ndarray) -> np.ndarray:
        new = function(*(np.array(each, np.uint64, ndmin=1) for each in (old, *values)))
        return new.astype(access.dtype).reshape(np.shape(old))

    def step(lanes: Lanes) -> None:
        values = [source(lanes) for source in sources]
        old = lanes.device.atomic(access.addresses(lanes), update, values, access.order, access.scope)
        if write:
            write(lanes, old)

    return step


def fence(statement: Statement) -> Step:
    """`fence` or `membar`. A sequentially consistent one is passed on as "acq_rel"."""
    allow(statement.modifiers, " ".join([*_SCOPES, "gl sc acq_rel acquire release"]))
    order, scope = (
        one_of(statement.modifiers, _ORDERS, "acq_rel"),
        one_of(statement.modifiers, _SCOPES, "gpu"),
    )
    return lambda lanes: lanes.device.fence(order, scope)


def _operands(statement: Statement, count: int) -> tuple[str, ...]:
    """Leaves out a cache policy."""
    if len(statement.operands) != count + ("L2::cache_hint" in statement.modifiers):
        raise CannotRun
    return statement.operands[:count]


def _access(statement: Statement, address: str, default_order: str, also_allowed: str = "") -> _Access:
    words = [word for word in statement.modifiers if not word.startswith(("L1::", "L2::"))]
    kinds = list(filter(is_type, words))
    allow(words, " ".join([_QUALIFIERS, also_allowed, *kinds]))
    place = re.fullmatch(r"\[(\$\d+)([-+].+)?\]", address)
    if not place or len(kinds) != 1 or bits_of(kinds[0]) < 8:
        raise CannotRun
    order = one_of(words, _ORDERS[1:], default_order)
    return _Access(
        kind=kinds[0],
        dtype=np.dtype(f"u{bits_of(kinds[0]) // 8}"),
        count=int(one_of(words, ("v2", "v4", "v8"), "v1")[1]),
        order=order,
        scope=one_of(words, _SCOPES, "sys" if order == "volatile" else "gpu"),
        base=reader(place[1], "u64"),
        offset=reader(place[2] or "0", "s64"),
    )
