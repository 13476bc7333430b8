"""Timelines as pictures: one from a solution's hook, with a strip for each block, and a modelled one, for each SM."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from grader.core.modelled import CAUSES, KernelTime
from grader.core.modelled_call import known_error
from grader.core.record import Record
from grader.core.text import duration, printable
from grader.core.tool_results.timeline import Span, summarise
from grader.report.chart import BLUE, BROWN, ORANGE, PAPER, Chart, styled
from grader.report.grade.modelled import NAMES

WORKING, WAITING = "#1f5fa8", "#f3c98b"
_BINS = 1200
_COLOURS = {"arithmetic": "#009e73", "memory": BLUE, "waiting": ORANGE, "barriers": BROWN}


@styled()
def timeline_png(rows: Sequence[Span], record: Record) -> bytes:
    table, summary = np.array(rows, dtype=float), summarise(rows)
    workers, lane = np.unique(table[:, 0], return_inverse=True)
    unit, scale = ("ms", 1e6) if summary.span_us >= 2000 else ("µs", 1e3)
    start, ready, end = table[:, 2:].T / scale
    span = end.max() or 1.0

    lanes_inches = np.clip(len(workers) * 0.25, 1.5, 8.5)  # two pixels a lane for 528 blocks
    figure = Figure(figsize=(13, lanes_inches + 2.8), layout="constrained")
    lanes, counts = figure.subplots(2, sharex=True, height_ratios=(lanes_inches, 1.5))
    height = 0.8 if len(workers) <= 132 else 1.0
    _bars(lanes, lane, start, ready, height, WAITING)
    _bars(lanes, lane, ready, end, height, WORKING)
    lanes.set(xlim=(0, span), ylim=(len(workers) - 0.5, -0.5), ylabel="block")
    lanes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    lanes.yaxis.set_major_formatter(
        FuncFormatter(lambda y, _: f"{workers[int(y)]:.0f}" if 0 <= y < len(workers) else "")
    )

    edges = np.linspace(0, span, _BINS + 1)
    working, waiting = _mean_count(ready, end, edges), _mean_count(start, ready, edges)
    counts.stairs(working, edges, fill=True, color=WORKING, label=f"working, {summary.working:.0%}")
    label = f"waiting, {summary.waiting:.0%}"
    counts.stairs(working + waiting, edges, baseline=working, fill=True, color=WAITING, label=label)
    counts.set(ylim=(0, len(workers)), ylabel="blocks", xlabel=f"{unit} since the first row")
    counts.yaxis.set_major_locator(MaxNLocator(4, integer=True))

    where = "emulated: only the order means anything" if record.device == "emulator" else record.hardware.name
    title = printable(f"{record.solution[:60]}: one traced call ({where})")
    lanes.set_title(title, loc="left")
    figure.legend(loc="outside lower right", ncols=2)
    return Chart(title, figure).render("png")


def modelled_png(kernels: Sequence[KernelTime], record: Record) -> bytes:
    """A panel for each kernel. A slice of an SM's time has the colour of the cause that took most of it."""
    letters, colours = "".join(cause[0] for cause in CAUSES), [_COLOURS[cause] for cause in CAUSES]
    heights = [np.clip(len(kernel.timeline) * 0.1, 0.6, 4.2) for kernel in kernels]
    card = (record.target_gpu or "").upper()
    title = printable(f"{record.solution[:60]}: modelled for the {card}")
    with styled():
        figure = Figure(figsize=(11, sum(heights) + 0.8 * len(kernels) + 1), layout="constrained")
        panels = figure.subplots(len(kernels), squeeze=False, height_ratios=heights)[:, 0]
        for axes, kernel in zip(panels, kernels, strict=True):
            width = max(1, *map(len, kernel.timeline))
            cells = [[letters.find(letter) for letter in row.ljust(width)] for row in kernel.timeline]
            shades, limits = ListedColormap([PAPER, *colours]), Normalize(-1.5, len(colours) - 0.5)
            where = (0, sum(kernel.by_cause.values()) or 1, len(cells) - 0.5, -0.5)
            axes.imshow(cells, shades, limits, extent=where, aspect="auto", interpolation="none")
            axes.set(xlabel="modelled µs since its first block began", ylabel="SM")
            axes.set_title(printable(f"{kernel.name[:60]}, {duration(kernel.us)}"), loc="left", size=10)
            axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        keys = [Patch(color=_COLOURS[cause], label=NAMES[cause]) for cause in CAUSES]
        keys.append(Patch(facecolor=PAPER, edgecolor="grey", label="idle"))
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
        figure.suptitle(f"{title}\n{known_error(card, record.model_is_checked)}", size=10)
    return Chart(title, figure).render("png")


def _bars(
    axes: Axes, lane: np.ndarray, left: np.ndarray, right: np.ndarray, height: float, colour: str
) -> None:
    top, bottom = lane - height / 2, lane + height / 2
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)]).transpose(2, 0, 1)
    # Unsnapped, a bar thinner than a pixel is drawn faintly, not dropped or widened.
    axes.add_collection(PolyCollection(list(corners), facecolors=colour, linewidths=0, snap=False))


def _mean_count(begins: np.ndarray, ends: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many intervals are open, on average, between each pair of edges."""
    times = np.concatenate([begins, ends])
    order = times.argsort(kind="stable")
    open_after = np.repeat([1, -1], len(begins))[order].cumsum()
    area = np.concatenate([[0], (open_after[:-1] * np.diff(times[order])).cumsum()])
    return np.diff(np.interp(edges, times[order], area)) / np.diff(edges)
