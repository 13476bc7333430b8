"""`megaspec grade`."""

from dataclasses import replace
from typing import Annotated

import typer
from typer import Argument

from grader import store
from grader.cli.options import (
    Json,
    Results,
    command_line,
    with_options,
)
from grader.cli.terminal import show, show_json, spinner
from grader.core import paths
from grader.core.all_shapes import over_all_shapes, worst
from grader.core.options import Options
from grader.core.verdict import Status
from grader.tools.grading import grade_shapes


@with_options()
def grade(
    options: Options,
    solution: Annotated[
        str | None,
        Argument(metavar="SOLUTION", help="A shipped solution's name or a path; else the best shipped one."),
    ] = None,
    results: Results = paths.RUNS,
    json: Json = False,
) -> None:
    """Check a solution's answers, count its kernels and time it."""
    from grader.report.all_shapes import all_shapes_verdict
    from grader.report.verdict import verdict

    store.check_writable(results)
    with spinner() as progress:
        records = list(grade_shapes(solution, options, progress))
    deciding = worst(records)
    try:
        saved = [store.save(record, results) for record in records]
    finally:  # a full disk must not lose the verdict
        if not options.all_shapes:
            show_json(deciding) if json else show(verdict(deciding))
        else:
            result = over_all_shapes(records)
            show_json(result) if json else show(all_shapes_verdict(result))
    if not json:
        show(f"records: {saved[0].parent}" if options.all_shapes else f"record: {saved[0]}")
        name, there = solution or deciding.solution, replace(options, shape=deciding.shape)
        if deciding.status in (Status.WRONG, Status.GATE):
            show(f"next: {command_line('explain', name, replace(there, seed=deciding.seed))}")
        elif options.all_shapes and deciding.traceback:
            show(f"next: {command_line('grade', name, there)}")
    raise typer.Exit(deciding.status.exit_code)
