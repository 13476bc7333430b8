"""Runs each torch operator as CUDA would: on one device, in a stream's order, and counted."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from grader.emulator.errors import Unsupported
from grader.emulator.fake_gpu import counting
from grader.emulator.fake_gpu.counting import OperatorKind
from grader.emulator.fake_gpu.device import Activity, Device, active, current, request
from grader.emulator.fake_gpu.places import CPU, Place, place_named
from grader.emulator.fake_gpu.queues import Queue
from grader.emulator.machine.state import GARBAGE
from grader.task.shapes_only import on_meta
from grader.task.torch_modes import ThroughFp32
from grader.wire.tensors import tensors_in

_MOST_SPOILT_BYTES = 1 << 30
_Key = torch._C.DispatchKey
_replaying = ContextVar("replaying", default=False)
_TAKE_HOST_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_", "_pack_padded_sequence"}


@contextmanager
def _replay() -> Iterator[None]:
    """Inside, operators pass this mode by, and may change any tensor. The modes below it still see them."""
    token = _replaying.set(True)
    try:
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            yield
    finally:
        _replaying.reset(token)


def _spoil(tensors: list[Tensor]) -> None:
    """A huge one is probably a workspace, most of which is never touched."""
    for storage in (
        each.untyped_storage() for each in tensors if each.is_cpu and torch._C._has_storage(each)
    ):
        if size := min(storage.nbytes(), _MOST_SPOILT_BYTES):
            np.ctypeslib.as_array((ctypes.c_uint16 * (size // 2)).from_address(storage.data_ptr()))[:] = (
                GARBAGE >> 16
            )


def _take_place(kwargs: dict[str, Any]) -> Place | None:
    """C++ calls an operator with no torch function around it, so its `kwargs` may still ask for CUDA."""
    if kwargs.pop("pin_memory", False):
        return Place.PINNED
    if (kwargs.get("device") or CPU).type != "cuda":
        return None
    named, kwargs["device"] = kwargs["device"], CPU
    return place_named(named)


class Operators(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, as_solution: Callable[[], AbstractContextManager[object]]) -> None:
        """Inside `as_solution()`, the solution's own Python code sees the fake GPU."""
        super().__init__()
        self._as_solution = as_solution

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first operator spends a second importing Dynamo

    @contextmanager
    def pushed(self) -> Iterator[None]:
        """`with self` would also set flags for the whole process, which threads could restore out of order."""
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(operator, torch._ops.HigherOrderOperator):
            return self._higher_order(operator, args, kwargs or {})
        kwargs, kind = kwargs or {}, counting.kind_of(operator)
        with torch._C.DisableTorchFunction():
            if kind is OperatorKind.METADATA or not active or _replaying.get():
                return operator(*args, **kwargs)
            if kind is OperatorKind.COMPOSITE:  # torch splits these itself, except in inference mode
                with self.pushed():
                    return operator._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
            if kind is OperatorKind.FROM_DATA:
                is_for_device = (beside := request.get().beside) and beside.on_device
                current().places.put(args[0], Place.EITHER if is_for_device else Place.HOST)
                return operator(*args, **kwargs)
            call = _Call(current(), operator, args, kwargs)
            if kind is not OperatorKind.CUSTOM:
                return call.issue()
        keys = torch._C.DispatchKeySet(_Key.CUDA if call.place.on_device else _Key.CPU)
        with self._as_solution():
            return operator.redispatch(keys, *args, **kwargs)

    def _higher_order(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """`torch.library.wrap_triton` launches a kernel through one of these."""
        if operator.name() != "triton_kernel_wrapper_mutation":
            raise Unsupported(f"torch's {operator.name()} needs a GPU")
        with self._as_solution():
            return operator.py_kernels[_Key.CompositeExplicitAutograd](*args, **kwargs)


class _Call:
    """An operator with its arguments."""

    def __init__(self, device: Device, operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.device, self.operator, self.args, self.kwargs = device, operator, args, kwargs
        self.kind, self.name = counting.kind_of(operator), str(operator.overloadpacket)
        self.inputs = list(tensors_in([*args, *kwargs.values()]))
        asked, beside, generator, fused = request.get()
        self.is_counted = not (fused and self.kind is not OperatorKind.ALLOCATION and next(fused))
        asked = (_take_place(kwargs) or asked) if counting.takes_device(operator) else None
        self.generator = generator or device.generator
        self.place = asked or device.places.of_result(self.inputs) or beside or Place.HOST
        if not device.places.strict and self.place is Place.HOST:
            self.place = Place.EITHER

    def issue(self) -> Any:
        queues, places = self.device.queues, self.device.places
        from_device = self.kind is OperatorKind.COPY and any(
            places.of(tensor).on_device for tensor in self.inputs
        )
        if self.kind is OperatorKind.ALLOCATION or not (self.place.on_device or from_device):
            result = self._placed(self.operator(*self.args, **self.kwargs))
            if (
                self.kind is OperatorKind.ALLOCATION
                and self.place.on_device
                and self.device.spoils_new_memory
            ):
                _spoil(self._new_in(result))
            return result
        self._check_places()
        queue, waits = queues.current, self._waits()
        if queue.capture is not None and not waits:
            return self._capture(queue)
        if waits:
            queues.host_waits_for(queue)  # raises during a capture
        result = queues.issue(queue, self._run)
        if waits:
            queues.host_waits_for(queue)
        return result

    def _placed(self, result: Any) -> Any:
        for tensor in self._new_in(result):
            self.device.places.put(tensor, self.place)
        return result

    def _new_in(self, result: Any) -> list[Tensor]:
        return [tensor for tensor in tensors_in([result]) if not any(tensor is old for old in self.inputs)]

    def _changed(self) -> list[Tensor]:
        schema = self.operator._schema
        if not schema.is_mutable:
            return []
        given = (
            dict(zip((argument.name for argument in schema.arguments), self.args, strict=False)) | self.kwargs
        )
        names = [argument.name for argument in schema.arguments if argument.is_write]
        return list(tensors_in(given.get(name) for name in names))

    def _check_places(self) -> None:
        """A host tensor may join in only as a single number that is read, or as an index."""
        of = self.device.places.of
        if self.kind is OperatorKind.COPY or not any(of(tensor) is Place.DEVICE for tensor in self.inputs):
            return
        name = self.operator.overloadpacket.__name__
        if name.endswith("_like") or name.startswith("new_"):
            return
        operands = self.inputs
        if name in _TAKE_HOST_INDICES:
            operands = list(tensors_in([self.args[0], *self.args[2:]]))
        on_host = [tensor for tensor in operands if not of(tensor).on_device]
        if any(tensor.dim() for tensor in on_host) or not all(
            of(tensor).on_device for tensor in self._changed()
        ):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
                f" (in {self.name})"
            )

    def _waits(self) -> bool:
        if self.kind is OperatorKind.KERNEL:
            return counting.bytes_read_back(self.operator, self.args, self.kwargs) > 0
        to_device, from_device = self._direction()
        return to_device != from_device and not self._is_non_blocking()

    def _direction(self) -> tuple[bool, bool]:
        """Whether a copy's target is on the device, and whether its source is."""
        *target, source = map(self.device.places.of, self.inputs)
        return (target[0] if target else self.place).on_device, source.on_device

    def _is_non_blocking(self) -> bool:
        return bool(self.kwargs.get("non_blocking") or any(self.args[2:]))

    def _run(self, queue: Queue) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in self.operator.tags
        try:
            with self.generator.drawing() if is_random else nullcontext(), ThroughFp32():
                result = self._placed(self.operator(*self.args, **self.kwargs))
        except NotImplementedError as error:
            raise Unsupported(f"torch can't run this {self.name} on the CPU, so it needs a GPU") from error
        changed = self._changed()
        written = changed + self._new_in(result)
        for activity in self._activities(changed, written, result) if self.is_counted else ():
            self.device.on_activity(activity)
        if order := self.device.order_to_check:
            order.note(self.name, queue, self.inputs, written)
        return result

    def _activities(self, changed: list[Tensor], written: list[Tensor], result: Any) -> list[Activity]:
        if self.kind is OperatorKind.COPY:
            target, source = written[0], self.inputs[-1]
            return counting.copy_activities(
                self.name, target, source, *self._direction(), self._is_non_blocking()
            )
        read = [tensor for tensor in self.inputs if not any(tensor is other for other in changed)]
        back = counting.bytes_read_back(self.operator, self.args, self.kwargs)
        flops = counting.flops_of(self.operator, self.args, self.kwargs, result)
        return counting.kernel_activities(self.operator, read, written, back, flops)

    def _capture(self, queue: Queue) -> Any:
        """Allocate the results, and leave the work to each replay."""
        result = self._placed(self._blank_result())
        targets = [tensor.detach() for tensor in self._new_in(result)]
        args, kwargs = pytree.tree_map_only(Tensor, self._as_captured, (self.args, self.kwargs))
        captured = _Call(self.device, self.operator, args, kwargs)
        captured.is_counted = self.is_counted

        def replay(queue: Queue) -> None:
            with _replay():
                for target, tensor in zip(targets, captured._new_in(captured._run(queue)), strict=True):
                    target.copy_(tensor)
                if order := self.device.order_to_check:
                    order.note(self.name, queue, [], targets)

        self.device.queues.issue(queue, replay)
        return result

    def _as_captured(self, tensor: Tensor) -> Tensor:
        """A graph keeps a tensor's address, but the value of a single number on the host."""
        if self.kind is OperatorKind.COPY or self.device.places.of(tensor).on_device:
            return tensor.detach()
        self.device.places.put(number := tensor.clone(), Place.HOST)
        return number

    def _blank_result(self) -> Any:
        try:
            result = on_meta(self.operator, self.args, self.kwargs)
        except NotImplementedError as error:
            raise Unsupported(f"capturing {self.name} in a graph needs a GPU") from error
        return pytree.tree_map_only(
            Tensor, lambda each: torch.zeros_like(each, device="cpu") if each.is_meta else each, result
        )
