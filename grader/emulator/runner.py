"""Set the machine up for a launch, and run it to its end."""

import mmap
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from torch import UntypedStorage

from grader.core.modelled import KernelTime
from grader.emulator import host_calls, reasons
from grader.emulator.errors import OverBudget, Unsupported
from grader.emulator.fake_gpu import Gpu
from grader.emulator.fake_gpu.stream_order import Written
from grader.emulator.kernels import Launch, aligned_zeros
from grader.emulator.machine import build
from grader.emulator.machine.order import STACK_DEPTH
from grader.emulator.machine.state import (
    LOCAL_WINDOW,
    MOST_BLOCKS,
    ROW,
    SHARED_START,
    STAGE_BYTES,
    History,
    Instruction,
    Machine,
    Op,
    Region,
    Site,
    Stop,
)
from grader.emulator.native.memory import Array, size_of
from grader.emulator.native.values import LANES
from grader.emulator.ptx.parse import Variable
from grader.emulator.ptx.steps import Launched
from grader.emulator.regions import AddressSpace, Regions
from grader.emulator.timing.timer import Timer

ARENA_BYTES = 4 << 30  # for registers, shared memory and shadows
PAUSE_EVERY = 20_000_000  # instructions, which take about a tenth of a second
MOST_LOCAL_BYTES = 512 << 10  # a thread's, as on a GPU
FEW_WARPS = 256  # a launch with no more than this has short turns, in which more orders are tried
SHORT_TURN, LONG_TURN, WAKE_DELAY = 64, 1 << 14, 1 << 16
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE
_RESERVED = {"histories": MOST_BLOCKS * size_of(History), "stack": 4 * STACK_DEPTH, "stage": 3 * STAGE_BYTES}


class LaunchProgress(NamedTuple):
    """How far a launch has come, in blocks."""

    kernel: str
    blocks: int
    resident: int
    finished: int

    def __str__(self) -> str:
        return f"{self.kernel}: {self.finished:,} of {self.blocks:,} blocks done"


class Outcome(NamedTuple):
    written: Written
    bytes_loaded: int
    work: int  # about one for each of a warp's instructions
    time: KernelTime | None


@dataclass(frozen=True)
class Limits:
    work: float = float("inf")  # past this, it raises OverBudget
    blocks: int = 1 << 62  # it runs only so many, from both ends of the grid


@cache
def _reserved() -> tuple[mmap.mmap, int]:
    """Address space, of which only what is used takes memory."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    memory = mmap.mmap(-1, sum(_RESERVED.values()) + ARENA_BYTES, flags=flags)
    with suppress(OSError):  # Linux may be built without them
        memory.madvise(mmap.MADV_HUGEPAGE)  # thousands of warps take turns, each with pages of its own
    return memory, np.frombuffer(memory, np.uint8).ctypes.data


class Runner:
    """Runs one launch after another. They share one arena, so only one runner in a process may be at work."""

    def __init__(self, card: Gpu, sms_shown: int, seed: int) -> None:
        self.card, self._sms_shown, self._rng = card, sms_shown, random.Random(seed)
        self._addresses = AddressSpace()
        self._last: _Run | None = None

    def run(
        self,
        launch: Launch,
        resident: int,
        reachable: Callable[[], list[UntypedStorage]],
        follows_a_kernel: bool,
        limits: Limits,
        on_progress: Callable[[LaunchProgress], None],
        timer: Timer | None = None,
    ) -> Outcome:
        before, self._last = self._last if launch.is_dependent and follows_a_kernel else None, None
        run = _Run(launch, self._sms_shown)
        others = [(run.parameters, True), (run.grid_barrier, False)]
        others += [(array, each.space == "const") for each, array in launch.kernel.module.variables.items()]
        run.take(self._addresses.regions(launch, others, run.value_of, reachable), before)
        run.schedule(resident, limits.blocks, self._rng.getrandbits(63))
        m, news = run.machine, -1
        if timer:
            m.clock, m.takes_turns, m.turn_length = timer.begin(launch, m.seat_count), True, LONG_TURN
        while m.stop != Stop.DONE:
            progress = LaunchProgress(launch.kernel.name, m.block_count, resident, m.finished)
            if news != (news := m.news):
                on_progress(progress)
            _check_budget(m, progress, limits.work)
            m.pause_at = m.executed + PAUSE_EVERY
            build.entry()(m.address)
            if m.stop == Stop.CALL_HOST:
                host_calls.answer(m, launch, run.regions)
            elif m.stop > Stop.CALL_HOST:
                raise reasons.error_of(m, launch, run.regions, resident, before.launch if before else None)
        self._last = run
        return Outcome(
            run.regions.written(),
            m.bytes_loaded,
            m.executed,
            timer.read(launch, m.block_count) if timer else None,
        )


def _check_budget(m: Machine, progress: LaunchProgress, budget: float) -> None:
    """Once blocks have ended, they show what the rest will take."""
    begun = progress.finished + (m.seat_count if m.takes_turns else 1)
    expected = m.executed * max(1, progress.blocks / begun) if progress.finished else m.executed
    if expected > budget:
        raise OverBudget(f"{progress.kernel} would take too long to emulate", expected / max(budget, 1))


class _Run:
    """A launch's machine, and the arrays that it points into."""

    def __init__(self, launch: Launch, sms: int) -> None:
        self.launch, program = launch, launch.kernel.program
        self._memory = aligned_zeros(size_of(Machine))
        self.machine = m = Machine(self._memory.ctypes.data)
        self.parameters, self.grid_barrier = aligned_zeros(max(program.parameter_bytes, 1)), aligned_zeros(8)
        if len(launch.parameters) != len(program.parameters):
            raise Unsupported(
                f"{launch.kernel.name} takes {len(program.parameters)} parameters, which the emulator can't match"
            )
        for (each, offset), value in zip(program.parameters.items(), launch.parameters, strict=True):
            raw = value if isinstance(value, bytes) else (value % 2**64).to_bytes(8, "little")
            self.parameters[offset:][: each.size] = np.frombuffer(
                raw.ljust(each.size, b"\0")[: each.size], np.uint8
            )
        self._dynamic_start = (
            program.static_shared_bytes + -program.static_shared_bytes % program.dynamic_alignment
        )
        m.shared_bytes = shared_bytes = self._dynamic_start + launch.shared_bytes  # the field wraps round
        if (
            not 0 <= shared_bytes <= STAGE_BYTES
            or program.local_bytes > MOST_LOCAL_BYTES
            or not 0 < launch.warps <= LANES
        ):
            raise Unsupported(f"{launch.kernel.name} needs more threads or memory than a block can have")
        m.sms, m.warp_count = sms, launch.warps
        m.stores_copies = launch.kernel.module.language != "cuda"
        for axis in range(3):
            m.grid[axis], m.threads[axis] = launch.grid[axis], launch.threads[axis]
        self._sites, self._constants = program.sites.copy(), aligned_zeros(len(program.constants) + 2 * ROW)
        self._constants[: -2 * ROW] = program.constants
        for (wanted, bits), offset in program.launched.items():
            lanes = self._constants[offset - 2 * ROW :][: LANES * bits // 8].view(f"u{bits // 8}")
            lanes[:] = self.value_of(wanted) % (1 << bits)
        m.code, m.sites, m.writer_count = (
            Array(Instruction, program.code.ctypes.data),
            Array(Site, self._sites.ctypes.data),
            program.writer_count,
        )
        m.constants, m.poll_count = self._constants.ctypes.data + len(program.constants), program.poll_count
        m.register_bytes, m.local_bytes = program.register_bytes, program.local_bytes
        m.local.low, m.local.high = LOCAL_WINDOW, LOCAL_WINDOW + program.local_bytes
        m.clock_rows, m.has_mbarriers = (
            len(program.agents),
            bool(program.ops & {Op.MBARRIER, Op.BULK_COPY, Op.TENSOR_COPY}),
        )
        for row, agent in enumerate(program.agents):
            m.row_of[agent] = row

    def value_of(self, wanted: Launched) -> int:
        launch, which = self.launch, wanted.which
        if isinstance(which, tuple):
            return int.from_bytes(self.parameters[which[0] :][: which[1]].tobytes(), "little")
        if isinstance(which, Variable):
            array = launch.kernel.module.variables.get(which)
            return SHARED_START + self._dynamic_start if array is None else array.ctypes.data
        if wanted.what in ("ntid", "nctaid"):
            return (launch.threads if wanted.what == "ntid" else launch.grid)["xyz".find(str(which))]
        # Cooperative groups keep their barrier across the grid at the address that these two hold.
        barrier = self.grid_barrier.ctypes.data * launch.is_cooperative
        others = {"nsmid": self.machine.sms, "envreg1": barrier >> 32, "envreg2": barrier}
        others["parameters"] = self.parameters.ctypes.data
        return others.get(wanted.what, launch.shared_bytes)

    def take(self, regions: Regions, before: "_Run | None") -> None:
        """With `before`, the marks of that launch stay, since it may still be running."""
        m, self.regions, address = self.machine, regions, _reserved()[1]
        for name, size in _RESERVED.items():
            setattr(m, name, address)
            address += size
        m.arena, m.arena_size, m.arena_used = address, ARENA_BYTES, ROW
        m.first_serial = m.unfinished_serial = m.time = 1
        if before:
            last, pages = (
                before.machine,
                {(row["low"], row["high"]): row["pages"] for row in before.regions.table},
            )
            m.arena_used, m.time = last.arena_used, last.time + 1
            m.unfinished_serial, m.first_serial = last.first_serial, last.first_serial + last.block_count
            regions.table["pages"] = [pages.get((row["low"], row["high"]), 0) for row in regions.table]
        m.regions, m.region_count = Array(Region, regions.table.ctypes.data), len(regions.table)
        for sites, home in regions.homes:
            self._sites["region"][sites], self._sites["stays_home"][sites] = (
                regions.table[home:].ctypes.data,
                True,
            )

    def schedule(self, resident: int, most_blocks: int, seed: int) -> None:
        m, launch, program = self.machine, self.launch, self.launch.kernel.program
        m.block_count, m.random = min(launch.blocks, most_blocks), seed
        m.skipped, m.seat_count = launch.blocks - m.block_count, min(m.block_count, resident)
        is_small = m.seat_count * launch.warps <= FEW_WARPS
        m.takes_turns = program.can_wait or (is_small and Op.ATOMIC in program.ops)
        m.turn_length, m.wake_delay = (SHORT_TURN, 0) if is_small else (LONG_TURN, WAKE_DELAY)
