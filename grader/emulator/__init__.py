"""Run Triton solutions, unchanged, on the CPU, with their blocks interleaved by a seed."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

from grader.emulator.errors import Deadlock, KernelFault, Race, Unsupported
from grader.emulator.releases import check_release

__all__ = ["Deadlock", "Emulation", "KernelFault", "Progress", "Race", "Unsupported", "emulate"]
_SMS_SHOWN = 4


class Progress(NamedTuple):
    """How far a launch has come, in blocks."""

    kernel: str
    blocks: int
    resident: int
    finished: int

    def __str__(self) -> str:
        return f"{self.kernel}: {self.finished:,} of {self.blocks:,} blocks done"


@dataclass
class Emulation:
    """Running totals, and a setting. `bytes_loaded` leaves out atomics, and polls of the same addresses."""

    launches: int = 0
    bytes_loaded: int = 0
    on_progress: Callable[[Progress], None] = lambda progress: None  # only while a launch does new work


@contextmanager
def emulate(
    seed: int,
    on_launch: Callable[[str], AbstractContextManager[object]] = nullcontext,
    like: str = "h100",
    sms: int | None = None,
) -> Iterator[Emulation]:
    """Pose as a small GPU and run each Triton launch, inside `on_launch(kernel_name)`, before it returns.

    It holds as many blocks as the card that `like` names in `fake_gpu.GPUS`, but shows only a few of its SMs.
    With `sms`, it has that many, and shows them all.
    """
    check_release()
    from grader.emulator.fake_gpu import GPUS, fake_gpu
    from grader.emulator.kernel import EmulatedKernel
    from grader.emulator.launches import intercept_launches

    card = replace(GPUS[like], multi_processor_count=sms) if sms else GPUS[like]
    emulation, rng = Emulation(), random.Random(seed)
    shown = replace(card, name="emulated GPU", multi_processor_count=sms or _SMS_SHOWN)
    with (
        fake_gpu(shown),
        intercept_launches(shown, lambda variant: EmulatedKernel(variant, card, rng, emulation, on_launch)),
    ):
        yield emulation
