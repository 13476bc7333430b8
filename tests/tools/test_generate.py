"""`megaspec tasks --generate`, and what takes a folder of its tasks."""

import hashlib
import json
import re
import subprocess

import pytest
from torch import nn

import grader
from grader import UsageError
from grader.judge.problem import Problem
from grader.task import load_task
from grader.tools.authoring.soundness import examine
from grader.tools.authoring.trial_answers import causes
from grader.tools.generate import generate
from grader.tools.generate.kinds import KINDS
from grader.tools.generate.source import source_of
from tests.support import generated
from tests.support.commands import command
from tests.support.completions import fence


def written(folder, count, *options):
    command("tasks", "--generate", count, "--out", folder.name, *options, cwd=folder.parent)
    return {path.name: path.read_text() for path in sorted(folder.iterdir())}


def classes_in(text):
    """Read from the file, and not from the generator's own account of it."""
    return frozenset(re.findall(r"^class (\w+)\(", text, re.MULTILINE) & KINDS.keys())


def covering_tasks():
    """A few that have every kind of layer and every format between them."""
    plans = list(generate(200, 0, [], "train").values())
    lacking = {*KINDS, "Linear", "Int8Linear", "Int4Linear"}
    while lacking:
        yield (plan := max(plans, key=lambda each: len(lacking & {*each.structure.layers, each.linear})))
        lacking -= {*plan.structure.layers, plan.linear}


def test_a_seed_gives_these_very_files_and_a_larger_count_adds_to_them(tmp_path):
    """A change to the generator changes this digest, and every user's set: say so in the changelog."""
    files = written(tmp_path / "a", 40, "--seed", 7)
    assert hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16] == "2d5a19203b4c55f5"
    assert files.items() < written(tmp_path / "a", 41, "--seed", "007").items()
    some = written(tmp_path / "b", 20, "--seed", 7, "--level", 4, "--level", 2)
    assert some == {name: text for name, text in files.items() if re.search("level[24]", name)}
    assert len(files.keys() & written(tmp_path / "c", 40, "--seed", 8).keys()) < 2


def test_no_test_task_has_the_layers_of_a_training_task_or_a_shipped_one_whatever_the_seeds(tmp_path):
    def combinations(split, seed):
        return set(
            map(
                classes_in,
                written(tmp_path / f"{split}{seed}", 500, "--split", split, "--seed", seed).values(),
            )
        )

    train, test = (combinations(split, 1) | combinations(split, 2) for split in ("train", "test"))
    assert len(train) > 300 and len(test) > 150 and train.isdisjoint(test)
    assert frozenset().union(*train) == frozenset().union(*test) == KINDS.keys()
    assert len({frozenset(plan.structure.layers) for plan in generate(60, 0, [1], "test").values()}) >= 5
    for shipped in ({"MLP"}, {"Experts"}, {"Attention", "GatedMLP"}, {"LinearAttention"}):
        assert shipped not in train | test


def test_the_files_are_short_and_tidy_and_only_the_last_level_chooses(tmp_path):
    for name, text in written(tmp_path / "tasks", 400).items():
        assert text.count("\n") < 180 and (".topk(" in text) == ("level4" in name)
    lint = ["ruff", "check", "--isolated", "--select", "E,F,W,ARG", "--line-length", "120", tmp_path]
    assert subprocess.run(lint, cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("plan", [*covering_tasks()], ids=lambda plan: "-".join(plan.structure.block))
def test_a_task_is_sound_and_needs_every_layer(plan, tmp_path):
    (path := tmp_path / "task.py").write_text(source_of(plan))
    assert 1e6 < load_task(path).cost["bytes"] < 100e6
    task = load_task(path, "small")
    assert not any(trial.cause for trial in examine(task, b"seed"))
    problem = Problem(task, b"seed")
    solutions = generated.each_layer_left_out(source_of(plan))
    assert len(solutions) >= len(plan.structure.layers)
    for name, source in (solutions | {"": generated.reference(source_of(plan))}).items():
        exec(source, names := {})
        module: nn.Module = names["ModelNew"](*task.hooks.module.init_inputs(task.spec.cfg, {}))
        module.requires_grad_(False).load_state_dict(problem.weights, strict=False)
        answers = ((turn, module(*problem.inputs(turn))) for turn in problem.turns(2))
        assert name == "classifier" or any(causes(problem, answers)) == bool(name), name


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--generate", 0, "--out", "new"], "from 1 to 20,000"),
        (["--generate", 10**9, "--out", "new"], "from 1 to 20,000"),
        (["--generate", 2], "needs --out"),
        (["--out", "new"], "need --generate"),
        (["--generate", 2, "--out", "new", "--level", 5], "from 1 to 4"),
        (["--generate", 2, "--out", "new", "--split", "dev"], "train, test"),
        (["--generate", 2, "--out", "old", "--split", "test"], "holds other tasks"),
        (["--generate", 1, "--out", "old"], "holds other tasks"),
    ],
)
def test_a_refusal_writes_nothing(options, cause, tmp_path):
    written(tmp_path / "old", 2)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(UsageError, match=cause):
        command("tasks", *options, cwd=tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


def test_prompts_evaluate_and_the_reward_take_a_folder(tmp_path):
    folder = tmp_path / "my tasks"
    (one, text), (two, _) = written(folder, 2, "--split", "test").items()
    (folder / "helper.py").write_text("NO_TASK = 1")
    lines = list(map(json.loads, command("prompts", "--task", folder.name, cwd=tmp_path).output.splitlines()))
    assert [line["task"] for line in lines] == [str(folder / one), str(folder / two)]

    right = fence(generated.reference(text))
    rows = [
        {"task": f"/another/machine/{one}", "completion": right},
        {"custom_id": f"run_{two.removesuffix('.py')}_0", "completion": "No idea."},
        {"task": "sample-token", "completion": "No idea."},
        {"task": "unknown", "completion": right},
    ]
    (tmp_path / "out.jsonl").write_text("\n".join(map(json.dumps, rows)))
    evaluate = "evaluate", "out.jsonl", "--task", folder.name, "--device", "cpu", "--size", "small"
    (model,) = json.loads(command(*evaluate, "--json", cwd=tmp_path).output)["models"]
    assert [(each["level"], each["score"]) for each in model["levels"]] == [(1, 0.1), (2, 0)]
    assert [each["level"] for each in model["lines"]] == [1, 2, None]
    assert re.search(
        r"\| model +\| 1 +\| +1 \| +1 \| +100", command(*evaluate, "--markdown", cwd=tmp_path).output
    )

    reward = grader.reward_function(task=folder, device="cpu", size="small")
    assert reward(completions=[right], task=[one.removesuffix(".py")]) == [0.1]
    with pytest.raises(UsageError, match="no task named 'unknown'"):
        reward(completions=[right], task=["unknown"])
