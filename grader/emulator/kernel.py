"""One compiled kernel, as the emulator runs it."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from grader.emulator import Emulation, Progress
from grader.emulator.errors import Unsupported
from grader.emulator.executable import Executable
from grader.emulator.fake_gpu import Gpu
from grader.emulator.launches import StandIn, Variant
from grader.emulator.occupancy import Grid, check_grid, resident_blocks


class EmulatedKernel(StandIn):
    def __init__(
        self,
        variant: Variant,
        card: Gpu,
        rng: random.Random,
        emulation: Emulation,
        on_launch: Callable[[str], AbstractContextManager[object]],
    ) -> None:
        """`card` is the whole GPU, of which the solution may be shown only a few SMs."""
        super().__init__(variant)
        self._card, self._rng, self._emulation, self._on_launch = card, rng, emulation, on_launch
        # A kernel that can't be run here can still be warmed up, and asked for its attributes.
        self._refusal = _why_it_needs_a_gpu(variant)
        if not self._refusal:
            self._code = Executable(variant, ptx=lambda: self.asm["ptx"])

    def launch(self, grid: Grid, args: Sequence[Any]) -> None:
        if self._refusal:
            raise Unsupported(self._refusal)
        emulation, blocks = self._emulation, math.prod(grid)
        resident = self._resident(blocks)
        check_grid(self.name, grid, self.variant.options.launch_cooperative_grid, resident)

        def on_progress(finished: int) -> None:
            emulation.on_progress(Progress(self.name, blocks, resident, finished))

        with self._on_launch(self.name), torch._C.DisableTorchFunction():
            on_progress(0)
            emulation.launches += 1
            emulation.bytes_loaded += self._code.run(grid, args, resident, self._rng, on_progress)

    def _resident(self, blocks: int) -> int:
        card = self._card
        # Each SM holds at least one block of any kernel, so a small grid is not worth a compile.
        if blocks <= card.multi_processor_count:
            return resident_blocks(card, self.variant.options.num_warps)
        self.compiled.check_resources()
        return self.compiled.resident_blocks(card)


def _why_it_needs_a_gpu(variant: Variant) -> str | None:
    if variant.source.fn.is_gluon():
        return f"{variant.name} is a Gluon kernel, which runs only on a GPU"
    if variant.options.num_ctas != 1:
        return f"{variant.name} is launched in clusters (num_ctas), which needs a GPU"
    return None
