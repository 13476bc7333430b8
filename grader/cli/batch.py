"""`megaspec batch`."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument, Option

from grader.cli.common import streams
from grader.cli.common.options import Jobs, OwnSecrets, Results, Scheduler, with_options
from grader.cli.common.terminal import complain, progress_bar, show, show_json
from grader.core import paths
from grader.core.record import Record
from grader.core.text import amount
from grader.core.tool_results.all_shapes import AllShapes
from grader.core.verdict import Status
from grader.options import Options
from grader.report.escaping import inline
from grader.tools.batch.batch import BatchOptions, run_batch, task_of
from grader.tools.batch.submissions import with_folders_opened

NAME_WIDTH = 40


@with_options(but=("seed",))
def batch(
    options: Options,
    given: Annotated[
        list[str], Argument(metavar="PATH…", help="Solutions, or folders that hold many of them.")
    ],
    results: Results = paths.RUNS,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    own_secrets: OwnSecrets = False,
    repeat: Annotated[int, Option(metavar="N", help="Grade each solution until it has N records.")] = 1,
    json: Annotated[
        bool,
        Option("--json", help="Print a record a line, and nothing else.", callback=streams.keep_for_json),
    ] = False,
) -> None:
    """Grade many solutions. Run again, it grades only those that have no record yet."""
    chosen = BatchOptions(
        **asdict(options),
        results=results,
        jobs=jobs,
        scheduler=scheduler,
        own_secrets=own_secrets,
        repeat=repeat,
    )
    submissions, passed_over = with_folders_opened(given, task_of(chosen), results)
    if passed_over:
        complain(f"passed over {passed_over} file(s) whose names don't end in .py")
    width = min(NAME_WIDTH, max(len(inline(submission.name)) for submission in submissions))
    statuses: Counter[Status] = Counter()
    earlier = 0
    with progress_bar(len(submissions) * repeat) as step:
        for finished in run_batch(submissions, chosen):
            statuses[finished.record.status] += 1
            earlier += finished.earlier
            with step(len(finished.places)):
                if json:
                    show_json(finished.record)
                elif not finished.earlier:
                    show(_line(finished.record, width))
    if not json:
        counts = ", ".join(f"{statuses[status]} {status}" for status in reversed(Status) if statuses[status])
        total = statuses.total()
        what = f"{total // repeat} solution{'s' * (total != repeat)}" + f", {repeat} grades each" * (
            repeat > 1
        )
        show(f"{what}: {counts}" + f" ({earlier} graded before)" * bool(earlier))
        show(f"records: {results}")
    raise typer.Exit(Status.ERROR.exit_code if statuses[Status.ERROR] else 0)


def _line(record: Record | AllShapes, width: int) -> str:
    metric = record.terms.metric if isinstance(record, Record) else f"{record.metric}, in the geometric mean"
    outcome = f"{amount(record.reward)} {metric}" if record.reward else record.reason
    return f"{record.status:<11} {inline(record.solution, width):<{width}}  {inline(outcome)}"
