"""The baseline: torch's own GRU in bf16. Right, but a few kernels for each step."""

from typing import Any

import torch
from torch import Tensor

DEVICES = ("cuda", "cpu", "emulator")


def build_gru(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> list[Tensor]:
    return [weights[name] for name in ("input", "recurrent", "input_bias", "recurrent_bias")]


def run_gru(weights: list[Tensor], x: Tensor, first_state: Tensor, lengths: Tensor) -> Tensor:
    state, states = first_state, []
    for inputs in x:
        state = torch.gru_cell(inputs, state, *weights)
        states.append(state)
    # Packing the sequences would need their lengths on the host. So all run to the end, and are cut afterwards.
    steps = torch.arange(len(x), device=x.device)[:, None].minimum(lengths - 1)
    return torch.stack(states).take_along_dim(steps[:, :, None], dim=0)
