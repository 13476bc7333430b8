"""All that the fake GPU remembers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch

from grader.emulator.errors import Unsupported
from grader.emulator.fake_gpu.cards import Gpu
from grader.emulator.fake_gpu.generators import CudaGenerator
from grader.emulator.fake_gpu.places import Place, Places
from grader.emulator.fake_gpu.queues import Queues
from grader.emulator.fake_gpu.stream_order import StreamOrder, Written


class Activity(NamedTuple):
    """One line of the trace that a real GPU would give."""

    kind: Literal["kernel", "copy", "memset"]
    name: str
    bytes_moved: int
    bytes_to_host: int = 0
    library: bool = False  # a kernel of torch's own, and not one that the solution compiled
    is_fill: bool = False  # it only writes
    flops: float = 0
    precision: Literal["half", "tf32", "full"] = "half"  # of those


@dataclass
class Device:
    gpu: Gpu
    places: Places = field(default_factory=Places)
    queues: Queues = field(default_factory=Queues)
    generator: CudaGenerator = field(default_factory=CudaGenerator)
    order: StreamOrder | None = None  # set it to have the waits between streams checked
    on_activity: Callable[[Activity], object] = lambda activity: None  # hears of what torch launches
    spoils_new_memory: bool = True  # so that a solution can't rely on `torch.empty` giving zeros
    on_launch: Callable[[Any], Written] = lambda launch: {}  # does a kernel's work

    @property
    def order_to_check(self) -> StreamOrder | None:
        return self.order if self.queues.has_side_streams and self.places.strict else None


class OperatorRequest(NamedTuple):
    """What the torch function that is running says to its operators, which see only the CPU."""

    asked: Place | None = None  # by a `device=` or `pin_memory=` argument
    beside: Place | None = None  # the place of its tensor arguments
    generator: CudaGenerator | None = None
    fused: Iterator[int] | None = None  # numbers its operators, if together they are one kernel on a GPU


NO_REQUEST = OperatorRequest()
request: ContextVar[OperatorRequest] = ContextVar("request", default=NO_REQUEST)
active: list[Device] = []  # at most one


def current() -> Device:
    if not active:
        raise Unsupported("this was made for the fake GPU, and is used after leaving it")
    return active[-1]


@contextmanager
def plain_torch() -> Iterator[None]:
    """Inside, torch tells the truth and nothing is counted."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield
