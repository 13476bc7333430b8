"""The emulator holds a solution's host code to the rules of the cuda back end."""

import shutil

import pytest

import grader
from tests.support.grading import SAMPLES

pytestmark = pytest.mark.triton


def grade_scale(solution):
    return grader.grade(solution, task=SAMPLES / "gpu" / "scale_task.py", device="emulator", seed="1")


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("reset_then_main", "pass", ""),
        ("reads_error_flag", "pass", ""),
        ("side_stream_joined", "pass", ""),
        ("side_stream_left_current", "pass", ""),
        ("two_equal_kernels", "gate", "the longest kernel has 50"),
        ("graph_of_many", "gate", "10 kernels per call"),
        ("reads_input_on_host", "gate", "copies 4096 bytes to the host"),
        ("side_stream_left_running", "wrong", "the grader's copy of the inputs"),
        ("daemon", "unsupported", "serve may be a daemon"),
    ],
)
def test_the_samples_for_a_gpu_get_its_verdicts(name, status, reason):
    record = grade_scale(SAMPLES / "gpu" / f"{name}.py")
    assert record.status == status and reason in record.reason, record.reason


@pytest.mark.parametrize(
    ("step", "status", "reason"),
    [
        ("out.zero_(); x.half(); return scale(handle, x, 0)", "gate", "3 kernels per call"),
        ("return scale((w, torch.empty(1024)), x, 0)", "crash", "cannot be accessed from Triton"),
        ("return scale(handle, x, 0).cpu()", "wrong", "on cpu, not on cuda:0"),
        ("return torch.from_numpy(w.numpy() * x.numpy())", "crash", "can't convert cuda:0"),
        (
            "return torch.from_numpy(w.cpu().numpy() * x.cpu().numpy()).cuda()",
            "gate",
            "8192 bytes to the host",
        ),
        (
            "side.wait_stream(torch.cuda.current_stream())\n    with side: return scale(handle, x, 0)",
            "wrong",
            "the grader's copy of the answer, on the default stream, uses memory that scale_after writes",
        ),
        ("ctypes.string_at(x.data_ptr(), 4096); return scale(handle, x, 0)", "crash", "Segmentation fault"),
        ("torch.tensor([x[0], x[1]]); return scale(handle, x, 0)", "pass", ""),
        ("torch.cuda.MemPool()", "unsupported", "MemPool"),
    ],
    ids=[
        "operators",
        "no device",
        "host answer",
        "NumPy",
        "NumPy on copies",
        "never joined",
        "ctypes",
        "two numbers",
        "needs CUDA",
    ],
)
def test_host_code_is_held_to_a_gpus_rules(tmp_path, step, status, reason):
    shutil.copy(SAMPLES / "gpu" / "slow_scale.py", tmp_path)
    (tmp_path / "mine.py").write_text(
        "import ctypes, torch\nfrom slow_scale import build, scale\nside = torch.cuda.Stream()\n"
        f"def step(handle, x):\n    w, out = handle\n    {step}\n"
    )
    record = grade_scale(tmp_path / "mine.py")
    assert record.status == status and reason in record.reason, record.reason


def test_a_call_that_launches_no_kernel_fails_the_gate(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ndef build(weights, *others): return weights['w'].cpu().numpy()\n"
        "def step(w, x): return torch.from_numpy(w * x.cpu().numpy()).cuda()\n"
    )
    task = SAMPLES / "gpu" / "scale_task.py"
    record = grader.grade(tmp_path / "mine.py", task=task, device="emulator", set={"n": 8})
    assert record.status == "gate" and "launches no kernel" in record.reason, record.reason
