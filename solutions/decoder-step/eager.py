"""The baseline: torch operators in bf16, with few of them to a layer. Right, but over a hundred kernels."""

from typing import Any, NamedTuple

import torch
from rope import rope_table
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

DEVICES = ("cuda", "cpu", "emulator")


class Decoder(NamedTuple):
    layers: list[dict[str, Tensor]]
    cache: list[Tensor]  # for each layer, the keys' heads and then the values'
    turns: Tensor  # for each position, RoPE as a matrix
    cfg: dict[str, Any]


def build_decoder(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Decoder:
    layers = [{name: weight[layer] for name, weight in weights.items()} for layer in range(cfg["n_layers"])]
    cos, sin = torch.diag_embed(rope_table(cfg["d"] // cfg["n_heads"], cfg["rope_base"], max_seq_len)).unbind(
        1
    )
    turns = torch.cat([torch.cat([cos, sin], dim=2), torch.cat([-sin, cos], dim=2)], dim=1)
    return Decoder(layers, [torch.cat(pair, dim=1) for pair in kv_cache], turns.to(weights["qkv"]), cfg)


# cuDNN's attention plans anew for each length, and here every call has a new one.
@sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
def decode(decoder: Decoder, x: Tensor, position: int) -> tuple[Tensor, Tensor]:
    n_heads, n_kv_heads, eps = (decoder.cfg[key] for key in ("n_heads", "n_kv_heads", "eps"))
    turn, x, heads = decoder.turns.select(0, position), x.bfloat16(), []
    for w, cache in zip(decoder.layers, decoder.cache, strict=True):
        qkv = linear(rms_norm(x, x.shape[1:], w["attention_norm"], eps), w["qkv"]).unflatten(
            1, (-1, len(turn))
        )
        q, k = (qkv[:, :-n_kv_heads] @ turn).split([n_heads, n_kv_heads], dim=1)
        row = cache.narrow(2, position, 1)[
            :, :, 0
        ]  # an index would make torch.compile start anew at each position
        row[:, :n_kv_heads], row[:, n_kv_heads:] = k, qkv[:, -n_kv_heads:]
        keys, values = cache[:, :, : position + 1].chunk(2, dim=1)
        # The heads that share keys go in as several queries of one head.
        heads.append(
            scaled_dot_product_attention(q.unflatten(1, (n_kv_heads, -1)), keys, values).flatten(1, 2)
        )
        x.addmm_(heads[-1].flatten(1), w["out"].T)
        gate, up = linear(rms_norm(x, x.shape[1:], w["mlp_norm"], eps), w["gate_up"]).chunk(2, dim=1)
        x.addmm_(silu(gate) * up, w["down"].T)
    return x.float(), torch.stack(heads).float()
