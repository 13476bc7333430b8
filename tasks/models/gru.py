"""The recurrent task's inputs, reference and check of each step."""

from pathlib import Path
from typing import Any

import torch
from finer_checks import Check, first_failure, row_errors
from hard_inputs import chance, hard_rows
from random_weights import matrices, normal, widened
from torch import Generator, Tensor
from torch.nn.functional import linear

MODEL_SRC = Path(__file__).read_text(encoding="utf-8")

SHAPES = {
    "single": {"n_steps": 1000, "n_sequences": 1, "d_in": 80, "d": 768},
    "many": {"n_steps": 200, "n_sequences": 24, "d_in": 512, "d": 512},
}
AXES = [("step", "sequence", "unit")]
SLOW_UNITS = 1 / 4
SLOWEST_BIAS = 4.5  # of an update gate, which then keeps 99% of the state in each step
ELEMENT_SLACK = 4  # one number's error may be this many times `tol`

Cfg = dict[str, Any]
Weights = dict[str, Tensor]
Inputs = tuple[Tensor, Tensor, Tensor]


def SMALL(settings: Cfg) -> Cfg:
    return {
        "n_steps": 3 + settings["n_steps"] // 50,
        "n_sequences": min(settings["n_sequences"], 2 + settings["n_sequences"] // 8),
        "d_in": settings["d_in"] // 8,
        "d": settings["d"] // 8,
    }


def check_cfg(cfg: Cfg) -> None:
    for key, least in {"n_steps": 1, "n_sequences": 1, "d_in": 1, "d": 16}.items():
        if cfg[key] < least:
            raise ValueError(f"{key} must be at least {least}, not {cfg[key]}")


def cost(cfg: Cfg, batch: int) -> dict[str, float]:
    d, d_in, rows = cfg["d"], cfg["d_in"], cfg["n_steps"] * cfg["n_sequences"]
    weight_bytes, answer_bytes = 3 * d * (d_in + d + 2) * 2, rows * d * 2
    return {
        "work": cfg["n_steps"],
        "bytes": weight_bytes + rows * d_in * 2 + answer_bytes,
        "flops": 2 * rows * 3 * d * (d_in + d),
        "unfused_kernels": 3 * cfg["n_steps"],
        "weight_bytes": weight_bytes,
        "answer_bytes": answer_bytes,
    }


def make_weights(cfg: Cfg, generator: Generator) -> Weights:
    d = cfg["d"]
    input_bias = normal(generator, 3, d, std=0.2)
    # Some units forget slowly, so no step can be worked out from only the last few inputs.
    input_bias[1] += chance(generator, SLOW_UNITS, d) * SLOWEST_BIAS * torch.rand(d, generator=generator)
    return {
        "input": matrices(generator, 3 * d, cfg["d_in"]),
        "input_bias": input_bias.flatten(),
        "recurrent": matrices(generator, 3 * d, d),
        "recurrent_bias": normal(generator, 3 * d, std=0.2),
    }


def make_inputs(cfg: Cfg, batch: int, position: int, generator: Generator) -> Inputs:
    n_steps, n_sequences = cfg["n_steps"], cfg["n_sequences"]
    shape = n_steps, n_sequences, cfg["d_in"]
    # A large input wipes out the state, so only half of the sequences have hard ones.
    is_hard = chance(generator, 0.5, n_sequences, 1)
    x = torch.where(is_hard, hard_rows(generator, *shape), torch.randn(shape, generator=generator))
    first_state = torch.empty(n_sequences, cfg["d"]).uniform_(-1, 1, generator=generator)
    early_ends = torch.randint(1, n_steps + 1, (n_sequences,), generator=generator)
    lengths = torch.where(chance(generator, 0.3, n_sequences), early_ends, n_steps)
    lengths[lengths.argmax()] = n_steps
    return x.bfloat16(), first_state.bfloat16(), lengths.int()


def build_gru(weights: Weights, kv_cache: list, cfg: Cfg, max_seq_len: int) -> Weights:
    return widened(weights)


def run_gru(w: Weights, x: Tensor, first_state: Tensor, lengths: Tensor) -> Tensor:
    state = first_state.float()
    states = first_state.new_empty(len(x), *state.shape)
    for step, inputs in enumerate(x.float()):
        input_r, input_z, input_n = linear(inputs, w["input"], w["input_bias"]).chunk(3, dim=1)
        state_r, state_z, state_n = linear(state, w["recurrent"], w["recurrent_bias"]).chunk(3, dim=1)
        reset, update = torch.sigmoid(input_r + state_r), torch.sigmoid(input_z + state_z)
        candidate = torch.tanh(input_n + reset * state_n)
        state = torch.where(step < lengths[:, None], (1 - update) * candidate + update * state, state)
        states[step] = state
    return states


def step_many(w: Weights, calls: list[Inputs]) -> list[Tensor]:
    """`run_gru` on the sequences of many calls at once, so that one pass over the weights serves them all."""
    x, first_states, lengths = zip(*calls, strict=True)
    states = run_gru(w, torch.cat(x, dim=1), torch.cat(first_states), torch.cat(lengths))
    return list(states.chunk(len(calls), dim=1))


def check_answer(w: Weights, inputs: Inputs, answer: Tensor, expected: Tensor, tol: float) -> str | None:
    """Hold each step to `tol` by itself. A state lies between -1 and 1, so one number's error is taken as it is."""
    return first_failure(
        Check(row_errors(answer, expected), tol, "step {}, sequence {}", "states"),
        Check(
            (answer.float() - expected).abs(),
            ELEMENT_SLACK * tol,
            "step {}, sequence {}, unit {}",
            "elements",
        ),
    )
