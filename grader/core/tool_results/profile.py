"""What `megaspec profile` collects."""

from dataclasses import dataclass, field
from typing import Any

from grader.core.modelled_call import Modelled
from grader.core.record import Record
from grader.core.tool_results import timeline
from grader.core.tool_results.kernel_report import KernelReport


@dataclass
class Profile:
    record: Record
    trace: bytes = b""  # the profiler's, in Chrome's format
    kernels: list[KernelReport] = field(default_factory=list)
    gpu: str = ""  # the card that they were compiled for
    compiled_cfg: dict[str, Any] = field(default_factory=dict)
    rows: list[timeline.Span] = field(default_factory=list)
    modelled: Modelled | None = None
    # What was changed for that, to fit the emulator's budget.
    cut_to: dict[str, Any] = field(default_factory=dict)
    ncu_report: bytes = b""
    problems: list[str] = field(default_factory=list)  # what couldn't be collected, and why
