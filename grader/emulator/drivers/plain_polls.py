"""Triton deletes a loop that only polls with a plain load, so the PTX can't show it. Its IR before and after can."""

import re

from grader.emulator.ptx.parse import SourcePlace


def deleted_wait(as_written: str, optimised: str) -> SourcePlace | None:
    """Where such a loop's condition is."""
    gone = _conditions(as_written) - _conditions(optimised)
    return (min(gone),) if gone and "tt.load" in as_written else None


def _conditions(ir: str) -> set[tuple[str, int]]:
    aliases, found = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", ir, re.M)), set()
    for alias in re.findall(r"scf\.condition.* loc\((#loc\d*)\)$", ir, re.M):
        while inner := re.search(r"#loc\d*", text := aliases.get(alias, "")):  # a name, or an inlined call
            alias = inner[0]
        found |= {(file, int(line)) for file, line in re.findall(r'"(.*)":(\d+):', text)}
    return found
