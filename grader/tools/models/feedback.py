"""What a model is told of its grade, for its next turn.

It leaves out the seed, the frames of the grader and of libraries, and any path. Of the expected answer it gives
only the few numbers that `explain` quotes, which are of no use again, since the next grade has other inputs.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from grader import store
from grader.core.all_shapes import AllShapes, worst
from grader.core.record import Record
from grader.core.text import duration, printable
from grader.core.verdict import Status, UsageError
from grader.judge.privacy import scrub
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


def feedback_for(given: Record | AllShapes | str | Path, source: str | None, task: str | Path | None) -> str:
    record = worst(records_in(_loaded(given)))
    if record.status is Status.WRONG and (job := replay_of(record, source, task)):
        again, found = findings.explain(job)
        return _text(record, found if again.status is Status.WRONG else [])
    return _text(
        record, list(findings.kernel_findings(record.launches)) if record.status is Status.GATE else []
    )


def _loaded(given: object) -> Record | AllShapes:
    if isinstance(given, Record | AllShapes):
        return given
    if not isinstance(given, str | Path):
        raise UsageError(f"feedback takes a record or its file, not {type(given).__name__}")
    try:
        return store.load(given)
    except store.DamagedRecord as damage:
        raise UsageError(f"this is no sound record: {damage}") from damage


def _text(record: Record, found: list[findings.Finding]) -> str:
    if record.status is Status.ERROR:  # its reason is about the machine or the task
        return "The grader could not grade your solution. That is not your solution's fault.\n"
    listed = [f"- {finding.topic}: {scrub(finding.text)[:MAX_FINDING]}" for finding in found]
    parts = [
        f"{_MEANINGS[record.status]}\n{record.status}: {record.reason}",
        "\n".join(listed),
        *_printed(record),
        "\n".join(_figures(record)),
    ]
    return printable("\n\n".join(filter(None, parts))) + "\n"


def _printed(record: Record) -> Iterator[str]:
    if record.status in (Status.PASS, Status.GATE):
        return
    for title, text, limit in (
        ("The traceback", record.traceback, MAX_TRACEBACK),
        ("The end of what it printed", record.output, MAX_OUTPUT),
    ):
        if text := _OTHERS_FRAME.sub("", text + "\n").strip():
            yield f"{title}:\n{fenced(printable(text)[-limit:], language='text')}"


def _figures(record: Record) -> Iterator[str]:
    """The sizes matter, since those in the emulator are not the prompt's."""
    settings = ", ".join(f"{key}={value}" for key, value in record.settings.items())
    yield f"It was graded on {record.device}{settings and ', with '}{settings}."
    if record.call_us and record.limit_us:
        yield f"A call takes {duration(record.call_us)}; the best score is for {duration(record.limit_us)} or less."
    if record.score is not None:
        yield f"Score: {record.score:.3f} of 1."
    if record.status is Status.PASS:
        yield from (f"Note: {note}" for note in record.notes)
