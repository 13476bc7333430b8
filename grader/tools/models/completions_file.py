"""Read a file of completions, in JSON Lines. A bad line costs only itself."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from grader.core.verdict import UsageError
from grader.tools.models.completions import text_of
from grader.tools.models.samples import Questions, Sample

MAX_NAME = 200


@dataclass
class Lines:
    """By their numbers in the file, from 1."""

    samples: dict[int, Sample] = field(default_factory=dict)
    bad: dict[int, str] = field(default_factory=dict)  # what is wrong with each


def read_completions(path: Path, questions: Questions, task: str | None, model: str | None) -> Lines:
    """`task` and `model` are for the lines that name none."""
    lines = Lines()
    for number, line in _numbered(path):
        try:
            lines.samples[number] = _sample(line, questions, task, model)
        except UsageError as error:
            lines.bad[number] = str(error)
    return lines


def _numbered(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that aren't blank. Files that were joined have a byte order mark at each seam."""
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.peek(4)[:4])  # Windows PowerShell writes UTF-16
            with io.TextIOWrapper(file, encoding, errors="replace") as text:
                for number, line in enumerate(text, start=1):
                    if line := line.removeprefix("\ufeff").strip():
                        yield number, line
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from error


def _sample(line: str, questions: Questions, task: str | None, model: str | None) -> Sample:
    try:
        values = json.loads(line)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"it is not JSON, at column {error.colno}: {error.msg.removesuffix(' at')}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it can't be read as JSON: {error}") from None
    if not isinstance(values, dict):
        raise UsageError('it must be one JSON object, as in {"task": "…", "completion": "…"}')
    if "completion" not in values:
        raise UsageError('it has no "completion"')
    if (task := task if values.get("task") is None else values["task"]) is None:
        raise UsageError('it has no "task"; add one, or give --task')
    text, name = text_of(values["completion"]), _model_name(values.get("model")) or model
    return Sample.of(text, questions.get(task, values.get("shape")), name)


def _model_name(given: object) -> str:
    """A checkpoint's number will do."""
    if not isinstance(given, str | int | float | None) or len(str(given)) > MAX_NAME:
        raise UsageError(f'"model" must be a name of at most {MAX_NAME} characters, not {given!r:.60}')
    return "" if given is None else str(given).strip().encode(errors="replace").decode()
