"""The baseline: the logits in bf16 and the draw in fp32, as torch operators. The host never waits."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm

DEVICES = ("cuda", "cpu", "emulator")


class Sampler(NamedTuple):
    gain: Tensor
    head: Tensor
    ranks: Tensor
    eps: float


def build_sampler(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Sampler:
    ranks = torch.arange(cfg["n_candidates"], device=weights["head"].device)
    return Sampler(weights["norm"], weights["head"], ranks, cfg["eps"])


def sample(
    sampler: Sampler, x: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, uniform: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    every = linear(rms_norm(x, x.shape[1:], sampler.gain, sampler.eps), sampler.head)
    logits, candidates = every.topk(len(sampler.ranks))
    logits = logits.float()
    scaled = (logits / temperature[:, None]).masked_fill(sampler.ranks >= top_k[:, None], -torch.inf)
    totals = scaled.softmax(dim=1).cumsum(dim=1)
    last = (totals < top_p[:, None]).sum(dim=1, keepdim=True).minimum(top_k[:, None] - 1)
    rank = (totals <= uniform[:, None] * totals.gather(1, last)).sum(dim=1, keepdim=True).minimum(last)
    return candidates.gather(1, rank)[:, 0].int(), candidates.int(), logits
