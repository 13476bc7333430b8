"""A place in a kernel's source, as a message names it."""

import linecache
from dataclasses import dataclass, field
from pathlib import PurePath

from grader.emulator.ptx.parse import MOVED, SourcePlace

_BRIEF_TEXT = 60


@dataclass
class Sources:
    """PTX may come from a cache, and name a file that has since moved. Of a caller it gives only the base name."""

    paths: dict[str, str] = field(
        default_factory=dict
    )  # where each of the solution's files is now, by that name
    libraries: tuple[str, ...] = ()  # folders whose lines a message leaves out

    def lines(self, place: SourcePlace) -> list[tuple[str, str]]:
        """The name and text of the solution's own lines, from the innermost."""
        found = [(self.paths.get(PurePath(file).name, file), line) for file, line in place]
        own = [
            (f"{PurePath(file).name}:{line}", linecache.getline(file, line).strip())
            for file, line in found
            if PurePath(file).is_absolute() and not file.startswith(self.libraries)
        ]
        return own or [("an unknown line", "")]

    def whole(self, place: SourcePlace) -> str:
        return _doubt(place) + ", called from ".join(f"{name} `{text}`" for name, text in self.lines(place))

    def brief(self, place: SourcePlace) -> str:
        """Short enough for a reason to hold several. Of the callers: the first in another file, and the kernel."""
        (name, text), *callers = self.lines(place)
        text = text if len(text) <= _BRIEF_TEXT else text[:_BRIEF_TEXT] + "…"
        elsewhere = [caller for caller, _ in callers if caller.rpartition(":")[0] != name.rpartition(":")[0]]
        named = dict.fromkeys([*elsewhere[:1], *(caller for caller, _ in callers[-1:])])
        return f"{_doubt(place)}{name} `{text}`" + (f" (from {', from '.join(named)})" if named else "")


def _doubt(place: SourcePlace) -> str:
    return "a line that the compiler has moved next to " * (MOVED in place)
