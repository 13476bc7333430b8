"""Grade one solution, or all the shipped ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from grader import store
from grader.core.options import Options, Progress, silent
from grader.core.record import Record
from grader.core.solution import Solution
from grader.judge.job import make_job, shipped_for


def grade_solution(
    solution: str | Path | Solution | None, options: Options, progress: Progress = silent
) -> Record:
    job = make_job(solution, options)
    from grader.judge.grade import grade_job  # late, so that make_job starts the fork server first

    return grade_job(job, progress=progress)


def grade_shipped(
    tasks: Sequence[str], repeat: int, options: Options, results: Path, progress: Progress
) -> Iterator[tuple[str, Record]]:
    """Store each record, and yield it with a label such as "[2/5] eager".

    Repeats go round by round, so that a slow spell of the machine falls on all solutions alike.
    """
    entries = [(task, each) for task in tasks for each in shipped_for(task, options.device)]
    for number, (task, solution) in enumerate(entries * repeat, start=1):
        label = f"[{number}/{len(entries) * repeat}] {solution.name}"
        record = grade_solution(solution, replace(options, task=task), prefixed(progress, label))
        store.save(record, results)
        yield label, record


def prefixed(progress: Progress, label: str) -> Progress:
    return lambda stage: progress(f"{label}: {stage}")
