"""The tree of drafts as one word for each node, whose bits mark the node and its ancestors. Lane n has node n's."""

import warp
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def find_ancestors(parents: gl.tensor, S: gl.constexpr) -> gl.tensor:
    """Each round doubles the distance that a node has looked up. The nodes that pad the tree are roots of their own."""
    node = warp.lane()
    above, marks = gl.load(parents + node, (node > 0) & (node < S.n_nodes), node), 1 << node
    for _ in gl.static_range(5):
        marks |= warp.from_lane(marks, above)
        above = warp.from_lane(above, above)
    return marks


@gluon.jit
def depth_of(ancestors: gl.tensor) -> gl.tensor:
    return warp.bit_count(ancestors) - 1


@gluon.jit
def accept_path(
    drafts: gl.tensor, parents: gl.tensor, predicted: gl.tensor, ancestors: gl.tensor, S: gl.constexpr
) -> gl.tensor:
    """A bit for each accepted node: one of which neither its own token, nor any ancestor's, was a miss."""
    node = warp.lane()
    is_draft = (node > 0) & (node < S.n_nodes)
    wanted = warp.from_lane(predicted, gl.load(parents + node, is_draft, 0))
    misses = warp.lanes_where(is_draft & (gl.load(drafts + node, is_draft, 0) != wanted))
    return warp.lanes_where(((ancestors & misses) == 0) & (node < S.n_nodes))


@gluon.jit
def keep_path(cache: gl.tensor, length: gl.tensor, path: gl.tensor, S: gl.constexpr) -> None:
    """Move the path's cache rows, which lie at `length` plus each node's number, up against the older rows.

    A node's number is at least its depth, so going down the path overwrites only rows that have been moved.
    """
    ROW: gl.constexpr = 2 * S.head_words
    for head in range(gl.program_id(0), S.n_layers * S.n_kv_heads, S.blocks):
        for first in range(128 * warp.number(), ROW, 1024):
            word = first + 4 * warp.lane()
            own, left = cache + (head * S.cache_rows + length) * ROW + word, path
            for depth in range(warp.bit_count(path)):
                node = warp.lowest_bit(left)
                moves = (node > depth) & (word < ROW)
                warp.store_piece(own + depth * ROW, warp.load_piece(own + node * ROW, moves), moves)
                left &= left - 1
