"""Run Triton solutions, unchanged, on the CPU, with their blocks interleaved by a seed."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace

from grader.emulator.errors import Deadlock, KernelFault, Race, Unsupported
from grader.emulator.releases import check_release

__all__ = ["Deadlock", "Emulation", "KernelFault", "Race", "Unsupported", "emulate"]


@dataclass
class Emulation:
    """Running totals, and two settings. `bytes_loaded` leaves out atomics, and polls of the same addresses."""

    launches: int = 0
    bytes_loaded: int = 0
    sms_in_use: int | None = None  # how many SMs hold blocks; None is all of the card's
    # Is told a kernel's name, its blocks and how many have finished, now and then while a launch does new work.
    on_progress: Callable[[str, int, int], None] = lambda name, blocks, finished: None


@contextmanager
def emulate(
    seed: int,
    on_launch: Callable[[str], AbstractContextManager[object]] = nullcontext,
    like: str = "h100",
    sms: int = 4,
) -> Iterator[Emulation]:
    """Pose as a small GPU and run each Triton launch, inside `on_launch(kernel_name)`, before it returns.

    The GPU has `sms` SMs, each with the limits of the card that `like` names in `fake_gpu.GPUS`.
    """
    check_release()
    from grader.emulator.fake_gpu import GPUS, fake_gpu
    from grader.emulator.kernel import EmulatedKernel
    from grader.emulator.launches import intercept_launches

    card, emulation, rng = GPUS[like], Emulation(sms_in_use=sms), random.Random(seed)
    shown = replace(card, name="emulated GPU", multi_processor_count=sms)
    with (
        fake_gpu(shown),
        intercept_launches(shown, lambda variant: EmulatedKernel(variant, card, rng, emulation, on_launch)),
    ):
        yield emulation
