"""The work of each command that takes `--on`. It is plain data, as are its results, so it can be done on any machine.

`sent` holds the solutions that were read on another machine, by the text that the user typed for them there.
The imports are late, since a machine that only sends the work has no use for torch.
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from msgspec import Struct

from grader.core.record import Record
from grader.core.solution import Solution
from grader.core.tool_results.comparison import Comparison
from grader.core.tool_results.explanation import Explanation
from grader.core.tool_results.profile import Profile
from grader.judge.job import make_job, starting_up
from grader.options import Options, Progress
from grader.task import read_task
from grader.tools.compare.revisions import find_solution_at
from grader.tools.grading import grade_shapes
from grader.tools.sweep import SweptGrade, plan_sweep, run_sweep

Sent = Mapping[str, Solution]


class _Work(Struct, frozen=True, tag=True):
    solutions: list[str]


class GradeWork(_Work, frozen=True):
    """With no solution, it grades the best shipped one."""

    result: ClassVar[type] = Record

    def do(self, options: Options, sent: Sent, progress: Progress) -> Iterator[Record]:
        solution = next((sent.get(text, text) for text in self.solutions), None)
        return grade_shapes(solution, options, progress)


class ExplainWork(_Work, frozen=True):
    result: ClassVar[type] = Explanation

    def do(self, options: Options, sent: Sent, progress: Progress) -> Iterator[Explanation]:
        (text,) = self.solutions
        job = make_job(sent.get(text, text), options)
        from grader.tools.explain.findings import explain

        yield explain(job, progress)


class ProfileWork(_Work, frozen=True):
    result: ClassVar[type] = Profile
    ncu: bool

    def do(self, options: Options, sent: Sent, progress: Progress) -> Iterator[Profile]:
        (text,) = self.solutions
        job = make_job(sent.get(text, text), options)
        from grader.tools.profile.collect import collect

        yield collect(job, progress, self.ncu)


class CompareWork(_Work, frozen=True):
    result: ClassVar[type] = Comparison
    seconds: float

    def do(self, options: Options, sent: Sent, progress: Progress) -> Iterator[Comparison]:
        with starting_up():
            task = read_task(options.task)
            old, new = (sent.get(text) or find_solution_at(text, task) for text in self.solutions)
        from grader.tools.compare.comparison import compare

        yield compare(old, new, options, self.seconds, progress)


class SweepWork(_Work, frozen=True):
    result: ClassVar[type] = SweptGrade
    over: str

    def do(self, options: Options, sent: Sent, progress: Progress) -> Iterator[SweptGrade]:
        return run_sweep(plan_sweep(self.solutions, self.over, options, sent), progress)


Work = GradeWork | ExplainWork | ProfileWork | CompareWork | SweepWork
