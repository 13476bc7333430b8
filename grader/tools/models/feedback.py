"""What a model is told of its grade, for its next turn.

It leaves out the seed, the frames of the grader and of libraries, any path, and advice for the operator.
Of the expected answer it gives only the few numbers that `explain` quotes, which are of no use again, since the next
grade has other inputs.
"""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path

from grader import store
from grader.core.modelled_call import known_error
from grader.core.record import PASS_SCORE, Record
from grader.core.text import as_settings, beside_limit, duration, printable, tail
from grader.core.tool_results.all_shapes import AllShapes, worst
from grader.core.tool_results.explanation import Explanation
from grader.core.verdict import Status, UsageError
from grader.judge.privacy import scrub
from grader.options import Options
from grader.tools.authoring.statement import fenced
from grader.tools.explain import findings
from grader.tools.models.replay import records_in, replay_of

MAX_TRACEBACK, MAX_OUTPUT, MAX_FINDING = 2500, 1000, 400  # characters
_MEANINGS = {
    Status.UNSUPPORTED: "Your solution uses something that can't be run here.",
    Status.TIMEOUT: "Your solution did not finish.",
    Status.CRASH: "Your solution did not run.",
    Status.VIOLATION: "Your solution broke a rule.",
    Status.WRONG: "Your solution is wrong.",
    Status.GATE: "Your solution's answers are right, but it fails a gate.",
    Status.PASS: "Your solution passes.",
}
# A record shortens the paths outside a solution to "…/name.py", or to what follows site-packages.
# A long text may also begin in the middle of a frame.
_OTHERS_FRAME = re.compile(
    r'(?:^ +File "(?:[…<]|(?:grader|torch|triton|numpy|numba)/)|\A(?! +File).*", line \d).*\n(?: {4}.*\n)*',
    re.MULTILINE,
)
_FLAGS = "|".join(field.name.replace("_", "-") for field in fields(Options))
_OPERATORS = rf"(?:(?<![\w-])--(?:{_FLAGS})(?![\w-])|\bmegaspec [a-z]|\bMEGASPEC_)"
_ADVICE = [
    # A remark in brackets.
    re.compile(rf" \([^()\n]*{_OPERATORS}[^()\n]*\)"),
    # Else the line from that clause or sentence on.
    re.compile(rf"(;|(?<=\.) )((?!\. )[^;\n])*{_OPERATORS}.*"),
    # Else from the last comma before it.
    re.compile(rf",[^,\n]*{_OPERATORS}.*"),
]


def feedback_for(given: Record | AllShapes | str | Path, source: str | None, task: str | Path | None) -> str:
    record = worst(records_in(_loaded(given)))
    job = replay_of(record, source, task) if record.status is Status.WRONG else None
    return feedback_text(record, findings.explain(job) if job else None)


def for_a_model(text: str) -> str:
    """Without this machine's paths and names, or advice that only whoever runs the grader could follow."""
    for advice in _ADVICE:
        text = advice.sub("", text)
    return scrub(text)


def _loaded(given: object) -> Record | AllShapes:
    if isinstance(given, Record | AllShapes):
        return given
    if not isinstance(given, str | Path):
        raise UsageError(f"feedback takes a record or its file, not {type(given).__name__}")
    return store.load_asked(given)


def feedback_text(record: Record, again: Explanation | None) -> str:
    """`again` is what `explain` finds with the seed of a wrong answer."""
    if record.status is Status.ERROR:  # its reason is about the machine or the task
        return "The grader could not grade your solution. That is not your solution's fault.\n"
    found: Sequence[tuple[str, str]] = again.findings if again and again.record.status is Status.WRONG else []
    if record.status is Status.GATE:
        found = list(findings.kernel_findings(record.launches))
    listed = [
        f"- {topic}: {textwrap.shorten(for_a_model(text), MAX_FINDING, placeholder=' …')}"
        for topic, text in found
    ]
    parts = [
        f"{_MEANINGS[record.status]}\n{record.status}: {for_a_model(record.reason)}",
        "\n".join(listed),
        *_printed(record),
        "\n".join(_figures(record)),
    ]
    return printable("\n\n".join(filter(None, parts))) + "\n"


def _printed(record: Record) -> Iterator[str]:
    if record.status.is_right:
        return
    for title, text, limit in (
        ("The traceback", record.traceback, MAX_TRACEBACK),
        ("The end of what it printed", record.output, MAX_OUTPUT),
    ):
        if text := _OTHERS_FRAME.sub("", text + "\n").strip():
            yield f"{title}:\n{fenced(tail(printable(text), limit), language='text')}"


def _figures(record: Record) -> Iterator[str]:
    """The sizes matter, since they need not be the prompt's."""
    settings = as_settings(record.settings)
    yield f"It was graded on {record.device}{settings and ', with '}{settings}."
    if record.call_us and record.limit_us:
        yield f"A call takes {duration(record.call_us)}; the best score is for {duration(record.limit_us)} or less."
    if record.modelled_us:
        error = known_error(record.target_gpu, record.model_is_checked)
        yield f"The modelled time of a call is {duration(record.modelled_us)}; {error}."
    if record.modelled_cause:
        yield f"By the model: {record.modelled_cause}"
    if record.status is Status.PASS and record.kernels_per_call is not None and record.rel_error is not None:
        error = beside_limit(record.rel_error, record.terms.tol, " at worst")
        yield f"Kernels per call: {record.kernels_per_call:g}. Error: {error}."
    if record.score is not None:
        is_untimed = record.score == PASS_SCORE and not record.call_us
        yield f"Score: {record.score:.3f} of 1.{' The rest is for speed on a real GPU.' * is_untimed}"
    if record.status is Status.PASS:
        yield from (f"Note: {for_a_model(note)}" for note in record.notes)
