"""The layers from which the tasks' references are assembled. Each takes any leading axes, and works in fp32."""

import torch
from torch import Tensor
from torch.nn.functional import linear, silu


def rms_norm(x: Tensor, gain: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().mean(dim=-1, keepdim=True) + eps) * gain


def gated_mlp(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    """SwiGLU. `gate_up` holds the rows of gate, then those of up."""
    gate, up = linear(x, gate_up).chunk(2, dim=-1)
    return linear(silu(gate) * up, down)


def rope(heads: Tensor, positions: int | Tensor, base: float) -> Tensor:
    """Turn each pair (i, i + head_dim / 2) by the angle `position * base ** (-2 i / head_dim)`.

    `heads` is (..., head_dim), and `positions` is one number or broadcasts against `heads[..., 0]`.
    """
    first, second = heads.chunk(2, dim=-1)
    half = first.shape[-1]
    speeds = base ** (-torch.arange(half, dtype=torch.float64) / half)
    angles = torch.as_tensor(positions)[..., None] * speeds
    cos, sin = angles.cos().float(), angles.sin().float()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def attention(q: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None = None) -> Tensor:
    """Grouped-query attention: head `h` uses the keys and values of head `h // (n_heads / n_kv_heads)`.

    q             (..., n_heads, queries, head_dim), and the result
    keys, values  (..., n_kv_heads, rows, head_dim), in any dtype
    visible       (queries, rows) bool: which rows each query attends to; all of them by default
    """
    n_heads, queries, head_dim = q.shape[-3:]
    groups = q.reshape(*q.shape[:-3], keys.shape[-3], -1, head_dim)
    scores = groups @ keys.float().mT * head_dim**-0.5
    if visible is not None:
        scores = scores.masked_fill(~visible.repeat(n_heads // keys.shape[-3], 1), -torch.inf)
    return (scores.softmax(dim=-1) @ values.float()).reshape(*q.shape[:-3], n_heads, queries, head_dim)


def layer_weights(weights: dict[str, Tensor], layer: int) -> dict[str, Tensor]:
    """One layer of weights whose first axis is the layer."""
    return {name: weight[layer] for name, weight in weights.items()}
