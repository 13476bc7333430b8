"""One launch in which every block reads the same number of cached rows, however ragged the sequences are.

An item is one sequence under one key-value head, and a tile is 64 of its rows. Laid end to end, all the tiles make
one list, which every block works out for itself from the lengths. A block takes an equal share of that list, so
it may do many short items, or a part of a long one. The next tiles' pages load while it works on the current one.

Nobody waits, so nothing can deadlock. A block stores its part of a shared item and takes a ticket, and whoever
draws the item's last ticket merges the parts.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from launcher import Launch, as_constants, prepare_launch, register_limit, sm_count
from tickets import is_last
from torch import Tensor

DEVICES = ("cuda", "emulator")
PREFERENCE = 1

WARPS = 4
BLOCKS_PER_SM = 3  # while one starts on an item, and has no loads in flight, the others keep memory busy
TILE = tl.constexpr(64)
STAGES = tl.constexpr(5)  # two for a tile's pages, two for its rows, and one for the products
MERGED = tl.constexpr(4)  # parts at a time
LOG2_E = 1.4426950408889634

Handle = tuple[Launch, tuple[Tensor, ...], Tensor]


class Shape(NamedTuple):
    """All that the kernel knows when it is compiled."""

    n_sequences: int
    padded_sequences: int
    n_kv_heads: int
    group: int  # heads that share keys and values
    padded_group: int
    head_dim: int
    n_pages: int
    page_size: int
    table_width: int
    scale: float  # of the scores, for powers of two


@triton.jit
def head_places(item: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """Where an item's heads lie in the queries and in the answer, and which of those places exist."""
    heads = tl.arange(0, S.padded_group)[:, None]
    return (item * S.group + heads) * S.head_dim + tl.arange(0, S.head_dim)[None, :], heads < S.group


@triton.jit
def attend_rows(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    table: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    S: tl.constexpr,
) -> tl.tensor:
    """Each head's output over the rows from `first` to `end`, and the log of their total weight."""
    top = tl.full((S.padded_group,), -float("inf"), tl.float32)
    total = tl.zeros((S.padded_group,), tl.float32)
    output = tl.zeros((S.padded_group, S.head_dim), tl.float32)
    for start in tl.range(first, end, TILE, num_stages=STAGES):
        rows = start + tl.arange(0, TILE)
        # Rows past the end come from page 0, so the large loads need no mask.
        pages = tl.load(table + rows // S.page_size, rows < end, 0)
        places = (pages * S.page_size + rows % S.page_size)[:, None] * S.head_dim + tl.arange(0, S.head_dim)
        scores = tl.dot(queries, tl.load(keys + places).T) * S.scale
        scores = tl.where(rows < end, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, axis=1))
        shares, fade = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        total = total * fade + tl.sum(shares, axis=1)
        output = tl.dot(shares.to(tl.bfloat16), tl.load(values + places), output * fade[:, None])
        top = new_top
    return output / total[:, None], top + tl.log2(total)


@triton.jit
def store_part(
    parts: tl.tensor, log_weights: tl.tensor, slot: tl.tensor, output: tl.tensor, log_weight: tl.tensor
) -> None:
    heads = slot * output.shape[0] + tl.arange(0, output.shape[0])
    tl.store(parts + heads[:, None] * output.shape[1] + tl.arange(0, output.shape[1]), output)
    tl.store(log_weights + heads, log_weight)


@triton.jit
def merge_parts(
    parts: tl.tensor, log_weights: tl.tensor, first: tl.tensor, end: tl.tensor, S: tl.constexpr
) -> tl.tensor:
    """The mean of the outputs in the slots from `first` to `end`, each with its weight."""
    top = tl.full((S.padded_group,), -float("inf"), tl.float32)
    total = tl.zeros((S.padded_group,), tl.float32)
    output = tl.zeros((S.padded_group, S.head_dim), tl.float32)
    for start in range(first, end, MERGED):
        slots = start + tl.arange(0, MERGED)[:, None]
        heads = slots * S.padded_group + tl.arange(0, S.padded_group)
        logs = tl.load(log_weights + heads, slots < end, -float("inf"))
        places = heads[:, :, None] * S.head_dim + tl.arange(0, S.head_dim)
        outputs = tl.load(parts + places, slots[:, :, None] < end, 0.0)
        new_top = tl.maximum(top, tl.max(logs, axis=0))
        shares, fade = tl.exp2(logs - new_top), tl.exp2(top - new_top)
        total = total * fade + tl.sum(shares, axis=0)
        output = output * fade[:, None] + tl.sum(outputs * shares[:, :, None], axis=0)
        top = new_top
    return output / total[:, None]


@triton.jit
def find_item(tile: tl.tensor, ends: tl.tensor, lengths: tl.tensor) -> tl.tensor:
    """The sequence, key-value head and length of the item that has this tile, and the item's first tile."""
    sequence = tl.sum((ends <= tile).to(tl.int32))
    sequence_start = tl.max(tl.where(ends <= tile, ends, 0))
    length = tl.load(lengths + sequence)
    kv_head = (tile - sequence_start) // tl.cdiv(length, TILE)
    return sequence, kv_head, length, sequence_start + kv_head * tl.cdiv(length, TILE)


@triton.jit
def attend_kernel(
    q: tl.tensor,
    tables: tl.tensor,
    lengths: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    parts: tl.tensor,
    log_weights: tl.tensor,
    tickets: tl.tensor,
    answer: tl.tensor,
    S: tl.constexpr,
) -> None:
    block, sequences = tl.program_id(0), tl.arange(0, S.padded_sequences)
    tiles = tl.cdiv(tl.load(lengths + sequences, sequences < S.n_sequences, 0), TILE) * S.n_kv_heads
    ends, n_tiles = tl.cumsum(tiles), tl.sum(tiles)
    share = tl.cdiv(n_tiles, tl.num_programs(0))
    tile, share_end = block * share, tl.minimum((block + 1) * share, n_tiles)

    while tile < share_end:
        sequence, kv_head, length, item_start = find_item(tile, ends, lengths)
        item, item_end = sequence * S.n_kv_heads + kv_head, item_start + tl.cdiv(length, TILE)
        places, exists = head_places(item, S)
        pool = kv_head.to(tl.int64) * (S.n_pages * S.page_size * S.head_dim)
        output, log_weight = attend_rows(
            tl.load(q + places, exists, 0.0),
            keys + pool,
            values + pool,
            tables + sequence * S.table_width,
            (tile - item_start) * TILE,
            tl.minimum((share_end - item_start) * TILE, length),
            S,
        )
        first_block, end_block = item_start // share, tl.cdiv(item_end, share)
        if end_block - first_block == 1:
            tl.store(answer + places, output.to(tl.bfloat16), exists)
        else:
            # From one part to the next, the item or the block goes up, so no two parts have the same sum.
            store_part(parts, log_weights, item + block, output, log_weight)
            if is_last(tickets + item, end_block - first_block):
                merged = merge_parts(parts, log_weights, item + first_block, item + end_block, S)
                tl.store(answer + places, merged.to(tl.bfloat16), exists)
                tl.store(tickets + item, 0)
        tile = item_end


def build_attention(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Handle:
    keys, group = weights["keys"], cfg["n_heads"] // cfg["n_kv_heads"]
    shape = Shape(
        **{key: cfg[key] for key in ("n_sequences", "n_kv_heads", "head_dim", "page_size")},
        padded_sequences=triton.next_power_of_2(cfg["n_sequences"]),
        group=group,
        padded_group=triton.next_power_of_2(group),
        n_pages=keys.shape[1],
        table_width=triton.cdiv(cfg["max_length"], cfg["page_size"]),
        scale=cfg["head_dim"] ** -0.5 * LOG2_E,
    )
    blocks, items = BLOCKS_PER_SM * sm_count(keys), shape.n_sequences * shape.n_kv_heads
    state = (
        keys,
        weights["values"],
        keys.new_empty(items + blocks, shape.padded_group, shape.head_dim, dtype=torch.float32),
        keys.new_empty(items + blocks, shape.padded_group, dtype=torch.float32),
        keys.new_zeros(items, dtype=torch.int32),
    )
    launch = prepare_launch(
        attend_kernel,
        blocks,
        S=as_constants(shape),
        num_warps=WARPS,
        maxnreg=register_limit(BLOCKS_PER_SM, WARPS),
    )
    return launch, state, keys.new_empty(shape.n_sequences, cfg["n_heads"], shape.head_dim)


def attend(handle: Handle, q: Tensor, tables: Tensor, lengths: Tensor) -> Tensor:
    launch, state, answer = handle
    launch(q, tables, lengths, *state, answer)
    return answer
