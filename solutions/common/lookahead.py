"""A queue of weight tiles that are on their way into registers, for tiles too small to keep memory busy one by one.

A queue is (stream, the next step to load, its tiles). How many tiles it holds is known when the kernel is compiled.
`LOAD` and `PRODUCTS` are the `load_tile` and `products` of the weights' format: `weight_stream` or `int4_stream`.
The stream has `S.stream_steps` steps, and is read `S.passes` times over.
"""

import triton
import triton.language as tl


@triton.jit
def open_queue(stream: tl.tensor, DEPTH: tl.constexpr, LOAD: tl.constexpr, S: tl.constexpr) -> tl.tuple:
    return top_up((stream, tl.zeros((), tl.int32), ()), DEPTH, LOAD, S)


@triton.jit
def top_up(queue: tl.tuple, DEPTH: tl.constexpr, LOAD: tl.constexpr, S: tl.constexpr) -> tl.tuple:
    """Start loading tiles until the queue holds DEPTH."""
    stream, step, tiles = queue
    for _ in tl.static_range(len(tiles), DEPTH):
        place = (step % S.stream_steps).to(tl.int64)
        tiles += (LOAD(stream, place, S, step < S.passes * S.stream_steps),)
        step += 1
    return stream, step, tiles


@triton.jit
def multiply_next(
    queue: tl.tuple,
    x: tl.tensor,
    DEPTH: tl.constexpr,
    LOAD: tl.constexpr,
    PRODUCTS: tl.constexpr,
    S: tl.constexpr,
) -> tl.tuple:
    """The oldest tile's products with `x`, not yet summed, and the queue without it. DEPTH more are on their way."""
    stream, step, tiles = top_up(queue, DEPTH + 1, LOAD, S)
    return PRODUCTS(tiles[0], x), (stream, step, tiles[1:])
