"""A sweep as a table, a chart and JSON."""

from collections.abc import Sequence
from itertools import cycle, groupby
from math import nan
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.text import Text

from grader.core.modelled_call import known_error
from grader.core.record import Record
from grader.core.text import amount, duration, printable
from grader.core.tool_results.sweep import Point, is_number
from grader.core.verdict import Status
from grader.report.chart import styled
from grader.report.terminal import Cell, colour_of, under_headings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

JSON_KEYS = ("device", "status", "reason", "call_us", "modelled_us", "rate", "reward", "rel_error")


def _us(record: Record) -> float | None:
    return record.call_us or record.modelled_us


def _rate(record: Record) -> float | None:
    return record.rate or record.modelled_rate


def _where(record: Record) -> str:
    return f"a modelled {(record.target_gpu or '').upper()}" if record.modelled_us else record.hardware.name


def _about_the_model(record: Record) -> str:
    return f"modelled times are not measured: {known_error(record.target_gpu, record.model_is_checked)}"


def as_values(key: str, points: Sequence[Point], chart: Path | None) -> dict[str, Any]:
    rows = [
        {"solution": point.label, "value": point.value}
        | {name: getattr(point.record, name) for name in JSON_KEYS}
        | {"record": str(point.path)}
        for point in points
    ]
    return {"task": points[0].record.task, "key": key, "points": rows, "chart": chart and str(chart)}


def table(key: str, points: Sequence[Point]) -> RenderableType:
    """A row for each grade, then the reason for each that ended in neither `pass` nor `gate`."""
    headings = key, "solution", "device", "status", "per call", points[0].record.terms.metric, "error"
    grid = under_headings(headings, map(_row, points), left=[1, 2, 3], indent=False)
    notes = [
        f"{point.label} at {key}={point.value}: {point.record.status}: {point.record.reason}"
        for point in points
        if not point.record.status.is_right
    ]
    emulated = [point.record for point in points if point.record.device == "emulator"]
    notes += [_about_the_model(record) for record in emulated if record.modelled_us][:1]
    if any(record.status.is_right and not record.modelled_us for record in emulated):
        notes.append("the emulator models a time only where the real size runs; --size full has no budget")
    return Group(grid, *(Text(printable(note)) for note in notes))


def _row(point: Point) -> list[Cell]:
    record = point.record
    return [
        str(point.value),
        point.label,
        record.device,
        Text(record.status, style=colour_of(record.status)),
        duration(us) + " modelled" * (not record.call_us) if (us := _us(record)) else "-",
        amount(rate) if (rate := _rate(record)) else "-",
        "-" if record.rel_error is None else f"{record.rel_error:.2g}",
    ]


def draw_chart(key: str, points: Sequence[Point]) -> Path | None:
    """Draw time and speed over the key, beside the records, and return the file. None if nothing was timed."""
    if not (timed := [point.record for point in points if _us(point.record)]):
        return None
    from matplotlib.figure import Figure

    path = points[0].path.with_name(f"{points[0].path.stem}-sweep.png")
    with styled():
        figure = Figure(figsize=(10, 4.6), layout="constrained")
        time_axes, rate_axes = figure.subplots(1, 2)
        columns = [list(column) for _, column in groupby(points, lambda point: point.value)]
        values = [column[0].value for column in columns]
        xs = values if all(map(is_number, values)) else list(range(len(values)))
        lines = {}
        for series, marker in zip(zip(*columns, strict=True), cycle("osD^vP"), strict=False):
            records = [point.record for point in series]
            if any(map(_us, records)):
                gated = any(record.status is Status.GATE for record in records)
                style: dict[str, Any] = {"marker": marker, "markerfacecolor": "white" if gated else None}
                (line,) = time_axes.plot(xs, [_us(record) or nan for record in records], **style)
                rate_axes.plot(
                    xs, [_rate(record) or nan for record in records], color=line.get_color(), **style
                )
                note = ", fails a gate" if gated else ""
                how = "modelled" if records[0].device == "emulator" else records[0].device
                lines[line] = f"{printable(series[0].label)} ({how}{note})"
        if streaming := _streaming_us(columns, timed):
            lines[time_axes.plot(xs, streaming, "--", color="grey")[0]] = "time to read a call's bytes"

        _label_axes(time_axes, key, xs, values, "time per call", duration)
        _label_axes(rate_axes, key, xs, values, timed[0].terms.metric, amount)
        hardware = "; ".join(dict.fromkeys(map(_where, timed)))
        about = [_about_the_model(record) for record in timed if record.modelled_us][:1]
        figure.suptitle(printable("\n".join([f"{timed[0].task}, on {hardware}", *about])), size=10)
        figure.legend(list(lines), list(lines.values()), loc="outside lower center", ncols=3)
        figure.savefig(path)
    return path


def _streaming_us(columns: list[list[Point]], timed: list[Record]) -> list[float]:
    """The task's bytes for a call at the median measured bandwidth; empty unless all ran on one back end."""
    bandwidths = [record.read_bandwidth for record in timed if record.read_bandwidth]
    if not bandwidths or len({point.record.device for point in columns[0]}) > 1:
        return []
    return [column[0].record.terms.bytes / median(bandwidths) * 1e6 or nan for column in columns]


def _label_axes(axes: "Axes", key: str, xs: list[Any], values: list[Any], name: str, spell: Any) -> None:
    from matplotlib.ticker import LogLocator

    if xs[0] > 0 and xs[-1] >= 8 * xs[0]:
        axes.set_xscale("log")
    axes.set(yscale="log", xlabel=printable(key), ylabel=printable(name))
    axes.set_xticks(xs, [printable(str(value)) for value in values], rotation=45 * (len(xs) > 8))
    low, high = axes.get_ylim()
    axes.set_ylim(low / 1.6, high * 1.6)  # wide enough to hold two ticks
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)))
    axes.yaxis.set_major_formatter(lambda y, _: spell(y))
    axes.minorticks_off()
    axes.grid()
