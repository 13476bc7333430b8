"""What the grader's own kernels compile to, and the cache that keeps them."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import torch

from grader.core import paths
from grader.judge.clock import own_kernels
from grader.wire import sealing
from grader.worker.sealer import Sealer

pytestmark = pytest.mark.triton
H100 = (9, 0)
OTHERS = [pytest.param(each, marks=pytest.mark.every_gpu) for each in [(8, 0), (8, 9), (10, 0), (12, 0)]]
FAKE = {"wait": sealing.Binary(b"cubin", "wait_for_key", 32, 0, 2)}


@pytest.fixture(scope="module")
def compile_here(tmp_path_factory):
    """Each kernel's Binary, PTX and machine code, compiled in this process."""
    import triton

    from grader.wire.sealing_kernels import KERNELS

    folder, done = tmp_path_factory.mktemp("triton"), {}

    def compile_one(kernel, capability):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_CACHE_DIR", str(folder))
            patch.setenv("TRITON_DISABLE_LINE_INFO", "1")
            compiled = kernel.compile(capability)
        (folder / "cubin").write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", folder / "cubin"]
        return kernel.binary(compiled), compiled.asm["ptx"], subprocess.check_output(command, text=True)

    def compile_all(capability):
        if capability not in done:
            done[capability] = {name: compile_one(kernel, capability) for name, kernel in KERNELS.items()}
        return done[capability]

    return compile_all


@pytest.fixture(params=[H100, *OTHERS], ids=lambda capability: "sm_{}{}".format(*capability))
def kernels(request, compile_here):
    return compile_here(request.param)


def accesses(ptx):
    """The instructions that touch global memory or order it, in order."""
    return re.findall(r"\b(?:(?:ld|st|atom|red)\.[\w.]*global|fence|bar\.sync|barrier)[\w.]*", ptx)


def test_no_kernel_spills_or_needs_more_than_the_default_shared_memory(kernels):
    for binary, _, usage in kernels.values():
        assert re.findall(r"\b(?:STACK|LOCAL):(\d+)", usage) == ["0", "0"]
        assert binary.shared_bytes <= 48 << 10


def test_the_sealers_arguments_are_each_kernels_parameters(kernels):
    launched = []

    def launch(name, blocks, *arguments, cooperative=False):
        binary, ptx, _ = kernels[name]
        entry, parameters = re.search(r"\.entry (\w+)\((.*?)\)", ptx, re.DOTALL).groups()
        are_pointers = [isinstance(each, torch.Tensor) for each in arguments] + [
            True
        ] * binary.scratch_pointers
        assert entry == binary.function and binary.scratch_pointers == 2
        assert re.findall(r"\.param \.[ub](\d+)( \.ptr)?", parameters) == [
            ("64", " .ptr" * p) for p in are_pointers
        ]
        assert re.search(r"\.reqntid (\d+)", ptx)[1] == str(binary.threads)
        launched.append(name)

    buffer = torch.zeros(512, dtype=torch.uint8)
    sealer = Sealer(launch, sealing.Leaves([(0, 1)]), buffer, torch.device("cpu"))
    sealer.wait_and_open(buffer, buffer)
    sealer.seal(buffer)
    sealer.echo(buffer, buffer)
    assert launched == list(kernels)


def test_wait_is_one_warp_that_says_it_started_and_then_polls(kernels):
    binary, ptx, _ = kernels["wait"]
    assert binary.threads == 32
    poll = "ld.volatile.global.b32"
    assert accesses(ptx) == ["st.global.wt.b64", "fence.acq_rel.sys", poll, poll, "st.global.b32"]
    loop = re.search(r"^(\$\w+):(.*)bra(\.uni)?\s+\1;", ptx, re.DOTALL | re.MULTILINE)[2]
    assert poll in loop and "%globaltimer" in loop


def test_open_moves_16_bytes_a_thread_and_enciphers_each_chunk_once(kernels):
    _, ptx, _ = kernels["open"]
    assert [each for each in accesses(ptx) if each.startswith("st")] == ["st.global.v4.b32"] * 4
    assert accesses(ptx).count("ld.global.v4.b32") == 4
    assert len(re.findall(r"\bshf\.[lr]\.wrap", ptx)) in (32, 320)  # a double round's rotations, or all ten's


def test_seal_stores_a_digest_whole_and_fences_the_system_before_done(kernels):
    _, ptx, _ = kernels["seal"]
    after_hashing = " ".join(each for each in accesses(ptx) if not each.startswith("ld"))
    assert re.fullmatch(
        r"(st.global.b32 ){16}st.global.wt.b64 (bar\S+ )+atom.global.gpu.acq_rel.add.u32 (bar\S+ )+st.global.b32 "
        r"fence.acq_rel.sys st.global.wt.b64",
        after_hashing,
    )


def test_tritons_variables_change_nothing_and_no_c_compiler_is_needed(compile_here, tmp_path, monkeypatch):
    expected = {name: binary for name, (binary, _, _) in compile_here(H100).items()}
    for name in ("TRITON_INTERPRET", "TRITON_DEBUG", "DISABLE_PTXAS_OPT", "DISABLE_LLVM_OPT"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "sm80")
    for name in ("PATH", "HOME", "XDG_CACHE_HOME", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    assert own_kernels.compiled_for(H100) == expected
    (kept,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert kept.parent == tmp_path / "megaspec/remembered"

    later_grade = (
        "import sys; from grader.judge.clock import own_kernels; own_kernels._compile = None;"
        "print(*own_kernels.compiled_for((9, 0)), 'triton' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", later_grade], cwd=paths.PACKAGE.parent, text=True)
    assert said.split() == [*expected, "False"]


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """The capabilities that a fake compiler was asked for, with an empty cache."""
    asked = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(
        own_kernels, "_compile", lambda capability: asked.append(capability) or msgspec.msgpack.encode(FAKE)
    )
    return asked


def test_another_gpu_source_or_triton_is_compiled_afresh(compiles, tmp_path, monkeypatch):
    source, triton = tmp_path / "kernels.py", tmp_path / "triton/__init__.py"
    triton.parent.mkdir()
    monkeypatch.setattr(own_kernels, "_SOURCES", [source])
    monkeypatch.delitem(sys.modules, "triton")
    monkeypatch.syspath_prepend(tmp_path)
    cases = [(H100, "a", "3.6"), ((8, 0), "a", "3.6"), (H100, "b", "3.6"), (H100, "a", "3.7")]
    for capability, text, version in cases * 2:
        source.write_text(text)
        triton.write_text(f"__version__ = {version!r}")
        assert own_kernels.compiled_for(capability) == FAKE
    assert len(compiles) == len(cases)


def with_another_cubin(old):
    checksum, encoded = msgspec.json.decode(old, type=tuple[str, bytes])
    return msgspec.json.encode((checksum, encoded.replace(b"cubin", b"cabin")))


@pytest.mark.parametrize(
    "damage", [lambda old: b"", lambda old: old[:5] + b"\xff" + old[6:], with_another_cubin]
)
def test_a_damaged_cache_costs_one_compile(compiles, damage):
    own_kernels.compiled_for(H100)
    (path,) = (paths.cache_home() / "remembered").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert own_kernels.compiled_for(H100) == own_kernels.compiled_for(H100) == FAKE
    assert len(compiles) == 2


def test_a_cache_that_cannot_be_written_costs_a_compile(compiles):
    paths.cache_home().write_text("a file, where the folder should be")
    assert own_kernels.compiled_for(H100) == FAKE


def test_threads_share_one_compile(compiles, monkeypatch):
    compile_at_once, both_compiling = own_kernels._compile, threading.Barrier(2)

    def compile_slowly(capability):
        with pytest.raises(threading.BrokenBarrierError):
            both_compiling.wait(0.05)
        return compile_at_once(capability)

    monkeypatch.setattr(own_kernels, "_compile", compile_slowly)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(own_kernels.compiled_for, [H100] * 2)) == [FAKE] * 2
    assert compiles == [H100]


def test_a_failed_compile_raises_with_its_reason_and_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(own_kernels, "_BOOT", "raise SystemExit('no such GPU')")
    with pytest.raises(RuntimeError, match="no such GPU"):
        own_kernels.compiled_for(H100)
    assert not list(tmp_path.iterdir())
