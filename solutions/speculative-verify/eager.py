"""The baseline: torch operators in bf16. The cache's length stays on the device, so attention masks the whole cache."""

from typing import Any, NamedTuple

import torch
from eager_layers import Layers
from torch import Tensor
from torch.nn.functional import linear, pad

DEVICES = ("cuda", "cpu", "emulator")


class Verifier(NamedTuple):
    layers: Layers
    weights: dict[str, Tensor]
    cache: Tensor  # (n_layers, keys and values, 1, n_kv_heads, rows, head_dim)
    length: Tensor
    prompt_len: int


def build_verifier(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Verifier:
    prompt = torch.stack([weights["prompt_keys"], weights["prompt_values"]], dim=1)
    cache = pad(prompt, (0, 0, 0, cfg["calls_per_reply"] * cfg["n_nodes"]))[:, :, None]
    layers = Layers(weights, [(keys, values) for keys, values in cache], cfg)
    return Verifier(layers, weights, cache, cache.new_zeros(1, dtype=torch.int64), cfg["prompt_len"])


def find_ancestors(parents: Tensor, nodes: Tensor) -> Tensor:
    """(n, n) bool. Each squaring doubles how far up the marks reach."""
    marks = ((nodes[:, None] == nodes) | (parents[:, None] == nodes)).float()
    for _ in range(len(nodes).bit_length()):
        marks = (marks @ marks).sign()
    return marks > 0


def verify(verifier: Verifier, tokens: Tensor, parents: Tensor, restart: int) -> tuple[Tensor, ...]:
    layers, w, cache, length, prompt_len = verifier
    if restart:
        length.fill_(prompt_len)
    nodes, cache_rows = (torch.arange(n, device=tokens.device) for n in (len(tokens), cache.shape[-2]))
    ancestors, rows = find_ancestors(parents, nodes), length + nodes
    depths = ancestors.sum(dim=1) - 1
    visible = (cache_rows < length).repeat(len(nodes), 1)
    visible[:, rows] = ancestors
    hidden, heads = layers.run(w["embedding"][tokens][None], length + depths, rows, visible)
    logits = linear(layers.norm(hidden[0], w["final_norm"]), w["embedding"], w["logit_bias"])
    predicted = logits.argmax(dim=1)

    missed = (tokens != predicted[parents]) & (nodes > 0)
    accepted = ~(ancestors & missed).any(dim=1)
    path = torch.where(accepted & (depths == nodes[:, None]), nodes, -1).amax(dim=1)
    cache[..., rows, :] = cache[..., length + path, :]
    length += accepted.sum()
    return path.int(), predicted.int(), logits.float(), heads[:, 0].float()
