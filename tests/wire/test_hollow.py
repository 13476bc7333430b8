"""Hollow tensors have the shapes of real ones, cost no memory, and say when their values were needed."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.task.shapes_only import NeedsValues
from grader.task.torch_modes import has_values
from grader.wire.hollow import Hollow, forget_values

STEPS = [
    lambda x: x.t(),
    lambda x: x.contiguous(),
    lambda x: x.clone(),
    lambda x: x.to(torch.bfloat16),
    lambda x: x * 0.5,
    lambda x: x + torch.ones(x.shape[1], dtype=torch.float64),
    lambda x: (x > 0).int(),
    lambda x: x[::2],
    lambda x: x.reshape(x.shape[1], -1),
    lambda x: x.mul_(2),
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(STEPS), max_size=5), st.booleans())
def test_skipped_operators_give_the_shapes_strides_and_dtypes_of_real_ones(steps, inference):
    def run(x):
        for step in steps:
            x = step(x)
        return x

    with torch.inference_mode(inference):
        real = run(torch.ones(12, 20))
        with Hollow().active() as hollow:
            forget_values(start := torch.ones(12, 20))
            made = run(start)
    assert (made.shape, made.dtype, made.is_contiguous()) == (real.shape, real.dtype, real.is_contiguous())
    assert not has_values(made) and not hollow.guesses


def test_gigabytes_drawn_by_a_pool_of_threads_take_no_memory():
    before = psutil.Process().memory_info().rss
    with Hollow().active(), ThreadPoolExecutor(2) as pool:
        bank = torch.empty(8, 2**14, 2**14, dtype=torch.bfloat16)
        drawn = list(pool.map(lambda matrix: matrix.copy_(torch.randn(matrix.shape)), bank))
        packed = bank.mT.contiguous()
    assert not any(map(has_values, [packed, *drawn]))
    assert psutil.Process().memory_info().rss - before < 2**28


@pytest.mark.parametrize("read", [torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.nonzero, sum, any])
def test_only_reading_an_unknown_value_is_a_guess(read):
    with Hollow().active() as hollow:
        read(table := torch.arange(4) * 2)
        assert table.tolist() == [0, 2, 4, 6] and not hollow.guesses
        float(torch.as_tensor(read(torch.randn(2**23)[:4])).sum())
    assert hollow.guesses


def test_waiting_for_an_unknown_value_ends():
    with Hollow().active(), pytest.raises(NeedsValues):
        forget_values(flag := torch.zeros(1))
        while not flag.tolist()[0]:
            pass
