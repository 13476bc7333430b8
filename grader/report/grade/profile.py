"""A profile as a terminal shows it: the verdict, the launches, the machine code and the timeline."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from grader.core.modelled_call import known_error
from grader.core.record import Record, launch_totals
from grader.core.text import as_settings, duration, printable
from grader.core.tool_results.profile import Profile
from grader.core.tool_results.timeline import summarise
from grader.report.grade.modelled import call_rows, kernel_parts
from grader.report.grade.verdict import verdict
from grader.report.terminal import labelled, under_headings
from grader.task.settings import changed_from

MAX_LAUNCH_ROWS = 20
MAX_NAME = 70


def profile_report(profile: Profile) -> RenderableType:
    return Group(verdict(profile.record), *_sections(profile))


def as_values(profile: Profile, saved: list[Path]) -> dict[str, Any]:
    return {
        "record": profile.record,
        "kernels": [
            {key: value for key, value in asdict(kernel).items() if key not in ("ptx", "sass")}
            for kernel in profile.kernels
        ],
        "gpu": profile.gpu or None,
        "compiled_cfg": profile.compiled_cfg or None,
        "timeline": summarise(profile.rows) if profile.rows else None,
        "modelled": profile.modelled,
        "problems": profile.problems,
        "files": list(map(str, saved)),
    }


def _sections(profile: Profile) -> Iterator[RenderableType]:
    record = profile.record
    if record.launches:
        yield _heading(f"Launches of a call (the mean of {len(record.launches)} under the profiler)")
        yield _launches(record, bool(profile.modelled))
    if record.call_us and record.device_us:
        yield _heading("Wall time and device time")
        yield Text(
            f" {duration(record.call_us)} a call, {duration(record.device_us)} in kernels;"
            f" an empty call takes {duration(record.empty_call_us or 0)}"
        )
    if modelled := profile.modelled:
        cut = as_settings(profile.cut_to)
        yield _heading(f"Modelled for the {(record.target_gpu or '').upper()}{cut and ', with '}{cut}")
        yield Text(f" {known_error(record.target_gpu, record.model_is_checked)}", style="dim")
        yield labelled(call_rows(modelled))
        for kernel in modelled.call.kernels:
            yield _heading(f"{kernel.name[:MAX_NAME]}: {duration(kernel.us)}, modelled")
            yield from kernel_parts(kernel, modelled.call.card_sms)
    if profile.kernels:
        changed = as_settings(changed_from(record.cfg, profile.compiled_cfg))
        yield _heading(f"Compiled for the {profile.gpu.upper()}{changed and ' at '}{changed}")
        yield _kernels(profile)
    if profile.rows:
        yield _heading("Timeline of one traced call")
        yield _timeline(profile)
    for problem in profile.problems:
        yield Text.assemble("\n", ("failed", "bold yellow"), " while ", printable(problem))


def _heading(text: str) -> Text:
    return Text("\n" + printable(text), style="bold")


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    return under_headings(headers, ([cell[:MAX_NAME] for cell in row] for row in rows), left=[0])


def _launches(record: Record, is_modelled: bool) -> RenderableType:
    if not (totals := launch_totals(launches for call in record.launches for launches in call)):
        return Text(" none: the profiler sees neither a daemon's work nor NumPy's or Numba's")
    calls = len(record.launches)
    rows: list[tuple[str, ...]] = [
        (x.name, x.kind, f"{x.count / calls:g}", duration(x.total_us / calls), duration(x.longest_us))
        for x in sorted(totals, key=lambda total: -total.total_us)
    ]
    if len(rows) > MAX_LAUNCH_ROWS:
        rows[MAX_LAUNCH_ROWS:] = [(f"and {len(rows) - MAX_LAUNCH_ROWS} more", "", "", "", "")]
    headers = ("name", "kind", "count", "modelled time" if is_modelled else "time", "longest")
    columns = 3 if record.device == "emulator" and not is_modelled else 5  # such times mean nothing
    return _table(headers[:columns], (row[:columns] for row in rows))


def _kernels(profile: Profile) -> Table:
    headers = ("kernel", "grid", "fit at once", "warps", "registers", "spills", "shared", "global loads")
    rows = (
        (
            kernel.name,
            "×".join(map(str, kernel.grid or "?")).removesuffix("×1").removesuffix("×1"),
            *map(str, (kernel.resident_blocks or "?", kernel.warps or "?", kernel.registers, kernel.spills)),
            f"{kernel.shared_bytes:,} B",
            ", ".join(
                f"{count} of {width} B" for width, count in sorted(kernel.load_widths.items(), reverse=True)
            ),
        )
        for kernel in profile.kernels
    )
    return _table(headers, rows)


def _timeline(profile: Profile) -> Text:
    summary = summarise(profile.rows)
    line = f" {summary.rows:,} rows on {summary.workers:,} blocks"
    if profile.record.device == "emulator":
        return Text(f"{line}; emulated, so only their order means anything")
    return Text(
        f"{line}, over {duration(summary.span_us)}: {summary.working:.0%} working, {summary.waiting:.0%} waiting\n"
        f" the median row waits {duration(summary.median_wait_us)} and works {duration(summary.median_work_us)}"
    )
