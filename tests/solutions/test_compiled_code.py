"""Every shipped Triton solution compiles once, fits on every supported card, and spills nothing on an H100."""

import math
from unittest.mock import MagicMock

import pytest

from benchmarks.in_process import imported_alone
from grader.core.solution import read_solution, shipped_paths
from grader.judge.problem import Problem
from grader.task import DEFAULT_TASK, load_task, shipped_tasks
from tests.support.sm90 import compile_shipped

# CI tries these on other cards and Triton releases too. `python -m benchmarks.suite_check` tries the whole suite.
SAMPLED_TASKS = (DEFAULT_TASK, "tile-sum-squares", "encoder-mlp-block", "decoder-step")
TRITON_SOLUTIONS = [
    (task, name)
    for task in shipped_tasks()
    for name, path in shipped_paths(task).items()
    if read_solution(path).imports("triton")
]
SAMPLED = [(task, name) for task, name in TRITON_SOLUTIONS if task in SAMPLED_TASKS]
each_solution = pytest.mark.parametrize(
    ("task", "name"),
    [pytest.param(*each, marks=[pytest.mark.triton] * (each in SAMPLED)) for each in TRITON_SOLUTIONS],
)
OTHER_CARDS = {"a100": "sm_80", "l4": "sm_89", "b200": "sm_100"}
ON_OTHER_CARDS = ("gluon_rows", "triton_dataflow", "panels", "streaming")


def resident_kernel(task, name, gpu, architecture):
    """The compile itself refuses too much shared memory, and any instruction that the card lacks."""
    (kernel,) = compile_shipped(task, name, gpu)
    assert f".target {architecture}" in kernel.ptx
    assert math.prod(kernel.grid) <= kernel.resident_blocks
    return kernel


@pytest.mark.triton
@pytest.mark.parametrize(("task", "name"), SAMPLED)
def test_a_sampled_solution_fits_an_h100_without_spills(task, name):
    assert resident_kernel(task, name, "h100", "sm_90").spills == 0


@pytest.mark.parametrize(("task", "name"), [each for each in TRITON_SOLUTIONS if each not in SAMPLED])
def test_any_other_solution_fits_an_h100_without_spills(task, name):
    assert resident_kernel(task, name, "h100", "sm_90").spills == 0


@pytest.mark.triton
@pytest.mark.every_gpu
@pytest.mark.parametrize(("task", "name"), [each for each in SAMPLED if each[1] in ON_OTHER_CARDS])
@pytest.mark.parametrize(("gpu", "architecture"), OTHER_CARDS.items())
def test_it_fits_the_other_cards(task, name, gpu, architecture):
    resident_kernel(task, name, gpu, architecture)


def variants_compiled(task, name, calls, monkeypatch):
    """The options of each kernel that Triton would compile for a build and that many calls. Nothing is compiled."""
    import triton

    from grader.sm90 import capture_launches

    def record(source, target, options):
        variants.append(options)
        return MagicMock(spec=triton.compiler.CompiledKernel, function=0, packed_metadata=0)

    # With an odd number of layers, the decoder's tag changes from call to call.
    problem = Problem(
        load_task(task, "small", {"n_layers": 1} if task == "decoder-step" else {}), b"variants"
    )
    spec, weights, kv_cache, variants = problem.spec, problem.weights, problem.kv_cache, []
    all_inputs = [problem.inputs(turn) for turn in problem.turns(calls)]
    monkeypatch.setattr(triton.compiler, "compile", record)
    with capture_launches(), imported_alone(shipped_paths(task)[name]) as solution:
        handle = getattr(solution, spec.entry_build)(weights, kv_cache, spec.cfg, spec.max_seq)
        for inputs in all_inputs:
            getattr(solution, spec.entry_step)(handle, *inputs)
    return variants


@each_solution
def test_one_kernel_is_compiled_and_fuses_multiplies_and_adds(task, name, monkeypatch):
    """Triton compiles again for an integer that is 1 or a multiple of 16, unless told not to."""
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")  # as from Triton 3.10 on
    (options,) = variants_compiled(task, name, 17, monkeypatch)
    assert options["enable_fp_fusion"]
