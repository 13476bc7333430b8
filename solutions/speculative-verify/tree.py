"""The tree of drafts as one word for each node, whose bits mark the node and its ancestors. Each block has a copy."""

import triton
import triton.language as tl


@triton.jit
def find_ancestors(parents: tl.tensor, S: tl.constexpr) -> tl.tuple:
    """Each node's word and its depth. The nodes that pad the tree are roots of their own."""
    at = tl.arange(0, S.tokens)
    marks, depths = 1 << at, tl.zeros_like(at)
    for _ in range(S.n_nodes - 1):
        at = tl.load(parents + at, (at >= 0) & (at < S.n_nodes), -1)
        marks |= tl.where(at >= 0, 1 << tl.maximum(at, 0), 0)
        depths += (at >= 0).to(tl.int32)
    return marks, depths


@triton.jit
def accept_path(
    tokens: tl.tensor,
    parents: tl.tensor,
    predicted: tl.tensor,
    ancestors: tl.tensor,
    depths: tl.tensor,
    S: tl.constexpr,
) -> tl.tensor:
    """The accepted node at each depth, or -1. A node is accepted if no ancestor's token, nor its own, was a miss."""
    nodes = tl.arange(0, S.tokens)
    parent = tl.load(parents + nodes, nodes < S.n_nodes, -1)
    wanted = tl.sum(tl.where(parent[:, None] == nodes[None, :], predicted[None, :], 0), axis=1)
    misses = tl.sum(tl.where((nodes > 0) & (tokens != wanted), 1 << nodes, 0))
    accepted = ((ancestors & misses) == 0) & (nodes < S.n_nodes)
    return tl.max(
        tl.where(accepted[None, :] & (depths[None, :] == nodes[:, None]), nodes[None, :], -1), axis=1
    )


@triton.jit
def keep_path(cache: tl.tensor, length: tl.tensor, path: tl.tensor, S: tl.constexpr) -> None:
    """Move the path's cache rows, which lie at `length` plus each node's number, up against the older rows."""
    places = tl.arange(0, S.tokens)[:, None]
    moves = path[:, None] > places
    for strip in range(tl.program_id(0), S.n_layers * 2 * S.n_kv_heads, S.blocks):
        first = cache + (strip * S.cache_rows + length) * S.head_dim + tl.arange(0, S.head_dim)[None, :]
        rows = tl.load(first + path[:, None] * S.head_dim, moves)
        tl.debug_barrier()  # one row's target may be another's source
        tl.store(first + places * S.head_dim, rows, moves)
