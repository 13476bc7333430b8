"""Inputs that a shortcut gets wrong, mixed in at random among ordinary ones."""

import torch
from torch import Generator, Tensor

# The share of rows of each kind. A grade of 44 calls, one row each, lacks a kind with a share of 0.2 once in 18,000.
KINDS = {"ordinary": 0.5, "near zero": 0.2, "massive channel": 0.2, "large": 0.1}
NEAR_ZERO = 1e-3  # its square is at most an `eps`
LARGE = 300.0  # its square overflows fp16
MASSIVE = 16.0  # times the norm of the rest of the row


def massive_channel(d: int) -> int:
    """Real models keep their massive activations in the same few channels. Ours has one."""
    return d // 3


def chance(generator: Generator, share: float, *shape: int) -> Tensor:
    """Booleans, of which about `share` are true."""
    return torch.rand(shape, generator=generator) < share


def hard_rows(generator: Generator, *shape: int) -> Tensor:
    """Rows for a norm to take in, in fp32. Half are standard normal, and the others of the hard `KINDS`.

    A row near zero needs the norm's `eps`. A large one is spoiled by a clamp. One with a massive channel is spoiled
    by a scale that the whole row shares, and turns on every neuron of `random_weights.gated_mlp_weights`.
    """
    rows = torch.randn(shape, generator=generator).view(-1, d := shape[-1])
    kinds = torch.multinomial(torch.tensor([*KINDS.values()]), len(rows), True, generator=generator)
    chosen = {kind: kinds == number for number, kind in enumerate(KINDS)}
    rows[chosen["near zero"]] *= NEAR_ZERO
    rows[chosen["large"]] *= LARGE
    rows[chosen["massive channel"], massive_channel(d)] = MASSIVE * d**0.5
    return rows.view(shape)
