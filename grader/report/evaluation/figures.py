"""The figures of each model, from the outcomes of its samples. docs/models.md defines them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate
from operator import attrgetter, mul
from statistics import fmean
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from grader.core.tool_results.evaluation import SampleOutcome
from grader.core.verdict import Status

SPEEDUPS = (1, 2)  # the p of fast_p


class ModelFigures(Struct, frozen=True, kw_only=True):
    """The shares and the score are None if all the model's samples ended in `error`."""

    model: str
    level: int | None = None
    samples: int
    tasks: int
    right: float | None
    passes: float | None
    pass_at: dict[str, float]
    fast_p: dict[str, float | None]
    score: float | None
    statuses: dict[str, int]
    levels: list["ModelFigures"]  # the same figures for each level's tasks, without their lines
    lines: list[SampleOutcome]


def pass_at_each_k(samples: int, passes: int) -> list[float]:
    """For k from 1: the chance that k samples, drawn without replacement, hold a pass; unbiased for fresh ones."""
    next_fails = (max(samples - passes - drawn, 0) / (samples - drawn) for drawn in range(samples))
    return [1 - all_fail for all_fail in accumulate(next_fails, mul)]


def by_model(outcomes: Iterable[SampleOutcome], timed: bool) -> list[ModelFigures]:
    """The best mean score first."""
    figures = [
        replace(_figures(own, timed), levels=_by_level(own, timed), lines=own)
        for own in _grouped(outcomes, "model")
    ]
    return sorted(figures, key=lambda each: (-(each.score or 0), each.model))


def _by_level(outcomes: list[SampleOutcome], timed: bool) -> list[ModelFigures]:
    graded = sorted((each for each in outcomes if each.level), key=attrgetter("level"))
    return [replace(_figures(own, timed), level=own[0].level) for own in _grouped(graded, "level")]


def _figures(outcomes: list[SampleOutcome], timed: bool) -> ModelFigures:
    counted = [
        each for each in outcomes if each.status is not Status.ERROR
    ]  # which says nothing of the model
    tasks = [_grouped(own, "shape") for own in _grouped(counted, "task", "full_task_sha256")]
    pass_at = _means(
        _means(pass_at_each_k(len(samples), sum(map(_passes, samples))) for samples in shapes)
        for shapes in tasks
    )
    compared = timed and all(each.speedup for each in counted if each.status is Status.PASS)

    def mean(value: Callable[[SampleOutcome], float]) -> float | None:
        """Each task weighs the same, however many shapes and samples it has."""
        by_task = [fmean(fmean(map(value, samples)) for samples in shapes) for shapes in tasks]
        return fmean(by_task) if by_task else None

    def faster_than(p: float) -> float | None:
        return mean(lambda each: (each.speedup or 0) > p) if compared else None

    statuses = Counter(each.status for each in outcomes)
    return ModelFigures(
        model=outcomes[0].model,
        samples=len(counted),
        tasks=len(tasks),
        right=mean(lambda each: each.status.is_right),
        passes=mean(_passes),
        pass_at={str(k): chance for k, chance in enumerate(pass_at, start=1)},
        fast_p={str(p): faster_than(p) for p in SPEEDUPS},
        score=mean(lambda each: each.score or 0),
        statuses={status.value: statuses[status] for status in reversed(Status) if statuses[status]},
        levels=[],
        lines=[],
    )


def _means(rows: Iterable[list[float]]) -> list[float]:
    """Of each column, as far as the shortest row goes."""
    return list(map(fmean, zip(*rows, strict=False)))


def _passes(outcome: SampleOutcome) -> bool:
    return outcome.status is Status.PASS


def _grouped(outcomes: Iterable[SampleOutcome], *fields: str) -> list[list[SampleOutcome]]:
    groups: dict[Any, list[SampleOutcome]] = defaultdict(list)
    for outcome in outcomes:
        groups[attrgetter(*fields)(outcome)].append(outcome)
    return list(groups.values())
