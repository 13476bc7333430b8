"""The bf16 tiles of `ring_product` times all the nodes' vectors at once.

A *batch* is `S.tokens` vectors in bf16, which lie in memory as the tensor cores take them. Each warp keeps its share of
`S.width` columns in registers, so a block reads a batch once for a whole matrix. The warps' sums meet in shared memory
after each strip: thread 4n + t then has node n's results for the strip's rows 2t and 2t + 1.
"""

# Tuples grow in unrolled loops, and mypy takes a tuple's first length for its only one.
# mypy: disable-error-code="assignment"

import warp
from ring import TEAM, release_tile, scratch, sync_team, wait_for_tile
from ring_product import sums_of
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def store_pair(
    batch: gl.tensor, node: gl.tensor, pair: gl.tensor, two: gl.tuple, when: gl.tensor, S: gl.constexpr
) -> None:
    """Store a node's numbers 2 * pair and 2 * pair + 1."""
    operand = ((pair >> 4) * 2 + (pair & 1)) * (S.tokens // 16) + (node >> 4)
    lane, word = 4 * (node & 7) + (pair >> 1 & 3), 2 * (pair >> 3 & 1) + (node >> 3 & 1)
    warp.store(batch + 128 * operand + 4 * lane + word, warp.to_word(two[0], two[1]), when)


@gluon.jit
def load_batch(batch: gl.tensor, S: gl.constexpr) -> gl.tuple:
    """This warp's operands of 16 nodes by 16 columns, in the order (tile of a strip, eight steps, nodes)."""
    EACH: gl.constexpr = S.tokens // 2  # for a tile
    own, x = batch + 128 * EACH * (warp.thread() >> 5) + 4 * warp.lane(), ()
    for k in gl.static_range(S.width // 1024 * EACH):
        x += (warp.load_piece(own + 128 * (k // EACH * EACH * TEAM + k % EACH), True),)
    return x


@gluon.jit
def norm_factors(x: gl.tuple, S: gl.constexpr) -> gl.tensor:
    """What RMSNorm multiplies this thread's node by. The squares are the diagonal of the batch times its transpose."""
    g, squares = warp.lane() >> 2, scratch(S) + S.squares_at
    for half in gl.static_range(S.tokens // 8):
        sums = (gl.to_tensor(0.0),) * 4
        for k in gl.static_range(half // 2, len(x), S.tokens // 16):
            sums = warp.multiply_add(x[k], (x[k][half % 2], x[k][half % 2 + 2]), sums)
        diagonal = gl.where((g & 1) == 0, sums[half % 2 * 2], sums[half % 2 * 2 + 1])
        warp.write(
            squares + 4 * ((8 * half + g) * TEAM + (warp.thread() >> 5)),
            diagonal,
            (warp.lane() & 3) == g >> 1,
        )
    sync_team()
    two = warp.read_pair(squares + 8 * (warp.thread() % (4 * S.tokens)))
    return gl.rsqrt(warp.sum_over(two[0] + two[1], 4) * (1.0 / S.d) + S.eps)


@gluon.jit
def multiply_strip(strip: gl.tensor, x: gl.tuple, S: gl.constexpr) -> None:
    """Multiply the stream's strip of that number, and wait for the team. Its sums are on the side `strip & 1`."""
    TILES: gl.constexpr = S.width // 1024
    GROUPS: gl.constexpr = S.tokens // 16  # of nodes
    lane, member = warp.lane(), warp.thread() >> 5
    sums = ((gl.to_tensor(0.0),) * 4,) * GROUPS
    for k in gl.static_range(TILES):
        own = wait_for_tile(strip * TILES + k, S) + 2048 * member + 16 * lane
        for m in gl.static_range(4):
            words, added = warp.read_piece(own + 512 * m), ()
            for g in gl.static_range(GROUPS):
                half = warp.multiply_add(x[(8 * k + 2 * m) * GROUPS + g], (words[0], words[1]), sums[g])
                added += (warp.multiply_add(x[(8 * k + 2 * m + 1) * GROUPS + g], (words[2], words[3]), half),)
            sums = added
        release_tile(strip * TILES + k, S)
    for g in gl.static_range(GROUPS):
        own = sums_of(strip & 1, member, S) + 512 * g + 8 * lane
        warp.write_pair(own, (sums[g][0], sums[g][1]), True)
        warp.write_pair(own + 256, (sums[g][2], sums[g][3]), True)
    sync_team()
