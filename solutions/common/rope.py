"""The angles of the rotary position embedding, worked out once for every position."""

import torch
from torch import Tensor


def rope_table(head_dim: int, base: float, max_seq_len: int) -> Tensor:
    """(max_seq_len, 2, head_dim / 2) float32, on the CPU: the cosines, then the sines."""
    half = head_dim // 2
    speeds = base ** (-torch.arange(half, dtype=torch.float64) / half)
    angles = torch.arange(max_seq_len)[:, None] * speeds
    return torch.stack([angles.cos(), angles.sin()], dim=1).float()
