"""What counts as a solution's files."""

import pytest

from grader import UsageError
from grader.core.solution import MAX_BYTES, read_solution


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_file_brings_the_siblings_that_it_imports_and_no_others(tmp_path):
    imports = "import helper\ndef late():\n    from parts.a import b\n"
    write(tmp_path, {"mine.py": imports, "helper.py": "import mine, deep", "deep.py": "", "private.py": ""})
    write(tmp_path, {"parts/__init__.py": "", "parts/a.py": "", "parts/kernel.cu": ""})
    expected = {"mine.py", "helper.py", "deep.py", "parts/__init__.py", "parts/a.py", "parts/kernel.cu"}
    assert set(read_solution(tmp_path / "mine.py").files) == expected


def test_the_hash_covers_siblings(tmp_path):
    write(tmp_path, {"mine.py": "import helper", "helper.py": "N = 1"})
    before = read_solution(tmp_path / "mine.py").sha256
    write(tmp_path, {"helper.py": "N = 2"})
    assert read_solution(tmp_path / "mine.py").sha256 != before


def test_a_link_cannot_bring_in_another_file(tmp_path):
    write(tmp_path, {"key": "secret", "theirs/mine.py": "import loot", "theirs/solution.py": ""})
    (tmp_path / "theirs" / "loot.py").symlink_to(tmp_path / "key")
    for path in (tmp_path / "theirs" / "mine.py", tmp_path / "theirs"):
        with pytest.raises(UsageError, match="is a link"):
            read_solution(path)


def test_an_oversized_solution_is_refused_unread(tmp_path):
    with (tmp_path / "mine.py").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UsageError, match="at most 32 MiB"):
        read_solution(tmp_path / "mine.py")


@pytest.mark.parametrize(
    ("source", "devices"),
    [
        ("", ("cuda", "cpu", "emulator")),
        ('DEVICES = ("CPU")', ("cpu",)),
        ('DEVICES: list = ["cuda"]', ("cuda",)),
        ('import triton\nDEVICES = ("cuda",)', ("cuda", "emulator")),
    ],
)
def test_devices_are_read_without_running_anything(tmp_path, source, devices):
    write(tmp_path, {"mine.py": f"raise SystemExit\n{source}"})
    assert read_solution(tmp_path / "mine.py").devices == devices


def test_the_same_bytes_are_the_same_solution_unless_the_code_imports_the_files_name(tmp_path):
    names = ("a.py", "b.txt", "team/solution.py", "numpy.py")
    write(tmp_path, dict.fromkeys(names, "import numpy as np  # a, b, solution"))
    paths = (tmp_path / "a.py", tmp_path / "b.txt", tmp_path / "team", tmp_path / "numpy.py")
    a, b, team, shadowing = (read_solution(path, siblings=False).sha256 for path in paths)
    assert a == b == team != shadowing
