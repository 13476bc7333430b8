"""What a profile says of a modelled call: where its bytes come from, and where each kernel's time goes."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from grader.core.modelled import CAUSES, Cause, KernelTime
from grader.core.modelled_call import Modelled
from grader.core.text import amount, duration, in_bytes
from grader.report.terminal import labelled, under_headings

MOST_LINES_SHOWN = 10
NAMES: dict[Cause, str] = {
    "arithmetic": "arithmetic",
    "memory": "memory",
    "waiting": "waiting for other blocks",
    "barriers": "barriers",
}


def _share(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.0%}"


def call_rows(modelled: Modelled) -> Iterator[tuple[str, str]]:
    call, least = modelled.call, modelled.least_bytes
    yield "time", f"{duration(call.us)}, from the first launch's start to the last one's end"
    if least:
        yield "least bytes", f"{in_bytes(least)}, if the task's are each moved once"
    for name, count in (("DRAM", call.dram_bytes), ("L2", call.l2_bytes)) if call.kernels else ():
        times = f", {count / least:.2f}× the least" if least else ""
        kept = "; L2 kept some from the call before" * (name == "DRAM" and count < 0.95 * least)
        yield name, f"{in_bytes(count)} in its own kernels{times}{kept}"


def kernel_parts(kernel: KernelTime, card_sms: int) -> Iterator[RenderableType]:
    mean = kernel.l2_bytes / max(kernel.sms_used, 1)
    uneven = f", {kernel.busiest_sm_bytes / mean:.2f}× the mean of those in use" if mean else ""
    parts = {NAMES[cause]: kernel.by_cause.get(cause, 0) for cause in CAUSES}
    parts["the launch"] = max(kernel.us - sum(parts.values()), 0)
    path = (
        f"{name} {_share(us, kernel.us)}" for name, us in sorted(parts.items(), key=lambda part: -part[1])
    )
    yield labelled(
        [
            ("SMs in use", f"{kernel.sms_used} of {card_sms}"),
            ("bytes", f"DRAM {in_bytes(kernel.dram_bytes)}, L2 {in_bytes(kernel.l2_bytes)}"),
            ("busiest SM", f"{in_bytes(kernel.busiest_sm_bytes)}{uneven}"),
            (
                "wasted sectors",
                f"{in_bytes(kernel.wasted_bytes)} of the 32-byte sectors touched were not asked for",
            ),
            (
                "bank conflicts",
                f"{_share(kernel.conflict_passes, kernel.shared_passes)} of {amount(kernel.shared_passes)} passes"
                " through shared memory",
            ),
            ("critical path", ", ".join(path)),
        ]
    )
    rows = [
        (duration(line.us), _share(line.us, kernel.us), line.cause, line.place)
        for line in kernel.lines[:MOST_LINES_SHOWN]
        if line.us >= kernel.us / 100
    ]
    if rows:
        yield Text()
        yield under_headings(("time", "share", "cause", "source line"), rows, left=[2, 3])
