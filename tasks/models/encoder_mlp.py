"""The encoder task's inputs, reference and check of each row, column and element."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from finer_checks import Check, element_errors, first_failure, row_errors
from hard_inputs import hard_rows
from random_weights import channel_scales, matrices, norm_gains, normal, widened
from torch import Generator, Tensor
from torch.nn.functional import gelu, layer_norm, linear

MODEL_SRC = Path(__file__).read_text(encoding="utf-8")

SHAPES = {
    "ragged": {"n_tokens": 1576, "d": 768, "d_ff": 3072},
    "wide": {"n_tokens": 512, "d": 2048, "d_ff": 5632},
}
AXES = [("token", "column")]
# One element's error may be this many times `tol`: the largest of millions lies far out in the tail.
ELEMENT_SLACK = 4

Cfg = dict[str, Any]


class Block(NamedTuple):
    weights: dict[str, Tensor]  # widened to fp32
    eps: float


def SMALL(settings: Cfg) -> Cfg:
    return {
        "n_tokens": 32 + settings["n_tokens"] // 16,
        "d": settings["d"] // 16,
        "d_ff": 16 * (settings["d_ff"] // 320),
    }


def check_cfg(cfg: Cfg) -> None:
    if cfg["n_tokens"] < 16:
        raise ValueError(f"n_tokens must be at least 16, not {cfg['n_tokens']}")
    for key in ("d", "d_ff"):
        if cfg[key] < 16 or cfg[key] % 16:
            raise ValueError(f"{key} must be a positive multiple of 16, not {cfg[key]}")
    if cfg["eps"] <= 0:
        raise ValueError(f"eps must be above 0, not {cfg['eps']}")


def cost(cfg: Cfg, batch: int) -> dict[str, float]:
    tokens, d, d_ff = cfg["n_tokens"], cfg["d"], cfg["d_ff"]
    weight_bytes, answer_bytes = (2 * d * d_ff + d_ff + 3 * d) * 2, tokens * d * 2
    return {
        "work": tokens,
        "bytes": weight_bytes + 3 * answer_bytes,
        "flops": 4 * tokens * d * d_ff,
        "unfused_kernels": 5,
        "weight_bytes": weight_bytes,
        "answer_bytes": answer_bytes,
    }


def make_weights(cfg: Cfg, generator: Generator) -> dict[str, Tensor]:
    d, d_ff = cfg["d"], cfg["d_ff"]
    channels = channel_scales(generator, d)
    neurons = channel_scales(generator, d_ff).clamp(min=1)  # half stay at 1, where GELU's curve counts
    return {
        "norm_gain": norm_gains(generator, channels),
        "norm_bias": normal(generator, d, std=0.2).mul_(channels),
        "up": matrices(generator, d_ff, d, reads=channels, writes=neurons),
        "up_bias": normal(generator, d_ff, std=0.2).mul_(neurons),
        "down": matrices(generator, d, d_ff, reads=neurons),
        "down_bias": normal(generator, d, std=0.2),
    }


def make_inputs(cfg: Cfg, batch: int, position: int, generator: Generator) -> tuple[Tensor, Tensor]:
    tokens, d = cfg["n_tokens"], cfg["d"]
    x = hard_rows(generator, tokens, d)
    # Each token has a mean and a spread of its own, so that LayerNorm can't be replaced by a constant.
    mean = torch.randn(tokens, 1, generator=generator) * 0.5
    spread = torch.empty(tokens, 1).uniform_(0.5, 2.0, generator=generator)
    residual = torch.randn(tokens, d, generator=generator) * spread + mean
    return x.bfloat16(), (residual * x.abs().mean(dim=1, keepdim=True)).bfloat16()


def build_encoder(weights: dict[str, Tensor], kv_cache: list, cfg: Cfg, max_seq_len: int) -> Block:
    return Block(widened(weights), cfg["eps"])


def encode(block: Block, x: Tensor, residual: Tensor) -> Tensor:
    w = block.weights
    normed = layer_norm(x.float() + residual.float(), x.shape[1:], w["norm_gain"], w["norm_bias"], block.eps)
    hidden = gelu(linear(normed, w["up"], w["up_bias"]))
    return linear(hidden, w["down"], w["down_bias"]).bfloat16()


def check_answer(
    block: Block, inputs: tuple[Tensor, Tensor], answer: Tensor, expected: Tensor, tol: float
) -> str | None:
    """Hold each token and column to `tol` by itself: over the whole answer, one of them hardly counts."""
    checks = (
        Check(row_errors(answer, expected), tol, "token {}", "tokens"),
        Check(row_errors(answer.T, expected.T), tol, "column {}", "columns"),
        Check(element_errors(answer, expected), ELEMENT_SLACK * tol, "token {}, column {}", "elements"),
    )
    # The check with the fewest failures says best where the fault is.
    return first_failure(*sorted(checks, key=lambda check: int((~(check.errors <= check.limit)).sum())))
