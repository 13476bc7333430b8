"""A record as the few lines that a terminal shows."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from grader.core.modelled_call import known_error
from grader.core.record import DEFAULT_SHAPE, Record
from grader.core.text import (
    amount,
    as_settings,
    bandwidth,
    beside_limit,
    duration,
    if_averaged,
    printable,
    told_apart,
)
from grader.core.verdict import Status
from grader.report.escaping import inline
from grader.report.terminal import after_labels, headline

OUTPUT_LINES = 15


def verdict(record: Record) -> RenderableType:
    parts: list[RenderableType] = []
    if not record.status.is_right:
        last_output = "\n".join(record.output.splitlines()[-OUTPUT_LINES:])
        parts += [
            Text(printable(text.rstrip()), style="dim") for text in (last_output, record.traceback) if text
        ]
    return Group(*parts, headline(record.status, record.reason), after_labels(_rows(record), style="dim"))


def _error_remark(record: Record) -> str:
    """An error within its limit must not read as a pass when another check has failed."""
    if record.status is Status.WRONG and (record.rel_error or 0) <= record.terms.tol:
        return "; this is the whole answer's error, and another check failed"
    return ""


def _rows(record: Record) -> Iterator[tuple[str, str]]:
    terms = record.terms
    by = f" by {inline(record.author, 100)}" if record.author else ""
    card = f", for the {record.target_gpu.upper()}" if record.target_gpu else ""
    yield "solution", f"{record.solution}{by}, on {record.device} ({record.hardware.name}){card}"
    shape = "" if record.shape == DEFAULT_SHAPE else f", shape {record.shape}"
    settings = as_settings(record.settings)
    yield "task", f"{record.task}{shape} ({settings})"
    if record.score is not None:
        timed = record.status is Status.PASS and record.limit_us and not record.library_kernel
        best = f"; 1 is for a call of {duration(record.limit_us or 0)} or less" if timed else ""
        yield "score", f"{record.score:.3f}{best}"
    if record.call_us and record.rate:
        yield "speed", f"{amount(record.rate)} {terms.metric}" + ("" if record.reward else ", unranked")
        on_device = f", {duration(record.device_us)} of it in kernels" if record.device_us else ""
        yield "time", f"{duration(record.call_us)} per call{on_device}"
        if record.hand_over and record.empty_call_us:
            hidden = (
                f"; {duration(record.host_us)} on the host came before the clock" if record.host_us else ""
            )
            yield (
                "hand-over",
                f"{record.hand_over}; an empty call takes {duration(record.empty_call_us)}{hidden}",
            )
    if record.modelled_us and record.modelled_rate:
        error = known_error(record.target_gpu, record.model_is_checked)
        speed = f"{amount(record.modelled_rate)} {terms.metric}"
        yield "modelled", f"{duration(record.modelled_us)} per call, {speed}; {error}"
    if record.modelled_cause:
        yield "why", f"By the model: {record.modelled_cause}"
    if record.rel_error is not None:
        yield "error", beside_limit(record.rel_error, terms.tol, " at worst") + _error_remark(record)
    if record.kernels_per_call is not None:
        count = record.kernels_per_call
        yield "kernels", f"{count:g} per call{if_averaged(count)}, limit {terms.max_kernels:g}"
    if record.kernels_per_call and record.dominant_share is not None:
        share, least = told_apart(100 * record.dominant_share, 100 * terms.min_dominant_share, digits=3)
        yield "dominant", f"{share}% of kernel time, at least {least}%"
    if achieved := record.achieved_bandwidth:
        text = bandwidth(achieved)
        if (used := record.bandwidth_share) and record.read_bandwidth:
            text += f", {used:.0%} of the measured {bandwidth(record.read_bandwidth)}"
            text += " (it reads some bytes once for several uses)" if used > 1 else ""
        yield "bandwidth", text
    for note in record.notes:
        yield "note", note
