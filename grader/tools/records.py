"""Find the records that a leaderboard is made from."""

import gc
from collections.abc import Mapping, Sequence
from pathlib import Path

from grader import store
from grader.core import paths
from grader.core.record import ALL_SHAPES, DEFAULT_SHAPE, Record
from grader.core.verdict import UsageError
from grader.task import load_task, shipped_tasks
from grader.task.files import plain_name


def find_records(
    results: Path | None, task: str | None = None, with_published: bool = True
) -> tuple[store.Found | None, store.Found | None]:
    """Those under `results`, if it is given, and the published ones; of one task, if it is named."""
    if results and results != paths.RUNS and not results.is_dir():
        raise UsageError(f"there is no folder {results} to read records from")
    gc.disable()  # records hold no cycles, and the collector's search would take as long as reading them
    try:
        local = store.load_all([results]) if results else None
        published = store.load_all([paths.PUBLISHED]) if with_published else None
    finally:
        gc.freeze()
        gc.enable()
    if task is not None:
        parts = [part for part in (local, published) if part]
        name = _task_name(task, {record.task for part in parts for record in part.records})
        for part in parts:
            part.records = [record for record in part.records if record.task == name]
    return local, published


def task_file(task: str | None) -> Path | None:
    """The file that `--task` names, if it is no shipped task's name."""
    return path if task and task not in shipped_tasks() and (path := paths.expanded(task)).is_file() else None


def shape_named(
    asked: str | None, records: Sequence[Record], shipped: Mapping[str, Sequence[str]]
) -> str | None:
    """The shape that `--shape` keeps, or None for all. `shipped` has each shipped task's shapes."""
    if (word := (asked or "").strip().lower()) in ("", ALL_SHAPES):
        return None
    tasks = {record.task for record in records} or shipped.keys()
    names = {DEFAULT_SHAPE, *(name for record in records for name in (record.shape, *record.task_shapes))}
    names.update(name for task in tasks for name in shipped.get(task, ()))
    if word not in map(str.lower, names):
        raise UsageError(f"no shape is named {asked!r}; the shapes are {', '.join(sorted(names))}")
    return word


def _task_name(task: str, recorded: set[str]) -> str:
    known = sorted(recorded | shipped_tasks().keys(), key=lambda name: name != task)
    return (
        next((name for name in known if plain_name(name) == plain_name(task)), None) or load_task(task).name
    )
