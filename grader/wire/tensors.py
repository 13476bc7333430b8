"""Nests of tensors laid out in one flat buffer, and buffers that two processes share.

A nest is a tensor or a plain value, or a dict, list or tuple of nests.
"""

import fcntl
import io
import math
import mmap
import os
import pickle
import tempfile
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

ALIGNMENT = 512  # what torch's CUDA allocator gives, so kernels may assume the same of an input
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype)


@dataclass(frozen=True)
class Placement:
    """Where one tensor lies in a flat buffer. `offset` and `nbytes` count bytes, gaps between rows included."""

    dtype: torch.dtype
    shape: torch.Size
    stride: tuple[int, ...]
    offset: int
    nbytes: int

    def view(self, buffer: Tensor) -> Tensor:
        return (
            buffer[self.offset : self.offset + self.nbytes]
            .view(self.dtype)
            .as_strided(self.shape, self.stride)
        )


@dataclass(frozen=True)
class Layout:
    nest: Any  # with a Placement for each tensor
    size: int

    @cached_property
    def places(self) -> list[Placement]:
        return [leaf for leaf in pytree.tree_leaves(self.nest) if isinstance(leaf, Placement)]

    @property
    def spans(self) -> list[tuple[int, int]]:
        return [(place.offset, place.nbytes) for place in self.places]

    def views(self, buffer: Tensor) -> Any:
        """The nest, with each tensor a view of a flat buffer of bytes."""
        return pytree.tree_map_only(Placement, lambda place: place.view(buffer), self.nest)

    def pack(self, nest: Any, buffer: Tensor) -> Tensor:
        for place, tensor in zip(self.places, leaves(nest), strict=True):
            # An expanded axis has one value.
            once = tuple(slice(None if step else 1) for step in place.stride)
            place.view(buffer)[once].copy_(tensor.detach()[once])
        return buffer


def layout_of(nest: Any) -> Layout:
    """Each tensor keeps its strides."""
    size = 0

    def place(tensor: Tensor) -> Placement:
        nonlocal size
        offset, nbytes = size, extent(tensor) * tensor.itemsize
        size += math.ceil(nbytes / ALIGNMENT) * ALIGNMENT
        return Placement(tensor.dtype, tensor.shape, tensor.stride(), offset, nbytes)

    return Layout(map_tensors(place, nest), max(size, ALIGNMENT))


def extent(tensor: Tensor) -> int:
    """How many elements of its storage lie from a tensor's first to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * step for size, step in steps) if tensor.numel() else 0


def check_portable(nest: Any) -> None:
    """Raise TypeError for anything in a nest that can't be handed to another process."""
    for leaf in pytree.tree_leaves(nest):
        if isinstance(leaf, Tensor):
            if leaf.layout != torch.strided or leaf.is_quantized or leaf.is_nested or not leaf.is_cpu:
                raise TypeError(
                    "a tensor must be an ordinary one on the CPU: not sparse, quantized or nested"
                )
        elif type(leaf) not in _PLAIN and not isinstance(leaf, np.generic):
            raise TypeError(
                f"the grader can't carry a {type(leaf).__name__};"
                " use tensors, numbers, text and None, in dicts, lists and tuples"
            )


def leaves(nest: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(nest) if isinstance(leaf, Tensor)]


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    """Among an operator's arguments or results, which hold no dict. This is much quicker than `leaves`."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def name_of(nest: Any, number: int) -> str:
    """What to call an answer's tensor: "output 1" in a flat tuple, and else its place, as in "answer['a'].low"."""
    paths = [path for path, leaf in pytree.tree_leaves_with_path(nest) if isinstance(leaf, Tensor)]
    if isinstance(nest, tuple | list) and all(len(path) == 1 for path in paths):
        return f"output {getattr(paths[number][0], 'idx', number)}"
    return f"answer{pytree.keystr(paths[number])}"


def map_tensors(change: Callable[[Tensor], Any], nest: Any) -> Any:
    return pytree.tree_map_only(Tensor, change, nest)


def copy_of(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    """A copy with the very same strides, which `clone` keeps only where there are no gaps."""
    flat = tensor.detach().as_strided((extent(tensor),), (1,)).to(device, copy=True)
    return flat.as_strided(tensor.shape, tensor.stride())


def bytes_of(tensor: Tensor) -> np.ndarray:
    """A CPU tensor's values, in order, as flat bytes. A contiguous one isn't copied."""
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()


def same_bits(a: Tensor, b: Tensor) -> bool:
    """Equality that holds for NaN too, on the calling thread alone."""
    return same_bytes(bytes_of(a), bytes_of(b))


def same_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    word = np.uint8 if len(a) % 8 else np.uint64
    return len(a) == len(b) and np.array_equal(a.view(word), b.view(word))


def pickled(value: Any) -> bytes:
    """For the way from the judge to a worker, never back. Unlike JSON, it keeps infinities and tuples."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A named tuple's class is in the task's model, which the worker doesn't have."""
        if pytree.is_namedtuple_instance(value):
            return _named_tuple, (type(value).__name__, value._fields, tuple(value))
        return NotImplemented


def _named_tuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return namedtuple(name, fields, rename=True)(*values)


def new_shared_file(size: int) -> int:
    """A nameless file. Its size is sealed where that can be done: shrinking it would kill its readers."""
    if not hasattr(os, "memfd_create"):
        with tempfile.TemporaryFile() as file:
            file.truncate(size)
            return os.dup(file.fileno())
    descriptor = os.memfd_create("megaspec", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    return descriptor


def map_shared(descriptor: int) -> Tensor:
    return torch.frombuffer(mmap.mmap(descriptor, 0), dtype=torch.uint8)
