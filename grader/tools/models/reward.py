"""The reward for training: each completion's score, from a callable in the form that TRL takes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

from grader import store
from grader.core.record import Record
from grader.core.tool_results.all_shapes import AllShapes
from grader.core.verdict import Status, UsageError
from grader.tools.batch.batch import BatchOptions
from grader.tools.models.blocks import opens_reasoning
from grader.tools.models.machine_check import checked_device
from grader.tools.models.messages import text_of
from grader.tools.models.replay import records_in
from grader.tools.models.samples import Questions, Sample, grade_samples

PerCompletion = Sequence[Any] | Mapping[str, Any] | str | Path | None  # or one value for all


class GradingError(RuntimeError):
    """A grade ended in `error`: the machine or the task is at fault, so the completion has no score."""

    def __init__(self, record: Record | AllShapes) -> None:
        super().__init__(record)
        self.record = record

    def __str__(self) -> str:
        return f"a grade on {self.record.task} ended in an error that is not the completion's: {self.record.reason}"


class RewardFunction:
    """It keeps nothing between calls, so each call draws new secrets, and grades every completion again."""

    def __init__(self, given: dict[str, Any], in_reasoning: bool = False) -> None:
        self.__name__ = "megaspec"  # TRL logs the reward under it
        self._task, options = given.get("task"), BatchOptions(**given)
        self._in_reasoning = in_reasoning
        self.device = checked_device(options)
        self._given, self._results = given | {"device": self.device}, options.results
        # A batch would reuse what it finds there.
        self._options = replace(options, device=self.device, results=None)
        if (questions := Questions(self._options, self._task)).default is not None:
            questions.get(questions.default)
        if self.device == "cpu":
            logging.getLogger(__name__).warning(
                "on cpu, Triton's kernels can't run and score 0, and NumPy counts as no kernel;"
                ' to train for a GPU without one, pass device="emulator"'
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy checks its own machine, which may be another."""
        return type(self), (self._given, self._in_reasoning)

    def __call__(
        self,
        completions: Sequence[Any],
        task: PerCompletion = None,
        shape: PerCompletion = None,
        **columns: Any,
    ) -> list[float]:
        records = self.records(completions, task, shape, **columns)
        for record in records:
            if record.status is Status.ERROR:
                raise GradingError(record)
        return [cast(float, record.score) for record in records]

    def records(
        self,
        completions: Sequence[Any],
        task: PerCompletion = None,
        shape: PerCompletion = None,
        **columns: Any,
    ) -> list[Any]:
        """A record for each completion, in their order; or an AllShapes, where the shape is `all`.

        Of the other columns, only `set` and `prompts` are read.
        """
        samples = self._samples(completions, columns | {"task": task, "shape": shape})
        grades = list(grade_samples(samples))
        for places, result, _ in grades:  # stored only now, since a record holds a secret that others shared
            sample = samples[places[0]]
            for record in records_in(result):
                record.origin.solution = None if isinstance(sample.found, str) else sample.found
                if self._results:
                    store.save(record, self._results)
        by_place = {place: finished.record for finished in grades for place in finished.places}
        return [by_place[place] for place in range(len(samples))]

    def _samples(self, completions: Sequence[Any], columns: dict[str, PerCompletion]) -> list[Sample]:
        if isinstance(completions, str | dict):
            raise UsageError("give completions as a list, with a string or a list of messages in each item")
        questions, samples = Questions(self._options, self._task), []
        read = (
            _column(columns.get(name), name, len(completions)) for name in ("task", "shape", "set", "prompts")
        )
        for completion, task, shape, changes, prompt in zip(completions, *read, strict=True):
            if (task := questions.default if task is None else task) is None:
                raise UsageError(
                    "a completion has no task; give the dataset a column `task`, or pass task= to reward_function"
                )
            question, in_reasoning = (
                questions.get(task, shape, changes),
                self._in_reasoning or opens_reasoning(prompt),
            )
            samples.append(Sample.of(text_of(completion), question, self._options.author, in_reasoning))
        return samples


def _column(values: PerCompletion, name: str, count: int) -> list[Any]:
    if values is None or isinstance(values, str | PathLike | Mapping):
        return [values] * count
    if len(values) != count:
        raise UsageError(
            f"`{name}` must have a value for each of the {count} completions, and has {len(values)}"
        )
    return list(values)
