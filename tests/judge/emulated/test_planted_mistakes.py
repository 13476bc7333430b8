"""Solutions that a GPU would get wrong, though their source reads as right, or is right for one config."""

import shutil

import pytest

from grader.core import paths
from grader.core.solution import from_source
from grader.judge.grade import grade_job
from grader.judge.job import make_job
from grader.options import Options
from tests.support.ptx import mended_in_triton_3_9

pytestmark = pytest.mark.triton
TASK = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2
def get_inputs():
    return [torch.randn(1024)]
def get_init_inputs():
    return []
"""
TUNED = """
import torch, triton, triton.language as tl
@triton.autotune([triton.Config(dict(WIDTH=width)) for width in {widths}], key=[], {options})
@triton.jit
def twice(x, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.{write}(out + at, tl.load(x + at, at < 1024) * 2, at < 1024)
class ModelNew(torch.nn.Module):
    def forward(self, x):
        twice[(4,)](x, out := torch.{made}_like(x))
        return out
"""


@pytest.fixture
def tuned(tmp_path):
    (task := tmp_path / "task.py").write_text(TASK)

    def graded(widths=(256, 512), options="", write="store", made="empty"):
        source = TUNED.format(widths=widths, options=options, write=write, made=made)
        return grade_job(make_job(from_source(source), Options(task=task, device="emulator")))

    return graded


def test_tuning_adds_to_an_output_once_for_each_config_unless_it_is_reset(tuned):
    assert tuned(write="atomic_add", made="zeros").status == "wrong"
    assert tuned(write="atomic_add", made="zeros", options="reset_to_zero=['out']").status == "pass"


@pytest.mark.parametrize("widths", [(128, 256), (256, 512, 128)])
def test_every_config_must_be_right_and_the_wrong_one_is_named(tuned, widths):
    record = tuned(widths)
    assert record.status == "wrong" and "WIDTH=128" in record.reason, record.reason


def test_configs_that_are_all_right_pass(tuned):
    assert tuned().status == "pass"


@pytest.mark.parametrize(
    "task, name, file, old, new",
    [
        ("decoder-step", "streaming", "warp_mailboxes.py", "(any_stale) != 0", "(any_stale) == 5"),
        pytest.param(
            "encoder-mlp-block", "panels", "sync.py", "tl.debug_barrier()", "pass", marks=mended_in_triton_3_9
        ),
    ],
)
def test_a_shipped_solution_without_its_waits_or_barriers_is_wrong(tmp_path, task, name, file, old, new):
    folder = shutil.copytree(paths.SOLUTIONS / task, tmp_path / "copy")
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    record = grade_job(make_job(folder / f"{name}.py", Options(task=task, device="emulator")))
    # Now and then, warps that have read a counter at different times go different ways before any race is met.
    assert record.status == "wrong" or "must reach the same barrier" in record.reason, record.reason
