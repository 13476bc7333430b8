"""Is an answer right?"""

import copy
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from grader.core.verdict import Failure, Status
from grader.host import locks
from grader.judge.checks.parts import ROUGH_ANSWERS, check_parts
from grader.judge.checks.reference import Reference, Unfollowable
from grader.judge.checks.tensor_error import check_tensor, has_nan, relative_error
from grader.judge.problem import Problem
from grader.judge.run import Result
from grader.judge.threads import spread
from grader.task.hooks import Answer
from grader.task.modules.source import TRAINING
from grader.wire import tensors

CHECKED_TOGETHER = 20  # at most, since the model may copy them all


class _Case(NamedTuple):
    result: Result
    expected: Answer


class Checker:
    """Checks one solution's answers against a problem's reference, and remembers the worst error.

    If the task defines `follow`, the reference's state depends on the solution's choices. The checker must then be
    shown all the calls made on a handle, in order.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.tol = problem.spec.tol
        self.last_error = 0.0
        self.worst_error: float | None = None
        self.follows = bool(problem.hooks.follow)
        self.last_expected: Answer | None = None  # what `cause` last compared an answer with
        self._lagging = Reference(problem)  # of a module with state; it is built only if need be
        self._answers_differently: bool | None = None
        self._cores = torch.get_num_threads()

    @property
    def handle(self) -> Any:
        """The reference's handle, for the model's finer checks."""
        return self._follower.handle if self.follows else self.problem.reference

    @cached_property
    def _follower(self) -> Reference:
        return self.problem.follower()

    def check(self, results: Sequence[Result]) -> None:
        """Raise a `wrong` Failure for the first answer that fails."""
        causes = (self.cause(result) for result in results) if self.follows else self._causes(results)
        with locks.working(), closing(causes):
            for result, cause in zip(results, causes, strict=True):
                if cause:
                    raise Failure(Status.WRONG, f"call {result.turn.number}, {cause}{self._mode_hint()}")

    def _mode_hint(self) -> str:
        problem = self.problem
        if not (problem.hooks.module and any(name.endswith("running_var") for name in problem.weights)):
            return ""
        if problem.spec.cfg.get(TRAINING):
            return f"; with {TRAINING}=True, BatchNorm uses the batch's statistics, not its running ones"
        return (
            "; in eval() mode, BatchNorm uses its running statistics."
            f" If yours means to use the batch's, as KernelBench does, add --set {TRAINING}=True"
        )

    def cause(self, result: Result, expected: Answer | None = None) -> str | None:
        """Why an answer is wrong; None if it is right. By default it is compared with the reference's."""
        try:
            self.last_expected = expected = self._expected(result) if expected is None else expected
            error, cause = self._examine(_Case(result, expected))
        except Unfollowable as why:
            self.last_expected = None
            error, cause = math.inf, f"its choices or numbers are not valid ones ({why})"
        self.note(result, error, cause)
        return cause

    def _expected(self, result: Result) -> Answer:
        if self.follows:
            return self._follower.follow(result.turn, result.answer)
        return self.problem.expected([result.turn])[0]

    def _causes(self, results: Sequence[Result]) -> Generator[str | None, None, None]:
        """As `cause` gives them, but in groups and on several threads where the task allows it."""
        problem = self.problem
        cases = list(map(_Case, results, problem.expected([result.turn for result in results])))
        cores = self._cores if problem.stateless else 1
        size = min(-(-len(cases) // cores), CHECKED_TOGETHER) if problem.hooks.check_many else 1
        groups = [cases[start : start + size] for start in range(0, len(cases), max(size, 1))]
        with closing(spread(self._examine_together, groups, cores)) as findings:
            for result, (error, cause) in zip(results, chain.from_iterable(findings), strict=True):
                self.note(result, error, cause)
                yield cause

    def hooks_agree(self, result: Result, expected: Answer) -> bool:
        """Whether the task's `check_many` takes this answer as `check_answer` does."""
        case = _Case(result, expected)
        return (
            len({not cause for _, cause in [self._examine(case), *self._examine_together([case] * 2)]}) == 1
        )

    def note(self, result: Result, error: float, cause: str | None) -> None:
        """Called for each answer, in the order of the calls."""
        self.last_error, self.worst_error = error, max(self.worst_error or 0.0, error)

    def _examine_together(self, cases: list[_Case]) -> list[tuple[float, str | None]]:
        if len(cases) > 1 and (check_many := self.problem.hooks.check_many):
            errors, wholes = zip(*map(self._whole, cases), strict=True)
            # Only answers that are right as a whole go together, so that none can upset another's check.
            if not any(wholes):
                return list(zip(errors, self._finer_together(check_many, cases), strict=True))
        return list(map(self._examine, cases))

    def _examine(self, case: _Case) -> tuple[float, str | None]:
        error, whole = self._whole(case)
        # The finer check speaks first, because it can say where the mistake is.
        try:
            return error, self._finer(case) or whole
        except Failure:
            if whole is None:
                raise
            return error, whole  # it choked on an answer that is wrong anyway, so the task is not to blame

    def _whole(self, case: _Case) -> tuple[float, str | None]:
        """The largest error among the answer's tensors, and why the first wrong one is wrong."""
        pairs = list(zip(tensors.leaves(case.result.answer), tensors.leaves(case.expected), strict=True))
        errors = [relative_error(got, wanted) for got, wanted in pairs]
        if math.inf in errors and any(has_nan(wanted) for _, wanted in pairs):
            reason = f"the task's reference gives NaN on call {case.result.turn.number}"
            raise Failure(Status.ERROR, reason)
        causes = [check_tensor(*pair, error, self.tol) for pair, error in zip(pairs, errors, strict=True)]
        if self.problem.hooks.module and not any(causes):
            causes = [
                check_parts(*pair, self.tol, self._rough(case, place)) if errors[place] else None
                for place, pair in enumerate(pairs)
            ]
        for place, cause in enumerate(causes):
            if cause:
                label = f"{tensors.name_of(case.expected, place)}: " if len(pairs) > 1 else ""
                return max(errors), label + cause
        return max(errors), None

    def _rough(self, case: _Case, place: int) -> Iterator[Tensor]:
        """One of a module's outputs, as honest rounding might leave it. If it can't be found, it could be anything."""
        module, inputs = self.problem.hooks.module, self.problem.inputs(case.result.turn)
        assert module is not None
        for seed in range(ROUGH_ANSWERS):
            rough = torch.full(tensors.leaves(case.expected)[place].shape, math.nan)
            with suppress(Exception):
                has_state = self._has_state(case)
                handle = self._lagging.before(case.result.turn) if has_state else self.handle
                answer = module.rough_answer(handle, inputs, self.tol, seed, has_state)
                rough = tensors.leaves(answer)[place].reshape(rough.shape)
            yield rough

    def _has_state(self, case: _Case) -> bool:
        """If so, the reference's handle has moved on, and no longer gives the answer that it gave."""
        if self._answers_differently is None:
            again = self.problem.answer_of(
                self.problem.hooks.step, case.result.turn, copy.deepcopy(self.handle)
            )
            self._answers_differently = any(map(relative_error, *map(tensors.leaves, (again, case.expected))))
        return self._answers_differently

    def _finer(self, case: _Case) -> str | None:
        problem = self.problem
        if not (check_answer := problem.hooks.check_answer):
            return None
        reference, inputs = self.handle, problem.inputs(case.result.turn)
        with problem.running(check_answer):
            return check_answer(reference, inputs, case.result.answer, case.expected, self.tol)

    def _finer_together(self, check_many: Callable[..., Any], cases: list[_Case]) -> list[str | None]:
        problem = self.problem
        reference, calls = self.handle, [problem.inputs(case.result.turn) for case in cases]
        answers, expected = [case.result.answer for case in cases], [case.expected for case in cases]
        with problem.running(check_many):
            causes = list(check_many(reference, calls, answers, expected, self.tol))
            if len(causes) != len(cases):
                raise TypeError(f"it must return {len(cases)} causes, one for each call, not {len(causes)}")
            return causes
