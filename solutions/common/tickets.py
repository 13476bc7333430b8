"""Combine the results of several blocks with no wait: whichever finishes last does it."""

import triton
import triton.language as tl


@triton.jit
def is_last(tickets: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Publish what this block has stored, and take one of `count` tickets. The last block can read all the others'.

    The counter starts at zero. The last block must store zero there again, for the next launch.
    """
    # One thread takes the ticket, so the others' stores must land first.
    tl.debug_barrier()
    return tl.atomic_add(tickets, 1, sem="acq_rel") == count - 1
