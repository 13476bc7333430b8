"""A Llama-style decoder in bf16, one token a call."""

from pathlib import Path

from one_token import AXES, Decoder, check_answer, decode, make_inputs, make_kv_cache, step_cost
from random_weights import widened
from torch import Generator
from transformer import Cache, Cfg, Weights, check_stack, matrix_parameters, small_stack, stack_weights

__all__ = ["AXES", "check_answer", "decode", "make_inputs", "make_kv_cache"]

MODEL_SRC = Path(__file__).read_text(encoding="utf-8")

SHAPES = {
    "narrow": {"d": 1024, "d_ff": 4096, "n_layers": 16, "n_kv_heads": 4},
    "long-context": {
        "d": 1024,
        "d_ff": 2816,
        "n_heads": 8,
        "n_kv_heads": 2,
        "prefill_len": 4000,
        "max_seq": 4096,
    },
    "short-context": {"d_ff": 4096, "prefill_len": 200, "max_seq": 256},
}


def SMALL(settings: Cfg) -> Cfg:
    return small_stack(settings)


def check_cfg(cfg: Cfg) -> None:
    check_stack(cfg)


def cost(cfg: Cfg, batch: int) -> dict[str, float]:
    return step_cost(cfg, batch, matrix_bytes=2 * matrix_parameters(cfg))


def make_weights(cfg: Cfg, generator: Generator) -> Weights:
    return stack_weights(cfg, generator)


def build_decoder(weights: Weights, kv_cache: Cache, cfg: Cfg, max_seq_len: int) -> Decoder:
    return Decoder(widened(weights), kv_cache, cfg)
