"""One figure for each author and solution's name, over all the shipped tasks and their shapes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from grader.core.record import DeviceName
from grader.core.solution import DEVICES
from grader.report.leaderboard.boards import Board

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Standing:
    solution: str | None  # None stands for the best of all solutions, shape by shape
    author: str | None
    is_baseline: bool
    score: float  # the mean of `by_task`
    by_task: dict[str, float]  # the mean over a task's shapes
    tasks_graded: int
    shapes_graded: int
    anchors: dict[str, str]  # on the page, of its best row in each task that it has a grade in


@dataclass(frozen=True)
class TaskStanding:
    task: str
    score: float  # of the best solution for each shape
    leaders: list[Standing]  # those with the highest score in this task, unless that is 0
    shapes_graded: int
    shapes: int
    older: bool  # whether a grade of an older version counts
    anchor: str | None  # of its first board


@dataclass(frozen=True)
class SuiteSummary:
    """Of the grades at one size on one hardware."""

    device: DeviceName
    hardware: str
    size: str
    tasks: list[TaskStanding]
    best: Standing
    rows: list[Standing]

    def as_values(self) -> dict[str, Any]:
        def values(part: Standing | TaskStanding) -> dict[str, Any]:
            return {key: value for key, value in vars(part).items() if not key.startswith("anchor")}

        def leaders(task: TaskStanding) -> list[dict[str, Any]]:
            return [{"solution": row.solution, "author": row.author} for row in task.leaders]

        return vars(self) | {
            "tasks": [task.task for task in self.tasks],
            "by_task": [values(task) | {"leaders": leaders(task)} for task in self.tasks],
            "best": values(self.best),
            "rows": [*map(values, self.rows)],
        }


def make_summaries(boards: Iterable[Board], suite: Mapping[str, Sequence[str]]) -> list[SuiteSummary]:
    """`suite` has each task's shapes. Grades made with `--set` are left out, since a smaller problem is easier."""
    groups: dict[tuple[DeviceName, str, str], dict[tuple[str, str], Board]] = defaultdict(dict)
    for board in sorted(boards, key=lambda board: (not board.older, board.last_graded)):
        if board.task in suite and board.size and any(row.score is not None for row in board.rows):
            # Of several versions of a task, today's stays, or else the one that was graded last.
            groups[board.device, board.hardware, board.size][board.task, board.shape] = board
    summaries = [_summary(*key, list(group.values()), suite) for key, group in groups.items()]
    return sorted(summaries, key=lambda each: (DEVICES.index(each.device), each.hardware, each.size))


def _summary(
    device: DeviceName, hardware: str, size: str, boards: list[Board], suite: Mapping[str, Sequence[str]]
) -> SuiteSummary:
    import pandas as pd

    shapes = {
        **suite,
        **{board.task: board.shapes for board in sorted(boards, key=lambda each: each.last_graded)},
    }
    boards = [board for board in boards if board.shape in shapes[board.task]]
    scores = pd.DataFrame(
        [
            ((row.solution, row.author, row.is_baseline), board.task, board.shape, row.score, row.anchor)
            for board in boards
            for row in board.rows
            if row.score is not None
        ],
        columns=["name", "task", "shape", "score", "anchor"],
    ).sort_values("score", ascending=False, kind="stable")
    rows = sorted(
        _standings(scores, shapes), key=lambda row: (-row.score, str(row.solution), str(row.author))
    )
    (best,) = _standings(scores.assign(name=scores.name.map(lambda _: (None, None, False))), shapes)

    def of_task(task: str) -> TaskStanding:
        own = sorted(
            (board for board in boards if board.task == task), key=lambda each: shapes[task].index(each.shape)
        )
        top = max(row.by_task[task] for row in rows)
        leaders = [row for row in rows if row.by_task[task] == top > 0]
        older, anchor = any(board.older for board in own), own[0].slug if own else None
        return TaskStanding(task, best.by_task[task], leaders, len(own), len(shapes[task]), older, anchor)

    return SuiteSummary(device, hardware, size, [*map(of_task, suite)], best, rows)


def _standings(scores: "pd.DataFrame", shapes: Mapping[str, Sequence[str]]) -> list[Standing]:
    """`scores` come best first. What was not graded counts as 0."""
    counted = scores.drop_duplicates(["name", "task", "shape"]).groupby(["name", "task"], sort=False)
    totals = counted.agg(score=("score", "sum"), shapes=("shape", "size"), anchor=("anchor", "first"))
    by_name: dict[Any, dict[str, Any]] = defaultdict(dict)
    for (name, task), total in zip(totals.index, totals.itertuples(), strict=True):
        by_name[name][task] = total

    def standing(name: tuple[str | None, str | None, bool], own: dict[str, Any]) -> Standing:
        by_task = {task: own[task].score / len(shapes[task]) if task in own else 0.0 for task in shapes}
        score, graded = sum(by_task.values()) / len(shapes), sum(total.shapes for total in own.values())
        return Standing(*name, score, by_task, len(own), graded, {task: own[task].anchor for task in own})

    return [standing(name, own) for name, own in by_name.items()]
