"""Shapes, SMALL and --set, and a model's neighbours."""

import re
import sys
from types import ModuleType

import pytest

from grader import UsageError
from grader.core.task import load_task
from grader.judge.problem import Problem
from tests.support.pages import write_affine

SHAPED = """SHAPES = {"Tall": {"rows": 128}, "long": {"prefill_len": 40, "max_seq": 64}}
def SMALL(settings):
    return {"rows": settings["rows"] // 8, "d": 8, "prefill_len": settings["prefill_len"] // 4}
"""


def affine_with(folder, *edits):
    folder.mkdir(exist_ok=True)
    path, _ = write_affine(folder)
    source = path.read_text()
    for old, new in edits:
        assert old in source
        source = source.replace(old, new, 1)
    path.write_text(source)
    return path


def shaped(folder, shapes=SHAPED):
    return affine_with(
        folder,
        ('SMALL = {"rows": 16, "d": 32}', shapes),
        ("in one kernel", "over {{ rows }} rows, {{ bytes | bytes }} and {{ no_figure }}"),
    )


def test_changes_apply_in_the_order_shape_small_set(tmp_path):
    path = shaped(tmp_path)
    assert load_task(path).shapes == ["default", "Tall", "long"]
    tall = load_task(path, "small", {"d": 4}, shape=" tall")
    assert (tall.shape, tall.spec.cfg, tall.spec.reward_work) == ("Tall", {"rows": 16, "d": 4}, 16)
    long = load_task(path, "small", ["batch=3"], shape="long").spec
    assert (long.cfg["rows"], long.batch, long.prefill_len, long.max_seq) == (8, 3, 10, 64)


def test_prose_has_the_figures_of_the_shape_and_size(tmp_path):
    path = shaped(tmp_path)
    assert load_task(path).spec.title.endswith("over 64 rows, 394 KB and {{ no_figure }}")
    assert "over 16 rows, 1.31 KB" in load_task(path, "small", shape="tall").spec.title


@pytest.mark.parametrize(
    ("shapes", "asked", "said"),
    [
        (SHAPED, {"shape": "wide"}, "the shapes of affine are default, Tall, long"),
        (SHAPED, {"shape": "all"}, "one shape at a time"),
        (SHAPED, {"settings": ["prefill_len=5"]}, "max_seq: must be above prefill_len"),
        ('SHAPES = {"all": {"d": 1}}', {}, "'all' is taken"),
        ('SHAPES = {"a": {"e": 1}}', {}, "the shape 'a' changes 'e'"),
        ("SMALL = lambda settings: None", {"size": "small"}, "what SMALL returns must be a dict"),
    ],
)
def test_a_mistake_in_a_shape_is_named(tmp_path, shapes, asked, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        load_task(shaped(tmp_path, shapes), **asked)


def with_neighbours(folder, gain):
    path = affine_with(
        folder,
        ("import torch\n", "import torch\nimport layers\n"),
        (
            '    return x @ handle["matrix"]',
            "    from parts.gain import GAIN\n    return layers.scaled(x * 0 + GAIN)",
        ),
        (' + handle["bias"]', ""),
    )
    (folder / "layers.py").write_text("import parts.gain\ndef scaled(x): return x * parts.gain.GAIN\n")
    (folder / "parts").mkdir(exist_ok=True)
    (folder / "parts" / "__init__.py").write_text("from . import gain\n")
    (folder / "parts" / "gain.py").write_text(f"\ufeffGAIN = {gain}\r\n")
    return path


def test_neighbours_are_hashed_and_never_mix_with_others_of_their_name(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "layers", mine := ModuleType("layers"))
    two, three, again = (
        load_task(with_neighbours(tmp_path / name, gain)) for name, gain in zip("abc", (2, 3, 2), strict=True)
    )
    answers = [problem.expected(problem.turns(1))[0].max() for problem in map(Problem, (two, three))]
    assert answers == [4, 9]
    assert two.sha256 == again.sha256 != three.sha256
    assert sys.modules["layers"] is mine
    assert "parts" not in sys.modules
