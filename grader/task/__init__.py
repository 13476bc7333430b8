"""Find and load a task, and apply `--shape`, `--size` and `--set` to it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from grader.core import paths
from grader.core.python_source import parsing
from grader.core.record import ALL_SHAPES, DEFAULT_SHAPE, Record
from grader.core.verdict import UsageError, one_line
from grader.task import prose, yardsticks
from grader.task.files import (
    hooks_of,
    import_model,
    plain_name,
    read_spec,
    shipped_tasks,
    spec_module,
    unrun_spec,
    whereabouts,
)
from grader.task.hashing.earlier_hashes import todays_hashes
from grader.task.hashing.task_hash import task_hash
from grader.task.hooks import Hooks
from grader.task.importing import NoRoom
from grader.task.modules import small
from grader.task.settings import (
    Settings,
    changed,
    changed_from,
    mistakes_in_changes,
    parse_settings,
    settings_of,
)

if TYPE_CHECKING:
    from spec import MegaSpec

__all__ = [
    "DEFAULT_TASK",
    "Task",
    "cut_down",
    "load_task",
    "outline_of",
    "read_task",
    "shipped_tasks",
    "spec_module",
]

DEFAULT_TASK = "instruction-interpreter-dispatch"


@dataclass(frozen=True)
class Task:
    """A spec at the cfg that will be graded."""

    spec: "MegaSpec"
    shape: str = DEFAULT_SHAPE
    counted: Mapping[str, float] = field(default_factory=dict)  # in place of the model's `cost`
    size: Literal["full", "small", "cut"] = field(default="full", compare=False)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def model(self) -> ModuleType:
        return import_model(self.spec.model_src, self.spec.neighbours)

    @property
    def hooks(self) -> Hooks:
        return hooks_of(self.spec)

    @property
    def is_module(self) -> bool:
        """Whether it was made from a file that defines a `Model`."""
        return bool(self.hooks.module)

    @property
    def shapes(self) -> list[str]:
        """The names of all the task's shapes, the default first."""
        return list({DEFAULT_SHAPE: {}} | self.hooks.SHAPES)

    @property
    def settings(self) -> dict[str, Any]:
        """All that `--set` can change."""
        module = self.hooks.module
        return settings_of(self.spec, module.numbers(self.spec.cfg)[1] if module else None)

    @cached_property
    def cost(self) -> dict[str, float]:
        """What one call takes, by the model's own count or else by the grader's. Any key may be missing."""
        cost = self.hooks.cost
        return dict(cost(self.spec.cfg, self.spec.batch) if cost else self.counted)

    @cached_property
    def sha256(self) -> str:
        with parsing():
            return task_hash(self.spec)

    @cached_property
    def text_sha256(self) -> str:
        """As `sha256`, but rewording a message changes it."""
        with parsing():
            return task_hash(self.spec, with_wording=True)

    def has_hash(self, stored: str, records: Iterable[Record] = ()) -> bool:
        """Whether a record with that `task_sha256` is of this very task. Other `records` may show that it is."""
        return stored == self.text_sha256 or todays_hashes(records)(stored) == self.sha256


def read_task(task: str | Path) -> Task:
    """The task as it is written, with nothing counted. That is quick, and enough for its name, shapes and code."""
    path = _find(task)
    with _blaming(path):
        read = Task(read_spec(path))
        if mistakes := list(read.hooks.mistakes(read.spec, read.settings)):
            raise UsageError(f"the task in {path.name} doesn't load: {'; '.join(mistakes)}")
    return read


def outline_of(task: str | Path) -> tuple[Path, "MegaSpec"]:
    """Its file, and its spec, found with as little running as can be. That may be one with no `model_src`."""
    path = _find(task)
    with _blaming(path):
        return path, unrun_spec(path) or read_spec(path)


def load_task(
    task: str | Path = DEFAULT_TASK, size: str = "full", settings: Settings = (), shape: str = DEFAULT_SHAPE
) -> Task:
    """Load a shipped task by name, or any task by path. `settings` is a mapping or KEY=VALUE strings."""
    if size not in ("full", "small"):
        raise UsageError(f"the size must be full or small, not {size!r}")
    written = read_task(task)
    with _blaming(_find(task)):
        return _resized(
            written, _shape_named(written, shape), size, parse_settings(settings, written.settings)
        )


def _find(task: str | Path) -> Path:
    path = shipped_tasks().get(plain_name(task), paths.expanded(task))
    if path.is_dir() and str(task).strip():
        raise UsageError(f"{path} is a folder; name the task's file, the one that sets SPEC or defines Model")
    if not path.is_file():
        raise UsageError(f"no task or file named {str(task)!r}; the tasks are {', '.join(shipped_tasks())}")
    return path.resolve()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (UsageError, NoRoom):
        raise
    except (Exception, SystemExit) as error:
        cause = whereabouts(error, path) + one_line(error)
        raise UsageError(f"the task in {path.name} doesn't load: {cause}") from error


def _shape_named(task: Task, asked: str) -> str:
    names, word = {name.lower(): name for name in task.shapes}, asked.strip().lower()
    if word not in names:
        cause = "this takes one shape at a time" if word == ALL_SHAPES else f"no shape is named {asked!r}"
        raise UsageError(f"{cause}; the shapes of {task.name} are {', '.join(task.shapes)}")
    return names[word]


def _resized(written: Task, shape: str, size: str, asked: dict[str, Any]) -> Task:
    """Apply the shape's changes, then SMALL's, then the user's."""
    is_module = written.is_module
    spec = changed(written.spec, is_module, written.hooks.SHAPES.get(shape, {}))
    other_problem = changed(spec, is_module, asked) != written.spec
    if size == "small":
        spec = changed(spec, is_module, _small_changes(written, spec, asked))
    if (spec := changed(spec, is_module, asked)) != written.spec:
        _check(Task(spec))
    spec, counted = yardsticks.settled(spec, written.spec, other_problem)
    if prose.templates(spec):
        sized = Task(spec, shape, counted)
        spec = prose.with_figures(spec, sized.cost | sized.settings)
    return Task(spec, shape, counted, "small" if size == "small" else "full")


def cut_down(
    task: Task, load: Callable[[Task], float], shapes_of: Callable[[Task], small.Shapes | None]
) -> Task:
    """The largest size whose `load` is at most 1, or else the least that can be had. Its widths are cut last."""

    def at(settings: dict[str, Any]) -> Task:
        if settings == given:
            return task
        spec = changed(task.spec, task.is_module, changed_from(given, settings))
        _check(Task(spec))
        spec, counted = yardsticks.settled(spec, task.spec, other_problem=True)
        return Task(spec, task.shape, counted, "cut")

    def found(find: Callable[[Task], Any], settings: dict[str, Any]) -> Any:
        with suppress(Exception, SystemExit):
            return find(at(settings))
        return None

    given = {key: value for key, value in task.settings.items() if key not in ("prefill_len", "max_seq")}
    return at(small.cut_settings(given, partial(found, load), partial(found, shapes_of)))


def _small_changes(written: Task, shaped: "MegaSpec", asked: dict[str, Any]) -> dict[str, Any]:
    if (changes := written.hooks.SMALL) is None and written.is_module:
        spec = written.spec
        return small.small_changes(
            spec.cfg | asked, shaped.cfg, asked, lambda cfg: yardsticks.load(replace(spec, cfg=cfg))
        )
    if callable(changes):
        changes = changes(Task(shaped).settings)
        for mistake in mistakes_in_changes("what SMALL returns", changes, written.settings):
            raise ValueError(mistake)
    return dict(changes or {})


def _check(task: Task) -> None:
    _ = task.settings  # this runs a module's file with them
    try:
        task.spec.validate()
        if check_cfg := task.hooks.check_cfg:
            check_cfg(task.spec.cfg)
    except ValueError as error:
        raise UsageError(f"bad cfg for {task.name}: {error}") from error
