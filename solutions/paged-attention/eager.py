"""The baseline: gather every used page, and attend page by page in bf16. Right, but dozens of kernels.

Padding all sequences to the longest possible would read many times as much, and looping over them would need
their lengths on the host.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

DEVICES = ("cuda", "cpu", "emulator")


class Pool(NamedTuple):
    keys: Tensor
    values: Tensor
    numbers: Tensor  # of as many pages as a call can use
    rows: Tensor  # of a page


def build_attention(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Pool:
    sizes = cfg["n_tokens"] // cfg["page_size"] + cfg["n_sequences"], cfg["page_size"]
    numbers, rows = (torch.arange(size, device=weights["keys"].device) for size in sizes)
    return Pool(weights["keys"], weights["values"], numbers, rows)


def used_pages(pool: Pool, tables: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The pages of all the sequences in one list, each with its sequence and with which of its rows count."""
    page_size = len(pool.rows)
    counts = (lengths + page_size - 1) // page_size
    ends = counts.cumsum(0)
    owners = torch.searchsorted(ends, pool.numbers, right=True).clamp(max=len(lengths) - 1)
    places = pool.numbers - (ends - counts)[owners]
    visible = places[:, None] * page_size + pool.rows < lengths[owners, None]
    return tables[owners, places.clamp(max=tables.shape[1] - 1)].clamp(min=0), owners, visible


def attend(pool: Pool, q: Tensor, tables: Tensor, lengths: Tensor) -> Tensor:
    pages, owners, visible = used_pages(pool, tables, lengths)
    keys, values = pool.keys[:, pages], pool.values[:, pages]
    groups = (q * q.shape[2] ** -0.5).unflatten(1, (len(keys), -1)).transpose(0, 1).float()
    scores = (groups[:, owners] @ keys.float().mT).masked_fill(~visible[:, None], -torch.inf)
    page_tops = scores.amax(dim=3)
    tops = torch.empty_like(groups[..., 0]).scatter_reduce_(
        1, owners[:, None].expand_as(page_tops), page_tops, "amax", include_self=False
    )
    shares = (scores - tops[:, owners, :, None]).exp()
    totals = torch.zeros_like(tops).index_add_(1, owners, shares.sum(dim=3))
    sums = torch.zeros_like(groups).index_add_(1, owners, (shares.bfloat16() @ values).float())
    return (sums / totals[..., None]).transpose(0, 1).flatten(1, 2).bfloat16()
