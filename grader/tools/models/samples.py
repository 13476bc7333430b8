"""Completions as submissions to a batch. Evaluation and the reward both grade through here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from grader.core.groups import grouped
from grader.core.record import ALL_SHAPES
from grader.core.solution import Solution
from grader.core.verdict import UsageError
from grader.task import Task, read_task, shipped_tasks
from grader.task.settings import as_texts
from grader.tools.batch.batch import BatchOptions, Finished, Stored, run_batch
from grader.tools.batch.submissions import Submission
from grader.tools.models.blocks import OPENS_REASONING
from grader.tools.models.completions import NoSolution, solution_in
from grader.tools.task_sets import by_name, is_folder, name_of, tasks_in

UNNAMED = "model"


@dataclass(frozen=True, eq=False)
class Question:
    """A task at one shape, or at all of them, with the settings of `set`."""

    task: Task  # as it is written
    options: BatchOptions


class Questions:
    """Loads each question once, however it is spelt. One that doesn't load raises UsageError whenever it is asked."""

    def __init__(self, options: BatchOptions, given: str | Path | None = None) -> None:
        """`given` is the task of completions that name none, or the folder in which to find those that they name."""
        self._options, self._folder = options.for_completions(), given if is_folder(given) else None
        self.default = None if self._folder else given
        self.named = by_name(shipped_tasks()) | by_name(tasks_in([self._folder] if self._folder else []))
        self._asked: dict[tuple[str, str, tuple[str, ...]], Question | str] = {}
        self._distinct: dict[tuple[str, ...], Question] = {}

    def get(self, task: object, shape: object = None, changes: Any = None) -> Question:
        """With no shape, it is that of the options. The changes are made after those of the options' `set`."""
        if not isinstance(task, str | Path):
            raise UsageError(f"a task is a name or a path, not {task!r:.60}")
        if not isinstance(shape, str | None):
            raise UsageError(f"a shape is a name, not {shape!r:.60}")
        if self._folder and not (task := self.named.get(name := name_of(task), "")):
            raise UsageError(f"there is no task named {name!r:.80} in {self._folder}")
        settings = *as_texts(self._options.set), *as_texts(changes or ())
        if (key := (str(task), shape or self._options.shape, settings)) not in self._asked:
            try:
                self._asked[key] = self._load(*key)
            except (UsageError, OSError) as error:
                self._asked[key] = str(error)
        if isinstance(found := self._asked[key], str):
            raise UsageError(found)
        return found

    def _load(self, task: str, shape: str, settings: tuple[str, ...]) -> Question:
        options, written = replace(self._options, task=task, shape=shape, set=settings), read_task(task)
        sized = [each.load_task(each.device) for each in options.for_each_shape()]
        options = replace(options, shape=ALL_SHAPES if options.all_shapes else sized[0].shape)
        key = written.name, written.sha256, options.shape, *(repr(each.settings) for each in sized)
        return self._distinct.setdefault(key, Question(written, options))


@dataclass(frozen=True)
class Sample:
    """One completion. Only its code is kept, since reasoning can be many times as long."""

    question: Question
    model: str | None
    found: Solution | str  # or why there is none

    @classmethod
    def of(cls, text: str, question: Question, model: str | None, in_reasoning: bool) -> Self:
        """With `in_reasoning`, the text begins inside reasoning that its prompt opened."""
        text = OPENS_REASONING * in_reasoning + text
        try:
            return cls(question, model, solution_in(text, question.task, model or UNNAMED))
        except NoSolution as lack:
            return cls(question, model, str(lack))

    @property
    def submission(self) -> Submission:
        return Submission(self.name, self._solution, author=self.model)

    @property
    def name(self) -> str:
        return self.model or UNNAMED

    def _solution(self) -> Solution:
        """A batch gives a submission that can't be read a record too: a `crash`, with the cause."""
        if isinstance(self.found, str):
            raise NoSolution(self.found)
        return self.found


def grade_samples(samples: Sequence[Sample], stored: Stored | None = None) -> Iterator[Finished]:
    """One batch for each question. The places are those among `samples`."""
    for question, places in grouped(range(len(samples)), lambda place: samples[place].question).items():
        grades = run_batch([samples[place].submission for place in places], question.options, stored)
        for finished in _lowest_of(question.options.repeat, grades):
            yield finished._replace(places=[places[place] for place in finished.places])


def _lowest_of(repeat: int, grades: Iterable[Finished]) -> Iterator[Finished]:
    """A solution that is right only some of the time must not get the score of its luckiest grade."""
    waiting: dict[int, list[Finished]] = defaultdict(list)
    for finished in grades:
        waiting[place := finished.places[0]].append(finished)
        if len(waiting[place]) == repeat:
            own = waiting.pop(place)
            lowest = min(own, key=lambda each: -1 if each.record.score is None else each.record.score)
            yield lowest._replace(earlier=all(each.earlier for each in own))
