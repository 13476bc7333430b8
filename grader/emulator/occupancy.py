"""How many blocks a card holds at once, and which grids it refuses."""

import math

from grader.emulator.errors import KernelFault
from grader.emulator.fake_gpu import Gpu

Grid = tuple[int, int, int]
_LARGEST_GRID = (2**31 - 1, 65535, 65535)


class GridTooLarge(KernelFault):
    """CUDA refuses the launch."""


def warps_by_registers(gpu: Gpu, registers: int) -> int:
    """How many warps an SM has registers for. They are handed out in eights, by each of four schedulers."""
    return gpu.regs_per_multiprocessor // 4 // (math.ceil(registers / 8) * 8 * gpu.warp_size) * 4


def resident_blocks(gpu: Gpu, warps: int, registers: int = 1, shared_bytes: int = 0) -> int:
    """How many blocks of a kernel the whole device can hold at once."""
    per_sm = min(
        gpu.max_blocks_per_multi_processor,
        gpu.max_threads_per_multi_processor // (warps * gpu.warp_size),
        warps_by_registers(gpu, registers) // warps,
        # Shared memory is handed out in units of 128 bytes, and CUDA keeps 1 KiB for each block.
        gpu.shared_memory_per_multiprocessor // (math.ceil(shared_bytes / 128) * 128 + 1024),
    )
    return per_sm * gpu.multi_processor_count


def check_grid(name: str, grid: Grid, cooperative: bool, resident: int) -> None:
    for axis, (size, most) in enumerate(zip(grid, _LARGEST_GRID, strict=True)):
        if size > most:
            raise GridTooLarge(f"{name}'s grid has {size:,} blocks along axis {axis}; CUDA allows {most:,}")
    if cooperative and (blocks := math.prod(grid)) > resident:
        raise GridTooLarge(
            f"too many blocks in cooperative launch: {name} asks for {blocks}, and {resident} fit"
        )
