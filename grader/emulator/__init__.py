"""Run Triton solutions, unchanged, on the CPU, with their blocks interleaved by a seed."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace

from grader.emulator.errors import Deadlock, KernelFault, Unsupported

__all__ = ["Deadlock", "Emulation", "KernelFault", "Unsupported", "emulate"]


@dataclass
class Emulation:
    """Running totals. `bytes_loaded` leaves out atomics, and polls that read the same addresses again."""

    launches: int = 0
    bytes_loaded: int = 0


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
    from grader.emulator.fake_gpu import GPUS, fake_gpu
    from grader.emulator.kernel import EmulatedKernel
    from grader.emulator.launches import intercept_launches

    gpu = replace(GPUS[like], name="emulated GPU", multi_processor_count=sms)
    totals = Emulation()
    rng = random.Random(seed)
    with (
        fake_gpu(gpu),
        intercept_launches(gpu, lambda variant: EmulatedKernel(variant, rng, totals, on_launch)),
    ):
        yield totals
