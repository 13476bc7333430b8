"""Several tasks at once: shipped names, files, and folders of files."""

import re
from collections.abc import Iterable
from pathlib import Path

from grader.core import paths
from grader.core.verdict import UsageError
from grader.task import shipped_tasks
from grader.task.files import plain_name

_IN_A_TASK = re.compile(rb"\b(SPEC|get_inputs)\b")  # the other files in a folder are their neighbours


def is_folder(given: object) -> bool:
    """A shipped task's name is never one, even where a folder has that name."""
    return isinstance(given, str | Path) and (path := Path(_spelt_out(given))).is_absolute() and path.is_dir()


def tasks_in(given: Iterable[str | Path]) -> list[str]:
    """Each once, as a shipped name or an absolute path, which is found from any folder."""
    found: list[str] = []
    for each in given:
        found += _files_in(Path(_spelt_out(each))) if is_folder(each) else [_spelt_out(each)]
    return list(dict.fromkeys(found))


def by_name(tasks: Iterable[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for task in tasks:
        if (other := named.setdefault(name_of(task), task)) != task:
            raise UsageError(f"{other} and {task} have the same name; rename one")
    return named


def name_of(task: str | Path) -> str:
    return Path(str(task).strip()).name.lower().removesuffix(".py").replace("_", "-")


def _spelt_out(task: str | Path) -> str:
    if (name := plain_name(task)) in shipped_tasks():
        return name
    return str(path.absolute()) if name and (path := paths.expanded(task)).exists() else str(task)


def _files_in(folder: Path) -> list[str]:
    files = (path for path in sorted(folder.glob("[!.]*.[pP][yY]")) if path.is_file())
    if not (found := [str(path) for path in files if _IN_A_TASK.search(path.read_bytes())]):
        raise UsageError(f"there is no task's file in {folder}")
    return found
