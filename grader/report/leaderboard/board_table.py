"""A board as a table, and as plain values for JSON and CSV."""

import json
from collections.abc import Sequence
from typing import Any

from grader.core.text import amount, as_settings, bandwidth, duration
from grader.report import escaping
from grader.report.leaderboard.boards import Board
from grader.report.leaderboard.rows import Row
from grader.report.table import NAME_WIDTH, Column, Table, author_cell, filled

_ROW_KEYS = (
    *("rank", "solution", "author", "version", "source", "status", "grades", "score", "rate", "rate_low"),
    *("rate_high", "call_us", "device_us", "speedup", "is_baseline", "bandwidth_share", "kernels_per_call"),
    *("rel_error", "confined", "note", "modelled_us"),
)
_NOTE: Column[Row] = Column("note", lambda row: row.note or None, is_text=True)


def table(board: Board, top: int = 0, notes_below: bool = False) -> Table[Row]:
    rows = board.leading(top)
    notes = [f"{escaping.inline(row.label, NAME_WIDTH)}: {_NOTE.cell(row)}" for row in rows if row.note]
    return Table(
        escaping.inline(board.title),
        subtitle(board),
        filled(_columns(board) + [_NOTE] * (not notes_below), board.rows),
        rows,
        hidden=len(board.rows) - len(rows),
        notes=notes if notes_below else (),
        is_first=lambda row: row.rank == 1,
    )


def _margin(row: Row) -> float | None:
    if not (row.rate and row.rate_low and row.rate_high):
        return None
    return max(row.rate - row.rate_low, row.rate_high - row.rate) / row.rate


def _columns(board: Board) -> list[Column[Row]]:
    baseline = escaping.inline(board.baseline.solution, NAME_WIDTH) if board.baseline else ""
    return [
        Column("rank", lambda row: row.rank, str),
        Column("solution", lambda row: row.name, is_text=True, anchor=lambda row: row.anchor),
        Column("author", lambda row: row.author, author_cell, is_text=True),
        Column(escaping.inline(board.terms.metric), lambda row: row.rate, amount),
        Column("±", _margin, lambda share: f"{share:.1%}" if share < 0.0995 else f"{share:.0%}"),
        Column("per call", lambda row: row.call_us, duration),
        Column(f"modelled {escaping.inline(board.terms.metric)}", lambda row: row.modelled_rate, amount),
        Column("modelled call", lambda row: row.modelled_us, duration),
        Column("on device", lambda row: row.device_us, duration),
        Column(f"vs {baseline}", lambda row: row.speedup, lambda times: f"{amount(times)}×"),
        Column("score", lambda row: row.score, "{:.3f}".format),
        Column("of bandwidth", lambda row: row.bandwidth_share, "{:.0%}".format),
        Column("kernels", lambda row: row.kernels_per_call, amount),
        Column("error", lambda row: row.rel_error, "{:.2g}".format),
        Column("grades", lambda row: row.grades, str),
        Column("date", lambda row: row.first_graded, "{:%Y-%m-%d}".format),
    ]


def subtitle(board: Board) -> str:
    parts = [f"shape {board.shape}" if len(board.shapes) > 1 else ""]
    parts.append(as_settings(board.settings))
    if board.read_bandwidth:
        parts.append(f"measured bandwidth {bandwidth(board.read_bandwidth)}")
    if board.clock:
        parts.append(f"timed by {board.clock.name} ({board.clock.about})")
    if board.model_error:
        parts.append(f"nothing here was measured: {board.model_error}")
    if board.format == 1:
        parts.append("record format 1")
    parts += [f"task version {board.task_sha256[:7]}", f"last graded {board.last_graded:%Y-%m-%d}"]
    return escaping.inline("; ".join(filter(None, parts)))


def as_values(board: Board) -> dict[str, Any]:
    return {
        "task": board.task,
        "task_sha256": board.task_sha256,
        "shape": board.shape,
        "size": board.size,
        "cfg": board.cfg,
        "device": board.device,
        "hardware": board.hardware,
        "target_gpu": board.target_gpu,
        "published": board.published,
        "format": board.format,
        "clock": board.clock and board.clock.key,
        "modelled": bool(board.model_error),
        "older": board.older,
        "title": board.title,
        "metric": board.terms.metric,
        "read_bandwidth": board.read_bandwidth,
        "rows": [*map(_row_values, board.rows)],
    }


def _row_values(row: Row) -> dict[str, Any]:
    values = {key: getattr(row, key) for key in _ROW_KEYS}
    file = "/".join(path.parts[-2:]) if (path := row.record.origin.path) else None  # as TASK/FILE
    return values | {"date": row.first_graded.isoformat(), "record": file}


def as_csv(boards: Sequence[Board]) -> str:
    """All boards in one table, with the board's own values beside each row's."""
    import pandas as pd

    lines = []
    for values in map(as_values, boards):
        rows = values.pop("rows")
        shared = _for_spreadsheet(values | {"cfg": json.dumps(values["cfg"])})
        lines += [shared | _for_spreadsheet(row) for row in rows]
    frame = pd.DataFrame(lines, columns=None if lines else _ROW_KEYS)
    return frame.astype({"rank": "Int64"}).to_csv(index=False, lineterminator="\n")


def _for_spreadsheet(values: dict[str, Any]) -> dict[str, Any]:
    return {key: escaping.spreadsheet(v) if isinstance(v, str) else v for key, v in values.items()}
