"""`megaspec tasks --check`: examine a task at several shapes and sizes, and gather what is found."""

from collections.abc import Iterator
from dataclasses import replace

from grader.core.groups import grouped
from grader.core.record import ALL_SHAPES, DEFAULT_SHAPE
from grader.core.tool_results.task_check import Concern, TaskCheck
from grader.core.verdict import Failure, UsageError
from grader.judge import memory
from grader.options import Options, Progress, parse_seed
from grader.task import Task, load_task
from grader.task.settings import settings_of
from grader.tools.authoring import precision
from grader.tools.authoring.soundness import Examination


def check_task(options: Options, shape: str | None, progress: Progress) -> TaskCheck:
    """`shape` is a name or "all". Without it, the full size is checked only at the default shape, unless asked for."""
    cases = _cases(options, shape)
    found = TaskCheck(next(iter(cases.values())).name)
    for label, task in cases.items():
        progress(f"checking {label}")
        try:
            memory.check_cost(task.cost)
        except Failure as failure:
            if not found.trials:
                raise UsageError(failure.reason) from None
            _add(found.warnings, "too large", f"it was not checked: {failure.reason}", label)
            continue
        _examine(task, parse_seed(options.seed), label, found)
    for names in _alike_when_small(options):
        text = (
            f"the shapes {' and '.join(names)} are the same when small; make SMALL a function of the settings"
        )
        _add(found.warnings, "shapes alike: " + names[0], text, "small")
    found.sound = not found.flaws
    return found


def _cases(options: Options, shape: str | None) -> dict[str, Task]:
    """By a label such as "small" or "full, shape long". Where the two sizes are the same, it is the full one."""
    every = shape is None or shape.strip().lower() == ALL_SHAPES
    cases: dict[str, Task] = {}
    for name in load_task(options.task).shapes if every else [shape or DEFAULT_SHAPE]:
        sizes = [options.size] if options.size else ["small", "full"]
        sized = {size: replace(options, size=size, shape=name).load_task() for size in sizes}
        if sized.get("small") == sized.get("full"):
            del sized["small"]
        elif not (shape or options.size or name == DEFAULT_SHAPE):
            del sized["full"]
        for size, task in sized.items():
            cases[size if task.shape == DEFAULT_SHAPE else f"{size}, shape {task.shape}"] = task
    return dict(sorted(cases.items(), key=lambda case: case[0].startswith("full")))


def _examine(task: Task, seed: bytes | None, label: str, found: TaskCheck) -> None:
    examination = Examination(task, seed)
    found.trials[label] = trials = list(examination.trials())
    if cause := trials[-1].cause:
        _add(found.flaws, trials[-1].claim, cause, label)
    if not examination.reference_is_right:
        return
    try:
        _add(found.warnings, "large numbers", examination.lazy.hidden_by_large_numbers(), label)
        found.bf16[label] = measured = precision.measure(examination.problem)
        _add(found.warnings, "outliers", precision.outlier_warning(measured, bool(task.hooks.follow)), label)
    except Failure as failure:
        _add(found.warnings, "not measured", f"bf16's error was not measured: {failure.reason}", label)


def _add(concerns: list[Concern], topic: str, text: str | None, label: str) -> None:
    """What shows at several shapes and sizes is told once, in the words of the first."""
    if not text:
        return
    if earlier := next((concern for concern in concerns if concern.topic == topic), None):
        earlier.seen_at.append(label)
    else:
        concerns.append(Concern(topic, text, [label]))


def _alike_when_small(options: Options) -> Iterator[list[str]]:
    shapes = load_task(options.task).shapes
    groups = grouped(shapes, lambda name: repr(settings_of(load_task(options.task, "small", (), name).spec)))
    return (names for names in groups.values() if len(names) > 1)
