"""An emulated grade, size by size: many small calls, and then the real size or the largest that fits the budget."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from textwrap import shorten

from grader.core.modelled_call import CallTime, Modelled
from grader.core.text import as_settings
from grader.core.verdict import Failure, SizeOverBudget, Status, UsageError
from grader.host import machine
from grader.judge import memory
from grader.judge.emulated import fit
from grader.judge.emulated.shapes import shapes_of
from grader.judge.emulation_plan import CALL_WORK, Plan
from grader.judge.evidence import Evidence
from grader.judge.job import Job
from grader.judge.problem import Problem
from grader.options import Progress
from grader.task import Task, cut_down
from grader.task.settings import changed_from

MOST_BYTES = 8e9  # for the judge and the worker together, as `memory.needed` counts
MOST_CALL_BYTES = 3e8
MOST_COST = {"flops": 2e11, "bytes": 2e9}  # of one call
FLOPS_AS_A_BYTE = 64
CUTS = 2  # a size that turns out to take too long is cut this often at most

Ending = tuple[Evidence, Failure | None]
GradeAt = Callable[[Problem, Plan], Ending]
_RIGHT, _BLAMED = (None, Status.GATE), (Status.WRONG, Status.CRASH, Status.TIMEOUT)


def grade_by_size(job: Job, problem: Problem, grade_at: GradeAt, progress: Progress) -> Ending:
    if job.task.size == "small":
        return _with_dry_run(job, grade_at(problem, Plan()), progress, runs_blocks=False)
    if not (small := _small_size(job)):
        return _at_real_size(job, problem, grade_at, Plan(), progress)
    found, failure = grade_at(problem.at(small), Plan(is_final=False))
    is_contract, at_small = job.task.hooks.SMALL is not None, f"the small size, {_changes(small, job.task)}"
    if _status(failure) in _RIGHT:
        real, later = _at_real_size(job, problem, grade_at, Plan(is_brief=True), progress)
        real.calls, real.notes = real.calls + found.calls, list(dict.fromkeys(found.notes + real.notes))
        return real, later or (_at(at_small, failure) if is_contract else None)
    assert failure
    if failure.status is Status.UNSUPPORTED:
        return _with_dry_run(job, (found, failure), progress, runs_blocks=False)
    if failure.status not in _BLAMED or failure.reason.startswith("import: "):
        return found, failure
    if is_contract:
        return found, _at(at_small, failure)
    real, later = _at_real_size(job, problem, grade_at, Plan(), progress)
    if _status(later) in _RIGHT:
        reason = shorten(failure.reason, 250, placeholder="…")
        real.notes.append(f"it fails at a small size that the grader chose, which doesn't count: {reason}")
    return real, later


def _status(failure: Failure | None) -> Status | None:
    return failure.status if failure else None


def _at(size: str, failure: Failure | None) -> Failure | None:
    return failure and type(failure)(failure.status, f"{failure.reason} (at {size})", failure.detail)


def _changes(task: Task, real: Task) -> str:
    return as_settings(changed_from(real.settings, task.settings))


def _small_size(job: Job) -> Task | None:
    """None if there is no smaller one, or the user has asked for the real size alone."""
    with suppress(UsageError):  # a --set may suit the real size alone
        small = replace(job.options, size="small", shape=job.task.shape).load_task()
        return None if job.options.size or small.settings == job.task.settings else small
    return None


def _load(task: Task) -> float:
    """Of the budget, as far as that can be told without running anything."""
    held = memory.of_cost(task.cost) / min(MOST_BYTES, machine.memory())
    costs = (task.cost.get(key, 0) / most for key, most in MOST_COST.items())
    return max(held, _call_bytes(task) / MOST_CALL_BYTES, *costs)


def _call_bytes(task: Task) -> float:
    """Of a call's inputs and answer, or of the largest tensor on the way from one to the other."""
    cost = task.cost
    return max(cost.get("input_bytes", 0) + cost.get("answer_bytes", 0), cost.get("largest_bytes", 0))


def _effort(task: Task) -> float:
    cost = task.cost
    return 1 + cost.get("bytes", 0) + cost.get("written_bytes", 0) + cost.get("flops", 0) / FLOPS_AS_A_BYTE


def _at_real_size(job: Job, problem: Problem, grade_at: GradeAt, plan: Plan, progress: Progress) -> Ending:
    """`--size full` has no budget. Nor has a size that can't be cut."""
    real = job.task
    task, cuts_left = (
        (real, 0)
        if job.options.size
        else (cut_down(real, _load, shapes_of) if _load(real) > 1 else real, CUTS)
    )
    while True:
        as_written = plan.is_brief and task.is_module and _call_bytes(task) > MOST_CALL_BYTES / 16
        found, failure = grade_at(
            problem.at(task, as_written), plan._replace(most_work=CALL_WORK if cuts_left else None)
        )
        if not isinstance(failure, SizeOverBudget):
            break
        most = _effort(task) / max(failure.excess, 2)
        smaller = cut_down(task, lambda each, most=most: _effort(each) / most, shapes_of)  # type: ignore[misc]
        task, cuts_left = smaller, (cuts_left - 1) * (smaller is not task)
    if task is real:
        return found, failure
    changes = _changes(task, real)
    if _status(failure) not in _RIGHT:
        return found, _at(f"{changes}, the largest size within the emulator's budget", failure)
    found.notes.append(
        f"the real size is past the emulator's budget, so it ran with {changes}; --size full has no budget"
    )
    return _with_dry_run(job, (found, failure), progress, runs_blocks=True)


def _with_dry_run(job: Job, ending: Ending, progress: Progress, runs_blocks: bool) -> Ending:
    """Compile the real size, unless that is to be skipped or the verdict is plain without it."""
    found, failure = ending

    def take_time(call: CallTime) -> None:
        found.modelled = Modelled(call, job.task.settings, job.task.spec.bytes_per_step)
        found.notes.append(
            "the modelled time is that of the real size, from a sample of each launch's blocks"
        )

    try:
        if job.options.skip_fit:
            found.notes += [fit.skipped_note(job)] * (not failure)
        elif _status(failure) in _RIGHT and (runs_blocks or not failure):
            have_run = {launch.name for call in found.trace.calls for launch in call} if found.trace else ()
            found.notes.append(fit.check_fit(job, progress, runs_blocks, have_run, take_time))
        elif failure and failure.status is Status.UNSUPPORTED and found.worker.started:
            failure = fit.at_least_compiled(job, failure, progress, found.notes)
    except Failure as misfit:
        failure = misfit
    return found, failure
