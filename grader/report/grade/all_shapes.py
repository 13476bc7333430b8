"""The grades at all of a task's shapes, as the few lines that a terminal shows."""

from rich.console import Group, RenderableType

from grader.core.record import Record
from grader.core.text import amount, duration
from grader.core.tool_results.all_shapes import AllShapes
from grader.report.terminal import headline, labelled


def all_shapes_verdict(result: AllShapes) -> RenderableType:
    first = result.records[0]
    rows = [
        ("solution", f"{result.solution}, on {first.device} ({first.hardware.name})"),
        ("task", result.task),
        *((f"shape {record.shape}", _outcome(record)) for record in result.records),
    ]
    if result.score is not None:
        rows.append(("score", f"{result.score:.3f}, the mean over the shapes"))
    if result.rate:
        rows.append(
            ("geometric mean", f"{amount(result.rate)} {result.metric}" + ", unranked" * (not result.reward))
        )
    return Group(headline(result.status, result.reason), labelled(rows))


def _outcome(record: Record) -> str:
    if record.rate and record.call_us:
        return f"{record.status}, {amount(record.rate)} {record.terms.metric}, {duration(record.call_us)} per call"
    return f"{record.status}: {record.reason}"
