"""`megaspec compare`."""

from typing import Annotated

import typer
from typer import Argument

from grader.cli.options import (
    SECONDS,
    Json,
    Markdown,
    Seconds,
    check_one_format,
    with_options,
)
from grader.cli.terminal import show, show_json, spinner
from grader.core.options import Options
from grader.core.task import read_task
from grader.judge.job import starting_up
from grader.tools.compare.revisions import find_solution_at


@with_options(but=("seed",))
def compare(
    options: Options,
    old: Annotated[
        str, Argument(metavar="OLD", help="A shipped solution's name or a path; or either @REVISION.")
    ],
    new: Annotated[str, Argument(metavar="NEW", help="Likewise.")],
    seconds: Seconds = SECONDS,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Say whether NEW is faster than OLD, from pairs of fresh workers on the same inputs."""
    from grader.report.comparison import as_markdown, for_terminal

    check_one_format(json, markdown)
    with spinner() as progress:
        with starting_up():
            sides = [find_solution_at(side, read_task(options.task)) for side in (old, new)]
        from grader.tools.compare import comparison

        result = comparison.compare(sides[0], sides[1], options, seconds, progress)
    if json:
        show_json(result)
    else:
        show(as_markdown(result) if markdown else for_terminal(result))
    raise typer.Exit(result.exit_code)
