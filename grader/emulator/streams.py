"""Where a launch goes once the host has made it: to a stream of the fake GPU, or into the graph that it captures."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from torch import Tensor

from grader.emulator.errors import Deadlock, KernelFault, Unsupported
from grader.emulator.fake_gpu.device import current, plain_torch
from grader.emulator.fake_gpu.places import Place, Places
from grader.emulator.fake_gpu.queues import Queue

_LEAST_ADDRESS = 2**32  # a smaller integer could be a size or a seed that only looks like an address


def submit(
    name: str, launch: Callable[[Sequence[Any]], None], args: Sequence[Any], stream: int | None
) -> None:
    device = current()
    queue = device.queues.current if stream is None else device.queues.all.get(stream)
    if queue is None:
        raise Unsupported(f"{name} is launched on a stream that torch didn't make, which needs a GPU")
    with plain_torch():
        _check_reachable(name, args, device.places)
        if queue.capture is not None:  # a graph keeps the address, whatever becomes of the tensor
            args = [arg.detach() if isinstance(arg, Tensor) else arg for arg in args]

    def run(queue: Queue) -> None:
        order, tensors = device.order_to_check, list(_tensors_in(args))
        with plain_torch(), order.watching(name, queue, tensors) if order else nullcontext():
            try:
                launch(args)
            except Deadlock as deadlock:
                # What it waits for could yet come from the host or another stream, which here have to wait for it.
                if queue.handle or any(device.places.of(tensor) is Place.PINNED for tensor in tensors):
                    raise Unsupported(
                        f"{name} may be a daemon, waiting for the host or another stream, which needs a GPU: {deadlock}"
                    ) from None
                raise

    device.queues.issue(queue, run)


def _check_reachable(name: str, args: Sequence[Any], places: Places) -> None:
    for position, arg in enumerate(args):
        if any(places.of(tensor) is Place.HOST and tensor.data_ptr() for tensor in _tensors_in([arg])):
            raise ValueError(
                f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?);"
                f" give {name} a tensor that was made with device="
            )
        if type(arg) is int and arg >= _LEAST_ADDRESS and places.is_host_address(arg):
            raise KernelFault(f"argument {position} of {name} is the address of a tensor on the host")


def _tensors_in(args: Sequence[Any]) -> Iterator[Tensor]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg
        elif isinstance(arg, tuple):
            yield from _tensors_in(arg)
        elif hasattr(arg, "base"):  # a descriptor, or triton.reinterpret
            yield from _tensors_in([arg.base])
