"""`megaspec leaderboard`."""

import shutil
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from grader import store
from grader.cli.common.options import (
    Json,
    Markdown,
    Results,
    check_one_format,
    with_options,
)
from grader.cli.common.terminal import complain, progress_bar, show, show_json
from grader.core import paths
from grader.core.record import DEFAULT_SHAPE
from grader.core.text import printable
from grader.core.verdict import Status, UsageError
from grader.options import Options
from grader.task import DEFAULT_TASK, shipped_tasks
from grader.tools.batch.batch import BatchOptions
from grader.tools.batch.shipped import grade_shipped
from grader.tools.models.replay import records_in
from grader.tools.records import find_records, shape_named, task_file
from grader.tools.task_versions import TaskVersions

MAX_DAMAGED_NAMED = 100


@with_options(but=("task", "shape", "seed", "author"))
def leaderboard(
    options: Options,
    task: Annotated[str | None, Option(metavar="NAME|PATH", help="Only this task; else all.")] = None,
    shape: Annotated[
        str | None,
        Option(
            metavar="NAME|all",
            help="Only this shape; else all. With --grade, else the default one is graded.",
        ),
    ] = None,
    results: Results = paths.RUNS,
    published: Annotated[
        bool | None,
        Option(
            "--published/--no-published",
            help="Show only the published records, or none. By default they follow yours.",
        ),
    ] = None,
    latest: Annotated[bool, Option("--latest", help="Only the newest version of each solution.")] = False,
    top: Annotated[int, Option(min=0, metavar="N", help="Rows to print for a board; 0 is all.")] = 25,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the page, tables and charts.")] = None,
    records_url: Annotated[
        str | None, Option(metavar="URL", help="Where the page's visitors can get your records.")
    ] = None,
    chart: Annotated[
        Path | None, Option(metavar="FILE", help="Write your first board's speed chart.")
    ] = None,
    markdown: Markdown = False,
    json: Json = False,
    grade: Annotated[
        bool, Option("--grade", help="First grade the shipped solutions that run here.")
    ] = False,
    all_tasks: Annotated[bool, Option("--all-tasks", help="With --grade: those of every task.")] = False,
    repeat: Annotated[int, Option(min=1, metavar="N", help="With --grade: grade each N times.")] = 1,
) -> None:
    """Rank the solutions in the records, on one board for each task, shape and hardware, and over the suite."""
    from grader.report.chart import chart_format
    from grader.report.leaderboard import PAGE, make_leaderboard

    check_one_format(json, markdown)
    how = options.device != "auto", options.size, options.set, options.gpu != Options.gpu, options.skip_fit
    if not grade and (all_tasks or repeat > 1 or any(how)):
        raise UsageError("--all-tasks, --repeat, --device, --size, --set, --gpu and --skip-fit need --grade")
    if all_tasks and task:
        raise UsageError("give --task or --all-tasks, not both")
    if records_url is not None and not (out and records_url.lower().startswith(("https://", "http://"))):
        raise UsageError("--records-url needs --out, and an address that starts with https:// or http://")
    if chart:
        chart_format(chart)
    for folder in filter(None, (out, chart and chart.parent, results if grade else None)):
        store.check_writable(folder)
    tasks = list(shipped_tasks()) if all_tasks else [task or DEFAULT_TASK]
    statuses = _grade(tasks, repeat, replace(options, shape=shape or DEFAULT_SHAPE), results) if grade else []

    parts = find_records(None if published else results, task, with_published=published is not False)
    records = [record for part in parts if part for record in part.records]
    versions = TaskVersions(records, task_file(task), is_thorough=bool(out))
    shape = shape_named(shape, records, versions.listed.shapes)
    suite = versions.listed.shapes if task is None and shape is None else {}
    found = make_leaderboard(*parts, versions.is_older, suite, latest, shape)
    for damage in found.damaged[:MAX_DAMAGED_NAMED]:
        complain(f"skipped {damage}")
    if chart:
        found.write_headline(chart)
    if json:
        show_json(found.as_values())
    elif markdown:
        print(found.as_markdown(top))
    else:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
        for table in found.tables(top, notes_below=True):
            show(table.for_terminal(width))
            print()
        for remark in found.remarks:
            show(remark)
    if out:
        from grader.report.leaderboard.page import Verifying

        found.write(out, Verifying(results, versions.refusal, records_url))
        if not (json or markdown):
            show(f"page: {out / PAGE}")
    raise typer.Exit(Status.ERROR.exit_code if Status.ERROR in statuses else 0)


def _grade(tasks: list[str], repeat: int, options: Options, results: Path) -> list[Status]:
    count, graded = grade_shipped(tasks, BatchOptions(**asdict(options), results=results, repeat=repeat))
    statuses: list[Status] = []
    with progress_bar(count) as step:
        for number, result in enumerate(graded, start=1):
            with step(1):
                for record in records_in(result):
                    outcome = (
                        record.status if record.status is Status.PASS else f"{record.status}: {record.reason}"
                    )
                    label = (
                        f"[{number}/{count}] {record.solution}" + f" at {record.shape}" * options.all_shapes
                    )
                    print(printable(f"{label}, {record.task} on {record.device}: {outcome}"), file=sys.stderr)
                    statuses.append(record.status)
    print(file=sys.stderr)
    return statuses
