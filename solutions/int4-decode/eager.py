"""The baseline: the weights widened to bf16 in the build, then torch operators. Right, but hundreds of kernels."""

from typing import Any

import torch
from eager_layers import Layers
from torch import Tensor

DEVICES = ("cuda", "cpu", "emulator")


def widen(packed: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    codes = torch.stack([packed & 15, packed >> 4], dim=-1).view(*scales.shape, -1)
    return codes.bfloat16().sub_(zeros[..., None].bfloat16()).mul_(scales[..., None]).flatten(-2)


def build_decoder(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Layers:
    names = "qkv", "out", "gate_up", "down"
    wide = {name: widen(weights[name], weights[f"{name}_scales"], weights[f"{name}_zeros"]) for name in names}
    return Layers(weights | wide, kv_cache, cfg)


def decode(layers: Layers, x: Tensor, position: int) -> tuple[Tensor, Tensor]:
    hidden, heads = layers.run_one(x.bfloat16(), position)
    return hidden.float(), heads.float()
