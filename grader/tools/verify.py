"""Grade a record's stored source again, on the same problem."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from grader import store
from grader.core.record import Record
from grader.core.solution import Solution
from grader.core.tool_results.verification import Verification
from grader.core.verdict import Status, UsageError
from grader.judge.job import starting_up
from grader.options import Options, Progress, parse_seed
from grader.task import Task, read_task, shipped_tasks
from grader.task.baselines import solution_names, solution_of
from grader.task.hashing.earlier_hashes import todays_hashes
from grader.task.problem_list import ProblemList
from grader.task.settings import SETTABLE_FIELDS
from grader.tools.grading import grade_solution, prefixed
from grader.tools.known_tasks import recall_task_file


class TaskChanged(UsageError):
    """A task loads, but no longer poses a record's problem."""


def verify_record(path: Path, task: str | None, limits: Options, progress: Progress) -> Verification:
    """`limits` has the timeouts and `unconfined`. Raises UsageError if the grade can't be made again."""
    record = _read(path)
    options = replace(
        limits,
        task=task or find_task(record),
        device=record.device,
        shape=record.shape,
        gpu=record.target_gpu or limits.gpu,
        skip_fit=record.skip_fit,
        author=record.author,
    )
    with starting_up():
        written = read_task(options.task)
    solution, options = find_source(record, written), sized_as(record, options)
    replayed = grade_solution(solution, replace(options, seed=record.seed), prefixed(progress, "its seed"))
    fresh = grade_solution(solution, options, prefixed(progress, "a fresh seed"))
    return Verification.of(record, replayed, fresh)


def _read(path: Path) -> Record:
    if not path.is_file():
        raise UsageError(f"there is no file {path}; give a record, such as results/runs/TASK/NAME.json")
    record = store.load_asked(path)
    if record.status is Status.ERROR:
        raise UsageError(f"{path} ended in error, which is no verdict on the solution; grade it anew")
    parse_seed(record.seed)
    return record


def find_task(record: Record) -> str | Path:
    if ProblemList().has(record, todays_hashes()(record.task_sha256)):
        return record.task  # and not the user's copy of it, which may have changed since
    if known := recall_task_file(record.task_sha256):
        return known
    if record.task not in shipped_tasks():
        raise UsageError(
            f"the record's task, {record.task!r}, is not a shipped one; give its file with --task"
        )
    return record.task


def find_source(record: Record, task: Task) -> Solution:
    try:
        return store.load_source(record)
    except store.AlteredSource as error:
        raise UsageError(f"{error}; restore that file, or grade the solution anew") from error
    except store.NoSource as error:
        for name in solution_names(task.name):
            if (shipped := solution_of(task, name)).sha256 == record.solution_sha256:
                return replace(shipped, name=record.solution)
        raise UsageError(
            f"can't verify {record.origin.path}: {error}. Copy it there;"
            " a record from before sources were kept has none"
        ) from error


def sized_as(record: Record, options: Options) -> Options:
    """The options that give the record's problem. Under another task, the seed would give other inputs."""
    if record.shape not in (shapes := read_task(options.task).shapes):
        raise TaskChanged(f"the task has changed since this grade: its shapes are now {', '.join(shapes)}")
    for sized in _sizes_to_try(record, options):
        if _poses(task := sized.load_task(record.device), record):
            return sized
    cause = (
        f"the task has changed since this grade: its hash is {task.sha256[:7]}, not {record.task_sha256[:7]}"
        if not _is_of(task, record)
        else "the record's task name, cfg or work is not what its task gives"
    )
    raise TaskChanged(f"{cause}. Give the task's file as it was with --task, or grade the solution anew")


def _sizes_to_try(record: Record, options: Options) -> Iterator[Options]:
    """After `--set`, a record has the settings but not the size that they were applied to."""
    # The emulator's default is the real size too, with the small calls and the budget that the grade had.
    for size in ["small"] if record.size == "small" else [None, "small", "full"]:
        yield (sized := replace(options, size=size))
        base = sized.load_task(record.device)
        wanted = {key: getattr(record, key) for key in SETTABLE_FIELDS if key in base.settings} | record.cfg
        has = {key: getattr(base.spec, key) for key in SETTABLE_FIELDS} | base.spec.cfg
        changes = {key: value for key, value in wanted.items() if value not in (None, has.get(key))}
        if changes and not record.size:
            yield replace(sized, set=changes)


def _poses(task: Task, record: Record) -> bool:
    ours = task.name, task.spec.cfg, task.spec.reward_work
    return ours == (record.task, record.cfg, record.terms.work) and _is_of(task, record)


def _is_of(task: Task, record: Record) -> bool:
    if task.has_hash(record.task_sha256):
        return True
    beside = store.load_all([path.parent] if (path := record.origin.path) else []).records
    return task.has_hash(record.task_sha256, beside)
