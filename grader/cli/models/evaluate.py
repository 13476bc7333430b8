"""`megaspec evaluate`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from grader import store
from grader.cli.common.options import (
    Jobs,
    Json,
    Markdown,
    OwnSecrets,
    Results,
    Scheduler,
    check_one_format,
    with_options,
)
from grader.cli.common.terminal import complain, progress_bar, show, show_json
from grader.core import paths
from grader.core.tool_results.evaluation import SampleOutcome
from grader.core.verdict import Status, UsageError
from grader.options import Options
from grader.report.escaping import inline
from grader.tools.batch.batch import BatchOptions, Finished
from grader.tools.models.completions_file import Defaults, Lines, read_completions
from grader.tools.models.evaluate import evaluate_samples
from grader.tools.models.machine_check import checked_device
from grader.tools.models.samples import Questions

CHART = "evaluation.png"


@with_options(but=("task", "seed"))
def evaluate(
    options: Options,
    file: Annotated[
        Path,
        Argument(metavar="FILE.jsonl", help="Lines hold task and completion, or are an API's batch output."),
    ],
    task: Annotated[
        str | None,
        Option(
            metavar="NAME|PATH|DIR",
            help="For the lines that name no task; or the folder of those that they name.",
        ),
    ] = None,
    in_reasoning: Annotated[
        bool,
        Option("--in-reasoning", help="Completions begin inside reasoning that their chat template opened."),
    ] = False,
    results: Results = paths.RUNS,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    own_secrets: OwnSecrets = False,
    repeat: Annotated[int, Option(metavar="N", help="Grade each N times; the lowest score counts.")] = 1,
    chart: Annotated[Path | None, Option(metavar="FILE", help=f"Else {CHART}, beside the records.")] = None,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Grade models' completions, and tabulate them by model. Run again, it grades only what has no record yet."""
    from grader.report.chart import chart_format
    from grader.report.evaluation import figures
    from grader.report.evaluation.chart import draw
    from grader.report.evaluation.table import table

    check_one_format(json, markdown)
    format = chart_format(chart := chart or results / CHART)
    store.check_writable(chart.parent)
    chosen = BatchOptions(
        **asdict(options),
        results=results,
        jobs=jobs,
        scheduler=scheduler,
        own_secrets=own_secrets,
        repeat=repeat,
    )
    if not file.exists() or file.is_dir():
        raise UsageError(f"there is no file {file}")
    chosen = replace(chosen, device=checked_device(chosen))
    lines = _read(file, Questions(chosen, task), Defaults(chosen.author, in_reasoning))
    outcomes = _grade(lines, quiet=json or markdown)

    timed, title = chosen.device != "emulator", f"{file.name}, graded on {chosen.device}"
    models = figures.by_model(outcomes, timed)
    if json:
        show_json({"models": models})
    elif markdown:
        print(table(models, title, timed).as_markdown())
    else:
        show(table(models, title, timed).for_terminal())
        show(f"records: {results}\nchart: {chart}")
    chart.parent.mkdir(parents=True, exist_ok=True)
    chart.write_bytes(draw(models, title).render(format))
    raise typer.Exit(Status.ERROR.exit_code if any(each.status is Status.ERROR for each in outcomes) else 0)


def _read(file: Path, questions: Questions, defaults: Defaults) -> Lines:
    lines = read_completions(file, questions, defaults)
    for number, cause in lines.bad.items():
        complain(f"skipped line {number} of {file}: {cause}")
    if not lines.samples:
        raise UsageError(f'{file} has no line to grade; each must be like {{"task": "…", "completion": "…"}}')
    return lines


def _grade(lines: Lines, quiet: bool) -> list[SampleOutcome]:
    samples, earlier = lines.samples, list[int]()
    with progress_bar(len(samples)) as step:

        def on_grade(finished: Finished) -> None:
            places, record = finished.places, finished.record
            earlier.extend(places if finished.earlier else [])
            with step(len(places)):
                for place in () if quiet or finished.earlier else places:
                    about = f"line {lines.numbers[place]}, {inline(samples[place].name, 40)} on {record.task}"
                    show(f"{record.status:<11} {about}: {inline(record.reason)}")

        outcomes = evaluate_samples(lines, on_grade, complain)
    if not quiet:
        show(f"{len(samples)} completion(s)" + f", {len(earlier)} graded before" * bool(earlier) + "\n")
    return outcomes
