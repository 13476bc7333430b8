"""A record's score, and the bandwidth that it rests on."""

import json
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.console import Console

import grader
from grader import store
from grader.core.record import Launches
from grader.core.text import beside_limit
from grader.core.tool_results.all_shapes import over_all_shapes
from grader.core.verdict import Status
from grader.judge.checks import gates
from grader.judge.clock import bandwidth
from grader.judge.clock.peak_flops import peak_flops
from grader.report.grade.all_shapes import all_shapes_verdict
from grader.report.grade.verdict import verdict
from tests.support.grading import grade_small
from tests.support.pages import write_affine
from tests.support.records import make_record


@pytest.mark.parametrize(
    ("changes", "score"),
    [
        ({"status": "error"}, None),
        ({"replayed": True}, None),
        ({"status": "wrong", "replayed": True}, None),
        *(({"status": status}, 0) for status in ("unsupported", "timeout", "crash", "violation", "wrong")),
        ({"status": "gate"}, 0.1),
        ({"device": "emulator", "call_us": None}, 0.3),
        ({"once_bytes": 123e6}, 0.3 + 0.7 * (9 + 41) / 100),
        ({"once_bytes": 123e6, "peak_flops": 537e6 / 71e-6}, 0.3 + 0.7 * (9 + 71) / 100),
        ({"once_bytes": 123e6, "peak_flops": 1e15}, 0.3 + 0.7 * (9 + 41) / 100),
        ({"once_bytes": 1e9}, 1),
        ({"once_bytes": 123e6, "sealed_empty_call_us": 4.0}, 0.3 + 0.7 * (4 + 41) / 100),
        ({"library_kernel": "gemm"}, 0.1),
    ],
)
def test_the_score_of_each_verdict(changes, score):
    assert make_record(**changes).score == pytest.approx(score)


def test_a_record_opens_without_a_score_but_not_with_a_false_one(tmp_path):
    keys, path = json.loads(store.to_json(make_record())), tmp_path / "edited.json"
    path.write_text(json.dumps(keys | {"score": 0.99}))
    with pytest.raises(store.DamagedRecord, match=r"the score 0\.99 contradicts"):
        store.load(path)
    later = "score shape size batch prefill_len max_seq is_baseline task_shapes once_bytes peak_flops"
    path.write_text(json.dumps({key: value for key, value in keys.items() if key not in later.split()}))
    assert (store.load(path).score, store.load(path).shape) == (None, "default")


CONVOLUTION = """
import torch
from torch import nn
batch, channels, side = 4, 8, 16
class Model(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3)
    def forward(self, x):
        return self.conv(x)
def get_inputs(): return [torch.randn(batch, channels, side, side)]
def get_init_inputs(): return [channels]
"""
BESIDE_AN_EMPTY_KERNEL = """
import triton
@triton.jit
def nothing(x):
    pass
class ModelNew(Model):
    def forward(self, x):
        nothing[(1,)](x)
        return self.conv(x)
"""


@pytest.mark.triton
def test_torchs_operator_beside_an_empty_kernel_passes_with_a_gates_score(tmp_path):
    (task := tmp_path / "convolution.py").write_text(CONVOLUTION)
    source = CONVOLUTION + BESIDE_AN_EMPTY_KERNEL
    record = grader.grade(source=source, task=task, device="emulator", skip_fit=True, results=tmp_path)
    assert (record.status, record.score, record.library_kernel) == ("pass", 0.1, "aten.convolution")
    assert "aten.convolution, is one of torch's" in grader.feedback(record)
    assert store.load_all([tmp_path]).records == [record]


def test_a_daemon_is_the_longest_kernel_only_if_the_call_waits_for_it():
    calls = [[Launches("kernel", "torch's", 1, 50, 50, library=True)]]
    assert gates.library_kernel(calls, [True], gates.Times([200], 10)) is None
    assert gates.library_kernel(calls, [True], gates.Times([65], 10)) == "torch's"
    assert gates.library_kernel(calls, [False], gates.Times([200], 10)) == "torch's"


def test_small_grades_share_one_measure_of_the_bandwidth_until_it_is_old(tmp_path, monkeypatch):
    task, solution = write_affine(tmp_path)
    task.write_text(task.read_text().replace('"bytes": 4 *', '"bytes": 400 *'))
    first = grade_small(solution, task=task)
    assert (first.status, first.size, first.shape) == ("pass", "small", "default")
    assert first.once_bytes == 4 * (32 * 32 + 32 + 2 * 16 * 32) < first.terms.bytes
    limit_us = first.empty_call_us + first.once_bytes / first.read_bandwidth * 1e6
    assert first.score == pytest.approx(0.3 + 0.7 * min(1, limit_us / first.call_us))

    second = grade_small("eager", task=task, set=["rows=8"])
    assert (second.read_bandwidth, second.size) == (first.read_bandwidth, None)
    assert (first.is_baseline, second.is_baseline) == (False, True)
    later = time.time() + bandwidth.KEPT_SECONDS
    monkeypatch.setattr(bandwidth, "time", SimpleNamespace(time=lambda: later))
    assert grade_small(solution, task=task).read_bandwidth not in (None, first.read_bandwidth)


@pytest.mark.parametrize(
    ("name", "tera"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA L40S", 362),
        ("NVIDIA L40", None),
        ("NVIDIA RTX A1000", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", None),
    ],
)
def test_only_a_known_whole_card_has_a_peak(name, tera):
    assert peak_flops(name) == (tera and tera * 1e12)


@given(limit=st.floats(1e-9, 1), factor=st.floats(0.9, 1.1) | st.sampled_from([1 + 1e-15, 1 - 1e-15]))
def test_an_error_and_its_limit_read_in_their_true_order(limit, factor):
    error = limit * factor
    shown, shown_limit = map(float, beside_limit(error, limit).split(", limit "))
    assert error == limit or (shown != shown_limit and (shown > shown_limit) == (error > limit))


def printed(renderable):
    console = Console(width=200)
    with console.capture() as captured:
        console.print(renderable)
    return captured.get()


def test_the_verdict_shows_the_score_and_no_figure_rounded_to_its_limit():
    record = replace(make_record(once_bytes=123e6, shape="long"), rel_error=0.03996, dominant_share=0.95004)
    for text in (
        "shape long",
        "0.650; 1 is for a call of 50.0 µs",
        "0.03996 at worst, limit 0.04",
        "95.004%",
    ):
        assert text in printed(verdict(record))


def test_a_small_error_under_a_wrong_verdict_does_not_read_as_a_pass():
    passed, wrong = (
        replace(make_record(status=status), rel_error=0.01) for status in (Status.PASS, Status.WRONG)
    )
    assert "whole answer's error" in printed(verdict(wrong))
    assert "whole answer's error" not in printed(verdict(passed))


def test_the_verdict_for_all_shapes_shows_the_mean_score():
    result = over_all_shapes([make_record(), make_record(shape="long", status=Status.WRONG)])
    assert f"{result.score:.3f}, the mean over the shapes" in printed(all_shapes_verdict(result))


def test_a_gate_says_that_a_count_is_an_average_and_tells_a_share_from_its_limit():
    def kernel(us):
        return Launches(name="kernel", kind="kernel", count=1, total_us=us, longest_us=us)

    call = [kernel(94.99), kernel(5.01)]
    assert gates.check_kernel_count([call, call[:1]], 1).reason.startswith("1.5 kernels per call on average;")
    assert gates.check_dominant_share([call], 0.95).reason.endswith("94.99% of the kernel time; it needs 95%")
