from pathlib import Path
from types import SimpleNamespace

import pytest

from grader.core import paths
from grader.core.solution import read_solution
from grader.core.verdict import UsageError
from grader.tools.compare.revisions import find_solution_at
from tests.support.repositories import commit, git, write

TASK = SimpleNamespace(name="task")
FILES = {
    "solutions/task/mine.py": "import sync, kernels\nDEVICES = ('cpu',)\n",
    "solutions/task/sync.py": Path("../common/alias.py"),
    "solutions/common/alias.py": Path("sync.py"),
    "solutions/common/sync.py": "VERSION = 1\n",
    "solutions/task/kernels/__init__.py": "",
    "solutions/task/kernels/add.cu": "// first\n",
    "by@me/solution.py": "VERSION = 1\n",
}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    folder = tmp_path / "my repository"
    commit(folder, FILES)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(paths, "SOLUTIONS", folder / "solutions")
    return folder


@pytest.mark.parametrize("name", ["mine", "solutions/task/mine.py", "by@me"])
@pytest.mark.parametrize("revision", ["HEAD~1", "main@{1}"])
def test_a_solution_is_read_as_it_was_with_what_its_links_led_to(repository, name, revision):
    before = find_solution_at(name, TASK)
    commit(repository, {path: "VERSION = 2\n" for path in ("solutions/common/sync.py", "by@me/solution.py")})
    write(repository, {"solutions/task/kernels/add.cu": "// staged\n"})
    git(repository, "add", "--all")
    status = git(repository, "status", "--porcelain")
    then = find_solution_at(f"{name}@{revision}", TASK)
    assert (then.name, then.files) == (f"{before.name}@{revision}", before.files)
    assert then.sha256 != find_solution_at(name, TASK).sha256
    assert git(repository, "status", "--porcelain") == status


def test_a_deleted_solution_is_still_there_at_its_revision(repository):
    before = read_solution(repository / "solutions/task/mine.py")
    git(repository, "rm", "-r", "solutions")
    assert find_solution_at("mine@HEAD", TASK).sha256 == before.sha256


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mine@nowhere", "unknown revision 'nowhere'"),
        ("mine@", "unknown revision ''"),
        ("mine@--all", "unknown revision '--all'"),
        ("mine@HEAD^{tree}", "unknown revision"),
        ("later@HEAD", "there is no later at the revision 'HEAD'"),
        ("../outside.py@HEAD", "not a git repository"),
    ],
)
def test_what_cannot_be_read_is_named(repository, text, cause):
    with pytest.raises(UsageError) as raised:
        find_solution_at(text, TASK)
    assert cause in str(raised.value)
