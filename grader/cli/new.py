"""`megaspec new`."""

from typing import Annotated

from typer import Argument, Option

from grader.cli.common.options import (
    LanguageOption,
    command_line,
    with_options,
)
from grader.cli.common.terminal import show
from grader.options import Options, language_of
from grader.task import read_task
from grader.task.baselines import solution_of
from grader.tools.authoring import starter


@with_options("task", "device")
def new(
    options: Options,
    name: Annotated[str, Argument(metavar="NAME", help="The copy is NAME.py. Nothing is overwritten.")],
    source: Annotated[
        str | None,
        Option("--from", metavar="SOLUTION", help="What to copy; else the simplest that passes here."),
    ] = None,
    language: LanguageOption = "triton",
) -> None:
    """Copy a working solution, to change one thing at a time."""
    language = language_of(language, options.device)
    target, task = starter.target_for(name), read_task(options.task)
    solution = starter.simplest(options, language) if source is None else solution_of(task, source)
    entry, *siblings = starter.copy_to(solution, target)
    show(
        f"copied {solution.name} to {entry}" + (f", with {', '.join(map(str, siblings))}" if siblings else "")
    )
    if source is None and not solution.literal("PREFERENCE", 0):
        show("note: torch does its work, so it is right, but may fail a gate until your kernel does")
    show(f"next: {command_line('grade', str(entry), options)}")
