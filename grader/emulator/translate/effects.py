"""Write the operations that a block does to the world: accesses, barriers, inline assembly, assertions, printing."""

import re
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from grader.emulator import ramps
from grader.emulator.block import Block
from grader.emulator.errors import KernelFault, Unsupported
from grader.emulator.ptx import Snippet
from grader.emulator.sites import Place, Site, Use
from grader.emulator.translate import arithmetic, windows
from grader.emulator.translate.forms import Forms
from grader.emulator.translate.inline_asm import InlineAsm
from grader.emulator.translate.ir import Op, Type
from grader.emulator.translate.listing import Var
from grader.emulator.translate.number_formats import decode, encode, unsigned

# By the numbers in Triton's TritonAttrDefs.td.
_ORDERS = {1: "relaxed", 2: "acquire", 3: "release", 4: "acq_rel"}
_SCOPES = {1: "gpu", 2: "cta", 3: "sys"}
_UPDATES = dict(enumerate(["and", "or", "xor", "add", "add", "max", "min", "umax", "umin", "exchange"], 1))
_WINDOW_UPDATES = {1: "add", 2: "min", 3: "max", 6: "and", 7: "or", 8: "xor"}
_PAST_L1 = re.compile(r"cache = 3 |cache_modifier = c[gv]")  # in the older form, Triton drops .cv
_PAD_WITH_NAN = 2
_UFUNCS = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "add": np.add,
    "max": np.fmax,
    "min": np.fmin,
}


class Access(NamedTuple):
    """A site, with the variables that lead to its addresses and those that hold what it read."""

    site: Site
    addresses: list[Var]
    results: list[Var]
    use: Use | None = None  # where the site doesn't tell


class _Target(NamedTuple):
    pointers: Var
    mask: Var
    kind: Type  # of the values


class Effects:
    def __init__(self, code: Forms) -> None:
        self._code = code
        self.accesses: list[Access] = []
        self.snippets: list[InlineAsm] = []
        self.thread_numbers: set[Var] = set()  # results of inline assembly that asks which thread runs it
        self.place, self.in_loop = Place(), False  # of the operation being written

    def write(self, op: Op, operands: list[Var]) -> list[Var] | None:
        """The results, or None if `op` is of another kind."""
        code = self._code
        match op.name.partition(".")[2]:
            case "load" | "atomic_load" | "descriptor_load" | "descriptor_gather":
                return [self._load(op, operands)]
            case "store" | "atomic_store" | "descriptor_store" | "descriptor_scatter":
                self._store(op, operands)
            case "atomic_rmw" | "atomic_cas" | "descriptor_reduce":
                return [self._atomic(op, operands)][: len(op.results)]
            case "atomic_poll":
                return [self._poll(op, operands)]
            case "make_tensor_descriptor" | "make_tensor_ptr":
                rank, padded = len(_block_of(op.result_types[0]).shape), op.number("padding") == _PAD_WITH_NAN
                return [code.pure(windows.described, rank, padded, *operands, uniform=True)]
            case "advance":
                return [code.pure(windows.advanced, *operands, uniform=True)]
            case "get_program_id":
                return [code.pure("{0}.index[{1}]", code.block, op.number("axis"), uniform=True)]
            case "get_num_programs":
                return [code.pure("{0}.launch.grid[{1}]", code.block, op.number("axis"), uniform=True)]
            case "barrier":
                code.do(Block.barrier, code.block)
            case "elementwise_inline_asm":
                return self._inline_asm(op, operands)
            case "assert" | "intr.assume":
                code.do(
                    _check,
                    code.numpy(operands[0], op.operand_types[0]),
                    op.text("message") or "tl.assume",
                    self.place,
                )
            case "print":
                self._print(op, operands)
            case "grid_dependency_wait" | "grid_dependency_launch_dependents":
                pass  # launches never overlap here
            case _:
                return None
        return []

    def _load(self, op: Op, operands: list[Var]) -> Var:
        code, kind = self._code, op.result_types[0]
        target = self._target(op, operands, kind, mask_at=1)
        if op.operand_types[0].element == "window":
            nan = code.constant(encode(np.nan, kind.element)[()] if not kind.is_integer else None)
            asked = op.number("padding") == _PAD_WITH_NAN
            other = code.pure(
                "{0} if {1} or {2}.pads_with_nan else None", nan, asked, operands[0], uniform=True
            )
        else:
            other = code.numpy(operands[2], kind) if len(operands) > 2 else code.constant(None)
        site, result = self._site("load", op, target), code.var(uniform=False)
        # As on a GPU, a plain load whose result is not used is not made.
        code.assign(
            result,
            Block.load,
            code.block,
            site,
            target.pointers,
            target.mask,
            other,
            has_effect=site.is_strong,
        )
        self.accesses.append(Access(site, [target.pointers], [result]))
        return code.from_array(result, kind)

    def _store(self, op: Op, operands: list[Var]) -> None:
        at = -1 if op.name == "tt.descriptor_scatter" else 1
        target = self._target(op, operands, op.operand_types[at], mask_at=2)
        site, values = self._site("store", op, target), self._code.whole(operands[at], target.kind)
        self._code.do(Block.store, self._code.block, site, target.pointers, target.mask, values)
        self.accesses.append(Access(site, [target.pointers], []))

    def _atomic(self, op: Op, operands: list[Var]) -> Var:
        code, kind, swaps = self._code, op.operand_types[1], op.name == "tt.atomic_cas"
        target = self._target(op, operands, kind, mask_at=3 if swaps else 2)
        if op.name != "tt.descriptor_reduce":
            name = "swap" if swaps else _UPDATES[op.number("atomic_rmw_op")]
        elif (name := _WINDOW_UPDATES.get(op.number("kind"), "")) and _block_of(op.operand_types[0]).unsigned:
            name = f"u{name}"
        site, old = self._site("atomic", op, target), code.var(uniform=False)
        values = [code.whole(var, kind) for var in operands[1 : 3 if swaps else 2]]
        update = _update(name, kind.element)
        code.assign(
            old,
            Block.atomic,
            code.block,
            site,
            target.pointers,
            target.mask,
            update,
            *values,
            has_effect=True,
        )
        self.accesses.append(Access(site, [target.pointers], [old]))
        return code.from_array(old, kind)

    def _poll(self, op: Op, operands: list[Var]) -> Var:
        if len(operands) > 2:
            raise Unsupported("the emulator keeps no time, so it can't run a poll with a timeout")
        code, kind = self._code, op.operand_types[1]
        target = self._target(op, operands, kind, mask_at=2)
        site = replace(self._site("load", op, target), in_loop=True)
        code.do(_wait_for, code.block, site, target.pointers, code.whole(operands[1], kind))
        self.accesses.append(Access(site, [target.pointers], []))
        return code.constant(True)

    def _target(self, op: Op, operands: list[Var], kind: Type, mask_at: int) -> _Target:
        code, pointers, given = self._code, operands[0], op.operand_types
        if given[0].element == "window":
            axes = op.numbers("boundaryCheck")
            if "descriptor" in op.name:
                offsets = [
                    code.whole(var, each) if each.shape else var
                    for at, (var, each) in enumerate(zip(operands, given, strict=True))
                    if at not in (0, _VALUES_AT.get(op.name))
                ]
                pointers, axes = (
                    code.pure(windows.advanced, pointers, *offsets, uniform=True),
                    tuple(range(len(offsets))),
                )
            mask = code.pure(windows.within, pointers, kind.shape, axes)
            return _Target(code.pure(windows.pointers, pointers, kind.shape, kind.dtype.itemsize), mask, kind)
        if kind.shape:
            pointers = code.pure(ramps.rearranged, code.varying(pointers, given[0]), ramps.spread, kind.shape)
        mask = operands[mask_at] if len(operands) > mask_at else code.constant(True)
        return _Target(pointers, code.constant(None) if mask.value is True else mask, kind)

    def _site(self, verb: str, op: Op, target: _Target) -> Site:
        order = "uncached" if verb == "load" and _PAST_L1.search(op.attributes) else "weak"
        order = "volatile" if op.text("isVolatile") == "true" else order
        order = _ORDERS.get(op.number("sem"), "relaxed" if verb == "atomic" else order)
        scope, kind = _SCOPES.get(op.number("scope"), "gpu"), target.kind
        return Site(verb, self.place, kind.dtype, order, scope, _threads(kind, target.mask), self.in_loop)

    def _inline_asm(self, op: Op, operands: list[Var]) -> list[Var]:
        code, made, text = self._code, op.result_types, op.text("asm_string")
        snippet = Snippet(text, op.text("constraints"), op.number("packed_element"))
        threads = _threads(made[0], code.constant(None))
        site = Site("load", self.place, made[0].dtype, threads=threads, in_loop=self.in_loop or snippet.loops)
        self.snippets.append(asm := InlineAsm(snippet, site, made))
        arrays, results = map(code.numpy, operands, op.operand_types), code.var()
        code.assign(results, asm, code.block, *arrays, has_effect=op.text("pure") != "true")
        self.thread_numbers |= {results} if snippet.reads_thread_id else set()
        if snippet.reads_memory or snippet.writes_memory:
            use = (Use.LOAD | Use.POLL if snippet.reads_memory else Use.NONE) | (
                Use.WRITE if snippet.writes_memory else Use.NONE
            )
            wide = [
                var for var, kind in zip(operands, op.operand_types, strict=True) if kind.dtype == ramps.INT64
            ]
            self.accesses.append(Access(site, wide, [results], use))
            site.ends_loop = site.steers = snippet.loops
        parts = [code.pure("{0}[{1}]", results, at) for at in range(len(made))]
        is_scalar = all(var.uniform for var in operands) and not made[0].shape
        return list(map(code.scalar, parts, made)) if is_scalar else parts

    def _print(self, op: Op, operands: list[Var]) -> None:
        code = self._code
        if not operands:
            code.do("print(f'pid {{{0}.index}}' + {1})", code.block, op.text("prefix"))
        for var, kind, signed in zip(operands, op.operand_types, op.numbers("isSigned"), strict=True):
            code.do(_print, code.block, op.text("prefix"), code.whole(var, kind), kind, signed)


_VALUES_AT = {"tt.descriptor_store": 1, "tt.descriptor_reduce": 1, "tt.descriptor_scatter": 3}


def _block_of(window: Type) -> Type:
    assert window.target
    return window.target


def _threads(kind: Type, mask: Var) -> tuple[Any, ...]:
    return (kind.shape, mask.name) if any(length > 1 for length in kind.shape) else ()


@cache
def _update(name: str, element: str) -> arithmetic.Function:
    """What an atomic makes of the old values and its operands."""
    if name == "swap":
        return lambda old, expected, new: np.where(unsigned(old) == unsigned(expected), new, old)
    if name == "exchange":
        return lambda old, new: new
    if (ufunc := _UFUNCS.get(name.removeprefix("u"))) is None:
        raise Unsupported("the emulator has no such reduction through a descriptor")
    return (
        arithmetic.on_unsigned(ufunc, element)
        if name[0] == "u"
        else arithmetic.on_floats(ufunc, element, element)
    )


def _wait_for(block: Block, site: Site, pointers: ramps.Index, expected: np.ndarray) -> None:
    matched = np.zeros(expected.shape, bool)
    while not matched.all():
        matched |= block.load(site, pointers, None, None) == expected


def _check(condition: np.ndarray, message: str, place: Place) -> None:
    if not condition.all():
        raise KernelFault(f"device-side assertion {message!r} failed at {place}")


def _print(block: Block, prefix: str, values: np.ndarray, kind: Type, signed: int) -> None:
    numbers = unsigned(values) if kind.is_integer and not signed else decode(values, kind.element)
    for index, number in np.ndenumerate(numbers):
        print(f"pid {block.index} idx ({', '.join(map(str, index)) if kind.shape else ''}){prefix}{number}")
