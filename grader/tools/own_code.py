"""This megaspec's own files and requirements, for a copy elsewhere: on another host, or in an export's images."""

import tomllib
from importlib import metadata
from pathlib import Path

from grader.core import paths


def files_in(folder: Path, place: str) -> dict[str, Path]:
    """By their paths below `place`, without hidden files and bytecode."""
    found = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {
        f"{place}/{name.as_posix()}": path
        for name, path in found.items()
        if not any(part.startswith(".") or part == "__pycache__" for part in name.parts)
    }


def code_files() -> dict[str, Path]:
    """By their places in a wheel, without the tasks, solutions and records that an installed megaspec carries."""
    found = files_in(paths.PACKAGE, "grader") | {"spec.py": paths.PACKAGE.parent / "spec.py"}
    return {name: path for name, path in found.items() if not name.startswith("grader/shipped/")}


def requirements() -> list[str]:
    """Without the extras. A checkout may have changed since it was installed, so it speaks for itself."""
    if paths.PACKAGE.parent == paths.SHIPPED:
        project = tomllib.loads((paths.SHIPPED / "pyproject.toml").read_text(encoding="utf-8"))
        return list(project["project"]["dependencies"])
    return [line for line in metadata.requires("megaspec") or () if "extra ==" not in line]
