"""A snippet: its operands as Triton lays them out in registers, and its lanes' way through its branches."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grader.emulator.ptx.arithmetic import join
from grader.emulator.ptx.instructions import BARRIERS, reads_thread_id, step_for, that_matter
from grader.emulator.ptx.lanes import Device, Lanes, Reader, Step, reader
from grader.emulator.ptx.parse import CannotRun, Statement, parse, unsupported

_CONSTRAINT = re.compile(r"(=&?)?[bchrlfdni]|\d+")
_FLOAT_REGISTER_BITS = {"f": 32, "d": 64}


class _Instruction(NamedTuple):
    statement: Statement
    guard: Reader | None
    step: Step
    target: int | None  # for a branch, its place in the program


class Snippet:
    """The text of one `tl.inline_asm_elementwise`, parsed once.

    `reads_memory`, `writes_memory`: it has a load or a store, and an atomic is both.
    `loops`: it has a backward branch.
    `reads_thread_id`: its effect depends on `%tid.x` or the like.
    """

    def __init__(self, text: str, constraints: str, pack: int) -> None:
        self._text, self._pack = text, pack
        letters = [each for each in "".join(constraints.split()).split(",") if each and each[0] != "~"]
        # An input whose constraint is a number shares the register of that output.
        registers = [f"${each if each.isdigit() else i}" for i, each in enumerate(letters)]
        operands = list(zip(registers, letters, strict=True))
        self._outputs = [(register, letter[-1]) for register, letter in operands if letter[0] == "="]
        self._inputs = [(register, letter) for register, letter in operands if letter[0] != "="]
        statements = parse(text, registers)
        kept = that_matter(statements, [register for register, _ in self._outputs])
        self._program = [_instruction(statements[number], kept) for number in kept]
        if not all(map(_CONSTRAINT.fullmatch, letters)):
            raise unsupported(text, f"has the constraints `{constraints}`, which need a GPU")

        statements = [each.statement for each in self._program]
        opcodes = {statement.opcode for statement in statements}
        self.reads_memory = bool(opcodes & {"ld", "ldu", "atom", "red"})
        self.writes_memory = bool(opcodes & {"st", "atom", "red"})
        self.loops = any(each.target is not None and each.target <= i for i, each in enumerate(self._program))
        self._thread_reader = next(filter(reads_thread_id, statements), None)
        self.reads_thread_id = self._thread_reader is not None
        self._branches = "bra" in opcodes

    def run(
        self, args: Sequence[np.ndarray], results: Sequence[np.dtype], device: Device
    ) -> list[np.ndarray]:
        """`args` are flat and of one length, as the results are. An output that is never set is 0."""
        length = len(args[0]) if args else 1
        lanes = Lanes(self._lane_count(length, device), device)
        for arg, registers in zip(args, self._share(self._inputs, [arg.dtype for arg in args]), strict=True):
            self._pack_into(lanes, registers, arg)
        dtypes = list(map(np.dtype, results))
        outputs = self._share(self._outputs, dtypes)
        with np.errstate(all="ignore"):
            if self._branches:
                self._follow_branches(lanes)
            else:
                for instruction in self._program:
                    _execute(instruction, lanes, None)
        return [self._unpack(lanes, *output)[:length] for output in zip(outputs, dtypes, strict=True)]

    def _lane_count(self, length: int, device: Device) -> int:
        if length % self._pack and (self.reads_memory or self.writes_memory):
            raise unsupported(self._text, f"uses memory with {length} elements in packs of {self._pack}")
        if self._thread_reader is None:
            return -(-length // self._pack)
        if length > 1:
            why = "asks which thread holds an element, which needs a GPU"
            raise unsupported(self._thread_reader.text, why)
        # Every thread holds a scalar, so each is a lane where memory could tell. The result is thread 0's.
        return device.special("ntid.x") if self.reads_memory or self.writes_memory else 1

    def _share(self, operands: list[tuple[str, str]], dtypes: list[np.dtype]) -> list[list[str]]:
        """Each tensor's registers. Elements narrower than 32 bits share a register, up to `pack` of them."""
        shares: list[list[str]] = []
        taken, fits = 0, True
        for dtype in dtypes:
            together = min(max(32 // _width(dtype), 1), self._pack)
            share = operands[taken : taken + self._pack // together]
            taken += self._pack // together
            bits = together * _width(dtype)
            fits &= self._pack % together == 0 and (together == 1 or dtype != np.bool_)
            fits &= all(_FLOAT_REGISTER_BITS.get(letter, bits) == bits for _, letter in share)
            shares.append([register for register, _ in share])
        if not fits or taken != len(operands):
            raise unsupported(self._text, "has constraints that don't match its operands")
        return shares

    def _pack_into(self, lanes: Lanes, registers: list[str], arg: np.ndarray) -> None:
        bits = np.zeros(len(arg) + -len(arg) % self._pack, np.uint64)
        bits[: len(arg)] = arg.view(f"u{arg.itemsize}")
        by_register = bits.reshape(-1, len(registers), self._pack // len(registers)).transpose(1, 2, 0)
        for register, parts in zip(registers, by_register, strict=True):
            lanes.write(register, join(list(parts), _width(arg.dtype)))

    def _unpack(self, lanes: Lanes, registers: list[str], dtype: np.dtype) -> np.ndarray:
        width = _width(dtype)
        shifts = range(0, self._pack // len(registers) * width, width)
        parts = [lanes.registers[register] >> shift for register in registers for shift in shifts]
        return (np.stack(parts, axis=1).ravel() & (1 << width) - 1).astype(f"u{dtype.itemsize}").view(dtype)

    def _follow_branches(self, lanes: Lanes) -> None:
        """Sweeps the program until all lanes have left it. Lanes that branch back wait for the next sweep,
        so a lane that spins can't keep another from releasing what it waits for."""
        places = np.zeros(len(lanes.numbers), np.int64)
        while (places < len(self._program)).any():
            moved = False
            for place, instruction in enumerate(self._program):
                here = places == place
                if not (here.all() if instruction.statement.opcode in BARRIERS else here.any()):
                    continue
                ran = _execute(instruction, lanes, here)
                places[here] = place + 1
                if instruction.target is not None:
                    places[ran] = instruction.target
                moved = True
            if not moved:
                raise _partial_barrier(self._program[places.min()].statement)


def _width(dtype: np.dtype) -> int:
    return 1 if dtype == np.bool_ else 8 * dtype.itemsize


def _instruction(statement: Statement, kept: list[int]) -> _Instruction:
    try:
        guard = reader(statement.guard, "pred") if statement.guard else None
        target = bisect_left(kept, statement.target) if statement.opcode == "bra" else None
        return _Instruction(statement, guard, step_for(statement), target)
    except CannotRun:
        raise unsupported(statement.text) from None


def _execute(instruction: _Instruction, lanes: Lanes, here: np.ndarray | None) -> np.ndarray | slice:
    """Runs it on those of the lanes `here` (None for all) that its guard lets through, and returns them."""
    lanes.active = slice(None)
    if instruction.guard:
        passes = instruction.guard(lanes) & 1 == 1
        here = passes if here is None else here & passes
    if here is not None and not here.all():
        if not here.any():
            return here
        if instruction.statement.opcode in BARRIERS:
            raise _partial_barrier(instruction.statement)
        lanes.active = here
    instruction.step(lanes)
    return lanes.active


def _partial_barrier(statement: Statement) -> Exception:
    return unsupported(statement.text, "is a barrier that only some lanes reach, which needs a GPU")
