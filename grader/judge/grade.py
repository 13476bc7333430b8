"""One grade, from a job to its record. docs/grading.md walks through the same steps."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from msgspec import structs

from grader.core.modelled_call import Modelled
from grader.core.record import Record
from grader.core.verdict import Failure, Interrupted, Status, one_line
from grader.host import locks
from grader.judge import blame, pace, slow_solutions
from grader.judge.checker import Checker
from grader.judge.checks import gates
from grader.judge.clock import bandwidth
from grader.judge.clock.hand_over import Timing
from grader.judge.emulated import sizes
from grader.judge.emulation_plan import THOROUGH, Plan, further_calls
from grader.judge.evidence import Evidence, make_record, modelled_of, terms_of
from grader.judge.job import Job
from grader.judge.problem import Problem, Turn, problem_for
from grader.judge.run import TRACE_TRIES, Result, Run, Trace
from grader.judge.threads import meanwhile, quick_turns, torch_threads
from grader.options import Progress, silent
from grader.sandbox.cache import CacheSlot
from grader.wire import protocol


class Extras(NamedTuple):
    """What a tool may pass in to a grade."""

    checker: Callable[[Problem], Checker] = Checker
    on_trace: Callable[[bytes], object] | None = None  # is given the profiler's file for the gated calls
    bandwidth: float | None = None  # the device's, where an earlier grade has measured it
    slot: CacheSlot | None = None  # one that the caller holds, and has compiled the solution in
    on_modelled: Callable[[Modelled], object] | None = None  # is given a right solution's modelled call
    # On the emulator's whole card it makes two calls, so that every solution has the same two.
    is_brief: bool = False


_NO_EXTRAS = Extras()


def grade_job(
    job: Job, problem: Problem | None = None, progress: Progress = silent, extras: Extras = _NO_EXTRAS
) -> Record:
    allowance = slow_solutions.GpuAllowance(job.options) if job.device == "cuda" else None

    def grade_at(problem: Problem, plan: Plan) -> sizes.Ending:
        if extras.is_brief and not job.timed and problem.task.size != "small":
            plan = plan._replace(is_brief=True)
        grade = Grade(replace(job, task=problem.task), problem, progress, extras, allowance, plan)
        return grade.found, grade.outcome()

    def graded(problem: Problem) -> sizes.Ending:
        if job.timed or job.refusal or _failure_of(lambda: blame.check_back_end(job)):
            return grade_at(problem, THOROUGH)
        return sizes.grade_by_size(job, problem, grade_at, progress)

    found, failure = graded(problem := problem or problem_for(job))
    if isinstance(failure, Interrupted):
        # With new inputs, since the solution may have ended itself after keeping answers in its compile cache.
        found, failure = graded(problem := problem_for(job))
    record = make_record(job, problem, found, failure)
    if extras.on_modelled and found.modelled and record.status.is_right:
        extras.on_modelled(found.modelled)
    return record


def without_a_grade(job: Job, failure: Failure) -> Record:
    """The record of a job that never came back."""
    return make_record(job, Problem(job.task), Evidence(), failure)


class Grade:
    def __init__(
        self,
        job: Job,
        problem: Problem,
        progress: Progress,
        extras: Extras,
        allowance: slow_solutions.GpuAllowance | None,
        plan: Plan,
    ) -> None:
        self.job, self.spec, self.problem = job, job.task.spec, problem
        self.progress, self.extras, self.allowance, self.plan = progress, extras, allowance, plan
        self.checker, self.found = extras.checker(problem), Evidence(bandwidth=extras.bandwidth)
        self.pace = pace.Pace(job, problem, progress)
        self._unchecked: list[Result] = []
        self._last: Turn | None = None
        self._is_brief = plan.is_brief

    def judge(self) -> None:
        """Return if the solution passes; else raise the Failure."""
        with self.worker(traces=True) as run:
            self.make_checked_calls(run)
            failure = self.apply_gates(run, timed=False)
            if self.job.timed and not failure:
                failure = self.apply_gates(run, timed=True)
            if not self.job.timed:
                self.found.notes += run.ask_emulator().notes
        if self.job.timed and failure:
            # Tracing slows each launch, and leaves it slower afterwards, which would be unfair to a baseline.
            with self.worker(traces=False) as run:
                self.progress(f"timing {self._timed_calls} calls")
                run.load()
                self.found.timings = self.make_calls(run, self.next_turns(timed=True), timed=True)
        self.progress("checking every answer")
        self.check_answers()
        self.found.all_right = True
        self.found.notes += self.pace.notes()
        if 0 < (timed := len(self.found.timings)) < self._timed_calls:
            self.found.notes.append(
                f"it is so slow that only {timed} of {self._timed_calls} timed calls were made;"
                " a longer --call-timeout allows more"
            )
        if failure:
            raise failure

    def outcome(self) -> Failure | None:
        """How the grade ends; None is a pass."""
        with locks.working(), quick_turns():
            failure = _failure_of(self._prepare_and_judge)
            self.found.worst_error = self.checker.worst_error
            # A fault of the task or of the machine comes before whatever it led to.
            if fault := _failure_of(self.problem.check_weights):
                return fault
            if failure and failure.status in (Status.ERROR, Status.CRASH) and not self.job.refusal:
                return _failure_of(blame.check_disks) or failure
        return failure

    def _prepare_and_judge(self) -> None:
        if self.job.refusal:
            raise Failure(Status.CRASH, self.job.refusal)
        blame.check_machine(self.job, self.problem)
        with torch_threads(half := torch.get_num_threads() // 2):
            self.pace.refuse_if_hopeless()
        self.progress("making the weights")
        with self.pace.showing():
            self.problem.build_reference()  # a few large operators, which all cores can share
        with torch_threads(half):
            with self.pace.showing():
                self.pace.make_first_call()
            self.judge()

    @contextmanager
    def worker(self, traces: bool) -> Iterator[Run]:
        run = Run(
            self.job,
            self.problem,
            measure_bandwidth=not self.found.bandwidth,
            traces=traces,
            progress=self.progress,
            held=self.extras.slot,
            plan=self.plan,
        )
        found, facts = self.found, run.facts
        found.worker = facts
        with run:
            run.worker.allowance = self.allowance
            if facts.started and not found.bandwidth:
                found.bandwidth = bandwidth.of_grade(self.job, facts.started.read_bandwidth)
            try:
                yield run
            except Failure as failure:
                if failure.status is Status.WRONG:
                    run.finish()  # changed weights are the likelier cause, and the graver verdict
                    if not self.job.timed and (configs := run.ask_emulator().configs):
                        failure.reason += f"; autotuning may pick any config, and this call ran {configs}"
                raise
            run.finish()

    def next_turns(self, timed: bool) -> list[Turn]:
        """A warm call, and then those that count."""
        turns = self._turns_after(self._last, timed)
        self._last = turns[-1]
        return turns

    def _turns_after(self, last: Turn | None, timed: bool) -> list[Turn]:
        """They get a new handle, as a GPU's trace needs. On the CPU that matters only to what is timed."""
        if self._is_brief:  # the call before has warmed the handle
            return self.problem.turns(1, after=last)
        count = 1 + (self._timed_calls if timed else self._few(self.spec.prof_steps, pace.LEAST_TRACED))
        return self.problem.turns(count, after=last, rebuilt=timed or self.job.device != "cpu")

    @property
    def _timed_calls(self) -> int:
        return self.pace.calls(self.spec.decode_steps, slow_solutions.LEAST_TIMED_CALLS)

    def _few(self, calls: int, least: int) -> int:
        return 1 if self._is_brief else self.pace.calls(calls, least)

    def make_checked_calls(self, run: Run) -> None:
        """These also let the solution compile and tune. A wrong answer ends the grade early."""
        problem, job = self.problem, self.job
        first, *rest = turns = problem.turns(self._few(self.spec.correct_steps, pace.LEAST_CHECKED))
        self._last = turns[-1]
        turns += self._turns_after(turns[-1], timed=False)
        turns += self._turns_after(turns[-1], timed=True) if job.timed else []
        opening = run.prepare(first)
        self.progress("importing and building")
        with meanwhile(problem.chores(turns)):
            run.load()
            self._unchecked.append(run.call(opening))
        del opening
        if not (job.timed or self._is_brief):
            self.check_answers()
            count = further_calls(len(rest), run.ask_emulator())
            self._is_brief, rest = count < len(rest), problem.turns(count, after=first)
            self._last = [first, *rest][-1]
        self.progress(f"checking {1 + len(rest)} calls")
        together = job.timed and problem.hooks.check_many  # an emulated call outlasts any check
        for group in problem.groups(rest) if together else [[turn] for turn in rest]:
            self.check_answers()
            self._call_group(run, group, timed=False, timings=[])
        self.check_answers()

    def apply_gates(self, run: Run, timed: bool) -> Failure | None:
        """Trace some calls. The few untimed ones come first, so that a call of many kernels is traced only briefly."""
        self.progress(f"timing {self._timed_calls} calls" if timed else "counting kernels")
        found, on_trace = self.found, self.extras.on_trace
        for _ in range(TRACE_TRIES):
            with run.tracing(keep=bool(on_trace)) as trace:
                timings = self.make_calls(run, self.next_turns(timed), timed)
            if trace.whole:
                warm = not self._is_brief
                found.trace = seen = Trace(trace.calls[warm:], trace.daemons[warm:])
                found.timings = timings if timed else []
                if on_trace:
                    on_trace(run.worker.read_file(protocol.TRACE_FILE))
                times = found.times if timed else None
                terms = terms_of(self.job)
                terms = terms if self.plan.is_final else structs.replace(terms, min_dominant_share=0)
                found.modelled = modelled_of(self.job, self.problem, trace)
                on_gpu, is_modelled = self.job.device != "cpu", bool(found.modelled)
                return gates.first_failure(terms, on_gpu, seen.calls, seen.daemons, times, is_modelled)
        return Failure(Status.GATE, f"the profiler's trace was incomplete in each of {TRACE_TRIES} tries")

    def make_calls(self, run: Run, turns: Sequence[Turn], timed: bool) -> list[Timing]:
        """The times of all but the first, which may follow a build."""
        self._call_group(run, turns[:1], timed=False, timings=[])
        timings: list[Timing] = []
        for group in self.problem.groups(turns[1:]):
            if self._call_group(run, group, timed, timings):
                break
        return timings

    def _call_group(self, run: Run, turns: Sequence[Turn], timed: bool, timings: list[Timing]) -> bool:
        """Add each call's time to `timings`, and say whether those are enough for a solution this slow.

        Answers are checked as late as memory allows, so that a GPU isn't held meanwhile.
        """
        if len(self._unchecked) + len(turns) > self.problem.group_size:
            self.check_answers()
        calls = [run.prepare(turn) for turn in turns]
        try:
            with run.timing() if timed else nullcontext():
                for call in calls:
                    self._unchecked.append(result := run.call(call))
                    timings.append(result.timing)
                    times_us = [each.round_trip_us for each in timings]
                    if timed and slow_solutions.has_enough_times(times_us, self.job.options.call_timeout):
                        return True
        except Failure:
            self.problem.expected(turns)  # if the reference fails on these too, the task is at fault
            raise
        return False

    def check_answers(self) -> None:
        results, self._unchecked = self._unchecked, []
        self.found.calls += len(results)
        if results:
            with self.pace.showing():
                self.checker.check(results)


def _failure_of(step: Callable[[], object]) -> Failure | None:
    try:
        step()
    except Failure as failure:
        return failure
    except Exception as error:
        return Failure(Status.ERROR, f"the grader failed: {one_line(error)}", traceback.format_exc())
    return None
