"""Run torch code for the shapes that it makes, without the time and memory that large tensors take.

Small operators run as usual, so that tables and lengths are right. A large one is skipped: its result lies in
memory that is never touched, and its values are *unknown*, as are those of whatever is computed from it.
Code that reads an unknown value gets a zero, and has *guessed*.
"""

import math
import mmap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode

from grader.task.shapes_only import META, NeedsValues, ShapesOnly, depends_on_values, on_meta
from grader.task.torch_modes import EagerDispatchMode, has_values
from grader.wire.tensors import extent, leaves, map_tensors, tensors_in

_ALWAYS_RUN = 1 << 14  # elements
_MOST_GUESSES, _MOST_GUESSED_ELEMENTS = 5000, 1 << 25
_LEAST_MAPPED_BYTES = 1 << 16
_MAP_NORESERVE = 0x4000
_BLANK = {"empty", "empty_strided", "empty_like", "new_empty", "zeros", "zeros_like", "new_zeros"}
_UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "record_stream", "set_"}
_READS_MEMORY = {"tolist", "numpy", "__array__", "__dlpack__"}  # none of these runs an operator
_one_at_a_time = threading.RLock()


def forget_values(nest: Any) -> None:
    """Of a tensor, or of those in lists and tuples."""
    for tensor in tensors_in([nest]):
        tensor.untyped_storage()._unknown = True  # type: ignore[attr-defined]


class Hollow(EagerDispatchMode):
    def __init__(self, largest: int = 1 << 22, budget: int = 1 << 25) -> None:
        """Operators of up to `largest` elements run, until they have added up to `budget`."""
        super().__init__()
        self._largest, self._budget = largest, budget
        self.guesses = self._guessed_elements = 0
        self._active = False
        self._shapes = ShapesOnly(_on_shapes)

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
        with self, _NoticeReads(self._guess):
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operator = kwargs or {}, _operator(func)
        if not self._active or operator.touches_no_values:
            return func(*args, **kwargs)
        given = dict(zip(operator.arguments, args, strict=False)) | kwargs
        tensors = list(tensors_in(given.values()))
        if given.get("device") == META or not all(
            each.is_cpu and each.layout == torch.strided for each in tensors
        ):
            return func(*args, **kwargs)
        if operator.is_composite:  # only under inference_mode does one arrive whole
            with self._on_this_thread(), torch._C.DisableTorchFunction():
                return func.decompose(*args, **kwargs)
        if operator.makes_blanks:
            return _blank(self._shapes.result(func, args, kwargs))
        elements = max([math.prod(given.get("size", ())), *(tensor.numel() for tensor in tensors)])
        if all(map(has_values, tensors)) and self._can_afford(elements):
            return func(*args, **kwargs)
        written = [given[name] for name in operator.written if name in given]
        forget_values(written)
        if written and operator.returns_only_written:
            return None if not func._schema.returns else written[0] if len(written) == 1 else tuple(written)
        forget_values(result := self._skip(func, args, kwargs))
        return result

    def _can_afford(self, elements: int) -> bool:
        if elements <= _ALWAYS_RUN:
            return True
        if elements > min(self._largest, self._budget):
            return False
        self._budget -= elements
        return True

    def _skip(self, func: Any, args: Any, kwargs: Any) -> Any:
        try:
            shapes = self._shapes.result(func, args, kwargs)
        except RuntimeError as error:
            if depends_on_values(func):
                self._guess((args, kwargs))
            elif not isinstance(error, NotImplementedError):
                raise
            return func(*args, **kwargs)
        return _blank(shapes) if isinstance(shapes, Tensor) else map_tensors(_blank, shapes)

    def _guess(self, nest: Any) -> None:
        if self._active and (unknown := [tensor for tensor in leaves(nest) if not has_values(tensor)]):
            self.guesses += 1
            self._guessed_elements += sum(tensor.numel() for tensor in unknown)
            if self.guesses > _MOST_GUESSES or self._guessed_elements > _MOST_GUESSED_ELEMENTS:
                raise NeedsValues  # it reads so many that it is not worth following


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
    if (size := extent(like) * like.itemsize) < _LEAST_MAPPED_BYTES:
        memory = torch.zeros(size, dtype=torch.uint8)
    else:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        memory = torch.frombuffer(pages, dtype=torch.uint8)
    return torch.empty(0, dtype=like.dtype).set_(memory.untyped_storage(), 0, like.shape, like.stride())


class _Operator(NamedTuple):
    arguments: list[str]
    written: list[str]
    returns_only_written: bool
    touches_no_values: bool  # or is a custom one, whose own code must run
    is_composite: bool
    makes_blanks: bool


@cache
def _operator(func: Any) -> _Operator:
    schema, name = func._schema, func.overloadpacket.__name__
    has_kernel, key = func.has_kernel_for_dispatch_key, torch._C.DispatchKey
    is_composite = has_kernel(key.CompositeImplicitAutograd) and not has_kernel(key.CPU)
    is_view = func.is_view or Tag.inplace_view in func.tags or name in _UNMARKED_VIEWS
    return _Operator(
        [each.name for each in schema.arguments],
        [each.name for each in schema.arguments if each.is_write],
        all(each.alias_info for each in schema.returns),
        func.namespace not in ("aten", "prims") or (is_view and not is_composite),
        is_composite,
        name in _BLANK and not schema.is_mutable,
    )


def _on_shapes(func: Any, args: Any, kwargs: Any) -> Any:
    """An operator's result on the meta device.

    Most of torch's meta functions first import SymPy and Dynamo, which takes seconds. So the commonest operators
    are tried on one element instead, which gives their dtype.
    """
    given, tensors = dict(zip(_operator(func).arguments, args, strict=False)) | kwargs, leaves((args, kwargs))
    if "size" in given and "stride" not in given and not tensors:
        return _meta(given["size"], func(**given | {"size": [1]}).dtype)
    is_elementwise = (
        Tag.pointwise in func.tags and len(func._schema.returns) == 1 and "memory_format" not in given
    )
    if is_elementwise and all(tensor.is_contiguous() for tensor in tensors):
        ones = map_tensors(lambda tensor: torch.ones([1] * tensor.ndim, dtype=tensor.dtype), (args, kwargs))
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        return _meta(shape, func(*ones[0], **ones[1]).dtype)
    return on_meta(func, args, kwargs)


def _meta(shape: Any, dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")
