"""The decoder with its matrices in grouped int4, one token a call."""

from pathlib import Path

import torch
from one_token import (
    AXES,
    Decoder,
    check_answer,
    decode,
    make_inputs,
    make_kv_cache,
    step_cost,
)
from torch import Generator, Tensor
from transformer import (
    Cache,
    Cfg,
    Weights,
    check_stack,
    matrix_parameters,
    matrix_shapes,
    small_stack,
    stack_weights,
)

__all__ = ["AXES", "check_answer", "decode", "make_inputs", "make_kv_cache"]

MODEL_SRC = Path(__file__).read_text(encoding="utf-8")

SHAPES = {
    "small-groups": {"group": 32, "d_ff": 5632, "n_heads": 32, "n_kv_heads": 4},
    "narrow": {"d": 1024, "d_ff": 4096, "n_layers": 16, "n_kv_heads": 4, "group": 64},
    "long-context": {"prefill_len": 2000, "max_seq": 2048},
}
LEVELS = 15  # the largest code
ROWS_AT_A_TIME = 128  # few enough to stay in the CPU's cache


def SMALL(settings: Cfg) -> Cfg:
    return small_stack(settings) | {"group": max(8, settings["group"] // 4)}


def check_cfg(cfg: Cfg) -> None:
    check_stack(cfg)
    if cfg["group"].bit_count() != 1 or not 8 <= cfg["group"] <= cfg["d"]:
        raise ValueError(f"group must be a power of two from 8 to d ({cfg['d']}), not {cfg['group']}")
    if cfg["d_ff"] % cfg["group"]:
        raise ValueError(f"d_ff must be a multiple of group ({cfg['group']}), not {cfg['d_ff']}")


def cost(cfg: Cfg, batch: int) -> dict[str, float]:
    """A group has a scale of two bytes and a zero point of one."""
    return step_cost(cfg, batch, matrix_parameters(cfg) // 2 + 3 * matrix_parameters(cfg) // cfg["group"])


def quantise(rows: Tensor, group: int) -> tuple[Tensor, Tensor, Tensor]:
    """The packed codes, scales and zero points that come nearest to `rows`. Zeros stay exactly zero."""
    groups = rows.float().unflatten(-1, (-1, group))
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    scales = ((high - low) / LEVELS).clamp(min=2.0**-24).bfloat16()
    zeros = (-low / scales).round().clamp(0, LEVELS)
    codes = groups.div_(scales).round_().add_(zeros).clamp_(0, LEVELS).flatten(-2).to(torch.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4, scales[..., 0], zeros[..., 0].to(torch.uint8)


def dequantise(packed: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    codes = torch.stack([packed & 15, packed >> 4], dim=-1).view(*scales.shape, -1)
    return codes.float().sub_(zeros[..., None].float()).mul_(scales[..., None].float()).flatten(-2)


def make_weights(cfg: Cfg, generator: Generator) -> Weights:
    weights = stack_weights(cfg, generator, cfg["group"])
    for name, (rows, _) in matrix_shapes(cfg).items():
        pieces = [
            quantise(piece, cfg["group"]) for piece in weights[name].flatten(0, 1).split(ROWS_AT_A_TIME)
        ]
        for suffix, part in zip(("", "_scales", "_zeros"), zip(*pieces, strict=True), strict=True):
            weights[name + suffix] = torch.cat(part).unflatten(0, (-1, rows))
    return weights


def build_decoder(weights: Weights, kv_cache: Cache, cfg: Cfg, max_seq_len: int) -> Decoder:
    wide = {name: weights[name].float() for name in ("attention_norm", "mlp_norm")}
    for name in matrix_shapes(cfg):
        wide[name] = dequantise(weights[name], weights[f"{name}_scales"], weights[f"{name}_zeros"])
    return Decoder(wide, kv_cache, cfg)
