"""CUDA's random generators. As on a GPU the state is a seed and an offset, but the numbers drawn are other ones."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from grader.emulator.fake_gpu.places import CUDA, Place, place_named

_RealGenerator = torch.Generator
_OFFSET_STEP = 4  # CUDA's offsets are multiples of this


class CudaGenerator(torch.Generator):
    device = CUDA

    def __init__(self) -> None:
        self._seed, self._offset = self.default_seed, 0

    default_seed = torch.Generator().initial_seed()

    def manual_seed(self, seed: int) -> Self:
        self._seed, self._offset = int(seed) % 2**64, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Self:
        self._offset = offset
        return self

    def get_state(self) -> Tensor:
        return torch.from_numpy(np.array([self._seed, self._offset], np.uint64).view(np.uint8))

    def set_state(self, state: Tensor) -> Self:
        self._seed, self._offset = state.numpy().view(np.uint64).tolist()
        return self

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Inside, the CPU's default generator gives this one's next numbers."""
        state = torch.default_generator.get_state()
        seed = np.random.SeedSequence([self._seed, self._offset]).generate_state(1)
        torch.default_generator.manual_seed(int(seed[0]))
        self._offset += _OFFSET_STEP
        try:
            yield
        finally:
            torch.default_generator.set_state(state)


class _AnyGenerator(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _RealGenerator)


class Generator(metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return CudaGenerator() if place_named(device) is Place.DEVICE else _RealGenerator(device)
