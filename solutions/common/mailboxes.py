"""Vectors passed between blocks with no flag and no fence: each number says for itself whether it is new.

The lowest bit of every float is a tag, which flips each time that a mailbox is rewritten. A reader polls the
data until all the tags are the ones that it expects. That is one trip through L2, where a counter takes three.

A mailbox is int32 and starts as zeros, so the first tag is 1. Between two writes to one, every reader must be known
to have read the first: some exchange that needs all the blocks must lie between them. A tag publishes only its own
word, not what else the sender has stored. PTX calls a plain store that meets a volatile load a race; this relies on
an aligned word being stored whole, as it is on every NVIDIA GPU.
"""

import triton
import triton.language as tl
from sync import spin


@triton.jit
def send(slots: tl.tensor, values: tl.tensor, tag: tl.tensor) -> None:
    tl.store(slots, values.to(tl.int32, bitcast=True) & -2 | tag)


@triton.jit
def _poll(slots: tl.tensor, tag: tl.tensor) -> tl.tensor:
    words = tl.load(slots, volatile=True)
    turns = 0
    stale = tl.max((words ^ tag) & 1)
    while stale != 0:
        words = tl.load(slots, volatile=True)
        stale = tl.max((words ^ tag) & 1)
        turns = spin(turns)
    return (words & -2).to(tl.float32, bitcast=True)


@triton.jit
def receive(slots: tl.tensor, tag: tl.tensor, THREADS: tl.constexpr) -> tl.tensor:
    """Wait until every one of `slots` carries `tag`, and return their values."""
    if slots.numel >= THREADS:
        return _poll(slots, tag)
    else:
        # Triton gives several warps their own copy of a small tensor, and they could disagree about when to
        # leave the loop. So repeat the slots until each thread's load counts.
        copies = tl.zeros((THREADS // slots.numel, 1), tl.int32)
        repeated = _poll(tl.reshape(slots, (1, slots.numel)) + copies, tag)
        return tl.reshape(tl.sum(repeated, axis=0) * (slots.numel / THREADS), slots.shape)


@triton.jit
def receive_vector(box: tl.tensor, tag: tl.tensor, S: tl.constexpr) -> tl.tensor:
    return receive(box + tl.arange(0, S.d), tag, S.threads)
