"""The baseline: torch operators in bf16. The experts are gathered on the device, so the host never waits."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu

DEVICES = ("cuda", "cpu", "emulator")


class Mixture(NamedTuple):
    layers: list[dict[str, Tensor]]
    top_k: int
    eps: float


def build_mixture(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Mixture:
    layers = [{name: weight[layer] for name, weight in weights.items()} for layer in range(cfg["n_layers"])]
    return Mixture(layers, cfg["top_k"], cfg["eps"])


def decode(mixture: Mixture, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x, updates, experts = x.bfloat16(), [], []
    for w in mixture.layers:
        normed = rms_norm(x, x.shape[1:], w["norm"], mixture.eps)
        logits, chosen = linear(normed, w["router"]).topk(mixture.top_k)
        gates = logits.softmax(dim=1)
        gate, up = (w["gate_up"][chosen] @ normed[:, None, :, None]).chunk(2, dim=2)
        outputs = (w["down"][chosen] @ (silu(gate) * up)).squeeze(3)
        updates.append((gates[:, None] @ outputs).squeeze(1))
        experts.append(chosen)
        x = x + updates[-1]
    return x.float(), torch.stack(updates).float(), torch.stack(experts).int()
