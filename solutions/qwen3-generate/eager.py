"""The baseline: torch operators in bf16, with the tokens kept on the device. Right, but thousands of kernels."""

from typing import Any, NamedTuple

import torch
from eager_layers import Layers
from torch import Tensor
from torch.nn.functional import linear

DEVICES = ("cuda", "cpu", "emulator")


class Model(NamedTuple):
    layers: Layers
    embedding: Tensor
    final_norm: Tensor
    n_tokens: int


def build_model(weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int) -> Model:
    return Model(Layers(weights, kv_cache, cfg), weights["embedding"], weights["final_norm"], cfg["n_tokens"])


def generate(model: Model, token: Tensor, position: int) -> tuple[Tensor, Tensor, Tensor]:
    tokens, logits, all_heads = [token], [], []
    for step in range(model.n_tokens):
        hidden, heads = model.layers.run_one(model.embedding[tokens[-1]], position + step)
        logits.append(linear(model.layers.norm(hidden, model.final_norm), model.embedding))
        tokens.append(logits[-1].argmax(dim=1))
        all_heads.append(heads)
    return torch.cat(tokens[1:]).int(), torch.cat(logits).float(), torch.cat(all_heads, dim=1).float()
