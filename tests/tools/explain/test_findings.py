"""`explain` names the cause of a planted bug."""

import json
import re
import shlex

import pytest

from grader.judge.job import make_job
from grader.options import Options
from grader.tools.explain import experiments
from grader.tools.explain.findings import explain
from tests.support.bugs import PLANTED, plant
from tests.support.commands import command
from tests.support.grading import SAMPLES, megaspec
from tests.support.pages import write_affine


@pytest.fixture(autouse=True)
def one_repeat(monkeypatch):
    monkeypatch.setattr(experiments, "REPEATS", 1)


def explained(solution, **options):
    job = make_job(solution, Options(**{"size": "small", "device": "cpu", "seed": "07"} | options))
    record, findings = explain(job)
    topics = {finding.topic for finding in findings}
    return record, {topic: "\n".join(f.text for f in findings if f.topic == topic) for topic in topics}


@pytest.mark.parametrize("bug", PLANTED)
def test_names_the_planted_cause(bug, tmp_path):
    record, said = explained(plant(bug, tmp_path))
    assert record.status == "wrong"
    for topic, words in PLANTED[bug].items():
        assert words in said[topic]


def test_a_failed_gate_lists_the_kernels_and_their_shares():
    record, said = explained("eager", task="tile-sum-squares")
    assert record.status == "gate"
    shares = [float(line.split(", ")[1].partition("%")[0]) for line in said["kernel"].splitlines()]
    assert "mul" in said["kernel"] and "1 per call" in said["kernel"]
    assert sum(shares) == pytest.approx(100, abs=0.5)


def test_the_kernels_listed_add_up_to_the_count_in_the_verdict():
    record, said = explained("eager")
    counts = re.findall(r"([\d.]+) per call", said["kernel"])
    assert sum(map(float, counts)) > 0.8 * record.kernels_per_call > 2 * len(counts)


def test_a_task_without_hooks_is_explained_too():
    record, said = explained(SAMPLES / "explain" / "never_cleared.py", task="tile-sum-squares")
    assert record.reason.startswith("call 2")
    assert "a buffer is not cleared" in said["values"]
    assert "right as a first call" in said["state"]


def test_the_verdict_gives_a_command_that_finds_the_same_failure(tmp_path):
    folder = tmp_path / "it's $here"
    folder.mkdir()
    graded = command("grade", plant("swapped", folder), "--size", "small", "--set", "d=48", cwd=tmp_path)
    label, program, *arguments = shlex.split(graded.output.splitlines()[-1])
    assert (label, program) == ("next:", "megaspec")
    again = megaspec(*arguments, "--json", cwd=tmp_path)
    assert again.returncode == 1
    assert f"wrong: {json.loads(again.stdout)['reason']}\n" in graded.output


@pytest.mark.triton
def test_the_emulator_shows_a_race_by_another_order_of_blocks(monkeypatch):
    monkeypatch.setattr(experiments, "REPEATS", 3)
    monkeypatch.setattr(experiments, "REPEAT_SECONDS", 600)
    _, said = explained(SAMPLES / "explain" / "no_wait.py", task="tile-sum-squares", device="emulator")
    assert said["repeat"].startswith("different from run to run")


@pytest.mark.parametrize(
    ("hook", "topic", "words"),
    [
        ("", "probe", "ones: 32 of 32 differ; the first is at row 0, column 0: got 2, expected 3"),
        ("def diagnose(*_):\n    raise KeyError", "note", "the task's diagnose failed"),
    ],
)
def test_a_tasks_own_hooks_are_used_and_a_broken_one_costs_only_its_finding(hook, topic, words, tmp_path):
    task, solution = write_affine(tmp_path)
    probes = """
def make_probes(cfg, generator):
    weights = {"matrix": torch.eye(cfg["d"]), "bias": torch.ones(cfg["d"])}
    return weights, {"ones": (torch.full((cfg["rows"], cfg["d"]), 2.0),)}
"""
    task.write_text(task.read_text() + probes + hook)
    solution.write_text(solution.read_text().replace('addmm(handle["bias"], ', "mm("))
    _, said = explained(solution, task=task, set={"rows": 4, "d": 8})
    assert words in said[topic]
    assert "a bias is missing" in said["values"]
