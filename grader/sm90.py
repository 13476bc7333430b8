"""Compile a solution's Triton launches for an H100 or another card, without running them and without a GPU.

Nothing is left patched afterwards, so one process may use this, the emulator and a real GPU in turn.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from grader.core.kernel_report import KernelReport
from grader.emulator.fake_gpu import H100, Gpu, fake_gpu
from grader.emulator.launches import StandIn, Variant, intercept_launches
from grader.emulator.machine_code import load_widths
from grader.emulator.occupancy import Grid, check_grid
from grader.emulator.releases import check_release


def compile_launches(build_and_call: Callable[[], object], gpu: Gpu = H100) -> list[KernelReport]:
    """Run `build_and_call` on CPU tensors, posing as `gpu`, and report each distinct launch."""
    with capture_launches(gpu) as reports:
        build_and_call()
    return reports


@contextmanager
def capture_launches(gpu: Gpu = H100) -> Iterator[list[KernelReport]]:
    """Pose as `gpu`. Launches are compiled, added to the list and not run, so their outputs are garbage."""
    check_release()
    reports: list[KernelReport] = []
    with fake_gpu(gpu), intercept_launches(gpu, lambda variant: OfflineKernel(variant, reports)):
        yield reports


class OfflineKernel(StandIn):
    def __init__(self, variant: Variant, reports: list[KernelReport]) -> None:
        super().__init__(variant)
        self._reports = reports
        self._resident = self.compiled.resident_blocks(variant.gpu)

    def launch(self, grid: Grid, args: Sequence[Any]) -> None:
        self._init_handles()
        check_grid(self.name, grid, self.variant.options.launch_cooperative_grid, self._resident)
        sass = self.compiled.sass
        report = KernelReport(
            self.name,
            grid,
            self.metadata.num_warps,
            self.n_regs,
            self.n_spills,
            self.metadata.shared,
            self._resident,
            load_widths(sass),
            self.asm["ptx"],
            sass,
            self.compiled.can_wait,
        )
        if report not in self._reports:
            self._reports.append(report)
