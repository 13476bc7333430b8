"""How blocks of one launch wait for each other. They must all be resident: launch cooperatively."""

import triton
import triton.language as tl

SPIN_LIMIT = tl.constexpr(1 << 24)  # some seconds


@triton.jit
def spin(turns: tl.tensor) -> tl.tensor:
    """Count one more turn of a wait. One that never ends is a bug, and stops the launch with an error."""
    if turns > SPIN_LIMIT:
        tl.inline_asm_elementwise("trap; mov.u32 $0, 0;", "=r", [], dtype=tl.int32, is_pure=False, pack=1)
    return turns + 1


@triton.jit
def arrive(counter: tl.tensor) -> None:
    """Add one to a counter, and publish all that this block has stored."""
    # One thread does the release, so the others' stores must land first.
    tl.debug_barrier()
    tl.atomic_add(counter, 1, sem="release", scope="gpu")


@triton.jit
def wait_until(counter: tl.tensor, least: tl.tensor) -> tl.tensor:
    """Return the counter once it is at least `least`. What was published before then can be read."""
    turns = 0
    value = tl.atomic_add(counter, 0, sem="acquire", scope="gpu")
    while value < least:
        turns = spin(turns)
        value = tl.atomic_add(counter, 0, sem="acquire", scope="gpu")
    return value
