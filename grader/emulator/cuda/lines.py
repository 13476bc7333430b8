"""CUDA C++ is often a string in a Python file. A message then names that file's line, which its author can open."""

import linecache
import sys
import traceback
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path

from grader.emulator.places import Sources
from grader.emulator.ptx.parse import SourcePlace

SUFFIXES = (".cu", ".cuh", ".cpp", ".h", ".hpp")


@dataclass
class CudaSources(Sources):
    folders: tuple[Path, ...] = ()  # whose files are the solution's, and not a library's
    written: tuple[Path, ...] = ()  # the files that were made from its strings
    caller: Path | None = field(default_factory=lambda: _caller())

    def lines(self, place: SourcePlace) -> list[tuple[str, str]]:
        own = [(file, line) for file, line in place if any(map(Path(file).is_relative_to, self.folders))]
        return super().lines(tuple(self.origin(*each) for each in own))

    def origin(self, file: str, line: int) -> tuple[str, int]:
        return self._origins.get((file, line), (file, line))

    @cached_property
    def _origins(self) -> dict[tuple[str, int], tuple[str, int]]:
        """A line that Python has filled in has none. Where several files hold a line, the longest match wins."""
        matches = []
        for copy in map(str, self.written):
            linecache.checkcache(copy)
            for original in self._originals():
                matcher = SequenceMatcher(None, _stripped(copy), _stripped(original), autojunk=False)
                matches += [(size, copy, a, original, b) for a, b, size in matcher.get_matching_blocks()]
        return {
            (copy, a + step): (original, b + step)
            for size, copy, a, original, b in sorted(matches)
            for step in range(1, size + 1)
        }

    def _originals(self) -> set[str]:
        if not self.caller:
            return set()
        folder = self.caller.parent
        modules = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        files = {self.caller, *(path for path in folder.glob("*") if path.suffix in SUFFIXES)}
        files |= {Path(file) for file in modules if file and Path(file).parent == folder}
        return set(map(str, files - set(self.written)))


def _stripped(file: str) -> list[str]:
    return [line.strip() for line in linecache.getlines(file)]


def _caller() -> Path | None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("torch", "grader") and (file := Path(frame.f_code.co_filename)).is_file():
            return file.absolute()
    return None
