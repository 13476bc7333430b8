"""Catches each torch function that names a device, asks about one, or moves a tensor between host and device."""

from collections.abc import Callable
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device as default_device
from torch.utils import _pytree as pytree

from grader.emulator.errors import Unsupported
from grader.emulator.fake_gpu.autocast import call_with_autocast
from grader.emulator.fake_gpu.device import OperatorRequest, active, current, request
from grader.emulator.fake_gpu.generators import CudaGenerator
from grader.emulator.fake_gpu.places import CPU, CUDA, Place, Places, place_named
from grader.wire.tensors import tensors_in

_ON_DEVICE = {"is_cuda": True, "is_cpu": False, "device": CUDA}
_ONE_KERNEL_ON_CUDA = {"rms_norm", "dropout"}  # and several operators on the CPU
_TAKE_HOST_DATA = {"tensor", "as_tensor", "asarray", "new_tensor", "__setitem__"}


def _is_custom_operator(function: Any) -> bool:
    """Its `device` argument, if it has one, is for the solution's own code to read."""
    module = getattr(function, "__module__", None) or ""
    return module.startswith("torch._ops.") and module not in ("torch._ops.aten", "torch._ops.prims")


class Functions(TorchFunctionMode):
    """While it handles a function, torch has taken it off the stack, so what it calls sees the CPU."""

    def __init__(self) -> None:
        super().__init__()
        self._special: dict[Any, Callable[..., Any]] = {
            Tensor.to: self._to,
            Tensor.cpu: lambda tensor, **options: self._to(tensor, CPU, **options),
            Tensor.cuda: self._cuda,
            Tensor.type_as: lambda tensor, other: self._to(tensor, other),
            Tensor.pin_memory: self._pin_memory,
            Tensor.is_pinned: lambda tensor, device=None: self._places.of(tensor) is Place.PINNED,
            Tensor.get_device: lambda tensor: 0 if self._places.of(tensor).on_device else -1,
            Tensor.tolist: lambda tensor: self._to(tensor, CPU).tolist(),
            Tensor.numpy: self._numpy,
            Tensor.__array__: lambda tensor, dtype=None: self._readable(tensor).__array__(dtype),
            Tensor.__dlpack__: self._dlpack,
            Tensor.__repr__: self._repr,
            Tensor.__format__: self._format,
            Tensor.__deepcopy__: self._deepcopy,
        }

    @property
    def _places(self) -> Places:
        return current().places

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if not active:
            return function(*args, **kwargs)
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            is_faked = attribute in _ON_DEVICE and self._places.of(args[0]).on_device
            return _ON_DEVICE[attribute] if is_faked else function(*args)
        if function is torch.device or name == "_parse_to":  # the second reads the arguments of Module.to
            return function(*self._naming_device(*args), **kwargs) if args else function(**kwargs)
        if _is_custom_operator(function):
            return function(*args, **kwargs)
        if special := self._special.get(function):
            return special(*args, **kwargs)
        return self._call(function, name, args, kwargs)

    def _naming_device(self, first: Any, *rest: Any) -> tuple[Any, ...]:
        if isinstance(first, Tensor) and self._places.of(first).on_device:
            return CUDA, first.dtype, *rest
        return torch.device("cuda", first) if type(first) is int else first, *rest

    def _call(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        asked = self._take_place(function, args, kwargs)
        is_constructor = name in _TAKE_HOST_DATA or function in default_device._device_constructors()
        beside = None if is_constructor else self._places.of_result(tensors_in([*args, *kwargs.values()]))
        if name in _TAKE_HOST_DATA and name != "__setitem__":
            args = [self._read_back(arg) if isinstance(arg, list | tuple) else arg for arg in args]
        place = asked or beside or Place.HOST
        fused = count() if name in _ONE_KERNEL_ON_CUDA else None
        token = request.set(OperatorRequest(asked, beside, self._take_generator(kwargs, place), fused))
        try:
            if place.on_device and torch.is_autocast_enabled("cuda"):
                result = call_with_autocast(function, name, args, kwargs)
            else:
                result = function(*args, **kwargs)
        finally:
            request.reset(token)
        if asked and name in _TAKE_HOST_DATA:
            if kwargs.get("requires_grad"):
                return self._moved(result.detach(), asked).requires_grad_()
            return self._moved(result, asked)
        return result

    def _read_back(self, numbers: Any) -> Any:
        """Torch would read the tensors in a list of numbers out of the modes' sight."""
        if next(tensors_in(numbers), None) is None:
            return numbers
        return pytree.tree_map_only(Tensor, lambda number: self._to(number, CPU), numbers)

    def _take_place(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Place | None:
        """The place that a call asks for, whose `kwargs` are changed to ask for the CPU."""
        device, place = kwargs.get("device"), None
        if (
            device is None
            and default_device.CURRENT_DEVICE
            and function in default_device._device_constructors()
        ):
            device = default_device.CURRENT_DEVICE
        if isinstance(device, str | int | torch.device):
            place = place_named(device)
            kwargs["device"] = CPU if place is Place.DEVICE else device
        elif function is Tensor.new_tensor:
            place = self._places.of_result(args[:1])
        if not kwargs.pop("pin_memory", False):
            return place
        if place is Place.DEVICE:
            raise RuntimeError("Only dense CPU tensors can be pinned")
        return Place.PINNED

    def _take_generator(self, kwargs: dict[str, Any], place: Place) -> CudaGenerator | None:
        if (generator := kwargs.get("generator")) is None:
            return None
        is_cuda = isinstance(generator, CudaGenerator)
        if self._places.strict and place is not Place.EITHER and is_cuda != place.on_device:
            wanted, found = ("cpu", "cuda") if is_cuda else ("cuda", "cpu")
            raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
        return kwargs.pop("generator") if is_cuda else None

    def _to(self, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        target = args[0] if args else kwargs.pop("device", None)
        if isinstance(target, Tensor):
            place = Place.DEVICE if self._places.of(target).on_device else Place.HOST
            return self._moved(tensor, place, *args, **kwargs)
        if not isinstance(target, str | int | torch.device):
            return tensor.to(*args, **kwargs)
        place = place_named(target)
        return self._moved(
            tensor, place, tensor.device if place is Place.DEVICE else target, *args[1:], **kwargs
        )

    def _cuda(self, tensor: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Tensor:
        return self._to(tensor, CUDA if device is None else device, non_blocking=non_blocking, **options)

    def _pin_memory(self, tensor: Tensor, device: Any = None) -> Tensor:
        if self._places.of(tensor) is Place.DEVICE:
            raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
        return self._moved(tensor, Place.PINNED)

    def _moved(self, tensor: Tensor, place: Place, *args: Any, **kwargs: Any) -> Tensor:
        """`tensor.to(*args, **kwargs)`, as a copy in `place` unless the tensor is there already."""
        now = self._places.of(tensor)
        is_there = now is place if place is Place.PINNED else now.on_device == place.on_device
        if is_there or (place is Place.HOST and not self._places.strict):
            return tensor.to(*args, **kwargs)
        kwargs["copy"] = True
        token = request.set(OperatorRequest(asked=place))
        try:
            moved = tensor.to(*args, **kwargs)
        finally:
            request.reset(token)
        if moved.grad_fn:  # its gradient goes back the same way
            moved.grad_fn.register_hook(lambda grads, _: (grads[0].to(CUDA if now.on_device else CPU),))
        return moved

    def _readable(self, tensor: Tensor) -> Tensor:
        if self._places.of(tensor) is Place.DEVICE:
            raise TypeError(
                "can't convert cuda:0 device type tensor to numpy."
                " Use Tensor.cpu() to copy the tensor to host memory first."
            )
        return tensor

    def _numpy(self, tensor: Tensor, *, force: bool = False) -> Any:
        return self._readable(self._to(tensor.detach(), CPU) if force else tensor).numpy(force=force)

    def _dlpack(self, tensor: Tensor, **options: Any) -> Any:
        if self._places.of(tensor) is Place.DEVICE:
            raise Unsupported("handing a CUDA tensor to another library, by DLPack, needs a GPU")
        return tensor.__dlpack__(**options)

    def _repr(self, tensor: Tensor, tensor_contents: Any = None) -> str:
        """Torch's own `repr` hides its operators from modes, though on a GPU they are kernels and copies."""
        if self._places.of(tensor) is not Place.DEVICE:
            return torch._tensor_str._str(tensor, tensor_contents=tensor_contents)
        with self, torch.no_grad():
            return torch._tensor_str._str_intern(tensor, tensor_contents=tensor_contents)

    def _format(self, tensor: Tensor, spec: str) -> str:
        return self._repr(tensor) if tensor.dim() and not spec else tensor.__format__(spec)

    def _deepcopy(self, tensor: Tensor, memo: dict[int, Any]) -> Tensor:
        if self._places.of(tensor) is not Place.DEVICE or not tensor.is_leaf:
            return tensor.__deepcopy__(memo)
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)
