"""Find and load a task, and apply `--shape`, `--size` and `--set` to it."""

import hashlib
import importlib
import json
import runpy
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from grader.core import model_source, paths, prose
from grader.core.importing import NoRoom, import_file, import_source
from grader.core.neighbours import PrivatePackage, find_neighbours, top_names
from grader.core.task_hash import task_hash
from grader.core.task_settings import (
    ALL_SHAPES,
    DEFAULT_SHAPE,
    Settings,
    changed,
    mistakes_in_changes,
    parse_settings,
    settings_of,
)
from grader.core.verdict import UsageError, one_line

if TYPE_CHECKING:
    from spec import MegaSpec

DEFAULT_TASK = "instruction-interpreter-dispatch"

_MODEL_PREFIX = "megaspec_model_"
_importing = threading.RLock()


@dataclass(frozen=True)
class Task:
    """A spec at the cfg that will be graded."""

    spec: "MegaSpec"
    shape: str = DEFAULT_SHAPE

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def model(self) -> ModuleType:
        return _load_model(self.spec.model_src, tuple(self.spec.neighbours.items()))

    @property
    def shapes(self) -> list[str]:
        """The names of all the task's shapes, the default first."""
        return list({DEFAULT_SHAPE: {}} | (self.hook("SHAPES") or {}))

    def hook(self, name: str) -> Any:
        """One of the model's optional definitions, or None."""
        return getattr(self.model, name, None)

    @cached_property
    def cost(self) -> dict[str, float]:
        """The model's own count of what one call takes; empty if it has none."""
        cost = self.hook("cost")
        return dict(cost(self.spec.cfg, self.spec.batch)) if cost else {}

    @cached_property
    def sha256(self) -> str:
        return task_hash(self.spec)


def shipped_tasks() -> dict[str, Path]:
    return {path.stem.replace("_", "-"): path for path in sorted(paths.TASKS.glob("*.py"))}


def load_task(
    task: str | Path = DEFAULT_TASK, size: str = "full", settings: Settings = (), shape: str = DEFAULT_SHAPE
) -> Task:
    """Load a shipped task by name, or any task by path. `settings` is a mapping or KEY=VALUE strings."""
    if size not in ("full", "small"):
        raise UsageError(f"the size must be full or small, not {size!r}")
    path = shipped_tasks().get(str(task).strip().lower().replace("_", "-"), paths.expanded(task))
    if path.is_dir() and str(task).strip():
        raise UsageError(f"{path} is a folder; name the task's file, the one that sets SPEC")
    if not path.is_file():
        raise UsageError(f"no task or file named {str(task)!r}; the tasks are {', '.join(shipped_tasks())}")
    try:
        loaded = Task(_read_spec(path.resolve()))
        if mistakes := list(model_source.mistakes(loaded.model, loaded.spec)):
            raise UsageError(f"the task in {path.name} doesn't load: {'; '.join(mistakes)}")
        return _resized(loaded, _shape_named(loaded, shape), size, settings)
    except (UsageError, NoRoom):
        raise
    except (Exception, SystemExit) as error:
        cause = _whereabouts(error, path.resolve()) + one_line(error)
        raise UsageError(f"the task in {path.name} doesn't load: {cause}") from error


def _whereabouts(error: BaseException, task_file: Path) -> str:
    """The last line of the author's own code that led to an error, as in "mine.py, line 12, in cost: "."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        is_model, is_neighbour = path.name.startswith(_MODEL_PREFIX), str(path).startswith(_MODEL_PREFIX)
        if is_model or is_neighbour or path.parent in _own_folders(task_file):
            function = "" if frame.name == "<module>" else f", in {frame.name}"
            return f"{'model_src' if is_model else path.name}, line {frame.lineno}{function}: "
    return ""


def _shape_named(task: Task, asked: str) -> str:
    names, word = {name.lower(): name for name in task.shapes}, asked.strip().lower()
    if word not in names:
        cause = "this takes one shape at a time" if word == ALL_SHAPES else f"no shape is named {asked!r}"
        raise UsageError(f"{cause}; the shapes of {task.name} are {', '.join(task.shapes)}")
    return names[word]


def _resized(task: Task, shape: str, size: str, settings: Settings) -> Task:
    """Apply the shape's changes, then SMALL's, then the user's."""
    spec = changed(task.spec, (task.hook("SHAPES") or {}).get(shape, {}))
    if size == "small":
        spec = changed(spec, _small_changes(task, spec))
    changes = parse_settings(settings, settings_of(spec))
    if changes and not task.hook("cost"):
        raise UsageError(
            f"--set or --over needs {task.name}'s model to define cost(cfg, batch), and it doesn't"
        )
    if (spec := changed(spec, changes)) != task.spec:
        spec = _with_yardsticks(_checked(Task(spec)))
    if prose.templates(spec):
        spec = prose.with_figures(spec, Task(spec).cost | settings_of(spec))
    return Task(spec, shape)


def _small_changes(task: Task, shaped: "MegaSpec") -> dict[str, Any]:
    small = task.hook("SMALL") or {}
    changes = small(settings_of(shaped)) if callable(small) else small
    for mistake in mistakes_in_changes("what SMALL returns", changes, shaped):
        raise ValueError(mistake)
    return dict(changes)


def _checked(task: Task) -> Task:
    try:
        task.spec.validate()
        if check_cfg := task.hook("check_cfg"):
            check_cfg(task.spec.cfg)
    except ValueError as error:
        raise UsageError(f"bad cfg for {task.name}: {error}") from error
    return task


def _with_yardsticks(task: Task) -> "MegaSpec":
    """Those in the spec are for the default shape at full size."""
    return replace(
        task.spec,
        reward_work=task.cost.get("work", task.spec.reward_work),
        bytes_per_step=task.cost.get("bytes", 0),
        unfused_kernels=int(task.cost.get("unfused_kernels", 0)),
    ).validate()


def _read_spec(path: Path) -> "MegaSpec":
    folders = [*_own_folders(path), paths.TASKS / "models"]
    with _importable(folders, top_names(find_neighbours(decode_source(path.read_bytes()), folders))):
        spec = runpy.run_path(str(path)).get("SPEC")
    if not isinstance(spec, spec_module().MegaSpec):
        raise UsageError(f"{path.name} is not a task: it must set SPEC = MegaSpec(...)")
    source = model_source.without_spec(spec.validate().model_src.removeprefix("\ufeff"))
    return replace(spec, model_src=source, neighbours=find_neighbours(source, folders))


def _own_folders(task_file: Path) -> list[Path]:
    return [task_file.parent, task_file.parent / "models", task_file.parent.parent / "models"]


@cache
def spec_module() -> ModuleType:
    """Our `spec`, loaded by its path: a user's own spec.py may come first on the import path."""
    ours = paths.PACKAGE.parent / "spec.py"
    imported = sys.modules.get("spec")
    if imported and Path(imported.__file__ or "").resolve() == ours:
        return imported
    return import_file("megaspec_spec" if imported else "spec", ours)


@contextmanager
def _importable(folders: list[Path], names: Iterable[str] = ()) -> Iterator[None]:
    """Let a task file import `spec`, and `names` from its folders. Then forget them: another may reuse the names."""
    with _importing, redirect_stdout(sys.stderr):
        old_path, old_modules = sys.path[:], dict(sys.modules)
        displaced = {name: sys.modules.pop(name) for name in old_modules if name.partition(".")[0] in names}
        sys.modules["spec"] = spec_module()
        sys.path[:0] = map(str, folders)
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.path[:] = old_path
            for name, module in list(sys.modules.items()):
                is_new = name not in old_modules and "." not in name
                if name.partition(".")[0] in names or (
                    is_new and Path(getattr(module, "__file__", None) or "/").parent in folders
                ):
                    del sys.modules[name]
            sys.modules.update(displaced)
            if "spec" in old_modules:
                sys.modules["spec"] = old_modules["spec"]


@cache
def _load_model(source: str, neighbours: tuple[tuple[str, str], ...]) -> ModuleType:
    name = _MODEL_PREFIX + hashlib.sha256(json.dumps([source, neighbours]).encode()).hexdigest()[:12]
    given = (
        {"__builtins__": PrivatePackage(f"{name}_folder", dict(neighbours)).builtins} if neighbours else {}
    )
    try:
        with _importable([]):
            return import_source(name, source, given)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"model_src imports {error.name}, which is neither installed nor beside it"
        ) from error
