"""Printing, for all commands."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from grader.cli.common import streams
from grader.core.text import printable
from grader.host import locks

if TYPE_CHECKING:
    from rich.console import Console, RenderableType


def show(renderable: "RenderableType") -> None:
    """Print for a person. A string is shown as it is, never as markup."""
    if isinstance(renderable, str):
        _console().print(printable(renderable), soft_wrap=True)
    else:
        print(as_text(renderable))


def as_text(renderable: "RenderableType") -> str:
    with (console := _console()).capture() as captured:
        console.print(renderable)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _console() -> "Console":
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 1000)


def show_json(value: Any) -> None:
    """In ASCII, which any output can carry, and with null for NaN and infinity."""
    plain = json.loads(json.dumps(msgspec.to_builtins(value)), parse_constant=lambda _: None)
    print(json.dumps(plain, separators=(",", ":")), file=streams.for_json or sys.stdout, flush=True)


def complain(message: str) -> None:
    print(f"megaspec: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


def _log_if_long(stage: str) -> None:
    """A stage that goes on ends in its seconds, and is told once a second. Log every tenth."""
    if re.search(r"\(\d+0 s\)$", stage):
        complain(stage)


@contextmanager
def spinner() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows the current stage on a terminal. Elsewhere it logs only a long one."""
    if not sys.stderr.isatty():
        yield _log_if_long
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    # No thread redraws it, because that would take turns with the judge's clock.
    with Live(console=Console(stderr=True), transient=True, auto_refresh=False) as live:

        def update(stage: str) -> None:
            live.update(Text(f"{printable(stage)} …", style="cyan"), refresh=True)

        update("starting")
        yield update


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[int], AbstractContextManager[None]]]:
    """On a terminal, a bar that steps aside while a line is printed. No thread redraws it beside timed calls."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    progress = Progress(
        *(BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
    bar = progress.add_task("", total=total)

    @contextmanager
    def step(count: int) -> Iterator[None]:
        with locks.working():
            progress.live.stop()
            yield
            progress.advance(bar, count)
            progress.start()

    try:
        progress.start()
        yield step
    finally:
        progress.live.stop()
