"""A page of shared memory by which a worker shows that it is still at work, and on what.

A message would not do: during a call, the first one that arrives means that the answer is there.
"""

import mmap
import struct

_PAGE = struct.Struct("Q200p")
PULSE_BYTES = _PAGE.size


class Pulse:
    def __init__(self, descriptor: int) -> None:
        self._page = mmap.mmap(descriptor, PULSE_BYTES)

    def beat(self, doing: str) -> None:
        _PAGE.pack_into(self._page, 0, self.read()[0] + 1, doing.encode(errors="replace"))

    def read(self) -> tuple[int, str]:
        """How many beats there have been, and what the last one said."""
        beats, doing = _PAGE.unpack_from(self._page)
        return beats, doing.decode(errors="replace")
