"""Run torch code for the shapes that it makes, without the time and memory that large tensors take.

Small operators run as usual, so that tables and lengths are right. A large one is skipped: its result lies in
memory that is never touched, and its values are *unknown*, as are those of whatever is computed from it.
Code that reads an unknown value gets a zero, and has *guessed*.
"""

import math
import mmap
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode

from grader.core.torch_modes import EagerDispatchMode
from grader.wire.tensors import layout_of, leaves, map_tensors

_ALWAYS_RUN = 1 << 14  # elements
_MOST_GUESSES, _MOST_GUESSED_ELEMENTS = 5000, 1 << 25
_LEAST_MAPPED_BYTES = 1 << 16
_MAP_NORESERVE = 0x4000
_BLANK = {"empty", "empty_strided", "empty_like", "new_empty", "zeros", "zeros_like", "new_zeros"}
_UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "record_stream", "set_"}
_READS_MEMORY = {"tolist", "numpy", "__array__", "__dlpack__"}  # none of these runs an operator
_one_at_a_time = threading.RLock()


class NeedsValues(Exception):
    """The code reads so many unknown values that it is not worth following."""


def is_known(tensor: Tensor) -> bool:
    return not hasattr(tensor.untyped_storage(), "_unknown")


def forget_values(nest: Any) -> None:
    for tensor in leaves(nest):
        tensor.untyped_storage()._unknown = True  # type: ignore[attr-defined]


class Hollow(EagerDispatchMode):
    def __init__(self, largest: int = 1 << 22, budget: int = 1 << 25) -> None:
        """Operators of up to `largest` elements run, until they have added up to `budget`."""
        super().__init__()
        self._largest, self._budget = largest, budget
        self.guesses = self._guessed_elements = 0
        self._active = False

    @contextmanager
    def active(self) -> Iterator["Hollow"]:
        """On this thread, and on those that it starts: weights are often drawn by a pool of them."""
        start, ours = threading.Thread.start, {threading.current_thread()}

        def start_hollow(thread: threading.Thread) -> None:
            if threading.current_thread() in ours:
                ours.add(thread)
                thread.run = self._on_this_thread()(thread.run)  # type: ignore[method-assign]
            start(thread)

        with _one_at_a_time, patch.object(threading.Thread, "start", start_hollow), self._on_this_thread():
            self._active = True
            try:
                yield self
            finally:
                self._active = False  # for a thread that lives on

    @contextmanager
    def _on_this_thread(self) -> Iterator[None]:
        # `with self` would also set flags for the whole process, which threads would restore out of order.
        with ExitStack() as modes:
            torch._C._push_on_torch_dispatch_stack(self)
            modes.callback(torch._C._pop_torch_dispatch_stack, None)
            modes.enter_context(_NoticeReads(self._guess))
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = leaves((args, kwargs))
        ordinary = all(tensor.is_cpu and tensor.layout == torch.strided for tensor in tensors)
        if not (self._active and ordinary and func.namespace in ("aten", "prims")) or _on_meta(kwargs):
            return func(*args, **kwargs)
        has_kernel, key = func.has_kernel_for_dispatch_key, torch._C.DispatchKey
        if has_kernel(key.CompositeImplicitAutograd) and not has_kernel(key.CPU):
            # Only under inference_mode does such an operator arrive whole.
            with self._on_this_thread(), torch._C.DisableTorchFunction():
                return func.decompose(*args, **kwargs)
        name = func.overloadpacket.__name__
        if func.is_view or Tag.inplace_view in func.tags or name in _UNMARKED_VIEWS:
            return func(*args, **kwargs)
        if name in _BLANK:
            return _blank(_on_shapes(func, args, kwargs))
        if all(map(is_known, tensors)) and self._can_afford(_size(func, args, kwargs)):
            return func(*args, **kwargs)
        forget_values(written := _written(func, args, kwargs))
        result = self._skip(func, args, kwargs, written)
        forget_values(result)
        return result

    def _can_afford(self, elements: int) -> bool:
        if elements <= _ALWAYS_RUN:
            return True
        if elements > min(self._largest, self._budget):
            return False
        self._budget -= elements
        return True

    def _skip(self, func: Any, args: Any, kwargs: Any, written: list[Any]) -> Any:
        returns = func._schema.returns
        if written and all(each.alias_info for each in returns):
            return None if not returns else written[0] if len(returns) == 1 else tuple(written)
        try:
            shapes = _on_shapes(func, args, kwargs)
        except RuntimeError as error:
            if Tag.data_dependent_output in func.tags or Tag.dynamic_output_shape in func.tags:
                self._guess((args, kwargs))
            elif not isinstance(error, NotImplementedError):
                raise
            return func(*args, **kwargs)
        return map_tensors(_blank, shapes)

    def _guess(self, nest: Any) -> None:
        if self._active and (unknown := [tensor for tensor in leaves(nest) if not is_known(tensor)]):
            self.guesses += 1
            self._guessed_elements += sum(tensor.numel() for tensor in unknown)
            if self.guesses > _MOST_GUESSES or self._guessed_elements > _MOST_GUESSED_ELEMENTS:
                raise NeedsValues


class _NoticeReads(TorchFunctionMode):
    def __init__(self, on_read: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._on_read = on_read

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _READS_MEMORY:
            self._on_read(args[0])
        return func(*args, **(kwargs or {}))


def _blank(like: Tensor) -> Tensor:
    """Zeros on the CPU, which take no memory until they are written."""
    (place,) = layout_of(like).places
    if place.nbytes < _LEAST_MAPPED_BYTES:
        memory = torch.zeros(place.nbytes, dtype=torch.uint8)
    else:
        pages = mmap.mmap(-1, place.nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        memory = torch.frombuffer(pages, dtype=torch.uint8)
    return torch.empty(0, dtype=like.dtype).set_(memory.untyped_storage(), 0, like.shape, like.stride())


def _on_meta(kwargs: dict[str, Any]) -> bool:
    return kwargs.get("device") == torch.device("meta")


def _by_name(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs


def _written(func: Any, args: Any, kwargs: Any) -> list[Any]:
    given = _by_name(func, args, kwargs)
    names = (each.name for each in func._schema.arguments if each.alias_info and each.alias_info.is_write)
    return [given[name] for name in names if name in given]


def _size(func: Any, args: Any, kwargs: Any) -> int:
    """The elements of an operator's largest operand, or of what it is asked to make."""
    asked = _by_name(func, args, kwargs).get("size", ())
    return max([math.prod(asked), *(tensor.numel() for tensor in leaves((args, kwargs)))])


def _on_shapes(func: Any, args: Any, kwargs: Any) -> Any:
    """An operator's result on the meta device.

    Most of torch's meta functions first import SymPy and Dynamo, which takes seconds. So the commonest operators
    are tried on one element instead, which gives their dtype.
    """
    given, tensors = _by_name(func, args, kwargs), leaves((args, kwargs))
    if "size" in given and "stride" not in given and not tensors:
        return _meta(given["size"], func(**given | {"size": [1]}).dtype)
    is_elementwise = (
        Tag.pointwise in func.tags and len(func._schema.returns) == 1 and "memory_format" not in given
    )
    if is_elementwise and all(tensor.is_contiguous() for tensor in tensors):
        ones = map_tensors(lambda tensor: torch.ones([1] * tensor.ndim, dtype=tensor.dtype), (args, kwargs))
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        return _meta(shape, func(*ones[0], **ones[1]).dtype)
    args, kwargs = map_tensors(_meta_like, (args, kwargs))
    if any(argument.name == "device" for argument in func._schema.arguments):
        kwargs = kwargs | {"device": torch.device("meta")}
    return func(*args, **kwargs)


def _meta_like(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _meta(shape: Any, dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")
