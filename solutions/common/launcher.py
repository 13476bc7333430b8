"""Size a Triton launch for the GPU, and fix the options that stay the same from call to call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton.language as tl

REGISTERS_PER_SM = 65536  # on every card from the A100 to the B200

Launch = Callable[..., Any]


def sm_count(tensor: torch.Tensor) -> int:
    return torch.cuda.get_device_properties(tensor.device).multi_processor_count


def register_limit(blocks_per_sm: int, warps: int) -> int:
    """The `maxnreg` at which that many blocks fit on one SM. Registers are handed out in eights."""
    return min(255, REGISTERS_PER_SM // (blocks_per_sm * warps * 32) // 8 * 8)


def as_constants(shape: Any) -> Any:
    """A named tuple as a kernel's `S: tl.constexpr` argument, with every field known to the compiler."""
    return shape._make(map(tl.constexpr, shape))


def prepare_launch(kernel: Any, blocks: int, **options: Any) -> Launch:
    """`kernel[(blocks,)]` with its constexprs and launch options filled in.

    List an integer argument that changes between calls in the kernel's `do_not_specialize`. Otherwise Triton
    compiles the kernel again when the value is 1 or a multiple of 16.
    """
    # From Triton 3.10 on, a multiply and an add become one instruction only if the launch asks for it.
    return partial(kernel[(blocks,)], enable_fp_fusion=True, **options)
