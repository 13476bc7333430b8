"""Grade a solution, keep the call that went wrong, and say all that can be learnt from it."""

from collections.abc import Iterator, Sequence
from typing import Any

from grader.core.record import Launches, launch_totals
from grader.core.tool_results.explanation import Explanation, Finding
from grader.core.verdict import Failure, Status
from grader.judge.checker import Checker
from grader.judge.checks.tensor_error import widen
from grader.judge.grade import Extras, grade_job
from grader.judge.job import Job
from grader.judge.problem import Problem
from grader.judge.run import Result
from grader.options import Progress, silent
from grader.tools.explain import experiments, wrong_numbers
from grader.wire import tensors

KERNELS_LISTED = 12


class _Witness(Checker):
    """A checker that keeps the calls that it was shown, and the last two answers."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.history: list[Result] = []
        self.ended_wrong = False

    def note(self, result: Result, error: float, cause: str | None) -> None:
        super().note(result, error, cause)
        self.history.append(result)
        if len(self.history) > 2:
            self.history[-3] = self.history[-3]._replace(answer=None)
        self.ended_wrong = bool(cause)


def explain(job: Job, progress: Progress = silent) -> Explanation:
    witnesses: list[_Witness] = []  # an interrupted grade is made again, with a second checker

    def make_witness(problem: Problem) -> _Witness:
        witnesses.append(_Witness(problem))
        return witnesses[-1]

    record = grade_job(job, progress=progress, extras=Extras(checker=make_witness))
    witness = witnesses[-1]
    problem, history, steps = witness.problem, witness.history, []
    if record.status is Status.WRONG and witness.ended_wrong:
        steps = [
            _ask_model(witness),
            _compare(witness),
            _repeat(job, problem, history, progress),
            _probes(job, problem, progress),
        ]
    elif record.status is Status.GATE:
        steps = [kernel_findings(record.launches)]
    elif record.status is Status.PASS:
        steps = [_probes(job, problem, progress)]
    findings: list[Finding] = []
    for step in steps:
        try:
            for finding in step:
                findings.append(finding)
        except Failure as failure:  # one experiment that fails must not lose the others' findings
            findings.append(Finding("note", f"a further experiment ended in {failure}"))
    return Explanation(record, sorted(findings, key=lambda finding: finding.topic != "cause"))


def _previous(history: Sequence[Result]) -> Any:
    return history[-2].answer if len(history) > 1 else None


def _ask_model(witness: _Witness) -> Iterator[Finding]:
    problem, history = witness.problem, witness.history
    if diagnose := problem.hooks.diagnose:
        reference, inputs = witness.handle, problem.inputs(history[-1].turn)
        with problem.running(diagnose):
            found = diagnose(reference, inputs, history[-1].answer, _previous(history), problem.spec.tol)
            findings = [Finding(str(topic), str(text)) for topic, text in found.items()]
        yield from findings


def _compare(witness: _Witness) -> Iterator[Finding]:
    """Compare the answer with the model's `expected_given` if that shows a difference, else with the reference's.

    `expected_given` recomputes each part from the solution's own operands, so one mistake shows in one place.
    """
    problem, history = witness.problem, witness.history
    result = history[-1]
    findings: list[Finding] = []
    if expected_given := problem.hooks.expected_given:
        reference, inputs = witness.handle, problem.inputs(result.turn)
        with problem.running(expected_given):
            findings += _differences(problem, history, expected_given(reference, inputs, result.answer))
    if findings:
        yield from findings
    elif (followed := witness.last_expected) is not None:
        yield from _differences(problem, history, followed)
    else:
        yield from _differences(problem, history, problem.expected([result.turn])[0])


def _differences(problem: Problem, history: Sequence[Result], wanted: Any) -> Iterator[Finding]:
    outputs, previous = tensors.leaves(history[-1].answer), tensors.leaves(_previous(history))
    for place, (got, right) in enumerate(zip(outputs, tensors.leaves(wanted), strict=True)):
        wrong = wrong_numbers.differing(got, right, problem.spec.tol) & ~widen(right).isnan()
        if not wrong.any():
            continue
        axes = wrong_numbers.axis_names(problem.task, place, got)
        label = f"{tensors.name_of(history[-1].answer, place)}: " if len(outputs) > 1 else ""
        yield Finding("numbers", label + wrong_numbers.count_and_first(got, right, wrong, axes))
        yield Finding("pattern", label + wrong_numbers.pattern(wrong, axes))
        if kinship := next(
            wrong_numbers.kinships(got, right, previous[place] if previous else None, wrong), None
        ):
            yield Finding("values", label + kinship)


def _repeat(job: Job, problem: Problem, history: Sequence[Result], progress: Progress) -> Iterator[Finding]:
    progress("making the same calls again")
    outcome = experiments.repeat(job, problem, history)
    yield Finding("repeat", outcome.text)
    if outcome.steady and len(history) > 1 and not problem.kv_cache:
        progress("making the wrong call by itself")
        if experiments.right_when_first(job, problem, history[-1]):
            yield Finding(
                "state", "the same input is right as a first call, so earlier calls leave something behind"
            )


def _probes(job: Job, problem: Problem, progress: Progress) -> Iterator[Finding]:
    if problem.hooks.make_probes:
        progress("probing with whole numbers")
        for name, cause in experiments.probe(job, problem):
            yield Finding("probe", f"{name}: {cause or 'right'}")


def kernel_findings(calls: Sequence[Sequence[Launches]]) -> Iterator[Finding]:
    totals = launch_totals(launches for call in calls for launches in call)
    kernel_us = sum(total.total_us for total in totals if total.kind == "kernel")
    # Copies to the host can fail a gate however short they are, so they are never the ones left out.
    ranked = sorted(
        totals, key=lambda total: (not total.bytes_to_host, total.kind != "kernel", -total.total_us)
    )
    for total in ranked[:KERNELS_LISTED]:
        text = f"{total.name}: {total.count / len(calls):g} per call"
        if total.kind == "kernel" and kernel_us:
            text += f", {total.total_us / kernel_us:.1%} of the kernel time"
        if total.bytes_to_host:
            text += f", {total.bytes_to_host / len(calls):,.0f} bytes to the host"
        yield Finding(total.kind, text)
    if len(ranked) > KERNELS_LISTED:
        yield Finding("note", f"{len(ranked) - KERNELS_LISTED} more are not listed")
