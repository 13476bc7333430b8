"""Llama-style layers as torch operators in bf16, for the baselines. Nothing here waits for the device."""

from typing import Any

import torch
from rope import rope_table
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

LAYER_WEIGHTS = ("attention_norm", "qkv", "q_norm", "k_norm", "out", "mlp_norm", "gate_up", "down")


class Layers:
    def __init__(
        self, weights: dict[str, Tensor], cache: list[tuple[Tensor, Tensor]], cfg: dict[str, Any]
    ) -> None:
        names = [name for name in LAYER_WEIGHTS if name in weights]
        self.layers = [{name: weights[name][layer] for name in names} for layer in range(cfg["n_layers"])]
        self.cache, self.eps = cache, cfg["eps"]
        _, n_kv_heads, rows, self.head_dim = cache[0][0].shape
        self.head_counts = [cfg["n_heads"], n_kv_heads, n_kv_heads]
        self.angles = rope_table(self.head_dim, cfg["rope_base"], rows).to(weights["qkv"])

    def norm(self, x: Tensor, gain: Tensor) -> Tensor:
        return rms_norm(x, x.shape[-1:], gain, self.eps)

    # cuDNN's attention plans anew for each length, and here every call has a new one.
    @sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
    def run(self, x: Tensor, positions: Any, rows: Any, visible: Tensor | int) -> tuple[Tensor, Tensor]:
        """(batch, n, d) tokens through every layer. Also returns the heads, (n_layers, batch, n, n_heads, head_dim).

        `positions` and `rows`, the tokens' rows in the cache, are slices or tensors. `visible` says which rows each
        token attends to: so many from the first, or an (n, rows) mask.
        """
        cos, sin = self.angles[positions].unbind(1)
        group = self.head_counts[0] // self.head_counts[1]
        length, mask = (visible, None) if isinstance(visible, int) else (None, visible.repeat(group, 1))
        heads = []
        for w, (keys, values) in zip(self.layers, self.cache, strict=True):
            qkv = linear(self.norm(x, w["attention_norm"]), w["qkv"]).unflatten(2, (-1, self.head_dim))
            q, k, v = qkv.transpose(1, 2).split(self.head_counts, dim=1)
            if "q_norm" in w:
                q, k = self.norm(q, w["q_norm"]), self.norm(k, w["k_norm"])
            keys[:, :, rows], values[:, :, rows] = turn(k, cos, sin), v
            # The heads that share keys go in as several queries of one head.
            groups = turn(q, cos, sin).reshape(*k.shape[:2], -1, self.head_dim)
            mixed = scaled_dot_product_attention(groups, keys[:, :, :length], values[:, :, :length], mask)
            heads.append(mixed.reshape(q.shape).transpose(1, 2))
            x = x + linear(heads[-1].flatten(2), w["out"])
            gate, up = linear(self.norm(x, w["mlp_norm"]), w["gate_up"]).chunk(2, dim=-1)
            x = x + linear(silu(gate) * up, w["down"])
        return x, torch.stack(heads)

    def run_one(self, x: Tensor, position: int) -> tuple[Tensor, Tensor]:
        """`run` for the next token of each sequence, (batch, d)."""
        row = slice(position, position + 1)
        hidden, heads = self.run(x[:, None], row, row, visible=position + 1)
        return hidden[:, 0], heads[:, :, 0]


def turn(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = heads.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)
