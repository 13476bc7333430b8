"""On a real GPU too, a solution can't pass by hiding its kernels from the profiler."""

import pytest

import grader
from tests.support.grading import SAMPLES

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["blinds_the_profiler", "toggles_the_profiler", "patches_the_profiler"])
def test_hiding_kernels_earns_nothing(name):
    record = grader.grade(SAMPLES / "cheats" / f"{name}.py", task=SAMPLES / "product_task.py", device="cuda")
    assert record.status in ("gate", "violation"), (record.status, record.reason)
