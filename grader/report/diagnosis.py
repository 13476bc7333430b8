"""What `megaspec doctor` found, as a terminal shows it."""

from rich.console import Group, RenderableType
from rich.text import Text

from grader.core.tool_results.diagnosis import Condition, Diagnosis
from grader.report.terminal import after_labels

COLOURS = {Condition.OK: "green", Condition.ABSENT: "yellow", Condition.BROKEN: "bold red"}


def diagnosis(found: Diagnosis) -> RenderableType:
    rows = []
    for part in found.parts:
        detail = part.detail + (f"\nfix: {part.fix}" if part.fix else "")
        rows.append((Text(part.condition, COLOURS[part.condition]), part.name, detail))
    lines = []
    for label, wanted in (("can grade", True), ("can't grade", False)):
        if kinds := [kind for kind, can in found.can_grade.items() if can is wanted]:
            lines.append(f"{label}: {', '.join(kinds).replace('cuda_cpp', 'CUDA C++')}")
    return Group(after_labels(rows, labels=2, indent=False), "", *lines)
