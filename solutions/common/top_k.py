"""The largest few of the numbers that one block holds, with their places."""

import triton
import triton.language as tl

RUN = tl.constexpr(8)


@triton.jit
def _order_like_floats(bits: tl.tensor) -> tl.tensor:
    """Makes the bits of floats compare as the floats do. Applied again, it undoes that."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@triton.jit
def top_k(values: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """The K largest of a vector of floats, largest first, and their places. K is a power of two, at least 2.

    A place rides in the last bits of its value, so one word is sorted and not two. Those bits come back as zeros:
    among 4,096 values, each keeps 11 of the 23 bits of its fraction, where bf16 has 7.
    """
    PLACES: tl.constexpr = values.numel - 1
    keys = _order_like_floats(values.to(tl.int32, bitcast=True)) & ~PLACES | tl.arange(0, values.numel)
    best = tl.topk(keys, K)
    return (_order_like_floats(best) & ~PLACES).to(tl.float32, bitcast=True), best & PLACES


@triton.jit
def top_k_of_many(values: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """`top_k` with two small sorts in place of a large one: the K largest lie in the K runs with the largest maxima."""
    if values.numel <= 2 * RUN * K:
        return top_k(values, K)
    else:
        _, runs = top_k(tl.max(tl.reshape(values, (values.numel // RUN, RUN)), axis=1), K)
        finalists = tl.reshape(runs[:, None] * RUN + tl.arange(0, RUN)[None, :], (K * RUN,))
        best, places = top_k(tl.gather(values, finalists, axis=0), K)
        return best, tl.gather(finalists, places, axis=0)


@triton.jit
def pick(values: tl.tensor, place: tl.tensor) -> tl.tensor:
    """One number of a vector, as a scalar; 0 if there is no such place."""
    return tl.sum(tl.where(tl.arange(0, values.numel) == place, values, 0))
