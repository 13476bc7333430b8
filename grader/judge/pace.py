"""A slow reference gets fewer calls and shows progress. One that would still take too long is refused."""

import threading
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from grader.core.verdict import Failure, Status, UsageError
from grader.judge.job import Job
from grader.judge.problem import Problem
from grader.judge.slow_solutions import LEAST_TIMED_CALLS
from grader.options import Progress
from grader.task import load_task
from grader.task.settings import changed_from
from grader.task.torch_modes import EagerDispatchMode

AIMED_SECONDS, MOST_SECONDS = 180.0, 600.0  # for all of a grade's calls of the reference
LEAST_CHECKED, LEAST_TRACED = 3, 1
MODULE_TRIALS = 4  # calls in which a module's inputs are tried at other scales
SURELY_QUICK = {"flops": 1e11, "written_bytes": 1e10}  # no machine needs a minute for these


class Pace:
    def __init__(self, job: Job, problem: Problem, progress: Progress) -> None:
        self._job, self._problem, self._progress = job, problem, progress
        self._share, self._shown_seconds = 1.0, 0
        # The traced calls and the timed ones each follow a warm one.
        self._fewest = LEAST_CHECKED + 1 + LEAST_TRACED + (1 + LEAST_TIMED_CALLS) * job.timed
        self._fewest += MODULE_TRIALS * job.task.is_module
        self._longest = MOST_SECONDS / self._fewest

    def calls(self, asked: int, least: int) -> int:
        """How many of these to make."""
        return min(asked, max(least, int(asked * self._share)))

    def notes(self) -> list[str]:
        slow = f"the reference takes {self._problem.call_seconds:.3g} s a call, so fewer calls than usual were made"
        return [slow] if self._share < 1 else []

    def refuse_if_hopeless(self) -> None:
        """By the task's count, before anything is made."""
        if (seconds := _least_seconds(self._job.task.cost)) > self._longest:
            raise self._refusal(f"at least {seconds:,.0f} s")

    def make_first_call(self) -> None:
        """Its time decides the number of calls. No solution has run yet, so none has a say in that."""
        problem, spec = self._problem, self._problem.spec
        usual = spec.correct_steps + spec.prof_steps + spec.decode_steps * self._job.timed
        end = self._shown_seconds + self._longest  # that count stands still while the job is suspended
        try:
            with _Deadline(lambda: self._shown_seconds > end):
                _ = problem.answer_layout
        except _TooLong:
            raise self._refusal(f"over {self._longest:.0f} s") from None
        if usual * problem.call_seconds > AIMED_SECONDS:
            problem.expected(problem.turns(2)[1:])  # the first may have compiled or imported something
            self._share = min(1, AIMED_SECONDS / (usual * problem.call_seconds))
        if problem.hooks.module:
            problem.inputs(problem.turns(2)[1])  # which makes the trials

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Tell each second that the reference takes. Never use this around a timed call."""
        over = threading.Event()

        def tell() -> None:
            while not over.wait(1):
                self._shown_seconds += 1
                self._progress(f"running the reference ({self._shown_seconds} s)")

        (teller := threading.Thread(target=tell)).start()
        try:
            yield
        finally:
            over.set()
            teller.join()

    def _refusal(self, seconds: str) -> Failure:
        return Failure(
            Status.UNSUPPORTED,
            f"the reference takes {seconds} a call on this machine's CPU, so even {self._fewest} calls would take"
            f" over {MOST_SECONDS / 60:g} minutes; {self._advice()}",
        )

    def _advice(self) -> str:
        """Only what would change this task."""
        task, options = self._job.task, self._job.options
        given = ", ".join(
            key for key, value in task.settings.items() if _has_a_size(value) and key in task.spec.cfg
        )
        try:
            small = load_task(options.task, "small", options.set, task.shape)
        except UsageError:
            small = task
        if keys := changed_from(task.spec.cfg, small.spec.cfg):
            return f"use --size small, or lower {' or '.join(keys)} with --set"
        in_file = "make its sizes smaller in the task's file"
        if given:
            return f"lower {given} with --set if that makes less work; else {in_file}"
        return f"--size and --set reach only top-level numbers, and it has none, so {in_file}"


def _has_a_size(value: Any) -> bool:
    return any(map(_has_a_size, value)) if isinstance(value, list) else type(value) is int and value > 1


class _TooLong(BaseException):
    """It passes through the code that blames a task for its exceptions."""


class _Deadline(EagerDispatchMode):
    """Stops the reference at its first operator once it is late."""

    def __init__(self, is_late: Callable[[], bool]) -> None:
        super().__init__()
        self._is_late = is_late

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_late():
            raise _TooLong
        return func(*args, **kwargs or {})


def _least_seconds(cost: Mapping[str, float]) -> float:
    """For a call's products and for what its elementwise operators write, at this machine's best rates."""
    if all(cost.get(key, 0) < amount for key, amount in SURELY_QUICK.items()):
        return 0
    a, out = torch.ones(1024, 1024), torch.empty(1024, 1024)
    per_flop = min(timeit.repeat(lambda: torch.mm(a, a, out=out), number=1)) / (2 * 1024**3)
    per_byte = min(timeit.repeat(lambda: torch.add(a, 1, out=out), number=1)) / out.nbytes
    return cost.get("flops", 0) * per_flop + cost.get("written_bytes", 0) * per_byte
