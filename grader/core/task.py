"""Find and load a task, and apply `--size` and `--set` to it."""

import hashlib
import importlib
import json
import runpy
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from grader.core import model_source, paths
from grader.core.importing import NoRoom, import_file, import_source
from grader.core.task_hash import task_hash
from grader.core.verdict import UsageError, one_line

if TYPE_CHECKING:
    from spec import MegaSpec

DEFAULT_TASK = "instruction-interpreter-dispatch"
DEFAULT_SHAPE = "default"
Settings = Mapping[str, Any] | Iterable[str]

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
        return _load_model(self.spec.model_src)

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


def load_task(task: str | Path = DEFAULT_TASK, size: str = "full", settings: Settings = ()) -> Task:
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
        small = (loaded.hook("SMALL") or {}) if size == "small" else {}
        changes = _parse_settings(settings, loaded.spec.cfg)
        if changes and not loaded.hook("cost"):
            raise UsageError(
                f"--set or --over needs {loaded.name}'s model to define cost(cfg, batch), and it doesn't"
            )
        return _with_cfg(loaded, loaded.spec.cfg | small | changes)
    except (UsageError, NoRoom):
        raise
    except (Exception, SystemExit) as error:
        cause = _whereabouts(error, path.resolve()) + one_line(error)
        raise UsageError(f"the task in {path.name} doesn't load: {cause}") from error


def _whereabouts(error: BaseException, task_file: Path) -> str:
    """The last line of the author's own code that led to an error, as in "mine.py, line 12, in cost: "."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if (is_model := path.name.startswith(_MODEL_PREFIX)) or path.parent in _own_folders(task_file):
            function = "" if frame.name == "<module>" else f", in {frame.name}"
            return f"{'model_src' if is_model else path.name}, line {frame.lineno}{function}: "
    return ""


def _with_cfg(task: Task, cfg: dict[str, Any]) -> Task:
    if cfg == task.spec.cfg:
        return task
    if check_cfg := task.hook("check_cfg"):
        try:
            check_cfg(cfg)
        except ValueError as error:
            raise UsageError(f"bad cfg for {task.name}: {error}") from error
    resized = Task(replace(task.spec, cfg=cfg))
    work = resized.cost.get("work", task.spec.reward_work)
    return Task(
        replace(resized.spec, reward_work=work, bytes_per_step=resized.cost.get("bytes", 0)).validate()
    )


def _parse_settings(settings: Settings, cfg: dict[str, Any]) -> dict[str, Any]:
    if isinstance(settings, Mapping):
        settings = [
            f"{key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in settings.items()
        ]
    changes = {}
    for setting in [settings] if isinstance(settings, str) else settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {setting!r}")
        if key not in cfg:
            raise UsageError(f"the cfg has no key {key!r}; its keys are {', '.join(cfg)}")
        kind = type(cfg[key])
        try:
            value = kind(text) if kind in (str, int, float) else json.loads(text.lower())
            json.dumps(value, allow_nan=False)
        except ValueError:
            value = None
        if type(value) is not kind:
            raise UsageError(f"{key} takes a value like {json.dumps(cfg[key])}, not {text!r}")
        changes[key] = value
    return changes


def _read_spec(path: Path) -> "MegaSpec":
    with _importable([*_own_folders(path), paths.TASKS / "models"]):
        spec = runpy.run_path(str(path)).get("SPEC")
    if not isinstance(spec, spec_module().MegaSpec):
        raise UsageError(f"{path.name} is not a task: it must set SPEC = MegaSpec(...)")
    source = spec.validate().model_src.removeprefix("\ufeff")
    return replace(spec, model_src=model_source.without_spec(source))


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
def _importable(folders: list[Path]) -> Iterator[None]:
    """Let a task file import `spec` and models; then forget them, since another task may reuse their names."""
    with _importing, redirect_stdout(sys.stderr):
        old_path, old_modules = sys.path[:], dict(sys.modules)
        sys.modules["spec"] = spec_module()
        sys.path[:0] = map(str, folders)
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.path[:] = old_path
            for name in sys.modules.keys() - old_modules.keys():
                if (
                    "." not in name
                    and Path(getattr(sys.modules[name], "__file__", None) or "/").parent in folders
                ):
                    del sys.modules[name]
            if "spec" in old_modules:
                sys.modules["spec"] = old_modules["spec"]


@cache
def _load_model(source: str) -> ModuleType:
    name = f"{_MODEL_PREFIX}{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    try:
        with _importable([]):
            return import_source(name, source)
    except ModuleNotFoundError as error:
        cause = f"model_src imports {error.name}, which is not installed; a model can't import its neighbours"
        raise ImportError(cause) from error
