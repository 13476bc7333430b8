"""What the reports for a terminal are made of. Each part shows its text as it is, never as markup or control codes."""

from collections.abc import Collection, Iterable, Sequence

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from grader.core.text import printable
from grader.core.verdict import Status

Cell = str | Text  # a Text is for a style, and must be printable already
_COLOURS = {Status.PASS: "green", Status.GATE: "yellow", Status.UNSUPPORTED: "yellow"}


def colour_of(status: Status) -> str:
    return _COLOURS.get(status, "red")


def headline(status: Status, reason: str) -> Text:
    return Text.assemble((status, f"bold {colour_of(status)}"), ": ", printable(reason))


def after_labels(
    rows: Iterable[Sequence[Cell]], labels: int = 1, style: str = "", indent: bool = True
) -> Table:
    """Each row has that many labels, which are never wrapped, and then its text."""
    table = Table.grid(padding=(0, 2), pad_edge=indent)
    for _ in range(labels):
        table.add_column(style=style, no_wrap=True)
    table.add_column(overflow="fold")
    return _filled(table, rows)


def labelled(rows: Iterable[tuple[str, str]]) -> Padding:
    """Under an empty line."""
    return Padding(after_labels(rows, style="bold"), (1, 0, 0, 0), expand=False)


def under_headings(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], left: Collection[int], indent: bool = True
) -> Table:
    """Columns are aligned right, except those at the places in `left`."""
    table = Table(box=None, header_style="dim", pad_edge=indent)
    for place, heading in enumerate(headings):
        table.add_column(_text(heading), justify="left" if place in left else "right", overflow="fold")
    return _filled(table, rows)


def _filled(table: Table, rows: Iterable[Sequence[Cell]]) -> Table:
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else Text(printable(cell))
