"""A batch on `cuda` holds the GPU only for the grade. The GPU and NVML are simulated."""

import re
import time
from dataclasses import replace

import pytest

import grader
from grader.host import gpus, locks
from grader.host.gpus import sm_count
from grader.judge import blame
from grader.judge.checks import gates
from grader.judge.emulated import precompile
from grader.judge.job import make_job
from grader.options import Options
from grader.sandbox import fork_server
from grader.tools.batch.lanes import Assignment, Lane
from tests.support import fork_servers, product
from tests.support.grading import ROOT, SAMPLES
from tests.support.nvml import Card, fake_nvml
from tests.support.timing import limit_only

L40S = Card("Simulated GPU", "GPU-simulated", (8, 9), cores=18176)
SOURCE = (SAMPLES / "precompile" / "launches_for_real.py").read_text()
QUICK = SOURCE.replace("LOOKS_UP = True", "LOOKS_UP = False")


@pytest.fixture
def machine_with(monkeypatch):
    def install(*cards):
        fake_nvml(monkeypatch.setattr, cards)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        forget()

    def forget():
        gpus._installed.cache_clear()
        sm_count.cache_clear()

    yield install
    forget()


@pytest.fixture(scope="module")
def server():
    return fork_servers.start(
        f"sys.path.append({str(ROOT)!r}); import tests.support.simulated_gpu as s, grader.worker.dry_run\n"
        "s.cuda.CudaBackend = s.SimulatedBackend; __import__('triton').runtime.cache.triton_key()"
    )


@pytest.fixture
def batch(server, machine_with, monkeypatch, tmp_path):
    """A function that grades sources, and gives their records and how often the GPU was taken."""
    machine_with(L40S)
    taken, take = [], locks.gpu
    monkeypatch.setattr(locks, "gpu", lambda name: taken.append(name) or take(name))
    monkeypatch.setattr(fork_server, "shared", lambda: server)
    # Each solution's worker would compile and emulate the sealed call's kernels, which have tests of their own.
    monkeypatch.setattr(blame, "reason_for_plain", lambda problem: "a test asks for it")
    monkeypatch.setattr(gates, "MOST_HIDDEN_US", 1e9)
    text = (SAMPLES / "fit" / "rows_task.py").read_text()
    (task := tmp_path / "task.py").write_text(
        text.replace('cfg={"rows"', 'decode_steps=3, cfg={"fault": "", "rows"')
    )

    def grade(*sources, **options):
        return grader.grade_batch(sources=sources, task=task, device="cuda", size="small", **options), len(
            taken
        )

    return grade


def lookups(record):
    return re.findall(r"cached: (\w+)", record.output)


@pytest.mark.triton
def test_the_grade_finds_every_config_compiled_for_its_own_card(batch):
    # Side by side, so that one source is in a dry run while it is graded.
    records = []
    _, taken = batch(SOURCE, repeat=2, jobs=2, progress=records.append)
    assert ([record.status for record in records], taken) == (["pass"] * 2, 2), records[0].reason
    assert [lookups(record) for record in records] == [["True", "True"]] * 2


@pytest.mark.triton
def test_without_the_dry_run_it_would_compile_them_on_the_gpu(batch, monkeypatch):
    monkeypatch.setattr(precompile, "is_worthwhile", lambda job: False)
    (record,), _ = batch(SOURCE + "# another source, with an empty cache")
    assert lookups(record) == ["False", "False"], record.reason


@pytest.mark.triton
def test_a_compile_error_or_a_hung_import_never_takes_the_gpu(batch):
    (broken,), _ = batch(SOURCE.replace("arange(0, 64)", "arange(0, 63)"))
    (hung,), taken = batch(SOURCE.replace("# at the import", "__import__('signal').pause()"), build_timeout=2)
    assert (broken.status, hung.status, taken) == ("crash", "timeout", 0)
    assert "must be a power of 2" in broken.reason and "solution.py:" in broken.reason
    assert (hung.reason, hung.hardware.gpu, hung.score) == ("import: no reply in 2 s", "Simulated GPU", 0)
    assert precompile.NOTE in broken.notes


@pytest.mark.triton
@pytest.mark.parametrize(
    ("place", "code"),
    [
        ("# in the build", "assert not IS_DRY_RUN"),
        ("# in the build", "IS_DRY_RUN and __import__('os').abort()"),
        ("# at the import", "IS_DRY_RUN and (torch.ones(1, device='cuda'), __import__('signal').pause())"),
        ("# at the import", "IS_DRY_RUN and open(__file__, 'w').write('this is not the source')"),
    ],
)
def test_trouble_in_the_dry_run_alone_leaves_the_verdict_to_the_gpu(batch, monkeypatch, place, code):
    result = precompile.DryWorker.result
    monkeypatch.setattr(
        precompile.DryWorker, "result", lambda dry, limit: result(dry, 3 if "pause" in code else limit)
    )
    (record,), taken = batch(QUICK.replace(place, code))
    assert (record.status, taken) == ("pass", 1), record.reason


@pytest.mark.triton
def test_all_the_steps_of_a_grade_share_one_allowance_of_time_on_the_gpu(batch, monkeypatch):
    """It is built three times, and no single step is cut short."""
    limit_only(None, monkeypatch)
    source = QUICK.replace("# in the build", "IS_DRY_RUN or __import__('time').sleep(1.2)")
    (record,), _ = batch(source, build_timeout=2, call_timeout=0.1)
    assert record.status == "timeout" and "held the GPU for 3 s in all" in record.reason


def test_a_solution_never_gets_inputs_that_were_in_use_during_its_dry_run():
    lane, names = Lane(None, 1), iter(product.names_in("honest"))

    def secret(compiled_at):
        job = make_job(product.sample(f"honest/{next(names)}"), Options(product.TASK, "cpu"))
        return lane._problem_for(replace(Assignment(job, "one circle"), compiled_at=compiled_at)).secret

    early = time.monotonic()
    first = secret(early)
    assert secret(early) == first != secret(time.monotonic())


def test_nvml_gives_the_number_of_sms(machine_with):
    half = Card("A100 MIG 3g", "MIG-77", ids=(1, 0), sms=42)
    machine_with(
        Card("H100 PCIe", "GPU-1", (9, 0), cores=14592),
        Card("A100", "GPU-2", (8, 0), cores=6912),
        Card("A100", "GPU-3", (8, 0), (half,)),
        Card("With an old driver", "GPU-4"),
    )
    assert list(map(sm_count, gpus.visible())) == [114, 108, 42, None]
