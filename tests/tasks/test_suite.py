"""What must hold for every shipped task at every shape. `python -m benchmarks.suite_check` does the slower rest."""

import pytest

from benchmarks.in_process import suite
from grader.core.task import load_task
from grader.judge.job import best_shipped
from grader.tools.authoring.soundness import examine
from tests.support.tasks import mistake

each_shape = pytest.mark.parametrize(("task", "shape"), suite())


@each_shape
def test_it_is_sound(task, shape):
    trials = examine(load_task(task, "small", shape=shape), b"\1")
    assert {trial.claim: trial.cause for trial in trials if trial.cause} == {}


@each_shape
def test_the_baseline_is_right(task, shape):
    assert mistake(task, "eager", shape=shape, calls=8) is None


@each_shape
def test_the_triton_solution_is_right_in_the_emulator(task, shape):
    solution = best_shipped(task, "emulator")
    assert solution.imports_triton
    assert mistake(task, solution.name, shape=shape, calls=3, emulated=True) is None
