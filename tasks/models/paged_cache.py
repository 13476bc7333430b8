"""The paged attention task's pool of pages, its ragged inputs, its reference and its check of each head."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from finer_checks import Check, first_failure, row_errors
from hard_inputs import NEAR_ZERO, chance, massive_channel
from layers import attention
from random_weights import channel_scales, matrices
from torch import Generator, Tensor

MODEL_SRC = Path(__file__).read_text(encoding="utf-8")

SHAPES = {
    "long": {
        **{"n_sequences": 5, "n_tokens": 131_072, "max_length": 100_000},
        **{"n_heads": 28, "n_kv_heads": 4, "page_size": 64},
    },
    "many": {
        **{"n_sequences": 250, "n_tokens": 50_000, "max_length": 2048},
        **{"n_heads": 12, "n_kv_heads": 12, "head_dim": 64, "page_size": 32},
    },
}
AXES = [("sequence", "head", "element")]
NO_PAGE = -1
MASSIVE_KEY = 32.0  # in one channel of every key, and twice that in a sink's
SINKS = 1 / 32  # of the keys
LARGE_SCORE = 128.0  # whose exponential overflows fp32

Cfg = dict[str, Any]
Inputs = tuple[Tensor, Tensor, Tensor]


class Pool(NamedTuple):
    keys: Tensor
    values: Tensor
    value_sizes: Tensor  # (n_heads, head_dim): a typical value in each channel


def SMALL(settings: Cfg) -> Cfg:
    return {
        "n_sequences": 4 + settings["n_sequences"] // 32,
        "n_tokens": settings["n_tokens"] // 160,
        "max_length": 60 + settings["max_length"] // 160,
        "n_heads": 2 * settings["n_heads"] // settings["n_kv_heads"],
        "n_kv_heads": 2,
        "head_dim": 32,
        "page_size": settings["page_size"] // 2,
    }


def check_cfg(cfg: Cfg) -> None:
    for key in ("n_sequences", "max_length", "n_heads", "n_kv_heads", "page_size"):
        if cfg[key] < 1:
            raise ValueError(f"{key} must be at least 1, not {cfg[key]}")
    if cfg["head_dim"] < 16 or cfg["head_dim"].bit_count() != 1:
        raise ValueError(f"head_dim must be a power of two, at least 16, not {cfg['head_dim']}")
    if cfg["n_heads"] % cfg["n_kv_heads"]:
        raise ValueError(
            f"n_heads must be a multiple of n_kv_heads ({cfg['n_kv_heads']}), not {cfg['n_heads']}"
        )
    least, most = cfg["n_sequences"], cfg["n_sequences"] * cfg["max_length"]
    if not least <= cfg["n_tokens"] <= most:
        raise ValueError(
            f"n_tokens must be from n_sequences ({least}) to n_sequences * max_length ({most}), not {cfg['n_tokens']}"
        )


def _pool_pages(cfg: Cfg) -> int:
    """Twice as many as a call can use, so that the next call finds few of its pages in a cache."""
    return 2 * (cfg["n_tokens"] // cfg["page_size"] + cfg["n_sequences"])


def cost(cfg: Cfg, batch: int) -> dict[str, float]:
    tokens, row_bytes = cfg["n_tokens"], 2 * cfg["n_kv_heads"] * cfg["head_dim"] * 2
    answer_bytes = cfg["n_sequences"] * cfg["n_heads"] * cfg["head_dim"] * 2
    return {
        "work": tokens,
        "bytes": tokens * row_bytes + 2 * answer_bytes,
        "flops": 4 * tokens * cfg["n_heads"] * cfg["head_dim"],
        "weight_bytes": _pool_pages(cfg) * cfg["page_size"] * row_bytes,
        "answer_bytes": answer_bytes,
    }


def make_weights(cfg: Cfg, generator: Generator) -> dict[str, Tensor]:
    n_kv_heads, head_dim, pages = cfg["n_kv_heads"], cfg["head_dim"], (_pool_pages(cfg), cfg["page_size"])
    shape = n_kv_heads, pages[0] * pages[1], head_dim
    keys = matrices(generator, *shape, gain=head_dim**0.5)
    keys[..., massive_channel(head_dim)] = MASSIVE_KEY * (1 + chance(generator, SINKS, *shape[:2]))
    values = matrices(generator, *shape, gain=head_dim**0.5, reads=channel_scales(generator, *shape[::2]))
    return {"keys": keys.unflatten(1, pages), "values": values.unflatten(1, pages)}


def _draw_lengths(cfg: Cfg, generator: Generator) -> Tensor:
    """They add up to `n_tokens`. In some calls they are alike, and in others a few sequences hold most tokens."""
    count, longest, page = cfg["n_sequences"], cfg["max_length"], cfg["page_size"]
    spread = 2.5 * torch.rand((), generator=generator)
    claims = (spread * torch.randn(count, generator=generator)).exp().sort().values.tolist()
    edges = torch.tensor([1, 2, page - 1, page, page + 1, 2 * page])
    at_edge = chance(generator, 0.15, count) * edges[torch.randint(len(edges), (count,), generator=generator)]
    lengths, left = [], cfg["n_tokens"]
    for number, edge in enumerate(at_edge.tolist()):
        wanted, later = edge or round(left * claims[number] / sum(claims[number:])), count - 1 - number
        lengths.append(max(min(wanted, longest, left - later), 1, left - later * longest))
        left -= lengths[-1]
    return torch.tensor(lengths)[torch.randperm(count, generator=generator)]


def _draw_queries(cfg: Cfg, generator: Generator) -> Tensor:
    """A head near zero weighs all rows alike, so a lost one shows. Others have scores of ±128, and ±256 at sinks."""
    heads, head_dim = (cfg["n_sequences"], cfg["n_heads"]), cfg["head_dim"]
    sizes = torch.empty(heads).uniform_(0.5, 3.0, generator=generator)
    sizes[chance(generator, 0.2, *heads)] = NEAR_ZERO
    q = torch.randn(*heads, head_dim, generator=generator) * sizes[..., None]
    signs = chance(generator, 0.2, *heads) * torch.randn(heads, generator=generator).sign()
    q[..., massive_channel(head_dim)] = signs * LARGE_SCORE * head_dim**0.5 / MASSIVE_KEY
    return q.bfloat16()


def make_inputs(cfg: Cfg, batch: int, position: int, generator: Generator) -> Inputs:
    lengths = _draw_lengths(cfg, generator)
    used = torch.arange(0, cfg["max_length"], cfg["page_size"]) < lengths[:, None]
    pages = torch.randperm(_pool_pages(cfg), generator=generator)
    tables = torch.full(used.shape, NO_PAGE).masked_scatter(used, pages)
    return _draw_queries(cfg, generator), tables.int(), lengths.int()


def build_attention(weights: dict[str, Tensor], kv_cache: list, cfg: Cfg, max_seq_len: int) -> Pool:
    sizes = weights["values"].flatten(1, 2)[:, :1024].float().abs().mean(dim=1)
    return Pool(
        weights["keys"], weights["values"], sizes.repeat_interleave(cfg["n_heads"] // len(sizes), dim=0)
    )


def attend(pool: Pool, q: Tensor, tables: Tensor, lengths: Tensor) -> Tensor:
    outputs = torch.empty_like(q)
    for sequence, length in enumerate(lengths.tolist()):
        pages = tables[sequence, : -(-length // pool.keys.shape[2])]
        keys, values = (part.index_select(1, pages).flatten(1, 2)[:, :length] for part in pool[:2])
        outputs[sequence] = attention(q[sequence, :, None].float(), keys, values)[:, 0]
    return outputs


def check_answer(pool: Pool, inputs: Inputs, answer: Tensor, expected: Tensor, tol: float) -> str | None:
    """Hold each head to `tol` by itself: a long sequence's output is small, and hardly counts in the whole."""
    errors = row_errors(answer / pool.value_sizes, expected / pool.value_sizes)
    for sequence in (~(errors <= tol)).any(dim=1).nonzero()[:1, 0].tolist():
        place = f"sequence {sequence} of length {int(inputs[2][sequence])}, head {{}}"
        return first_failure(Check(errors[sequence], tol, place, "heads"))
    return None
