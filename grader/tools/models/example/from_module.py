"""For each row of x, the sum of the positive numbers in gain * x + shift."""

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain, self.shift = nn.Parameter(torch.randn(width)), nn.Parameter(torch.randn(width))

    def forward(self, x: Tensor) -> Tensor:
        return (self.gain * x + self.shift).relu().sum(dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(4, 100)]


def get_init_inputs() -> list[int]:
    return [100]
