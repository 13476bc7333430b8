"""`--on HOST`, through a real sshd."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from grader import store
from grader.core import paths
from grader.core.verdict import UsageError
from grader.options import Options
from grader.task import load_task, shipped_tasks
from grader.tools.remote import client, installation, link
from grader.tools.remote.request import make_request
from grader.tools.work import GradeWork
from tests.support import sshd
from tests.support.commands import command
from tests.support.grading import ROOT, SAMPLES
from tests.support.modules import write_module
from tests.support.product import TASK, sample
from tests.support.repositories import commit, write
from tests.support.timing import eventually

pytestmark = pytest.mark.skipif(
    not (sshd.SSHD or os.environ.get("CI")), reason="needs OpenSSH's server and client"
)
ON = ("--on", sshd.NAME)
ODD = 'it\'s a "kernel" $(touch pwned); é'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with sshd.running_host(tmp_path_factory.mktemp("host")) as running:
        # So that the emulator is not compiled once more for the host.
        (ours := paths.cache_home() / "remembered").mkdir(parents=True, exist_ok=True)
        (cache := running.home / ".cache" / "megaspec").mkdir(parents=True)
        (cache / ours.name).symlink_to(ours)
        yield running


@pytest.fixture
def host(server, monkeypatch):
    """After each test, nothing is left there, and its shell has seen only the one fixed command."""
    monkeypatch.setenv("PATH", str(server.bin), prepend=os.pathsep)
    server.commands.write_text("")
    server.uninstall()
    server.install()
    yield server
    server.relay.cut()
    eventually(lambda: not server.leftovers())
    assert set(server.commands.read_text().splitlines()) <= {client.COMMAND}


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / ODD).mkdir()
    return folder


def start(*arguments, cwd):
    """In a real process and its own group, as a terminal would start it. It must not import torch."""
    code = "import sys; sys.modules['torch'] = None; from grader.cli import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def test_a_module_task_is_graded_at_every_shape_and_the_next_command_works_here(host, work):
    top = "from scale import FACTOR\nn = 3\nSHAPES = {'tall': {'n': 5}}"
    task = write_module(work, top, forward="x * FACTOR", inputs="torch.rand(n, 4)", name=f"{ODD} task.py")
    mine = write_module(work, "from guess import K", forward="x * K", name=f"{ODD}.py", kind="ModelNew")
    write(work, {"scale.py": "FACTOR = 2", "guess.py": "K = 3"})
    options = "--task", task, "--device", "cpu", "--shape", "all", "--results", work / "my records"
    output, errors = (graded := start("grade", mine.name, *options, *ON, cwd=work)).communicate()
    assert graded.returncode == 1, output + errors

    records = store.load_all([work / "my records"]).records
    assert sorted((each.shape, each.status) for each in records) == [("default", "wrong"), ("tall", "wrong")]
    assert {each.task_sha256 for each in records} == {load_task(task).sha256}
    assert store.load_source(records[0]).files == {mine.name: mine.read_bytes(), "guess.py": b"K = 3"}
    assert str(work / "my records") in output and str(host.temp) not in output

    _, *again = shlex.split(re.search("^next: (.*)", output, re.MULTILINE)[1])
    explained = json.loads(command(*again, "--json", cwd=work).output)
    assert explained["status"] == "wrong" and explained["seed"] in [each.seed for each in records]
    assert explained["findings"][0]["text"] and len(host.commands.read_text().splitlines()) == 2
    assert not [*work.parent.rglob("pwned"), *host.folder.rglob("pwned")]


def test_a_profile_brings_back_its_files(host, work):
    solution = shutil.copy(SAMPLES / "emulator" / "barrier.py", work)
    options = "--task", "tile-sum-squares", "--device", "emulator", "--skip-fit", "--json"
    output, errors = start("profile", solution, *options, *ON, cwd=work).communicate()
    assert output, errors
    saved = {Path(name).name: (work / name).read_bytes() for name in json.loads(output)["files"]}
    assert "trace.json.gz" in saved and b"LDG.E.128" in saved["1-sum_kernel.sass"]
    assert saved["timeline.png"].startswith(b"\x89PNG")


def test_a_revision_is_read_here_and_compared_there(host, work):
    solution = sample("honest/imports_a_sibling").read_text()
    commit(work, {"mine.py": solution, "_product.py": "def step(w, x): return x @ w + 1"})
    write(work, {"_product.py": "def step(w, x): return x @ w"})
    options = "--task", TASK, "--device", "cpu", "--seconds", 0, "--json"
    output, errors = start("compare", "mine.py@HEAD", "mine.py", *options, *ON, cwd=work).communicate()
    assert output, errors
    old, new = (json.loads(output)[side] for side in ("old", "new"))
    assert (old["solution"], old["status"], new["status"]) == ("mine@HEAD", "wrong", "pass")


def test_a_sweep_keeps_its_records_and_chart_here(host, work):
    options = "--task", TASK, "--device", "cpu", "--over", "d=16,8", "--json"
    output, errors = start("sweep", "eager", *options, *ON, cwd=work).communicate()
    assert output, errors
    found = json.loads(output)
    assert [store.load(work / point["record"]).cfg["d"] for point in found["points"]] == [8, 16]
    assert (work / found["chart"]).read_bytes().startswith(b"\x89PNG")


def hang(host, work):
    """The arguments of a grade that never ends, and a function that waits until its solution is running."""
    (work / "mine.py").write_text("open('running', 'w').close()\nwhile True: pass")
    arguments = "grade", "mine.py", "--task", TASK, "--device", "cpu", *ON
    return arguments, lambda: eventually(lambda: list(host.temp.glob("*/*/running")))


@pytest.mark.parametrize(
    ("how", "code", "message"),
    [
        ("cut", 3, f"lost {sshd.NAME} before the work was done: the connection was closed"),
        ("Ctrl-C", 130, f"interrupted; {sshd.NAME} stops the work"),
        ("kill", -signal.SIGKILL, ""),
    ],
)
def test_ending_it_midway_leaves_nothing_there(host, work, how, code, message):
    arguments, wait_until_running = hang(host, work)
    grading = start(*arguments, cwd=work)
    wait_until_running()
    assert len(host.leftovers()) >= 6  # four processes, the sent files and the staged solution
    {"cut": host.relay.cut, "Ctrl-C": lambda: os.killpg(grading.pid, signal.SIGINT), "kill": grading.kill}[
        how
    ]()
    output, errors = grading.communicate()
    assert (grading.returncode, output) == (code, "") and message in errors and "Traceback" not in errors
    eventually(lambda: not host.leftovers())
    assert not (work / "results").exists()


def test_both_ends_give_up_a_connection_that_falls_silent(host, work, monkeypatch):
    host.install("from grader.tools.remote import link; link.BEAT_SECONDS, link.SILENCE_SECONDS = 0.1, 5")
    monkeypatch.setattr(link, "BEAT_SECONDS", 0.1)
    _, wait_until_running = hang(host, work)
    with (
        pytest.raises(ConnectionError, match="nothing has come for 1 s"),
        client.sent_to(sshd.NAME, GradeWork([str(work / "mine.py")]), Options(TASK, "cpu")) as remote,
    ):
        wait_until_running()
        host.relay.frozen = True
        monkeypatch.setattr(link, "SILENCE_SECONDS", 1)
        list(remote.results(print))
    eventually(lambda: not host.leftovers())


def refusal(*arguments, cwd):
    with pytest.raises((UsageError, ConnectionError)) as raised:
        command("grade", sample("honest/plain"), "--task", TASK, *arguments, cwd=cwd)
    return str(raised.value)


def test_the_command_that_it_names_mends_a_missing_or_different_megaspec(host, work):
    host.install("from grader.tools.remote import installation as i; i.version = lambda: '0.1.0+other'")
    assert "another version: 0.1.0+other there" in refusal(*ON, cwd=work)
    sshd.script(host.home / ".local/bin/megaspec", "echo 'No such option: --serve' >&2; exit 2")
    assert "too old" in refusal(*ON, cwd=work)
    host.uninstall()
    cause, _, mend = refusal(*ON, cwd=work).partition(", run: ")
    assert "not installed" in cause

    # The user's own environment, linked as the message says. It has the dependencies, so pip needs no index.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", own := host.home / "own env"], check=True)
    (host.home / ".megaspec").symlink_to(own)
    (next(own.glob("lib/*/site-packages")) / "more.pth").write_text(sysconfig.get_path("purelib"))
    (own / "pip.conf").write_text("[install]\nno-index = yes\nno-deps = yes\ncompile = no")
    subprocess.run(mend, shell=True, check=True, cwd=work, env=os.environ | {"PYTHONPATH": str(ROOT)})
    host.commands.write_text("")
    assert f"on {sshd.NAME}: the cfg has no key" in refusal("--set", "nope=1", *ON, cwd=work)
    assert list(own.glob("lib/*/site-packages/grader/shipped/solutions/*/eager.py"))


def test_a_record_from_the_host_cannot_choose_where_it_is_written(host, work):
    record = json.loads(next((ROOT / "results").glob("published/*/*.json")).read_text())
    record |= {
        "format": 2,
        "task": "../../out",
        "status": "wrong",
        "reward": 0,
        "score": 0,
        "call_us": None,
        "samples": {},
    }
    messages = {"type": "Hello", "version": installation.version()}, {"type": "WorkResult", "value": record}
    (host.folder / "said").write_bytes(b"".join(link.MARK + json.dumps(m).encode() + b"\n" for m in messages))
    sshd.script(host.home / ".local/bin/megaspec", f"cat {host.folder}/said; cat > /dev/null")
    assert "'../../out', which was not asked for" in refusal(*ON, cwd=work)
    assert list(work.parent.rglob("*")) == [work]


@pytest.mark.parametrize("name", ["-oProxyCommand=touch pwned", "-V", "", "two words", "a\nb"])
def test_what_is_no_host_never_reaches_ssh(host, work, name):
    assert "--on takes a host" in refusal(f"--on={name}", cwd=work)
    assert not host.commands.read_text()


def test_a_host_that_refuses_the_login_is_named(host, work):
    assert "can't run a command on no-such-user@" in refusal("--on", f"no-such-user@{sshd.NAME}", cwd=work)


@pytest.mark.parametrize("name", [*shipped_tasks(), SAMPLES / "fit" / "rows_task.py"])
def test_a_task_arrives_as_it_was(name, tmp_path):
    request, task_name = make_request(GradeWork([]), Options(name))
    write(tmp_path / "task", {path: content.decode() for path, content in request.task_files.items()})
    here, there = (load_task(task, "small") for task in (name, tmp_path / "task" / request.options["task"]))
    assert task_name == there.name
    assert (there.sha256, there.spec.cfg, there.cost) == (here.sha256, here.spec.cfg, here.cost)
    assert (there.spec.bytes_per_step, there.shapes) == (here.spec.bytes_per_step, here.shapes)
