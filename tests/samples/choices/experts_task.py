"""A layer of experts that returns its routing, and follows a solution's within a near-tie."""

from pathlib import Path

import torch
from near_ties import adopt_top_k
from torch.nn.functional import silu

from spec import MegaSpec

D, D_FF, EXPERTS, CHOSEN = 64, 128, 8, 2
MARGIN = 0.03  # bf16 rounds a score of 2 to 4 by up to 0.008


def make_weights(cfg, generator):
    shapes = {"router": (D,), "gate": (D_FF, D), "up": (D_FF, D), "down": (D, D_FF)}
    return {
        name: (torch.randn(EXPERTS, *shape, generator=generator) * shape[-1] ** -0.5).bfloat16()
        for name, shape in shapes.items()
    }


def make_inputs(cfg, batch, position, generator):
    return (torch.randn(batch, D, generator=generator).bfloat16(),)


def build(weights, kv_cache, cfg, max_seq_len):
    return {name: weight.float() for name, weight in weights.items()}


def scores(weights, x):
    return x.to(weights["router"].dtype) @ weights["router"].T


def mix(weights, x, ids):
    """In the dtype of the weights, so that it also serves as an honest bf16 solution."""
    column = x.to(weights["gate"].dtype)[:, None, :, None]
    outputs = weights["down"][ids] @ (silu(weights["gate"][ids] @ column) * (weights["up"][ids] @ column))
    shares = scores(weights, x).gather(1, ids).softmax(dim=1)
    return (outputs[..., 0] * shares[..., None]).sum(dim=1).bfloat16(), ids


def step(weights, x):
    return mix(weights, x, scores(weights, x).topk(CHOSEN).indices)


def follow(weights, answer, x):
    return mix(weights, x, adopt_top_k(scores(weights, x), answer[1], MARGIN))


SPEC = MegaSpec(
    name="experts",
    title="A layer of experts",
    cfg={},
    model_src=Path(__file__).read_text(encoding="utf-8"),
    entry_build="build",
    entry_step="step",
    batch=4,
    tol=2e-2,
    bytes_per_step=0,
    reward_metric="tokens/s",
    reward_work=4,
)
