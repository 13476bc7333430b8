"""The largest of numbers that are spread over all the blocks, in one exchange. Every block learns its index."""

import triton
import triton.language as tl
from mailboxes import receive, send

NO_INDEX = tl.constexpr(
    1 << 23
)  # indices below this travel exactly in a float that gives its last bit to the tag


@triton.jit
def keep_larger(best: tl.tensor, best_index: tl.tensor, values: tl.tensor, indices: tl.tensor) -> tl.tensor:
    """A running maximum and its index, place by place. Offer the indices in rising order, and ties go to the lowest."""
    return tl.maximum(best, values), tl.where(values > best, indices, best_index)


@triton.jit
def first_largest(values: tl.tensor, indices: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    top = tl.max(values, axis=axis)
    return top, tl.min(tl.where(values == tl.expand_dims(top, axis), indices, NO_INDEX), axis=axis)


@triton.jit
def send_largest(box: tl.tensor, values: tl.tensor, indices: tl.tensor, tag: tl.tensor) -> None:
    """Offer this block's (rows, n) finite numbers, for a maximum of each row. `box` has 2 * rows words a block."""
    ROWS: tl.constexpr = values.shape[0]
    top, index = first_largest(values, indices, 1)
    slots = box + (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * 2 + tl.arange(0, 2)[None, :]
    send(slots, tl.join(top, index.to(tl.float32)), tag)


@triton.jit
def receive_largest(box: tl.tensor, tag: tl.tensor, ROWS: tl.constexpr, S: tl.constexpr) -> tl.tensor:
    """(ROWS,): the index of the largest number that any block offered in each row."""
    offers = receive(box + tl.arange(0, S.blocks * ROWS * 2), tag, S.threads)
    tops, indices = tl.split(tl.reshape(offers, (S.blocks, ROWS, 2)))
    _, index = first_largest(tops, indices.to(tl.int32), 0)
    return index
