"""Streams, events and graphs. They are the fake GPU's, so torch and an extension can share them."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any, TypeVar

from grader.emulator.cuda.runtime.calls import Code, CudaError, Int, exported, put, state
from grader.emulator.fake_gpu import streams
from grader.emulator.fake_gpu.device import current
from grader.emulator.fake_gpu.queues import Queue

_NON_BLOCKING, _NO_TIMING = 1, 2  # flags of a stream, and of an event
_DEFAULT_STREAMS = (1, 2)  # cudaStreamLegacy and cudaStreamPerThread, unless torch has handed these out
T = TypeVar("T")


@contextmanager
def on_stream(handle: int) -> Iterator[Queue]:
    """Unless a stream was made non-blocking, it and the default stream wait for each other."""
    queues = current().queues
    if handle in _DEFAULT_STREAMS and not queues.has_side_streams:
        handle = 0
    if handle not in queues.all:
        raise CudaError(Code.INVALID_HANDLE, f"{handle:#x} is not a stream")
    queue, default = queues.all[handle], queues.all[0]
    is_tied = handle in state().blocking_streams and queue.capture is None
    if is_tied:
        queue.follow(default.clock)
    with streams.Stream.with_handle(handle):
        yield queue
    if is_tied:
        default.follow(queue.clock)


def _keep(result: int, made: Any) -> None:
    state().objects[id(made)] = made
    put(result, id(made))


def _find(handle: int, kind: type[T]) -> T:
    if not isinstance(found := state().objects.get(handle), kind):
        raise CudaError(Code.INVALID_HANDLE, f"{handle:#x} is no {kind.__name__}")
    return found


@exported()
def torchGetCurrentStream(result: int) -> None:
    put(result, current().queues.current.handle)


@exported()
def torchSetCurrentStream(stream: int) -> None:
    current().queues.make_current(stream)


@exported()
def torchGetStreamFromPool(result: int) -> None:
    put(result, current().queues.new_handle())


@exported("cudaStreamCreateWithPriority")
def cudaStreamCreateWithFlags(result: int, flags: Int) -> None:
    queues = current().queues
    handle, queues.has_side_streams = len(queues.all), True
    queues.all[handle] = Queue(handle)
    if not flags & _NON_BLOCKING:
        state().blocking_streams.add(handle)
    put(result, handle)


@exported()
def cudaStreamCreate(result: int) -> None:
    cudaStreamCreateWithFlags(result, 0)


@exported()
def cudaDeviceGetStreamPriorityRange(least: int, greatest: int) -> None:
    for result, priority in zip((least, greatest), streams.Stream.priority_range(), strict=True):
        put(result, priority, ctypes.c_int)


@exported("cudaStreamQuery")
def cudaStreamSynchronize(stream: int) -> None:
    with on_stream(stream) as queue:
        current().queues.host_waits_for(queue)


@exported()
def cudaDeviceSynchronize() -> None:
    streams.synchronize()


@exported("cudaEventDestroy", "cudaGraphDestroy", "cudaGraphExecDestroy")
def cudaStreamDestroy(handle: int) -> None:
    state().objects.pop(handle, None)


@exported()
def cudaEventCreateWithFlags(result: int, flags: Int) -> None:
    _keep(result, streams.Event(enable_timing=not flags & _NO_TIMING))


@exported()
def cudaEventCreate(result: int) -> None:
    cudaEventCreateWithFlags(result, 0)


@exported("cudaEventRecordWithFlags")
def cudaEventRecord(event: int, stream: int) -> None:
    with on_stream(stream):
        _find(event, streams.Event).record()


@exported()
def cudaStreamWaitEvent(stream: int, event: int) -> None:
    with on_stream(stream):
        _find(event, streams.Event).wait()


@exported("cudaEventQuery")
def cudaEventSynchronize(event: int) -> None:
    _find(event, streams.Event).synchronize()


@exported()
def cudaEventElapsedTime(result: int, start: int, end: int) -> None:
    put(result, _find(start, streams.Event).elapsed_time(_find(end, streams.Event)), ctypes.c_float)


@exported()
def cudaStreamBeginCapture(stream: int) -> None:
    with on_stream(stream):
        (graph := streams.CUDAGraph()).capture_begin()
    state().objects[-stream] = graph


@exported()
def cudaStreamEndCapture(stream: int, result: int) -> None:
    (graph := _find(-stream, streams.CUDAGraph)).capture_end()
    _keep(result, state().objects.pop(-stream, graph))


@exported()
def cudaStreamIsCapturing(stream: int, result: int) -> None:
    with on_stream(stream) as queue:
        put(result, queue.capture is not None, ctypes.c_int)


@exported("cudaGraphInstantiateWithFlags")
def cudaGraphInstantiate(result: int, graph: int) -> None:
    _keep(result, _find(graph, streams.CUDAGraph).replay)


@exported()
def cudaGraphLaunch(instance: int, stream: int) -> None:
    with on_stream(stream):
        _find(instance, MethodType)()
