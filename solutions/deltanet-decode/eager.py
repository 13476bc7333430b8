"""The baseline: torch operators in bf16, but for the states and their decay, which are fp32. The host never waits."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu, softplus

DEVICES = ("cuda", "cpu", "emulator")


class DeltaNet(NamedTuple):
    layers: list[dict[str, Tensor]]
    cache: list[tuple[Tensor, Tensor]]
    cfg: dict[str, Any]


def build_deltanet(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> DeltaNet:
    weights = weights | {"rate": weights["log_rate"].float().exp()}
    layers = [{name: weight[layer] for name, weight in weights.items()} for layer in range(cfg["n_layers"])]
    return DeltaNet(layers, kv_cache, cfg)


def decode(net: DeltaNet, x: Tensor) -> tuple[Tensor, Tensor]:
    n_heads, n_key_heads, head_dim, eps = (
        net.cfg[key] for key in ("n_heads", "n_key_heads", "head_dim", "eps")
    )
    x, heads = x.bfloat16(), []
    for w, (window, state) in zip(net.layers, net.cache, strict=True):
        normed = rms_norm(x, x.shape[1:], w["norm"], eps)
        qkv, z = linear(normed, w["qkvz"]).split([window.shape[2], n_heads * head_dim], dim=1)
        a, b = linear(normed, w["ab"]).chunk(2, dim=1)
        recent = torch.cat([window, qkv[:, None]], dim=1)
        window.copy_(recent[:, 1:])
        mixed = silu((recent * w["taps"]).sum(dim=1)).unflatten(1, (-1, 1, head_dim))
        qk, v = mixed.split([2 * n_key_heads, n_heads], dim=1)
        qk = qk * torch.rsqrt(qk.square().sum(dim=-1, keepdim=True) + eps)
        q, k = qk.float().repeat_interleave(n_heads // n_key_heads, dim=1).chunk(2, dim=1)

        state *= torch.exp(-w["rate"] * softplus(a + w["step_bias"]))[..., None, None]
        state.addcmul_(k.mT, b.sigmoid()[..., None, None] * (v - k @ state))
        heads.append((q @ state * head_dim**-0.5).squeeze(2).bfloat16())
        x = x + linear(rms_norm(heads[-1], (head_dim,), w["head_norm"], eps).flatten(1) * silu(z), w["out"])
    return x.float(), torch.stack(heads).float()
