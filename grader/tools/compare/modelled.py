"""A comparison by modelled times. One grade of each side is enough, since one seed always gives the same figure."""

from collections.abc import Sequence
from typing import NamedTuple

from grader.core.modelled_call import Modelled
from grader.core.record import Record
from grader.core.tool_results.comparison import Comparison
from grader.judge.checker import Checker
from grader.judge.grade import Extras, grade_job
from grader.judge.job import Job
from grader.judge.problem import Problem, Turn
from grader.judge.run import Result
from grader.options import Progress
from grader.task.settings import changed_from
from grader.tools.compare.decision import by_model
from grader.tools.compare.pairs import hash_of


class GradedSide(NamedTuple):
    record: Record
    modelled: Modelled | None
    answers: dict[tuple[str, Turn], bytes]  # their hashes, by size and call


def grade_side(job: Job, problem: Problem, progress: Progress) -> GradedSide:
    modelled: list[Modelled] = []
    answers: dict[tuple[str, Turn], bytes] = {}

    class Hashing(Checker):
        def note(self, result: Result, error: float, cause: str | None) -> None:
            super().note(result, error, cause)
            if not job.timed:
                answers[str(self.problem.task.settings), result.turn] = hash_of(result.answer)

    record = grade_job(job, problem, progress, Extras(Hashing, on_modelled=modelled.append, is_brief=True))
    return GradedSide(record, next(iter(modelled), None), answers)


def add_modelled_times(
    comparison: Comparison, sides: Sequence[GradedSide], settings: dict[str, object]
) -> None:
    """`settings` are those of the real size. Times at a smaller size are compared too, if both are of the same one."""
    old, new = sides
    if common := old.answers.keys() & new.answers.keys():
        comparison.bitwise_identical = all(old.answers[call] == new.answers[call] for call in common)
    if not (old.modelled and new.modelled and old.modelled.settings == new.modelled.settings):
        return
    comparison.old.modelled_us, comparison.new.modelled_us = old.modelled.call.us, new.modelled.call.us
    comparison.ratio = old.modelled.call.us / new.modelled.call.us
    comparison.verdict, comparison.interval = by_model(comparison.ratio)
    comparison.modelled, comparison.model_is_checked = True, new.record.model_is_checked
    comparison.cut_to = changed_from(settings, new.modelled.settings)
