"""Stand-ins for torch.cuda's streams, events and graphs."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_void_p
from dataclasses import dataclass
from typing import Any, Self

from grader.emulator.errors import Unsupported
from grader.emulator.fake_gpu.device import current
from grader.emulator.fake_gpu.gaps import Partial
from grader.emulator.fake_gpu.places import CUDA
from grader.emulator.fake_gpu.queues import Queue, QueuedWork

# Nothing is timed here. Each piece of work is said to take this long, so that a loop that fills a budget of time,
# as `do_bench` does, is short, and a solution that tunes itself makes the same choice in every grade.
MS_FOR_ANY_WORK = 100.0


@dataclass(init=False, unsafe_hash=True)
class Stream(Partial):
    cuda_stream: int
    device, device_index, priority = CUDA, 0, 0

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.cuda_stream = current().queues.new_handle()

    @classmethod
    def with_handle(cls, stream_ptr: int, device: Any = None) -> Self:
        if stream_ptr not in current().queues.all:
            raise Unsupported("a stream that torch didn't make needs a GPU")
        stream = cls.__new__(cls)
        stream.cuda_stream = stream_ptr
        return stream

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    @property
    def stream_id(self) -> int:
        return self.cuda_stream

    @property
    def _as_parameter_(self) -> c_void_p:
        return c_void_p(self.cuda_stream)

    @property
    def queue(self) -> Queue:
        return current().queues.all[self.cuda_stream]

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())

    def synchronize(self) -> None:
        current().queues.host_waits_for(self.queue)

    def query(self) -> bool:
        self.synchronize()
        return True

    def __enter__(self) -> Self:
        self._earlier: list[Stream] = [*getattr(self, "_earlier", ()), current_stream()]
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        set_stream(self._earlier.pop())


def current_stream(device: Any = None) -> Stream:
    return Stream.with_handle(current().queues.current.handle)


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        current().queues.make_current(stream.cuda_stream)


def on_stream(stream: Stream | None) -> Stream:
    return stream or current_stream()


def synchronize(device: Any = None) -> None:
    queues = current().queues
    queues.host_waits_for(*queues.all.values())


class Event(Partial):
    device = CUDA

    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        self._is_timed, self._ms = enable_timing, 0.0
        self._recorded: Queue | None = None  # its stream as it then stood

    def record(self, stream: Stream | None = None) -> None:
        queue = on_stream(stream).queue
        current().queues.issue(queue, self._note_time)
        self._recorded = Queue(queue.handle, dict(queue.clock), queue.capture)

    def _note_time(self, queue: Queue) -> None:
        self._ms = MS_FOR_ANY_WORK * current().queues.work_done

    def wait(self, stream: Stream | None = None) -> None:
        if recorded := self._recorded:
            queue = on_stream(stream).queue
            queue.follow(recorded.clock)
            if self._is_in_a_capture():
                queue.capture = recorded.capture

    def _is_in_a_capture(self) -> bool:
        capture = self._recorded and self._recorded.capture
        return capture is not None and any(
            queue.capture is capture for queue in current().queues.all.values()
        )

    def synchronize(self) -> None:
        if recorded := self._recorded:
            current().queues.host_waits_for(recorded if self._is_in_a_capture() else Queue(0, recorded.clock))

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self._recorded and end_event._recorded):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return end_event._ms - self._ms


class CUDAGraph(Partial):
    def __init__(self, keep_graph: bool = False) -> None:
        self._captured: list[QueuedWork] | None = None
        self._origin = Queue(0)

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global", **options: Any) -> None:
        queue = current().queues.current
        if not queue.handle:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        if self._captured is not None:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph.")
        if queue.capture is not None:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        self._origin, queue.capture = queue, []

    def capture_end(self) -> None:
        origin, captured = self._origin, self._origin.capture
        members = [queue for queue in current().queues.all.values() if queue.capture is captured]
        for queue in members:
            queue.capture = None
        if any(origin.clock.get(queue.handle, 0) < queue.issued for queue in members):
            raise RuntimeError("CUDA error: capturing stream has unjoined work")
        self._captured = captured

    def replay(self) -> None:
        if self._captured is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        queues = current().queues
        queues.is_replaying = True
        try:
            for work in self._captured:
                queues.issue(queues.current, work)
        finally:
            queues.is_replaying = False

    def reset(self) -> None:
        self._captured = None

    def pool(self) -> tuple[int, int]:
        return id(self), 0

    def instantiate(self) -> None:
        """There is nothing to prepare."""

    def register_generator_state(self, generator: Any) -> None:
        """A replay draws new numbers from any generator."""


@contextmanager
def graph(
    cuda_graph: CUDAGraph, pool: Any = None, stream: Stream | None = None, **options: Any
) -> Iterator[None]:
    synchronize()
    with stream or Stream():
        cuda_graph.capture_begin()
        try:
            yield
        finally:
            cuda_graph.capture_end()
