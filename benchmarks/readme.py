"""Write all that is generated: the tables of results, the reference of the commands, and the problem list.

make readme
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.command_reference import reference
from grader import store
from grader.core import paths
from grader.core.record import DEFAULT_SHAPE, Record
from grader.core.text import amount, duration
from grader.report.chart import Chart
from grader.report.escaping import markdown
from grader.report.leaderboard import charts
from grader.report.leaderboard.boards import Board, make_boards
from grader.report.leaderboard.rows import Row
from grader.task import DEFAULT_TASK, load_task, problem_list
from grader.tools.task_versions import TaskVersions

README, DOCS = paths.SHIPPED / "README.md", paths.SHIPPED / "docs"
CHART = DOCS / "leaderboard.png"
BLOCK = re.compile(
    r"(?<=<!-- `make readme` writes this part\. -->\n).*?(?=<!-- End of that part\. -->)", re.DOTALL
)
COMPARED = {
    "eager": "A PyTorch loop, with a launch for each step",
    "triton_inorder": "One kernel, in program order",
    "triton_queue": "One kernel, with a queue of ready work",
    "triton_dataflow": "One kernel, whose blocks wait for their operands",
}
OTHERS = {"gluon_rows": "One kernel, in Gluon", "compiled": "`eager` under `torch.compile`"}


def chosen_board(records: Iterable[Record]) -> Board:
    """Of the GPU boards at the task's own settings that have a time for all four, the one with the newest clock."""
    cfg = load_task(DEFAULT_TASK).spec.cfg
    boards = [
        board
        for board in make_boards(records, latest=True)
        if (board.task, board.shape, board.cfg, board.device) == (DEFAULT_TASK, DEFAULT_SHAPE, cfg, "cuda")
        and COMPARED.keys() <= {row.solution for row in board.rows if row.rate}
    ]
    if not boards:
        raise SystemExit(f"no published board has times for all of {', '.join(COMPARED)}")
    return max(boards, key=lambda board: (not board.older, board.last_graded))


def results(board: Board) -> str:
    assert board.clock
    lines = [
        "| Interpreter | What it is | Instructions/s | A call | On device | Runs |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for row in board.rows:
        if row.rate and row.call_us:
            name, what = (
                f"`{row.solution}`" + " (fails the limit on kernels)" * (not row.rank),
                (COMPARED | OTHERS).get(row.solution, ""),
            )
            figures = (
                amount(row.rate),
                duration(row.call_us),
                row.device_us and duration(row.device_us),
            )
            lines.append(
                "| " + " | ".join([name, what, *(each or "" for each in figures), str(row.grades)]) + " |"
            )
    about = [
        f"These are medians on an {markdown(board.hardware)}, from `megaspec leaderboard --published`.",
        "*On device* is the time in kernels.",
    ]
    if board.clock.is_older:
        about.append(
            "They were timed with an older clock, so don't compare new grades with them.\nThe same command also"
            " shows some solutions on [today's clock](docs/grading.md#the-clock)."
        )
    picture = "![The table's speeds as a chart](docs/leaderboard.png)"
    return "\n" + "\n\n".join(["\n".join(about), "\n".join(lines), picture]) + "\n\n"


def chart(board: Board) -> Chart:
    drawn = charts.draw(board, "speed", charts.WIDE)
    assert drawn
    return drawn


def suite_results(records: Sequence[Record]) -> str:
    """The newest board of each other task, at its default shape, on the card of the README's board."""
    hardware = chosen_board(records).hardware
    every = make_boards(records, latest=True, is_older=TaskVersions(records).is_older)
    boards = {
        board.task: board
        for board in sorted(every, key=lambda board: board.last_graded)
        if (board.shape, board.size, board.hardware) == (DEFAULT_SHAPE, "full", hardware)
        and board.task != DEFAULT_TASK
    }
    headings = [
        "Task",
        "Solution",
        "A call",
        "On device",
        "An empty call",
        "Of bandwidth",
        "Best baseline",
        "Runs",
    ]
    lines = [
        _suite_line(board, row)
        for _, board in sorted(boards.items())
        for row in board.rows
        if row.rank and not row.is_baseline
    ]
    about = (
        f"These are medians at the default shape on an {markdown(hardware)}, from `megaspec leaderboard --published`.\n"
        "`python -m benchmarks.gpu_suite` made the grades."
    )
    if any(line[0].endswith("†") for line in lines):
        about += " A task marked † has changed since."
    rule = "|---|---|" + "--:|" * (len(headings) - 2)
    table = [f"| {' | '.join(cells)} |" for cells in (headings, *lines)]
    return f"\n{about}\n\n" + "\n".join([table[0], rule, *table[1:]]) + "\n\n"


def _suite_line(board: Board, row: Row) -> list[str]:
    times = row.call_us, row.device_us, board.empty_call_us, board.baseline and board.baseline.call_us
    call, device, empty, baseline = (duration(each) if each else "" for each in times)
    task, share = f"`{board.task}`" + " †" * board.older, f"{row.bandwidth_share or 0:.0%}"
    return [task, f"`{row.solution}`", call, device, empty, share, baseline, str(row.grades)]


def pages(records: Sequence[Record]) -> dict[Path, str]:
    """What each page that has a generated part should hold."""
    parts = {
        README: results(chosen_board(records)),
        DOCS / "tasks.md": suite_results(records),
        DOCS / "commands.md": reference(),
    }
    return {page: _with_part(page, part) for page, part in parts.items()}


def _with_part(page: Path, part: str) -> str:
    before, after = BLOCK.split(page.read_text(encoding="utf-8"))
    return before + part + after


def main() -> None:
    (paths.TASKS / problem_list.FILE).write_text(problem_list.as_text(), encoding="utf-8")
    records = store.load_all([paths.PUBLISHED]).records
    for page, text in pages(records).items():
        page.write_text(text, encoding="utf-8")
    CHART.write_bytes(chart(chosen_board(records)).render("png"))


if __name__ == "__main__":
    main()
