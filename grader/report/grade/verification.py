"""What `megaspec verify` prints."""

from rich.console import Group, RenderableType
from rich.text import Text

from grader.core.record import Record
from grader.core.text import duration
from grader.core.tool_results.verification import MOST_SLOWDOWN, Verification, why_times_differ
from grader.report.escaping import inline
from grader.report.table import author_cell
from grader.report.terminal import labelled

_HEADLINES = {
    True: ("the verdict holds", "bold green"),
    False: ("the verdict does not hold", "bold red"),
    None: ("the verdict can't be checked here; the record says", "bold yellow"),
}


def verification_report(found: Verification) -> RenderableType:
    record = found.record
    by = f" by {author_cell(record.author)}" if record.author else ""
    rows = [
        ("solution", f"{record.solution}{by}, graded {record.created:%Y-%m-%d}"),
        ("task", f"{record.task}, shape {record.shape}, on {record.device}"),
        ("the record", _outcome(record)),
        ("its seed", _outcome(found.replayed)),
        ("a fresh seed", _outcome(found.fresh)),
        ("time", _time(found)),
    ]
    headline = Text.assemble(_HEADLINES[found.verdict_holds], f": {record.status}")
    return Group(headline, labelled((label, inline(text)) for label, text in rows))


def _outcome(record: Record) -> str:
    time = f", {duration(record.call_us)} per call" if record.call_us else ""
    return f"{record.status}{time}: {record.reason}"


def _time(found: Verification) -> str:
    record, fresh = found.record, found.fresh
    if not (record.call_us and fresh.call_us):
        return f"not checked: the {'fresh grade' if record.call_us else 'record'} has none"
    if found.time_holds is None:
        return f"not checked: {why_times_differ(record, fresh)}"
    ratio = f"on the fresh seed, a call takes {fresh.call_us / record.call_us:.2f} times as long"
    if found.time_holds:
        return f"holds: {ratio}"
    return f"does not hold: {ratio}, limit {1 + MOST_SLOWDOWN:g}; if the machine was busy, verify it again"
