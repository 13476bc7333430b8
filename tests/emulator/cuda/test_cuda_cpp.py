"""CUDA C++ runs on the fake GPU, and its bugs are found with their lines."""

import sysconfig

import pytest
import torch
from torch.utils.cpp_extension import load, load_inline

import grader
from grader.emulator import KernelFault, Race, Unsupported, emulate
from grader.emulator.cuda import cuda_cpp
from grader.emulator.cuda.architectures import for_card
from grader.emulator.errors import CompileError
from grader.emulator.fake_gpu.places import Place
from grader.emulator.fake_gpu.stream_order import StreamOrder
from grader.host import toolchain
from tests.support.commands import command
from tests.support.grading import SAMPLES

needs_nvcc = pytest.mark.skipif(not toolchain.nvcc(), reason="needs nvcc")
FOLDER = SAMPLES / "cuda"
ROWS, ROWS_TASK = SAMPLES / "fit" / "cuda_rows.py", SAMPLES / "fit" / "rows_task.py"


@pytest.fixture
def gpu():
    with emulate(0) as emulation, cuda_cpp() as check_launches:
        device = emulation.device
        device.places.strict, device.places.unmarked = True, Place.HOST
        device.seen, device.check_launches = [], check_launches
        device.on_activity = lambda activity: device.seen.append(activity.name)
        yield device


def compiled(file, name):
    source = f'#include "{file}"'
    return torch.cuda._compile_kernel(source, name, cuda_include_dirs=[FOLDER])


@needs_nvcc
def test_bugs_within_a_block_are_found_with_their_lines(gpu, capfd):
    kernel = compiled("kernels.cu", "reverse")

    def run(bug):
        kernel(block=(128, 1, 1), args=[x := torch.arange(128.0, device="cuda"), bug])
        return x.tolist()

    assert run(0) == run(5) == list(range(127, -1, -1))
    assert capfd.readouterr().out == "thread 7 has 120.0\n"
    with pytest.raises(Race, match=r"kernels.cu:13 .* kernels.cu:6 .* Call __syncthreads\(\) between"):
        run(1)
    with pytest.raises(KernelFault, match=r"byte 512 of 512 in shared memory\), at kernels.cu:13"):
        run(2)
    for between_warps_or_lanes in (3, 4):
        with pytest.raises(KernelFault, match=r"wait at kernels.cu:(9|12) .* others at kernels.cu:(12|9) "):
            run(between_warps_or_lanes)
    with pytest.raises(KernelFault, match=r"assertion `bug != 6`, at kernels.cu:15"):
        run(6)
    with pytest.raises(Race, match=r"write different values to one address at kernels.cu:6 "):
        run(7)


@needs_nvcc
def test_a_load_that_has_lost_its_line_is_not_given_the_barriers(gpu):
    with pytest.raises(
        Race, match=r"loads at (a line that the compiler has moved next to|kernels.cu:\d+ `x)"
    ):
        compiled("kernels.cu", "hoisted")(block=(64, 1, 1), args=[torch.rand(64, device="cuda")])


@needs_nvcc
def test_wmma_multiplies_in_every_shape_and_layout(gpu):
    a, b, c = (torch.randint(-5, 6, (*more, 32, 32)).float() for more in ((), (), (6,)))
    compiled("products.cu", "products")(block=(32, 1, 1), args=[a.cuda(), b.cuda(), got := c.cuda()])
    cases = [
        (16, 16, 16, a, b.T, c[0]),
        (32, 8, 16, a.T, b, c[1].T),
        (8, 32, 16, a, b, c[2].T),
        (16, 16, 8, a.T, b.T, c[3]),
        (32, 8, 16, a, b, c[4]),
        (8, 32, 16, a, b.T, c[5]),
    ]
    for m, n, k, left, right, sums in cases:
        sums[:m, :n] += left[:m, :k] @ right[:k, :n]
    assert torch.equal(got.cpu(), c)


@needs_nvcc
def test_an_extension_uses_torch_and_the_runtime(gpu):
    """One test, since each of pytest's processes would compile the extension again."""
    extension = load("sample", [str(FOLDER / "extension.cu")])
    x = torch.arange(-2.0, 2.0, device="cuda")
    assert extension.scaled(x.half(), 3).tolist() == [-6, -3, 0, 3]
    assert torch.ops.megaspec_sample.scaled(x, 2.0).tolist() == [-4, -2, 0, 2]
    assert extension.count_launches() == 12
    with pytest.raises(RuntimeError, match="x must be on the GPU"):
        extension.scaled(x.cpu(), 3)

    gpu.seen.clear()
    moved = extension.moved(x)
    assert gpu.seen == ["Memcpy DtoH", "Memcpy HtoD", "aten.relu"]
    assert [each.is_cuda for each in moved] == [False, True, False, True, True] and moved[1] is x

    assert extension.rotated(4, 256, False, True).tolist() == [1, 2, 3, 0]
    with pytest.raises(Race, match=r"extension.cu:21 .* extension.cu:19 .* grid.sync"):
        extension.rotated(4, 256, False, False)
    with pytest.raises(RuntimeError, match="may have 49,152; raise that with cudaFuncSetAttribute"):
        extension.rotated(4, 100_000, False, True)
    assert extension.resident(100_000) == 0
    assert extension.rotated(2, 100_000, True, True).tolist() == [1, 0]
    assert extension.resident(100_000) == 2 * gpu.gpu.multi_processor_count
    with pytest.raises(RuntimeError, match="too many blocks in cooperative launch"):
        extension.rotated(265, 100_000, True, True)
    extension.rotated(264, 100_000, True, True)
    gpu.check_launches()
    extension.scaled(torch.ones(2000, device="cuda"), 2)
    with pytest.raises(KernelFault, match=r"not checked: invalid configuration .* \(2000, 1, 1\)"):
        gpu.check_launches()

    gpu.order, gpu.queues.has_side_streams = StreamOrder(), True
    extension.scale_aside(y := x + 1, True)
    assert y.tolist() == [-4, 0, 4, 8]
    with pytest.raises(Race, match=r"uses memory that aten.add writes on the default stream"):
        extension.scale_aside(x + 1, False)


@needs_nvcc
@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        ("#include <cudnn_missing.h>", Unsupported, r"it uses cuDNN \(cudnn_missing.h\)"),
        ("void f() { cublasHandle_t handle; }", Unsupported, r"it uses cuBLAS \(cublasHandle_t\)"),
        ("void f() { cudaDeviceReset(); }", Unsupported, "it uses cudaDeviceReset, which the emulator lacks"),
        ("#include <cuda_bfloat16.h>", CompileError, "cuda_bfloat16.h: No such file"),
    ],
)
def test_what_is_missing_is_named(gpu, source, error, words):
    with pytest.raises(error, match=words):
        load_inline("missing", "", source, no_implicit_headers=True)


@pytest.mark.parametrize(
    ("options", "built"),
    [
        ("-O3", "compute_90,code=sm_90"),
        ("-arch=native", "compute_90,code=sm_90"),
        ("-arch sm_80", "compute_80,code=sm_90"),
        ("-arch=sm_90a", "compute_90a,code=sm_90a"),
        ("-gencode arch=compute_80,code=[sm_80,compute_80]", "compute_80,code=sm_90"),
        (
            "-gencode=arch=compute_100,code=sm_100 -gencode=arch=compute_90,code=sm_90",
            "compute_90,code=sm_90",
        ),
        ("-gencode=arch=compute_80,code=sm_80", None),
        ("-arch=compute_80 -code=sm_86", None),
        ("-arch=sm_100", None),
    ],
)
def test_a_build_needs_code_for_the_card(options, built):
    if built:
        assert for_card(options.split(), 90)[-1] == f"-gencode=arch={built}"
    else:
        with pytest.raises(CompileError, match="the sm_90 card finds no kernel image"):
            for_card(options.split(), 90)


def graded(folder, old="", new=""):
    (solution := folder / "mine.py").write_text(ROWS.read_text().replace(old, new))
    return grader.grade(solution, task=ROWS_TASK, device="emulator")


@needs_nvcc
def test_the_starter_passes(tmp_path):
    assert "copied cuda_levels" in command("new", "mine", "--language", "cuda", cwd=tmp_path).output
    record = grader.grade(tmp_path / "mine.py", device="emulator")
    assert record.status == "pass", record.reason


@needs_nvcc
def test_a_compilers_error_names_the_line_of_the_python_file(tmp_path):
    record = graded(tmp_path, "= total;", "= totl;")
    assert record.status == "crash" and 'mine.py:11: error: identifier "totl" is undefined' in record.reason


def test_without_nvcc_it_is_unsupported(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", "/nowhere")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"))
    record = graded(tmp_path)
    assert record.status == "unsupported" and "needs nvcc" in record.reason, record.reason
