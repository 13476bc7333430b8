"""`megaspec explain`."""

import typer

from grader.cli.common.here_or_remote import On, results_of
from grader.cli.common.options import (
    Json,
    SolutionArgument,
    with_options,
)
from grader.cli.common.terminal import show, show_json
from grader.options import Options
from grader.tools.work import ExplainWork


@with_options()
def explain(options: Options, solution: SolutionArgument, on: On = None, json: Json = False) -> None:
    """Say where and why a solution is wrong, or fails a gate."""
    with results_of(ExplainWork([solution]), options, on) as explanations:
        (explained,) = explanations
    record = explained.record
    if json:
        found = [{"topic": topic, "text": text} for topic, text in explained.findings]
        show_json({"status": record.status, "reason": record.reason, "seed": record.seed, "findings": found})
    else:
        from grader.report.grade.verdict import verdict
        from grader.report.terminal import labelled

        show(verdict(record))
        show(labelled([*explained.findings, ("seed", record.seed)]))
    raise typer.Exit(record.status.exit_code)
