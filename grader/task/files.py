"""Read a task's file, and import its model."""

import ast
import hashlib
import json
import linecache
import sys
import threading
import traceback
from contextlib import closing
from dataclasses import replace
from functools import cache, lru_cache
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from grader.core import paths
from grader.core.python_source import syntax_tree
from grader.core.verdict import UsageError
from grader.task.hooks import Hooks
from grader.task.importing import File, ImportScope, import_file
from grader.task.modules import source as modules
from grader.task.neighbours import find_neighbours

if TYPE_CHECKING:
    from spec import MegaSpec

_MODEL_PREFIX = "megaspec_model_"
_importing = threading.RLock()  # a module is listed before it has run, and another thread may be running it


def shipped_tasks() -> dict[str, Path]:
    return {path.stem.replace("_", "-"): path for path in sorted(paths.TASKS.glob("*.py"))}


def plain_name(task: str | Path) -> str:
    """As `shipped_tasks` spells a name, however the user did."""
    return str(task).strip().lower().replace("_", "-")


def read_spec(path: Path) -> "MegaSpec":
    """The file's SPEC, or one that is made for its module."""
    source, folders = decode_source(path.read_bytes()), _import_folders(path)
    defined, neighbours = spec_module().defined_names(source, str(path)), find_neighbours(source, folders)
    if modules.holds_a_module(defined):
        if missing := [name for name in modules.REQUIRED if name not in defined]:
            raise UsageError(
                f"{path.name} is not a task: a module's file must also define {' and '.join(missing)}"
            )
        return _spec_of_module(path, modules.as_model(source), neighbours)
    files = {name: File(_place_of(name, folders), text) for name, text in neighbours.items()}
    with _importing, closing(ImportScope("megaspec_task", files, {"spec": spec_module()})) as scope:
        spec = getattr(scope.import_file(File(path, source)), "SPEC", None)
    if not isinstance(spec, spec_module().MegaSpec):
        raise UsageError(
            f"{path.name} is not a task: it must set SPEC = MegaSpec(...), or define {', '.join(modules.REQUIRED)}"
        )
    source = _without_spec(spec.validate().model_src.removeprefix("\ufeff"))
    return replace(spec, model_src=source, neighbours=find_neighbours(source, folders))


def unrun_spec(path: Path) -> "MegaSpec | None":
    """For a module or a shipped task, a spec of which only the name and the file's own neighbours are true.

    Nothing is run, so torch isn't imported. Any other task's name, and what it reads, are known only by running it.
    """
    source, shipped = decode_source(path.read_bytes()), shipped_tasks()
    fields = modules.spec_fields(path.stem, shipped)
    if names := [name for name, file in shipped.items() if file.resolve() == path]:
        fields["name"] = names[0]
    elif not modules.holds_a_module(spec_module().defined_names(source, str(path))):
        return None
    neighbours = find_neighbours(source, _import_folders(path))
    spec: MegaSpec = spec_module().MegaSpec(**fields, cfg={}, model_src="", neighbours=neighbours, tol=0)
    return spec


def _spec_of_module(path: Path, source: str, neighbours: dict[str, str]) -> "MegaSpec":
    model = import_model(source, neighbours)
    stated, _ = model._module_hooks.numbers({})
    spec: MegaSpec = spec_module().MegaSpec(
        **modules.spec_fields(path.stem, shipped_tasks()),
        cfg=stated,
        model_src=source,
        neighbours=neighbours,
        tol=getattr(model, "TOL", modules.DEFAULT_TOL),
    )
    return spec.validate()


def hooks_of(spec: "MegaSpec", copy: str = "") -> Hooks:
    return Hooks.of(import_model(spec.model_src, spec.neighbours, copy), spec)


def import_model(source: str, neighbours: dict[str, str], copy: str = "") -> ModuleType:
    """Imported once for each `copy`. No two copies share their globals."""
    with _importing:
        return _import_model(source, tuple(neighbours.items()), copy)


@cache
def _import_model(source: str, neighbours: tuple[tuple[str, str], ...], copy: str) -> ModuleType:
    name = _MODEL_PREFIX + hashlib.sha256(json.dumps([source, neighbours, copy]).encode()).hexdigest()[:12]
    files = {path: File(Path(name, path), text) for path, text in neighbours}
    try:
        if not modules.module_in(source):
            return ImportScope(name, files, {"spec": spec_module()}).import_text(source)
        from grader.task.modules.draws import Draws
        from grader.task.modules.stand_in import stand_ins
        from grader.task.torch_modes import OnCpu

        with OnCpu(), Draws(0):  # its top level may make tensors too
            return ImportScope(name, files, {"spec": spec_module()} | stand_ins()).import_text(source)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"the model imports {error.name}, which is neither installed nor beside it"
        ) from error


def whereabouts(error: BaseException, task_file: Path) -> str:
    """The last line of the author's own code that led to an error, as in "mine.py, line 12, in cost: "."""
    linecache.checkcache(str(task_file))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        is_model, is_neighbour = path.name.startswith(_MODEL_PREFIX), str(path).startswith(_MODEL_PREFIX)
        if is_model or is_neighbour or path.parent in _own_folders(task_file):
            function = "" if frame.name == "<module>" else f", in {frame.name}"
            is_own_model = (
                is_model and linecache.getline(str(task_file), frame.lineno or 0).strip() == frame.line
            )
            name = task_file.name if is_own_model else "model_src" if is_model else path.name
            return f"{name}, line {frame.lineno}{function}: "
    return ""


def files_of(task_file: Path) -> list[Path]:
    """The task's file, and those that it imports from its folders."""
    folders = _import_folders(task_file)
    names = find_neighbours(decode_source(task_file.read_bytes()), folders)
    return [task_file, *(next(filter(Path.exists, (folder / name for folder in folders))) for name in names)]


def _import_folders(task_file: Path) -> list[Path]:
    return [*_own_folders(task_file), paths.TASKS / "models"]


def _place_of(neighbour: str, folders: list[Path]) -> Path:
    return next(folder / neighbour for folder in folders if (folder / neighbour).is_file())


def _own_folders(task_file: Path) -> list[Path]:
    return [task_file.parent, task_file.parent / "models", task_file.parent.parent / "models"]


@cache
def spec_module() -> ModuleType:
    """Our `spec`, loaded by its path: a user's own spec.py may come first on the import path."""
    ours = paths.PACKAGE.parent / "spec.py"
    with _importing:
        imported = sys.modules.get("megaspec_spec") or sys.modules.get("spec")
        if imported and Path(imported.__file__ or "").resolve() == ours:
            return imported
        return import_file("megaspec_spec" if imported else "spec", ours)


@lru_cache(maxsize=32)
def _without_spec(source: str) -> str:
    """A task in one file is its own model. Blank out its SPEC, so that the prose decides no hash.

    What is left is a plain reference, with every line at its old number.
    """
    tree = syntax_tree(source)
    parts: list[ast.stmt] = []
    for node in tree.body:
        match node:
            case ast.Assign(targets=[ast.Name(id="SPEC")]) | ast.AnnAssign(target=ast.Name(id="SPEC")):
                parts.append(node)
            case ast.ImportFrom(module="spec", names=[ast.alias(name="MegaSpec", asname=None)]):
                parts.append(node)
    blanked = {line for node in parts for line in _lines(node)}
    for node in (node for node in tree.body if node not in parts):
        names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        if names & {"SPEC", "MegaSpec"} or not blanked.isdisjoint(_lines(node)):
            return source  # the rest needs it
    lines = source.split("\n")
    return "\n".join("" if number in blanked else line for number, line in enumerate(lines, start=1))


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
