"""The shipped solutions of the tile, encoder and decoder tasks."""

from dataclasses import replace

import pytest

from benchmarks.in_process import imported_alone
from grader.core.solution import find_solution, shipped_paths
from grader.emulator import emulate
from grader.judge.problem import Problem
from grader.task import load_task
from grader.wire import tensors
from tests.support.grading import grade_small
from tests.support.sm90 import compile_shipped

TILES, ENCODER, DECODER = "tile-sum-squares", "encoder-mlp-block", "decoder-step"
SINGLE_LAUNCH = {TILES: "split_reduce", ENCODER: "panels", DECODER: "streaming"}


@pytest.mark.parametrize("task", SINGLE_LAUNCH)
def test_the_baseline_is_right_and_timed_but_fails_the_gate(task):
    record = grade_small("eager", task=task)
    assert (record.status, record.kernels_per_call > 1, record.call_us > 0) == ("gate", True, True)


@pytest.mark.triton
@pytest.mark.parametrize("task", SINGLE_LAUNCH)
def test_the_triton_solution_passes_in_one_launch(task):
    record = grade_small(SINGLE_LAUNCH[task], task=task, device="emulator")
    assert (record.status, record.kernels_per_call) == ("pass", 1), record.reason


@pytest.mark.triton
def test_a_launch_for_each_tile_is_right_but_fails_the_gate():
    record = grade_small("per_tile", task=TILES, device="emulator", set={"n_tiles": 3})
    assert (record.status, record.kernels_per_call) == ("gate", 3), record.reason


@pytest.mark.triton
@pytest.mark.parametrize(
    ("task", "right", "planted", "reason"),
    [
        (TILES, "block, N_BLOCKS, N_TILES,", "block, N_BLOCKS, N_TILES - 1,", "tile 19 is missing"),
        (
            ENCODER,
            "padded(weights[name], shape)",
            "padded(weights[name] * (name != 'up_bias'), shape)",
            "call 1, ",
        ),
        (DECODER, "joined[p], is_new)", "joined[p], is_new & (p < len(rows) // 2))", ", head "),
    ],
    ids=["a dropped tile", "a missing bias", "a stale cache row"],
)
def test_a_planted_bug_is_wrong(task, right, planted, reason):
    solution = find_solution(SINGLE_LAUNCH[task], task)
    assert b"".join(solution.files.values()).count(right.encode()) == 1
    files = {
        name: source.replace(right.encode(), planted.encode()) for name, source in solution.files.items()
    }
    record = grade_small(replace(solution, files=files), task=task, device="emulator", seed="ab" * 16)
    assert record.status == "wrong"
    assert reason in record.reason


@pytest.mark.triton
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (TILES, {"n_workers": 1}),
        (TILES, {"n_workers": 30, "n_tiles": 7, "side": 37}),
        (ENCODER, {"n_tokens": 17, "d": 80, "d_ff": 784}),
        (ENCODER, {"n_tokens": 700, "d": 16, "d_ff": 16}),
        (DECODER, {"n_layers": 3, "d_ff": 300, "n_heads": 8, "n_kv_heads": 1}),
        (DECODER, {"n_layers": 1, "d_ff": 5, "n_heads": 1, "n_kv_heads": 1}),
        (DECODER, {"d": 16, "d_ff": 32, "n_heads": 1, "n_kv_heads": 1}),
    ],
)
def test_the_triton_solution_handles_awkward_shapes(task, settings):
    assert_three_calls_are_right(task, settings)


@pytest.mark.triton
@pytest.mark.parametrize(
    ("task", "settings", "like", "sms"),
    [
        (ENCODER, {"n_tokens": 17, "d": 80, "d_ff": 784}, "l4", 3),
        (ENCODER, {"n_tokens": 130, "d": 16, "d_ff": 16}, "rtx4090", 4),
        (ENCODER, {"n_tokens": 100}, "b200", 9),
        (DECODER, {"n_layers": 1}, "l4", 3),
    ],
    ids=["shallow tiles", "one shallow tile", "more blocks than tiles", "an SM left over"],
)
def test_the_triton_solution_is_right_as_other_cards_configure_it(task, settings, like, sms):
    assert_three_calls_are_right(task, settings, like=like, sms=sms)


def assert_three_calls_are_right(task, settings, **gpu):
    problem = Problem(load_task(task, "small", settings), b"shapes")
    spec, turns = problem.spec, problem.turns(3)
    calls = [problem.inputs(turn) for turn in turns]
    given = problem.weights, problem.kv_cache, calls
    with emulate(seed=1, **gpu), imported_alone(shipped_paths(task)[SINGLE_LAUNCH[task]]) as solution:
        weights, cache, on_device = tensors.map_tensors(lambda t: t.clone().cuda(), given)
        handle = getattr(solution, spec.entry_build)(weights, cache, spec.cfg, spec.max_seq)
        step = getattr(solution, spec.entry_step)
        answers = [
            tensors.map_tensors(lambda t: t.cpu().clone(), step(handle, *inputs)) for inputs in on_device
        ]
    check = problem.task.model.check_answer
    for inputs, answer, expected in zip(calls, answers, problem.expected(turns), strict=True):
        assert check(problem.reference, inputs, answer, expected, spec.tol) is None


@pytest.mark.triton
@pytest.mark.parametrize(("task", "needed"), [(TILES, "ATOMG"), (ENCODER, "HGMMA"), (DECODER, "UBLKCP")])
def test_the_full_size_compiles_to_wide_loads(task, needed):
    (kernel,) = compile_shipped(task, SINGLE_LAUNCH[task])
    assert max(kernel.load_widths, key=kernel.load_widths.get) == 16
    assert needed in kernel.sass
