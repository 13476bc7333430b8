"""Records, gathered into boards of ranked rows. docs/leaderboard.md gives the rules."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from grader.core.groups import grouped
from grader.core.modelled_call import known_error
from grader.core.record import DEFAULT_SHAPE, DeviceName, Record, Size, Terms
from grader.core.verdict import Status
from grader.options import TARGET_GPUS
from grader.report.leaderboard.clocks import BoardClock, clock_of
from grader.report.leaderboard.rows import Row, label_rows, make_rows, median_of_known, rank_rows
from grader.task.hashing.earlier_hashes import todays_hashes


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
    device: DeviceName
    hardware: str
    target_gpu: str | None
    terms: Terms
    read_bandwidth: float | None
    empty_call_us: float | None
    rows: list[Row]
    history: dict[str, list[Row]]  # the timed versions of each series that has several, oldest first
    format: int  # of its records
    clock: BoardClock | None  # None if nothing on it is timed
    slug: str  # a name for files and links that is unique to the board, and stays as records are added
    last_graded: datetime
    published: bool  # it holds published records
    own: bool  # it holds others
    model_error: str | None  # in words, if it has modelled times
    of_older_task: bool = False
    differences: list[str] = field(default_factory=list)  # from the boards that would have its title

    @property
    def older(self) -> bool:
        """Whether no new grade can join it."""
        return self.of_older_task or self.format != Record.format

    @property
    def title(self) -> str:
        shape = "" if self.shape == DEFAULT_SHAPE else f", shape {self.shape},"
        marks = {
            "published": self.published,
            "small size": self.size == "small",
            f"modelled times for the {(self.target_gpu or '').upper()}": self.model_error,
            f"older timing, by {self.clock and self.clock.name}": self.clock and self.clock.is_older,
            "older record format": self.format != Record.format and not self.clock,
            "older version of the task": self.of_older_task,
        }
        said = "; ".join([mark for mark, applies in marks.items() if applies] + self.differences)
        return f"{self.task}{shape} on {self.hardware}" + f" ({said})" * bool(said)

    @property
    def baseline(self) -> Row | None:
        """The faster of the baselines, which speed-ups are measured against."""
        timed = (row for row in self.rows if row.is_baseline and row.speed)
        return max(timed, key=lambda row: row.speed or 0, default=None)

    @property
    def yardsticks_us(self) -> dict[str, float]:
        """The times that it takes to do these things, by the bandwidth and the empty calls of the grades."""
        terms, found = self.terms, {}
        if self.read_bandwidth and terms.bytes:
            found["read a call's bytes"] = terms.bytes / self.read_bandwidth * 1e6
            if terms.weight_bytes and terms.weight_bytes < 0.8 * terms.bytes:
                found["read each weight once"] = terms.weight_bytes / self.read_bandwidth * 1e6
        if self.empty_call_us:
            found["make an empty call"] = self.empty_call_us
        return found

    def leading(self, count: int) -> list[Row]:
        """The first rows, and the baseline wherever it stands. A count of 0 gives all."""
        if not count:
            return self.rows
        baseline = self.baseline
        return self.rows[:count] + [row for row in self.rows[count:] if row is baseline]


def make_boards(
    local: Iterable[Record],
    published: Iterable[Record] = (),
    latest: bool = False,
    is_older: Callable[[Record], bool | None] = lambda record: None,
) -> list[Board]:
    """With `latest`, only the newest version of each solution has a row.

    `is_older` says whether a record is of an older version of its task, or gives None if that isn't known.
    """
    shipped = {_identity(record): record for record in published}
    records = {_identity(record): record for record in local} | shipped  # copies of a record count once
    firsts: dict[str, dict[str, Record]] = defaultdict(dict)  # by task and source
    for record in sorted(records.values(), key=lambda record: record.created):
        firsts[record.task].setdefault(record.solution_sha256, record)
    todays = todays_hashes(records.values())
    verdicts = (record for record in records.values() if record.status.is_about_the_solution)
    groups = grouped(verdicts, lambda record: _board_key(record, todays(record.task_sha256)))
    boards = [
        _board(key, group, firsts[group[0].task], {_identity(record) in shipped for record in group}, latest)
        for key, group in groups.items()
    ]
    last = {_problem(board): board.task_sha256 for board in sorted(boards, key=lambda each: each.last_graded)}
    for board, group in zip(boards, groups.values(), strict=True):
        known = is_older(group[-1])
        board.of_older_task = last[_problem(board)] != board.task_sha256 if known is None else known
    _tell_apart(boards)
    return boards


def _problem(board: Board) -> str:
    """Where the task can't be asked, the hash that was graded last on this problem is taken for today's."""
    return json.dumps([board.task, board.shape, board.settings, board.format], sort_keys=True)


def _tell_apart(boards: Sequence[Board]) -> None:
    """Give boards with the same title the first of these that differs among them, until no title is shared."""
    facts: list[Callable[[Board], list[str]]] = [
        lambda board: [f"{key}={value}" for key, value in board.settings.items()],
        lambda board: [f"task version {board.task_sha256[:7]}"],
        lambda board: [board.slug],
    ]
    for facts_of in facts:
        for group in grouped(boards, lambda board: board.title).values():
            shared = set.intersection(*(set(facts_of(board)) for board in group))
            for board in group:
                board.differences += [fact for fact in facts_of(board) if fact not in shared]


def _hardware(record: Record) -> str:
    if record.device != "emulator":
        return record.hardware.name
    card = record.target_gpu or TARGET_GPUS[0]
    return "the emulator" if card == TARGET_GPUS[0] else f"the emulator, for the {card.upper()}"


def _digest(value: object, digits: int = 8) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:digits]


def _board_key(record: Record, task_sha256: str) -> tuple[Any, ...]:
    cfg, terms = json.dumps(record.cfg, sort_keys=True), record.terms
    return (
        task_sha256,
        record.task,
        record.shape,
        cfg,
        record.device,
        _hardware(record),
        terms.metric,
        terms.work,
        record.format,
        (clock := clock_of(record)) and clock.key,
    )


def _identity(record: Record) -> tuple[Any, ...]:
    return (
        record.seed,
        record.created,
        record.task_sha256,
        record.solution_sha256,
        record.status,
        record.call_us,
    )


def _board(
    key: tuple[Any, ...],
    records: list[Record],
    firsts: Mapping[str, Record],
    published: set[bool],
    latest: bool,
) -> Board:
    """`published` says of each record whether it is."""
    records.sort(key=lambda record: record.created)
    newest, rows = records[-1], list(make_rows(records, firsts))
    label_rows(rows)
    versions = grouped((row for row in rows if row.rate), lambda row: row.series)
    if latest:
        rows = _latest(rows, records)
    rows.sort(key=lambda row: (not row.eligible, -(row.speed or 0), row.status is not Status.PASS, row.label))
    rank_rows(rows)
    slug = "-".join([*re.findall("[a-z0-9]+", f"{newest.task[:40]} {newest.device}".lower()), _digest(key)])
    for row in rows:
        row.anchor = f"{slug}-{_digest(row.source, 16)}"
    sizes = {record.size for record in records}
    board = Board(
        task=newest.task,
        task_sha256=key[0],
        shape=newest.shape,
        shapes=newest.task_shapes or [newest.shape],
        size="full" if "full" in sizes else "small" if "small" in sizes else None,
        cfg=newest.cfg,
        settings=newest.settings,
        device=newest.device,
        hardware=_hardware(newest),
        target_gpu=newest.target_gpu,
        terms=newest.terms,
        read_bandwidth=median_of_known(record.read_bandwidth for record in records),
        empty_call_us=median_of_known(
            record.sealed_empty_call_us or record.empty_call_us for record in records
        ),
        rows=rows,
        history={name: timed for name, timed in versions.items() if len(timed) > 1},
        format=newest.format,
        clock=clock_of(newest),
        slug=slug,
        last_graded=newest.created,
        published=True in published,
        own=False in published,
        model_error=next(
            (known_error(r.target_gpu, r.model_is_checked) for r in reversed(records) if r.modelled_us), None
        ),
    )
    if (baseline := board.baseline) and baseline.speed:
        for row in rows:
            row.speedup = row.speed and row.speed / baseline.speed
    return board


def _latest(rows: Sequence[Row], records: Sequence[Record]) -> list[Row]:
    """Those that their own author has not since replaced."""
    current = {(record.author, record.solution): record.solution_sha256 for record in records}
    sent = {(record.author, record.solution_sha256) for record in records}
    replaced = sent - {(author, source) for (author, _), source in current.items()}
    kept = [row for row in rows if (row.author, row.source) not in replaced]
    versions = Counter(row.series for row in kept)
    for row in kept:
        row.has_versions = versions[row.series] > 1
    return kept
