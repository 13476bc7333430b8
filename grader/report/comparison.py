"""A comparison, and the results of `regress`, as tables for a terminal or for Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from grader.core.modelled_call import known_error
from grader.core.text import amount, as_settings, duration
from grader.core.tool_results.comparison import (
    CONFIDENCE,
    NOT_MODELLED,
    Comparison,
    RegressResult,
    Side,
    why_nothing_was_checked,
)
from grader.core.verdict import Status
from grader.report import escaping
from grader.report.terminal import under_headings

_COLOURS = {"faster": "green", "slower": "red", "unclear": "yellow"}


def for_terminal(comparison: Comparison) -> RenderableType:
    verdict = comparison.verdict, f"bold {_COLOURS.get(comparison.verdict, '')}"
    headings, *rows = ([*map(escaping.inline, row)] for row in _rows(comparison))
    table = under_headings(headings, rows, left=[0])
    notes = (Text(escaping.inline(note), style="dim") for note in _notes(comparison))
    return Group(Text.assemble(verdict, ": ", escaping.inline(_summary(comparison))), table, *notes)


def as_markdown(comparison: Comparison) -> str:
    headings, *rows = _rows(comparison)
    return "\n\n".join(
        [
            f"**{comparison.verdict}**: {escaping.markdown(_summary(comparison))}",
            escaping.markdown_table(headings, rows, left=[0]),
            "\n".join(f"- {escaping.markdown(note)}" for note in _notes(comparison)),
        ]
    )


def _summary(comparison: Comparison) -> str:
    old, new = comparison.old, comparison.new
    if comparison.ratio and comparison.interval:
        low, high = comparison.interval
        if comparison.modelled:
            return (
                f"by the model, {new.solution} runs at {comparison.ratio:.3f}× the speed of {old.solution} "
                f"({low:.3f} to {high:.3f}, allowing for its error on such pairs)"
            )
        return (
            f"{new.solution} runs at {comparison.ratio:.3f}× the speed of {old.solution} "
            f"({CONFIDENCE:.0%} interval {low:.3f} to {high:.3f}, from {len(comparison.pair_ratios)} pairs of workers)"
        )
    if old.status.is_right and new.status.is_right:
        return f"nothing was measured, and {NOT_MODELLED}"
    return f"nothing was compared, as {(old if new.status.is_right else new).solution} doesn't pass"


def _rows(comparison: Comparison) -> Iterator[list[str]]:
    card = (comparison.target_gpu or "").upper()
    lines: list[tuple[str, Callable[[Side], Any], Callable[[Any], str]]] = [
        ("solution", lambda side: side.solution, str),
        ("source", lambda side: side.solution_sha256[:7], str),
        ("status", lambda side: side.status, str),
        (comparison.metric, lambda side: side.rate, amount),
        ("per call", lambda side: side.call_us, duration),
        (f"modelled for the {card}", lambda side: side.modelled_us, duration),
        ("on device", lambda side: side.device_us, duration),
        ("of measured bandwidth", lambda side: side.bandwidth_share, "{:.0%}".format),
        ("of the data sheet's bf16 FLOPs", lambda side: side.flops_share, "{:.1%}".format),
        ("kernels", lambda side: side.kernels_per_call, amount),
        ("error", lambda side: side.rel_error, "{:.2g}".format),
    ]
    yield ["", "old", "new"]
    for label, value_of, format in lines:
        values = [value_of(side) for side in (comparison.old, comparison.new)]
        if values != [None, None]:
            yield [label, *("-" if value is None else format(value) for value in values)]


def _notes(comparison: Comparison) -> Iterator[str]:
    for label, side in (("old", comparison.old), ("new", comparison.new)):
        if side.status is not Status.PASS:
            yield f"{label} ends in {side.status}: {side.reason}"
    yield from _about_the_model([comparison])
    if cut := as_settings(comparison.cut_to):
        yield f"the real size is past the emulator's budget, so both times are with {cut}"
    if comparison.bitwise_identical is not None:
        yield f"the answers are {'' if comparison.bitwise_identical else 'not '}bitwise identical"
    cfg = as_settings(comparison.cfg)
    yield f"{comparison.task} ({cfg}), on {comparison.device} ({comparison.hardware})"
    yield ", ".join(f"{name} {version}" for name, version in comparison.toolchain.items())


def _about_the_model(comparisons: Iterable[Comparison | None]) -> list[str]:
    errors = (
        known_error(each.target_gpu, each.model_is_checked) for each in comparisons if each and each.modelled
    )
    return [f"modelled times are not measured: {error}" for error in dict.fromkeys(errors)]


def results_for_terminal(results: Sequence[RegressResult], heading: str) -> RenderableType:
    lines, width = [Text(heading, style="dim")], max(len(result.solution) for result in results)
    for task, of_task in groupby(results, key=lambda result: result.task):
        lines.append(Text(escaping.inline(task), style="bold"))
        for result in of_task:
            colour = "bold red" if result.failed else _COLOURS.get(result.verdict, "")
            name, detail = escaping.inline(result.solution), escaping.inline(result.detail)
            lines.append(
                Text.assemble(f"  {name:<{width}}  ", (f"{result.verdict:<12}", colour), f"  {detail}")
            )
    lines += (Text(note, style="dim") for note in _about_the_model(result.comparison for result in results))
    return Group(*lines, Text(_conclusion(results)))


def results_as_markdown(results: Sequence[RegressResult]) -> str:
    rows = ([f.task, f.solution, f"{f.verdict} ❌" if f.failed else f.verdict, f.detail] for f in results)
    table = escaping.markdown_table(["task", "solution", "verdict", ""], rows, left=range(4))
    notes = [*_about_the_model(result.comparison for result in results), _conclusion(results)]
    return "\n\n".join([table, *map(escaping.markdown, notes)])


def _conclusion(results: Sequence[RegressResult]) -> str:
    if failed := [result.solution for result in results if result.failed]:
        return escaping.inline(f"{len(failed)} of {len(results)} regressed or failed: {', '.join(failed)}")
    return why_nothing_was_checked(results) or "no regression"
