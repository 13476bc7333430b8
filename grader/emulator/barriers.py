"""Find the barriers that Triton adds by itself: for a reduction, a change of layout or, from 3.9, a release."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import triton

from grader.emulator.sites import Location, Site

# In earlier releases, a barrier on an atomic's own line is luck: it comes and goes with the layout of shared memory.
_ADDS_ONE_BEFORE_A_RELEASE = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9)
_WRITE = re.compile(
    r"\b(st|atom|red)(\.[\w:]+)*\.global|\bcp\.(reduce\.)?async\.bulk|\b(atom|red|st)(?![\w.:]*\.shared)\."
)
_BARRIER = re.compile(r"\b(bar|barrier)(\.cta)?\.(sync|red)")
_BRANCH = re.compile(r"(@\S+\s+)?bra(?:\.uni)?\s+(\S+?);")


class _Instruction(NamedTuple):
    text: str
    location: Location | None


class CompiledBarriers:
    """`ptx` compiles the kernel, which is slow. It is called only if a read depends on such a barrier."""

    def __init__(self, ptx: Callable[[], str]) -> None:
        self._ptx = ptx
        self._answers: dict[tuple[Site, Site], bool] = {}

    def between(self, write: Site, release: Site) -> bool:
        if (write, release) not in self._answers:
            starts, ends = self._writes_at(write), self._writes_at(release)
            self._answers[write, release] = bool(starts and ends) and ends.isdisjoint(
                self._reached_from(starts, set() if _ADDS_ONE_BEFORE_A_RELEASE else self._on_line_of(release))
            )
        return self._answers[write, release]

    @cached_property
    def _code(self) -> list[_Instruction]:
        text, code, location = self._ptx(), [], None
        files = dict(re.findall(r'\.file\s+(\d+)\s+"(.*?)"', text))
        for line in text.splitlines():
            if place := re.match(r"\s*\.loc\s+(\d+)\s+(\d+)", line):
                location = Location(Path(files[place[1]]).name, int(place[2]))
            elif instruction := line.partition("//")[0].strip():
                code.append(_Instruction(instruction, location))
        return code

    def _on_line_of(self, site: Site) -> set[int]:
        """Triton's cache may give the PTX of a copy of the file, in another folder or under another name."""
        if not site.place:
            return set()
        file, line = site.place[0]
        found = {at: place.file for at, (_, place) in enumerate(self._code) if place and place.line == line}
        return {at for at, name in found.items() if name == Path(file).name} or set(found)

    def _writes_at(self, site: Site) -> set[int]:
        return {at for at in self._on_line_of(site) if _WRITE.search(self._code[at].text)}

    def _reached_from(self, starts: set[int], not_counting: set[int]) -> set[int]:
        """The instructions that can come after these with no barrier between."""
        code, reached, pending = self._code, set(), [start + 1 for start in starts]
        labels = {text[:-1]: at for at, (text, _) in enumerate(code) if text.endswith(":")}
        while pending:
            at = pending.pop()
            if at in reached or at == len(code) or code[at].text == "ret;":
                continue
            if _BARRIER.search(code[at].text) and at not in not_counting:
                continue
            reached.add(at)
            branch = _BRANCH.fullmatch(code[at].text)
            pending += [labels[branch[2]]] if branch and branch[2] in labels else []
            pending += [at + 1] if not branch or branch[1] or not branch[2].startswith("$") else []
        return reached
