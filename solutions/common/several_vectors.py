"""A few vectors at once, so that one tile of weights serves them all.

They lie side by side in `S.lanes` lanes, a power of two: a mailbox is (d, lanes), so one wait brings them all. The
products are plain multiply-adds, which keep up with memory only for a few lanes.
"""

import triton
import triton.language as tl
from mailboxes import receive
from weight_stream import multiply


@triton.jit
def in_lanes(places: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """(..., lanes): where each vector's number at `places` lies."""
    return tl.expand_dims(places, -1) * S.lanes + tl.arange(0, S.lanes)


@triton.jit
def receive_vectors(box: tl.tensor, tag: tl.tensor, S: tl.constexpr) -> tl.tensor:
    return tl.reshape(receive(box + tl.arange(0, S.d * S.lanes), tag, S.threads), (S.d, S.lanes))


@triton.jit
def lane_of(vectors: tl.tensor, lane: tl.tensor, S: tl.constexpr) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, S.lanes)[None, :] == lane, vectors, 0.0), axis=1)


@triton.jit
def normalise_each(vectors: tl.tensor, S: tl.constexpr) -> tl.tensor:
    return vectors * tl.rsqrt(tl.sum(vectors * vectors, axis=0) / S.d + S.eps)[None, :]


@triton.jit
def multiply_each(tile: tl.tensor, vectors: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """(PAIRS, 2, lanes): the dot product of each of the tile's rows with each vector."""
    products = tl.zeros((S.pairs, 2, S.lanes), tl.float32)
    for lane in tl.static_range(S.lanes):
        product = multiply(tile, lane_of(vectors, lane, S))
        products = tl.where(tl.arange(0, S.lanes) == lane, product[:, :, None], products)
    return products
