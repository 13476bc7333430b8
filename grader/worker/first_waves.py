"""Emulate a full-size call only for as long as it takes to see whether an oversized grid deadlocks.

A *suspect* is a kernel that can wait, and whose grid the card can't hold at once. If its blocks wait for later
ones, they nearly always do so before the first of them have made room. Times here are the process's CPU time.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from grader.emulator import Progress
from grader.wire.pulse import Pulse

ENOUGH_SECONDS = 5.0  # for a suspect of which as many blocks have finished as the card holds
MOST_SECONDS = 90.0  # for all the launches
BUILD_SECONDS = 2.0  # for each other kernel of the build: a long one repacks weights, which are hollow anyway


class SeenEnough(BaseException):
    """Ends the call. The solution's `except Exception` must not catch it."""

    def __init__(self, doubt: str | None) -> None:
        self.doubt = doubt


class _CutShort(Exception):
    """Ends one launch."""


class FirstWaves:
    def __init__(self, suspects: Sequence[str], pulse: Pulse) -> None:
        self.in_call = False
        self._suspects, self._pulse = suspects, pulse
        self._seconds: dict[str, float] = defaultdict(float)  # of each kernel's earlier launches
        self._start = 0.0

    @contextmanager
    def launch(self, name: str) -> Iterator[None]:
        self._start = time.process_time()
        with suppress(_CutShort):
            yield
        self._seconds[name] += time.process_time() - self._start

    def on_progress(self, progress: Progress) -> None:
        self._pulse.beat(str(progress))
        name, seconds = progress.kernel, time.process_time() - self._start
        if name not in self._suspects and not self.in_call:
            if self._seconds[name] + seconds > BUILD_SECONDS:
                raise _CutShort
        elif name in self._suspects and progress.finished >= progress.resident and seconds > ENOUGH_SECONDS:
            raise SeenEnough(None)
        elif sum(self._seconds.values()) + seconds > MOST_SECONDS:
            names = " and ".join(dict.fromkeys(self._suspects))
            raise SeenEnough(
                f"the card can't hold all blocks of {names} at once, so none may wait for a later one"
            )
