"""One compiled kernel, as the emulator runs it."""

import random
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from grader.emulator import Emulation
from grader.emulator.errors import Unsupported
from grader.emulator.executable import Executable
from grader.emulator.launches import Grid, StandIn, Variant, check_cooperative, resident_blocks

_FAKE_REGISTERS = 128


class EmulatedKernel(StandIn):
    def __init__(
        self,
        variant: Variant,
        rng: random.Random,
        totals: Emulation,
        on_launch: Callable[[str], AbstractContextManager[object]],
    ) -> None:
        super().__init__(variant)
        options = variant.options
        if options.num_ctas != 1:
            raise Unsupported(f"{self.name} is launched in clusters (num_ctas), which needs a GPU")
        self.metadata = _Metadata(variant)
        self._code = Executable(variant, ptx=lambda: self.asm["ptx"])  # type: ignore[attr-defined]
        self._rng, self._totals, self._on_launch = rng, totals, on_launch

    def registers_and_spills(self) -> tuple[int, int]:
        options, gpu = self.variant.options, self.variant.gpu
        most = gpu.regs_per_multiprocessor // (options.num_warps * gpu.warp_size)
        return min(options.maxnreg or _FAKE_REGISTERS, most), 0

    def launch(self, grid: Grid, args: Sequence[Any]) -> None:
        gpu = self.variant.gpu
        # The true register count is unknown here, so only threads limit the blocks on an SM.
        resident = resident_blocks(gpu, self.variant.options.num_warps)
        check_cooperative(self.variant, grid, resident)
        with self._on_launch(self.name), torch._C.DisableTorchFunction():
            self._totals.launches += 1
            self._totals.bytes_loaded += self._code.run(grid, args, resident, self._rng)


class _Metadata:
    """The launch options, and no shared memory."""

    shared = 0

    def __init__(self, variant: Variant) -> None:
        self.__dict__.update(variant.options.__dict__, name=variant.name, target=variant.gpu.target)
