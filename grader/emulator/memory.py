"""Global memory: the storage of the tensors that a launch may touch, and nothing else."""

import ctypes
import gc
from bisect import bisect_right, insort
from math import prod
from typing import Any

import numpy as np
import torch

from grader.emulator import ramps
from grader.emulator.sites import Use

_ALL = slice(None)
_MOST_KEPT = _MOST_LANES_KEPT = 1024  # blocks make many of the same accesses, so the small ones are kept


class BadAddress(Exception):
    pass


class Storage:
    def __init__(self, storage: torch.UntypedStorage, use: Use) -> None:
        self._storage, self.start, self.size = storage, storage.data_ptr(), storage.nbytes()
        self.end = self.start + self.size
        self._views: dict[np.dtype, np.ndarray] = {}
        self._use = Use.NONE
        self.add(use)

    def add(self, use: Use) -> None:
        self._use |= use
        self.may_change = Use.WRITE in self._use
        self.may_race = Use.WRITE | Use.LOAD in self._use
        self.is_polled = Use.POLL in self._use

    def view(self, dtype: np.dtype) -> np.ndarray:
        if dtype not in self._views:
            raw = memoryview((ctypes.c_char * self.size).from_address(self.start))
            self._views[dtype] = np.frombuffer(raw, dtype, self.size // dtype.itemsize)
        return self._views[dtype]


class Span:
    """Those `lanes` of an access that fall in one storage: `view[index]`, within addresses `low` to `end`."""

    __slots__ = ("end", "index", "lanes", "low", "storage", "view")

    def __init__(self, storage: Storage, view: np.ndarray, index: Any, low: int, end: int) -> None:
        self.storage, self.view, self.low, self.end = storage, view, low, end
        self.index: slice | np.ndarray = index
        self.lanes: slice | np.ndarray = _ALL

    def read(self) -> np.ndarray:
        return self.view[self.index].copy() if type(self.index) is slice else self.view.take(self.index)

    @property
    def indices(self) -> np.ndarray:
        index = self.index
        return np.arange(index.start, index.stop) if isinstance(index, slice) else index

    @property
    def addresses(self) -> list[int]:
        if self.end - self.low == self.view.itemsize:
            return [self.low]
        size, start = self.view.itemsize, self.storage.start
        return [start + size * index for index in self.indices.tolist()]

    def part(self, which: slice | np.ndarray) -> "Span":
        return Span(self.storage, self.view, self.indices[which], self.low, self.end)


# The spans of the active lanes, the shape, and the whole mask unless all lanes are active.
Located = tuple[list[Span], tuple[int, ...], np.ndarray | None]


class Memory:
    def __init__(self, use_of_any: Use) -> None:
        """A kernel that makes pointers out of integers may rightly reach tensors that it wasn't given."""
        self.bytes_loaded = 0
        self._storages: dict[int, Storage] = {}
        self._starts: list[int] = []
        self._located: dict[Any, Located] = {}
        self._use_of_any, self._may_search = use_of_any, bool(use_of_any)

    def add(self, tensor: torch.Tensor, use: Use) -> None:
        storage = tensor.untyped_storage()
        known = self._storages.get(start := storage.data_ptr())
        if known is None and storage.nbytes():
            insort(self._starts, start)
        if storage.nbytes() > (known.size if known else 0):
            self._storages[start] = Storage(
                storage, use | self._use_of_any | (known._use if known else Use.NONE)
            )
        elif known:
            known.add(use)

    def allow_every_tensor(self, use: Use) -> None:
        self._use_of_any, self._may_search = self._use_of_any | use, True
        for storage in self._storages.values():
            storage.add(use)

    def locate(self, pointers: ramps.Index, mask: Any, dtype: np.dtype) -> Located:
        """Where an access falls. A mask is None, a bool, or an array that can be spread to the pointers' shape."""
        shape: tuple[int, ...]
        key: Any
        if type(pointers) is int:
            shape, key = (1,), (pointers, dtype)
        elif type(pointers) is ramps.Ramp:
            shape, key = pointers.pattern.offsets.shape, (pointers.base, pointers.pattern, dtype)
        else:
            shape, key = pointers.shape, None
        if mask is not None and mask is not True:
            truths = b"" if mask is False else mask.tobytes()  # searching bytes is quicker than asking NumPy
            if 1 not in truths:
                return [], shape, np.zeros(shape, bool)
            if 0 in truths:
                key = key and (key, mask.shape, truths)
            else:
                mask = None
        if located := self._located.get(key):
            return located
        active = None if mask is None or mask is True else ramps.spread(mask, shape)
        located = self._spans(pointers, active, dtype), shape, active
        if key and prod(shape) <= _MOST_LANES_KEPT:
            if len(self._located) == _MOST_KEPT:
                self._located.clear()
            self._located[key] = located
        return located

    def _spans(self, pointers: ramps.Index, active: np.ndarray | None, dtype: np.dtype) -> list[Span]:
        size = dtype.itemsize
        if type(pointers) is int:
            storage, first = self._element_at(pointers, size)
            return [Span(storage, storage.view(dtype), slice(first, first + 1), pointers, pointers + size)]
        if type(pointers) is ramps.Ramp and (span := self._locate_ramp(pointers, active, dtype)):
            return [span]
        addresses = ramps.dense(pointers, ramps.INT64)
        addresses = addresses.ravel() if active is None else addresses[active]
        return self._locate_each(addresses, dtype) if addresses.size else []

    def _locate_ramp(self, ramp: ramps.Ramp, active: np.ndarray | None, dtype: np.dtype) -> Span | None:
        """None unless all of it, inactive lanes included, is aligned and in one storage."""
        size, pattern = dtype.itemsize, ramp.pattern
        low, end = ramp.base + pattern.low, ramp.base + pattern.high + size
        storage = self._storages[self._starts[bisect_right(self._starts, low) - 1]] if self._starts else None
        if not storage or low < storage.start or end > storage.end or low % size:
            return None
        first, (steps, in_order) = (low - storage.start) // size, pattern.elements(size)
        if steps is None:
            return None
        if active is not None:
            return Span(storage, storage.view(dtype), steps[active.ravel()] + first, low, end)
        index = slice(first, first + steps.size) if in_order else steps + first
        return Span(storage, storage.view(dtype), index, low, end)

    def _locate_each(self, addresses: np.ndarray, dtype: np.dtype) -> list[Span]:
        size = dtype.itemsize
        low, high = addresses.item(addresses.argmin()), addresses.item(addresses.argmax())
        storage, _ = self._element_at(low, size)
        if high + size <= storage.end:
            self._element_at(high, size)
            index = (addresses - storage.start) >> (size.bit_length() - 1)
            return [Span(storage, storage.view(dtype), index, low, high + size)]
        inside, spans = addresses <= storage.end - size, []
        for lanes in map(np.flatnonzero, (inside, ~inside)):
            for span in self._locate_each(addresses[lanes], dtype):
                span.lanes = lanes[span.lanes]
                spans.append(span)
        return spans

    def _element_at(self, address: int, size: int) -> tuple[Storage, int]:
        where = "outside every argument's storage"
        if before := bisect_right(self._starts, address):
            storage = self._storages[self._starts[before - 1]]
            element = (address - storage.start) // size
            if address + size <= storage.end:
                if address % size:
                    raise BadAddress(f"is not aligned to its {size} bytes")
                return storage, element
            if address < storage.end + storage.size:
                where = f"element {element} of {storage.size // size}"
        if not self._may_search:
            raise BadAddress(f"is out of bounds ({where})")
        self._may_search = False
        for thing in gc.get_objects():
            if issubclass(type(thing), torch.Tensor) and _has_memory(thing):
                self.add(thing, Use.NONE)
        return self._element_at(address, size)


def _has_memory(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu and torch._C._has_storage(tensor)
    )
