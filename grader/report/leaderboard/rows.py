"""A board's rows: each solution's grades as one line of figures, and its rank."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import median, median_low

from grader.core.groups import grouped
from grader.core.modelled_call import PAIR_ERROR
from grader.core.record import Record
from grader.core.solution import BASELINES
from grader.core.verdict import Status

_Z_95 = 1.96
MOST_SHARED_GAP = 0.1  # a row that is slower by more than this never shares a rank, however noisy either is


@dataclass
class Row:
    """One source, over all its grades on a board. Its name, author and date are those of its first grade."""

    solution: str
    author: str | None
    first_graded: datetime
    source: str  # its hash
    version: int  # among this author's of this name, in the order first graded
    record: Record  # one that has the row's status
    status: Status
    note: str
    grades: int
    eligible: bool  # whether it may have a rank
    confined: bool  # in all its grades
    is_baseline: bool
    rank: int | None = None
    score: float | None = None
    rate: float | None = None
    rate_low: float | None = None
    rate_high: float | None = None
    call_us: float | None = None
    device_us: float | None = None
    modelled_us: float | None = None
    speedup: float | None = None
    bandwidth_share: float | None = None
    kernels_per_call: float | None = None
    rel_error: float | None = None
    calls_us: list[float] = field(default_factory=list)  # every timed call, quickest first
    anchor: str = ""  # on the page
    has_namesakes: bool = False  # by other authors
    has_versions: bool = False

    @property
    def modelled_rate(self) -> float | None:
        return self.modelled_us and self.record.terms.work / self.modelled_us * 1e6

    @property
    def speed(self) -> float | None:
        """What it is ranked by. A board's rows are all measured, or all from the emulator."""
        return self.rate or self.modelled_rate

    @property
    def name(self) -> str:
        """For a table, which has the author beside it."""
        return self.solution + f" (v{self.version})" * self.has_versions

    @property
    def series(self) -> str:
        """What all its versions are called."""
        return f"{self.author}/{self.solution}" if self.author and self.has_namesakes else self.solution

    @property
    def label(self) -> str:
        """Tells it from the board's other rows."""
        return self.series + f" (v{self.version})" * self.has_versions


def make_rows(records: Sequence[Record], firsts: Mapping[str, Record]) -> Iterator[Row]:
    """`records` are oldest first. `firsts` has the first grade of each source, on any of the task's boards."""
    versions: Counter[tuple[str | None, str]] = Counter()
    for source, grades in grouped(records, lambda record: record.solution_sha256).items():
        first = firsts[source]
        versions[first.author, first.solution] += 1
        yield _row(grades, first, versions[first.author, first.solution])


def _row(every: list[Record], first: Record, version: int) -> Row:
    barred_by = next((r for r in reversed(every) if r.status in (Status.WRONG, Status.VIOLATION)), None)
    # A file called sympy.py hides that library and crashes, so anyone could send a leader's bytes to fail.
    records = [r for r in every if r.solution == first.solution or r.status is not Status.CRASH] or every
    other_senders = {(r.author, r.solution) for r in every} - {(first.author, first.solution)}
    fresh = [record for record in records if not record.replayed]
    grades = fresh or records
    passed = [record for record in grades if record.status is Status.PASS]
    failed = [record for record in grades if record.status is not Status.PASS]
    passes = len(passed) > len(failed) and not barred_by
    telling = barred_by or (passed if passes else failed)[-1]
    modelled_us = (
        None if barred_by else median_of_known(r.modelled_us for r in (passed if passes else grades))
    )
    row = Row(
        solution=first.solution,
        author=first.author,
        first_graded=first.created,
        source=first.solution_sha256,
        version=version,
        record=first if first in grades and first.status is telling.status else telling,
        status=telling.status,
        note=_note(telling, failed, grades, len(other_senders)),
        confined=_confined(grades),
        is_baseline=any(map(_is_baseline, records)),
        score=_score(grades, bool(barred_by)),
        grades=len(grades),
        modelled_us=modelled_us,
        eligible=passes and (bool(telling.reward) or bool(modelled_us and fresh)),
        kernels_per_call=median_of_known(record.kernels_per_call for record in grades),
        rel_error=max((record.rel_error for record in records if record.rel_error is not None), default=None),
    )
    timed = [record for record in (passed if passes else grades) if record.rate]
    if timed and not barred_by:
        _add_times(row, timed, failures=len(failed) if passes else 0)
        row.bandwidth_share = median_of_known(record.bandwidth_share for record in timed)
    return row


def _confined(grades: Sequence[Record]) -> bool:
    """A crash has no result to distrust, and may have had no worker, as when a completion holds no code."""
    return all(record.confined or record.status is Status.CRASH for record in grades)


def _is_baseline(record: Record) -> bool:
    """Older records don't say, and go by their name."""
    return record.solution in BASELINES if record.is_baseline is None else record.is_baseline


def _score(grades: Sequence[Record], barred: bool) -> float | None:
    """The lower of two middle scores, so that, as for a rank, most grades must pass."""
    scores = [record.score for record in grades if record.score is not None]
    return (0.0 if barred else median_low(scores)) if scores else None


def _note(telling: Record, failed: Sequence[Record], grades: Sequence[Record], copies: int) -> str:
    passes = telling.status is Status.PASS
    notes = {
        "not confined": not _confined(grades),
        f"{telling.status}: {telling.reason}": not passes,
        "checked, not timed": passes
        and telling.device == "emulator"
        and not any(r.modelled_us for r in grades),
        "plain hand-over": any(record.device == "cuda" and record.hand_over == "plain" for record in grades),
        "its longest kernel is torch's": passes and bool(telling.library_kernel),
        "replayed from a seed": passes and telling.replayed,
        f"{len(failed)} of {len(grades)} grades failed": passes and bool(failed),
        f"also sent under {copies} other name{'s' * (copies > 1)}": bool(copies),
    }
    return "; ".join(note for note, applies in notes.items() if applies)


def _add_times(row: Row, timed: Sequence[Record], failures: int) -> None:
    """A failed grade counts as a rate of 0. The interval covers the spread of the grades and of the calls."""
    work = timed[0].terms.work
    rates = sorted(record.rate for record in timed if record.rate)
    row.rate = median([0.0] * failures + rates)
    row.call_us = work / row.rate * 1e6
    row.device_us = median_of_known(record.device_us for record in timed)
    row.calls_us = sorted([us for record in timed for us in record.calls_us if us] or [row.call_us])
    ends = [row.rate, *median_interval(rates), *(work / us * 1e6 for us in median_interval(row.calls_us))]
    row.rate_low, row.rate_high = min(ends), max(ends)


def median_interval(ordered: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median, whatever the distribution. Of a few values, it is their range."""
    count = len(ordered)
    outside = max(0, math.floor((count - _Z_95 * math.sqrt(count) - 1) / 2))
    return ordered[outside], ordered[-1 - outside]


def median_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def label_rows(rows: Sequence[Row]) -> None:
    """Tell apart those that share a name."""
    versions = Counter((row.author, row.solution) for row in rows)
    authors = Counter(name for _, name in versions)
    for row in rows:
        row.has_namesakes = authors[row.solution] > 1
        row.has_versions = versions[row.author, row.solution] > 1


def rank_rows(rows: Sequence[Row]) -> None:
    """A row shares the rank above it while it is close to that rank's first row, and their intervals meet.

    Modelled times have no intervals, and share a rank while they are within the model's error.
    """
    rank, to_reach, least = 0, math.inf, math.inf
    for place, row in enumerate(rows, start=1):
        if row.eligible and row.rate and row.rate_low and row.rate_high:
            if row.rate_high < to_reach or row.rate < least:
                rank, to_reach, least = place, row.rate_low, row.rate * (1 - MOST_SHARED_GAP)
            row.rank = rank
        elif row.eligible and row.modelled_rate:
            if row.modelled_rate < least:
                rank, least = place, row.modelled_rate / (1 + PAIR_ERROR)
            row.rank = rank
