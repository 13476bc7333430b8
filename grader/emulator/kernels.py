"""What a driver hands to the fake GPU: a compiled kernel, and a launch of it."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from torch import Tensor

from grader.emulator import machine_code, occupancy
from grader.emulator.errors import Unsupported
from grader.emulator.fake_gpu import Gpu
from grader.emulator.occupancy import Grid
from grader.emulator.places import Sources
from grader.emulator.ptx.builder import UnknownInstruction, number_in
from grader.emulator.ptx.parse import Function, Scope, SourcePlace, Variable, bits_of, parse
from grader.emulator.ptx.program import Program, decode

Language = Literal["triton", "gluon", "cuda"]
MOST_VARIABLE_BYTES = 1 << 30


@dataclass(eq=False)
class Module:
    """The kernels of one PTX text, and the variables that they share."""

    ptx: str
    language: Language
    dump: Callable[[str], str]  # what cuobjdump says of its machine code, given an option
    sources: Sources = field(default_factory=Sources)
    kept_shared_bytes: int = 0  # CUDA's own part, where cuobjdump counts that as a kernel's

    @cached_property
    def scope(self) -> Scope:
        return parse(self.ptx)

    @cached_property
    def variables(self) -> dict[Variable, np.ndarray]:
        """The memory of those in the global and constant spaces, with their first values."""
        found = [
            v
            for v in dict.fromkeys(self.scope.names.values())
            if isinstance(v, Variable) and v.space in ("global", "const")
        ]
        if sum(each.size for each in found) > MOST_VARIABLE_BYTES:
            raise Unsupported(
                f"the emulator has room for {MOST_VARIABLE_BYTES >> 30} GiB of a module's own variables"
            )
        memory = {each: aligned_zeros(each.size) for each in found}
        addresses = {each.name: array.ctypes.data for each, array in memory.items()}
        for each, array in memory.items():
            try:
                values = [_initial(text, each.kind, addresses) % (1 << 64) for text in each.initial]
                array.view(f"u{(bits_of(each.kind) or 0) // 8}")[: len(values)] = np.array(values, np.uint64)
            except (LookupError, ValueError, TypeError, SyntaxError, OverflowError):
                raise Unsupported(f"the emulator can't work out the first value of {each.name}") from None
        return memory


def aligned_zeros(size: int) -> np.ndarray:
    spare = np.zeros(size + 256, np.uint8)
    return spare[-spare.ctypes.data % 256 :][:size]


def _initial(text: str, kind: str, addresses: dict[str, int]) -> int:
    """A number, an address, or some bytes of an address, as in `0xFF00(generic(name))`."""
    if masked := re.fullmatch(r"(0[xX]\w+)\((.*)\)", text):
        mask = int(masked[1], 0)
        return (_initial(masked[2], "u64", addresses) & mask) // (mask & -mask)
    if named := re.fullmatch(r"(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\s*\+\s*(\d+))?", text):
        return addresses.get(named[1], 0) + int(named[2] or 0)  # a function has none
    return number_in(text, kind)


@dataclass(eq=False)
class Kernel:
    module: Module
    symbol: str
    name: str  # for people
    deleted_wait: Callable[[], SourcePlace | None] = lambda: (
        None
    )  # a wait in its source that the compiler has dropped

    @cached_property
    def program(self) -> Program:
        function = self.module.scope.names.get(self.symbol)
        if not isinstance(function, Function) or function.body is None:
            raise Unsupported(f"the PTX of {self.name} has no such kernel")
        try:
            return decode(function)
        except UnknownInstruction as missing:
            where = self.module.sources.whole(missing.statement.place)
            raise Unsupported(f"{self.name} uses {missing}, which the emulator lacks, at {where}") from None

    @cached_property
    def usage(self) -> machine_code.Usage:
        return machine_code.usage_by_function(self.module.dump("--dump-resource-usage"))[self.symbol]

    @property
    def static_shared_bytes(self) -> int:
        """Triton declares none."""
        declared = max(self.usage.static_shared_bytes - self.module.kept_shared_bytes, 0)
        return declared if self.module.language == "cuda" else 0

    @cached_property
    def sass(self) -> str:
        found = machine_code.sass_by_function(self.module.dump("--dump-sass"))
        return found[self.symbol] if self.module.language == "cuda" else "".join(found.values())


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: Grid
    threads: Grid
    shared_bytes: int  # besides those that the kernel declares
    parameters: Sequence[int | bytes]
    tensors: Sequence[Tensor]  # that it is known to be given
    is_cooperative: bool = False
    is_dependent: bool = False  # it may start before the launch before it has ended
    cluster: int = 1  # blocks
    runs_as: Callable[[], "Launch"] | None = (
        None  # the same for sm_90, where the card is newer than the emulator
    )

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def held_bytes(self) -> int:
        return sum(storage.nbytes() for storage in {tensor.untyped_storage() for tensor in self.tensors})

    @property
    def warps(self) -> int:
        return -(-math.prod(self.threads) // 32)

    @property
    def all_shared_bytes(self) -> int:
        return self.shared_bytes + self.kernel.static_shared_bytes

    def resident_blocks(self, card: Gpu) -> int:
        registers = self.kernel.usage.registers
        return occupancy.resident_blocks(card, self.warps, registers, self.all_shared_bytes) // self.cluster

    def check(self, card: Gpu) -> None:
        """Raise if CUDA would refuse it."""
        occupancy.check_grid(self.kernel.name, self.grid, self.is_cooperative, self.resident_blocks(card))
