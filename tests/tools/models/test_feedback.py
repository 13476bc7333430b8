"""What a model is told of its grade, and a record as plain values."""

import json

import pytest

import grader
from grader import UsageError, store
from grader.core import paths
from tests.support.product import TASK
from tests.support.records import make_record
from tests.support.submissions import STEPS, source

WRONG = source(STEPS["wrong"])
FINDING = "2 times the right ones"


def graded(code, **options):
    return grader.grade(source=code, task=TASK, device="cpu", **options)


def test_a_wrong_answer_gets_the_findings_wherever_its_source_is(tmp_path):
    record = graded(WRONG, set={"rows": 5})
    told = grader.feedback(record)
    assert record.reason in told and FINDING in told and "rows=5" in told and record.seed not in told
    assert grader.feedback(store.save(record, tmp_path)) == told

    (alone := tmp_path / "a" / "b" / "alone.json").parent.mkdir(parents=True)
    alone.write_text(json.dumps(grader.to_dict(record)))
    assert store.load(alone) == record
    assert record.reason in (short := grader.feedback(alone)) and FINDING not in short
    assert grader.feedback(alone, source=WRONG) == told
    with pytest.raises(UsageError, match="not the source"):
        grader.feedback(alone, source=source())


@pytest.mark.parametrize(
    ("step", "wanted"),
    [
        ("print('rows:', len(x)); return x @ w.T[1:]", ["RuntimeError", "line 6, in step", "rows: 8"]),
        ("import ctypes; ctypes.string_at(0)", ["Segmentation fault", "line 6 in step"]),
        (STEPS["gate"], ["right, but it fails a gate", "kernel: aten.mm", "Score: 0.100"]),
    ],
)
def test_it_points_into_the_solution_and_not_into_the_grader(step, wanted):
    told = grader.feedback(graded(source(step)))
    assert all(part in told for part in wanted), told
    assert not any(part in told for part in (str(paths.PACKAGE.parent), "serve.py", "grader/"))


def test_an_errors_cause_is_not_passed_on_and_a_flood_is_cut():
    assert "secret" not in grader.feedback(make_record(status="error", reason="secret", traceback="secret"))
    assert (
        len(grader.feedback(make_record(status="crash", output="\x1b" * 9000, traceback="x" * 9000))) < 4500
    )
    cut = 'me/me/grader/worker/serve.py", line 3, in load\n    hidden()\nValueError: shown'
    assert "```text\nValueError: shown\n```" in grader.feedback(make_record(status="crash", traceback=cut))
    assert "A call takes 100.0 µs" in grader.feedback(make_record())
