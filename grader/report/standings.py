"""Records, gathered into boards of ranked rows. docs/leaderboard.md gives the rules."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import median, median_low
from typing import Any

from grader.core.record import Device, Record, Size, Terms
from grader.core.solution import BASELINES
from grader.core.verdict import Status

_Z_95 = 1.96
MOST_SHARED_GAP = 0.1  # a row that is slower by more than this never shares a rank, however noisy either is


@dataclass
class Row:
    """One version of one solution, over all its grades on a board."""

    solution: str
    source: str  # its hash
    version: int  # among those of this name, in the order first graded
    label: str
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
    speedup: float | None = None
    bandwidth_share: float | None = None
    kernels_per_call: float | None = None
    rel_error: float | None = None
    calls_us: list[float] = field(default_factory=list)  # every timed call, quickest first


@dataclass
class Board:
    """The grades that can be compared: one version of a task, one shape and cfg, one hardware, one clock."""

    task: str
    task_sha256: str
    shape: str
    shapes: list[str]  # all that the task has
    size: Size | None
    cfg: dict[str, Any]
    settings: dict[str, Any]
    device: Device
    hardware: str
    terms: Terms
    read_bandwidth: float | None
    empty_call_us: float | None
    rows: list[Row]
    history: dict[str, list[Row]]  # the timed versions of each solution that has several, oldest first
    format: int  # of its records; times in format 1 came from another clock
    last_graded: datetime
    published: bool = False

    @property
    def baseline(self) -> Row | None:
        """The faster of the baselines, which speed-ups are measured against."""
        timed = (row for row in self.rows if row.is_baseline and row.rate)
        return max(timed, key=lambda row: row.rate or 0, default=None)

    @property
    def yardsticks_us(self) -> dict[str, float]:
        """Reference times for the charts, from the bandwidth and the empty calls measured in the grades."""
        terms, found = self.terms, {}
        if self.read_bandwidth and terms.bytes:
            found["streaming"] = terms.bytes / self.read_bandwidth * 1e6
            if terms.weight_bytes and terms.weight_bytes < 0.8 * terms.bytes:
                found["each weight once"] = terms.weight_bytes / self.read_bandwidth * 1e6
        if self.empty_call_us:
            found["an empty call"] = self.empty_call_us
        return found

    def leading(self, count: int) -> list[Row]:
        """The first rows, and the baseline wherever it stands. A count of 0 gives all."""
        if not count:
            return self.rows
        baseline = self.baseline
        return self.rows[:count] + [row for row in self.rows[count:] if row is baseline]


def make_boards(
    local: Iterable[Record], published: Iterable[Record] = (), latest: bool = False
) -> list[Board]:
    """With `latest`, only the newest version of each solution has a row."""
    groups: dict[tuple[Any, ...], dict[tuple[Any, ...], Record]] = defaultdict(dict)
    with_published = set()
    for records, is_published in ((local, False), (published, True)):
        for record in (record for record in records if record.status.is_about_the_solution):
            key = _board_key(record)
            groups[key][_identity(record)] = record  # copies of a record count once
            if is_published:
                with_published.add(key)
    return [_board(list(group.values()), key in with_published, latest) for key, group in groups.items()]


def _hardware(record: Record) -> str:
    return "the emulator" if record.device == "emulator" else record.hardware.name


def _board_key(record: Record) -> tuple[Any, ...]:
    cfg, terms = json.dumps(record.cfg, sort_keys=True), record.terms
    return (
        record.task,
        record.task_sha256,
        record.shape,
        cfg,
        record.device,
        _hardware(record),
        terms.metric,
        terms.work,
        record.format,
    )


def _identity(record: Record) -> tuple[Any, ...]:
    return record.seed, record.created, record.solution, record.solution_sha256, record.status, record.call_us


def _board(records: list[Record], published: bool, latest: bool) -> Board:
    records.sort(key=lambda record: record.created)
    newest, rows = records[-1], list(_rows(records))
    versions = defaultdict(list)
    for row in rows:
        if row.rate:
            versions[row.solution].append(row)
    if latest:
        current = {record.solution: record.solution_sha256 for record in records}
        rows = [row for row in rows if current[row.solution] == row.source]
    _number_versions(rows)
    bandwidth = _median(record.read_bandwidth for record in records)
    rows.sort(key=lambda row: (not row.eligible, -(row.rate or 0), row.status is not Status.PASS, row.label))
    _rank(rows)
    sizes = {record.size for record in records}
    board = Board(
        task=newest.task,
        task_sha256=newest.task_sha256,
        shape=newest.shape,
        shapes=newest.task_shapes or [newest.shape],
        size="full" if "full" in sizes else "small" if "small" in sizes else None,
        cfg=newest.cfg,
        settings=newest.settings,
        device=newest.device,
        hardware=_hardware(newest),
        terms=newest.terms,
        read_bandwidth=bandwidth,
        empty_call_us=_median(record.empty_call_us for record in records),
        rows=rows,
        history={name: timed for name, timed in versions.items() if len(timed) > 1},
        format=newest.format,
        last_graded=newest.created,
        published=published,
    )
    if (baseline := board.baseline) and baseline.rate:
        for row in rows:
            row.speedup = row.rate and row.rate / baseline.rate
    return board


def _rows(records: Sequence[Record]) -> Iterator[Row]:
    barred = {r.solution_sha256: r for r in records if r.status in (Status.WRONG, Status.VIOLATION)}
    by_source = defaultdict(list)
    for record in records:
        by_source[record.solution, record.solution_sha256].append(record)
    versions: Counter[str] = Counter()
    for (name, source), grades in by_source.items():
        versions[name] += 1
        yield _row(grades, versions[name], barred.get(source))


def _row(records: list[Record], version: int, barred_by: Record | None) -> Row:
    fresh = [record for record in records if not record.replayed]
    grades = fresh or records
    passed = [record for record in grades if record.status is Status.PASS]
    failed = [record for record in grades if record.status is not Status.PASS]
    passes = len(passed) > len(failed) and not barred_by
    telling = barred_by or (passed if passes else failed)[-1]
    row = Row(
        solution=records[0].solution,
        source=records[0].solution_sha256,
        version=version,
        label=records[0].solution,
        status=telling.status,
        note=_note(telling, failed, grades),
        confined=all(record.confined for record in grades),
        is_baseline=any(map(_is_baseline, records)),
        score=_score(grades, bool(barred_by)),
        grades=len(grades),
        eligible=passes and bool(telling.reward),
        kernels_per_call=_median(record.kernels_per_call for record in grades),
        rel_error=max((record.rel_error for record in records if record.rel_error is not None), default=None),
    )
    timed = [record for record in (passed if passes else grades) if record.rate]
    if timed and not barred_by:
        _add_times(row, timed, failures=len(failed) if passes else 0)
        row.bandwidth_share = _median(record.bandwidth_share for record in timed)
    return row


def _is_baseline(record: Record) -> bool:
    """Older records don't say, and go by their name."""
    return record.solution in BASELINES if record.is_baseline is None else record.is_baseline


def _score(grades: Sequence[Record], barred: bool) -> float | None:
    """The lower of two middle scores, so that, as for a rank, most grades must pass."""
    scores = [record.score for record in grades if record.score is not None]
    return (0.0 if barred else median_low(scores)) if scores else None


def _note(telling: Record, failed: Sequence[Record], grades: Sequence[Record]) -> str:
    passes = telling.status is Status.PASS
    notes = {
        "not confined": not all(record.confined for record in grades),
        f"{telling.status}: {telling.reason}": not passes,
        "checked, not timed": passes and telling.device == "emulator",
        "plain hand-over": any(record.device == "cuda" and record.hand_over == "plain" for record in grades),
        "replayed from a seed": passes and telling.replayed,
        f"{len(failed)} of {len(grades)} grades failed": passes and bool(failed),
    }
    return "; ".join(note for note, applies in notes.items() if applies)


def _add_times(row: Row, timed: Sequence[Record], failures: int) -> None:
    """A failed grade counts as a rate of 0. The interval covers the spread of the grades and of the calls."""
    work = timed[0].terms.work
    rates = sorted(record.rate for record in timed if record.rate)
    row.rate = median([0.0] * failures + rates)
    row.call_us = work / row.rate * 1e6
    row.device_us = _median(record.device_us for record in timed)
    row.calls_us = sorted([us for record in timed for us in record.calls_us if us] or [row.call_us])
    ends = [row.rate, *median_interval(rates), *(work / us * 1e6 for us in median_interval(row.calls_us))]
    row.rate_low, row.rate_high = min(ends), max(ends)


def median_interval(ordered: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median, whatever the distribution. Of a few values, it is their range."""
    count = len(ordered)
    outside = max(0, math.floor((count - _Z_95 * math.sqrt(count) - 1) / 2))
    return ordered[outside], ordered[-1 - outside]


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _number_versions(rows: Sequence[Row]) -> None:
    counts = Counter(row.solution for row in rows)
    for row in rows:
        if counts[row.solution] > 1:
            row.label = f"{row.solution} (v{row.version})"


def _rank(rows: Sequence[Row]) -> None:
    """A row shares the rank above it while it is close to that rank's first row, and their intervals meet."""
    rank, to_reach, least = 0, math.inf, math.inf
    for place, row in enumerate(rows, start=1):
        if row.eligible and row.rate and row.rate_low and row.rate_high:
            if row.rate_high < to_reach or row.rate < least:
                rank, to_reach, least = place, row.rate_low, row.rate * (1 - MOST_SHARED_GAP)
            row.rank = rank
