"""The figures of each model, from the outcomes of its samples. docs/models.md defines them."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from operator import attrgetter, mul
from typing import Any

import pandas as pd
from msgspec import Struct
from msgspec.structs import replace

from grader.core.groups import grouped
from grader.core.tool_results.evaluation import SampleOutcome
from grader.core.verdict import Status

SPEEDUPS = (1, 2)  # the p of fast_p
_TASK = ["task", "full_task_sha256"]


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
        for own in grouped(outcomes, attrgetter("model")).values()
    ]
    return sorted(figures, key=lambda each: (-(each.score or 0), each.model))


def _by_level(outcomes: list[SampleOutcome], timed: bool) -> list[ModelFigures]:
    graded = sorted((each for each in outcomes if each.level), key=attrgetter("level"))
    return [
        replace(_figures(own, timed), level=level)
        for level, own in grouped(graded, attrgetter("level")).items()
    ]


def _figures(outcomes: list[SampleOutcome], timed: bool) -> ModelFigures:
    counted = [each for each in outcomes if each.status is not Status.ERROR]  # an error isn't the model's
    columns = [*_TASK, "shape", "right", "passes", "score", *map(str, SPEEDUPS)]
    samples = pd.DataFrame(map(_values, counted), columns=columns)
    by_shape = samples.groupby([*_TASK, "shape"])
    means, counts = _over_tasks(by_shape.mean()), by_shape.size()
    fewest = min(counts, default=0)  # pass@k goes as far as every shape has samples
    chances = [each[:fewest] for each in map(pass_at_each_k, counts, by_shape["passes"].sum())]
    pass_at = _over_tasks(pd.DataFrame(chances, counts.index)).values()
    compared = timed and all(each.speedup for each in counted if each.status is Status.PASS)
    statuses = Counter(each.status for each in outcomes)
    return ModelFigures(
        model=outcomes[0].model,
        samples=len(counted),
        tasks=samples.groupby(_TASK).ngroups,
        right=means.get("right"),
        passes=means.get("passes"),
        pass_at={str(k): chance for k, chance in enumerate(pass_at, start=1)},
        fast_p={p: means.get(p) if compared else None for p in map(str, SPEEDUPS)},
        score=means.get("score"),
        statuses={status.value: statuses[status] for status in reversed(Status) if statuses[status]},
        levels=[],
        lines=[],
    )


def _values(sample: SampleOutcome) -> tuple[Any, ...]:
    faster = ((sample.speedup or 0) > p for p in SPEEDUPS)
    verdict = sample.status.is_right, sample.status is Status.PASS, sample.score or 0
    return sample.task, sample.full_task_sha256, sample.shape, *verdict, *faster


def _over_tasks(by_shape: pd.DataFrame) -> dict[Any, float]:
    """Each column's mean, if there are rows. Each task weighs the same, however many shapes and samples it has."""
    return by_shape.groupby(_TASK).mean().mean().dropna().to_dict()
