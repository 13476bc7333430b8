"""With a user's defaults and no GPU, each command sees a mistake that only the real size shows."""

import json
import re

import pytest
from msgspec.structs import replace

from grader import store
from grader.host import machine
from tests.support.commands import command
from tests.support.grading import SAMPLES
from tests.support.repositories import git

pytestmark = [
    pytest.mark.triton,
    pytest.mark.usefixtures("real_size"),
    pytest.mark.skipif(machine.has_gpu(), reason="the default would be the GPU"),
]


@pytest.fixture
def run(tmp_path):
    right = (SAMPLES / "fit" / "rows.py").read_text()
    (tmp_path / "right.py").write_text(right)
    (tmp_path / "short.py").write_text(right.replace("range(0, d, 64)", "range(0, 64, 64)"))
    return lambda *words: command(*words, "--task", SAMPLES / "fit" / "rows_task.py", cwd=tmp_path)


@pytest.mark.parametrize("words", [["explain"], ["grade", "--feedback"]])
def test_the_wrong_numbers_are_those_of_the_real_size(run, words):
    code, said = run(*words, "short.py")
    assert code == 1 and "of 300 differ" in said and "the same wrong answer" in said, said


def test_compare_refuses_the_change(run):
    assert "new ends in wrong" in run("compare", "right.py", "short.py").output


def test_regress_refuses_a_new_file(run, tmp_path):
    git(tmp_path, "init", "--initial-branch=main")
    git(tmp_path, "commit", "--allow-empty", "--message=start")
    code, said = run("regress", "short.py", "--against", "main")
    assert code == 1 and re.search("short +wrong", said), said


def test_a_completion_gets_the_verdict_of_the_real_size(run, tmp_path):
    (tmp_path / "answers.jsonl").write_text(json.dumps({"completion": (tmp_path / "short.py").read_text()}))
    (model,) = json.loads(run("evaluate", "answers.jsonl", "--json").output)["models"]
    assert (model["statuses"], model["score"]) == ({"wrong": 1}, 0)


def test_a_sweep_and_its_record_reach_the_real_size(run, tmp_path):
    assert "rows=7: wrong" in run("sweep", "short.py", "--over", "rows=7").output
    (record,) = tmp_path.rglob("*short*.json")
    assert "the verdict holds: wrong" in run("verify", record).output


def test_a_resumed_batch_keeps_no_verdict_of_the_earlier_emulator(run, tmp_path):
    assert "1 wrong" in run("batch", "short.py").output
    assert "1 graded before" in run("batch", "short.py").output
    (path,) = tmp_path.rglob("*short*.json")
    record = store.load(path)
    path.unlink()
    store.save(replace(record, toolchain={"megaspec": "0.1.0"}), tmp_path / "results" / "runs")
    assert "graded before" not in run("batch", "short.py").output
