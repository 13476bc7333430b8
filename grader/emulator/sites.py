"""A site: a place in a kernel that touches memory, with all that is known of it before the launch."""

import linecache
import os
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import triton

_TRITON_FOLDER = triton.__path__[0] + os.sep
_BRIEF_TEXT = 60


class Location(NamedTuple):
    file: str
    line: int


class Place(tuple[Location, ...]):
    """A line of a kernel, and then the lines that called it."""

    def __str__(self) -> str:
        return ", called from ".join(f"{name} `{text}`" for name, text in self._own_lines())

    @property
    def brief(self) -> str:
        """Short enough for a reason to hold several."""
        (name, text), *callers = self._own_lines()
        text = text if len(text) <= _BRIEF_TEXT else text[:_BRIEF_TEXT] + "…"
        return f"{name} `{text}`" + (f" (from {callers[-1][0]})" if callers else "")

    def _own_lines(self) -> list[tuple[str, str]]:
        lines = [
            (f"{Path(file).name}:{line}", linecache.getline(file, line).strip())
            for file, line in self
            if not file.startswith(_TRITON_FOLDER)
        ]
        return lines or [("an unknown line", "")]


class Use(Flag):
    """What a kernel may do to a tensor."""

    NONE = 0
    WRITE = auto()
    LOAD = auto()  # a read that could be part of a race
    POLL = auto()  # a read that could receive a signal


@dataclass(eq=False)
class Site:
    verb: str  # "load", "store", "atomic" or "fence"
    place: Place
    dtype: np.dtype
    # As PTX names them: weak, volatile, relaxed, acquire, release or acq_rel. Or uncached: weak, but past L1.
    order: str = "weak"
    scope: str = "gpu"
    threads: Hashable = ()  # equal for two sites whose elements go to the same threads; () is one thread
    in_loop: bool = False
    ends_loop: bool = False  # what it reads goes into a `while`'s condition
    steers: bool = False  # what it reads goes into any condition

    @cached_property
    def is_strong(self) -> bool:
        """Whether the compiler must make it every time that the code says to."""
        return self.order not in ("weak", "uncached")

    @cached_property
    def acquires(self) -> bool:
        return self.order in ("acquire", "acq_rel") and self.scope in ("gpu", "sys")

    @cached_property
    def releases(self) -> bool:
        return self.order in ("release", "acq_rel") and self.scope in ("gpu", "sys")

    @cached_property
    def can_race(self) -> bool:
        """Whether it takes what it reads on trust. A volatile load that steers is a poll, and does not."""
        return self.verb == "load" and (not self.is_strong or (self.order == "volatile" and not self.steers))

    @property
    def use(self) -> Use:
        use = Use.WRITE if self.verb in ("store", "atomic") else Use.NONE
        if self.verb == "atomic" or (self.verb == "load" and self.is_strong):
            use |= Use.POLL
        return use | Use.LOAD if self.can_race else use
