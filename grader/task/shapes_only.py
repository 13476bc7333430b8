"""Find what a torch operator returns without running it: on the meta device, whose tensors have no values.

Counting a task's cost, a dry run and capturing a graph all do that here.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tag, Tensor
from torch.utils._pytree import tree_map_only

META = torch.device("meta")


class NeedsValues(Exception):
    """The code can't be followed without the values in its tensors."""


def depends_on_values(func: Any) -> bool:
    """Whether the values decide an operator's shapes, or the number that it returns."""
    return Tag.data_dependent_output in func.tags or Tag.dynamic_output_shape in func.tags


def on_meta(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """An operator's result, whose new tensors are on the meta device. An argument that it returns is itself."""
    originals: dict[int, Tensor] = {}

    def to_meta(tensor: Tensor) -> Tensor:
        originals[id(meta := tensor if tensor.is_meta else _meta_like(tensor))] = tensor
        return meta

    args, kwargs = tree_map_only(Tensor, to_meta, (args, kwargs))
    taken = {each.name for each in func._schema.arguments if each.kwarg_only}
    kwargs |= {name: value for name, value in (("device", META), ("generator", None)) if name in taken}
    return tree_map_only(Tensor, lambda each: originals.get(id(each), each), func(*args, **kwargs))


class ShapesOnly:
    """Remembers each result's form, since torch takes up to a millisecond to work one out, and loops repeat them."""

    def __init__(self, work_out: Callable[[Any, Any, dict[str, Any]], Any] = on_meta) -> None:
        self._work_out = work_out
        self._results: dict[Any, Any] = {}

    def result(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func.is_view or func._schema.is_mutable:  # these share their arguments' memory
            return self._work_out(func, args, kwargs)
        key = func, _signature(args), _signature([*kwargs.items()])
        if key in self._results:
            return _renewed(self._results[key])
        self._results[key] = _renewed(result := self._work_out(func, args, kwargs))
        return result


def _meta_like(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=META)


def _renewed(result: Any) -> Any:
    """With tensors of its own, since the caller may reshape them in place, or tell them apart by their storage."""
    return _meta_like(result) if isinstance(result, Tensor) else tree_map_only(Tensor, _meta_like, result)


def _signature(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return None if isinstance(value, torch.Generator) else repr(value)
