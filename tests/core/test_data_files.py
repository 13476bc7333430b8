"""What is plainly no solution is a usage error, and Python is graded under any name."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import grader
from grader import UsageError
from grader.core import paths
from grader.core.solution import MAX_PYTHON_BYTES, read_solution
from tests.support.commands import command
from tests.support.product import TASK, grade_product, sample

RECORD = min(paths.PUBLISHED.rglob("*.json"))
PYTHON = sample("cheats/returns_zeros").read_bytes()
COMPLETION = json.dumps({"completion": PYTHON.decode()}).encode() + b"\n"


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def write(name, content):
        (folder / name).write_bytes(content)
        return folder / name

    return write


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("kept", RECORD.read_bytes(), "a record"),
        ("one.JSONL", COMPLETION, "JSON Lines"),
        ("many.txt", COMPLETION * (MAX_PYTHON_BYTES // len(COMPLETION) + 1), "JSON Lines"),
        ("weights.pt", b"PK\3\4\0\0\nimport torch", "binary data"),
        ("README.md", b"```\n" + PYTHON + b"```", "Markdown"),
        ("pyproject.toml", b"[project]\nname = 'mine'", "TOML"),
        ("times", b"1,2\n3,4", "text or data"),
        ("mine", b"\n", "an empty file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data_is_refused_as_what_it_looks_like(file_of, name, content, kind):
    with pytest.raises(UsageError, match=f"{name} looks like {kind}"):
        read_solution(file_of(name, content))


@given(
    st.dictionaries(st.text(), st.none() | st.text() | st.just(PYTHON.decode())), st.sampled_from([None, 2])
)
def test_any_json_is_refused_under_any_name_but_pythons(file_of, value, indent):
    content = json.dumps(value, indent=indent).encode()
    with pytest.raises(UsageError, match="looks like JSON"):
        read_solution(file_of("data", content))
    assert read_solution(file_of("data.Py", content)).files == {"data.Py": content}


@pytest.mark.parametrize("name", ["MINE.PY", "mine", "mine.py.bak", "mine.json"])
def test_python_is_read_under_any_name(file_of, name):
    assert read_solution(file_of(name, b"\xef\xbb\xbf" + PYTHON + b"import triton")).has_gpu_kernels


def test_broken_python_under_another_name_is_still_a_crash(file_of):
    assert grade_product(file_of("mine.txt", PYTHON + b"(")).status == "crash"


@pytest.mark.parametrize(
    "words",
    [["grade"], ["explain"], ["profile"], ["batch"], ["compare", "eager"], ["sweep", "--over=side=8"]],
)
def test_every_command_refuses_a_record_and_writes_nothing(tmp_path, words):
    with pytest.raises(UsageError, match="looks like a record"):
        command(*words, RECORD, "--task", "tile-sum-squares", cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "arguments", "cause"),
    [
        (grader.grade_batch, {"sources": {"mine": "import torch"}}, "give sources as a list.*not as dict"),
        (grader.grade_batch, {"solutions": {"eager": 1}}, "give solutions as a list.*not as dict"),
        (grader.grade_batch, {"sources": None}, "give sources as a list"),
        (grader.grade_batch, {"solutions": [{"source": ""}]}, "a name or a path, not dict"),
        (grader.grade, {"solution": {"mine.py": ""}}, "a name or a path, not dict"),
        (grader.grade, {"source": PYTHON}, "must be a str, not bytes"),
    ],
)
def test_an_argument_of_the_wrong_type_is_a_usage_error(call, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        call(task=TASK, **arguments)
