"""The streams behind `torch.cuda.Stream`. Work runs as soon as it is issued, unless a graph is capturing it.

So a missing wait never shows in the values. Each stream has a vector clock instead, which says how much of every
stream's work is sure to come before its own next work.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import cycle

POOL_SIZE = 32  # torch hands out this many streams in turn
StreamClock = dict[int, int]  # by a stream's handle, a count of its pieces of work
QueuedWork = Callable[["Queue"], object]


@dataclass(eq=False)
class Queue:
    handle: int
    clock: StreamClock = field(default_factory=dict)
    capture: list[QueuedWork] | None = None  # shared by all the streams that a capture has spread to

    @property
    def issued(self) -> int:
        return self.clock.get(self.handle, 0)

    def follow(self, clock: StreamClock) -> None:
        for handle, count in clock.items():
            self.clock[handle] = max(count, self.clock.get(handle, 0))


class _Current(threading.local):
    handle = 0


class Queues:
    def __init__(self) -> None:
        self.all = {handle: Queue(handle) for handle in range(1 + POOL_SIZE)}  # 0 is the default stream
        self.has_side_streams = False
        self.work_done = self.host_waits = 0
        self.is_replaying = False  # a graph
        self.around_work: Callable[[], AbstractContextManager[object]] = nullcontext
        self._host = Queue(-1)  # what the host has waited for
        self._pool = cycle(range(1, 1 + POOL_SIZE))
        self._current = _Current()

    @property
    def current(self) -> Queue:
        return self.all[self._current.handle]

    def make_current(self, handle: int) -> None:
        self._current.handle = handle

    def new_handle(self) -> int:
        self.has_side_streams = True
        return next(self._pool)

    def issue(self, queue: Queue, work: QueuedWork) -> object:
        """Run `work` in the order of `queue`, or add it to the graph that `queue` is capturing."""
        queue.follow(self._host.clock)
        queue.clock[queue.handle] = queue.issued + 1
        if queue.capture is not None:
            queue.capture.append(work)
            return None
        self.work_done += 1
        with self.around_work():
            return work(queue)

    def host_waits_for(self, *queues: Queue) -> None:
        self.host_waits += 1
        for queue in queues:
            if queue.capture is not None:
                raise RuntimeError(
                    "CUDA error: operation not permitted when stream is capturing;"
                    " the host can't wait for the device, or read from it, while a graph is captured"
                )
            self._host.follow(queue.clock)
