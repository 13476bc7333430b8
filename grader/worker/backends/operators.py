"""On `cpu`, a kernel is a torch operator that is not a view, a copy or an allocation."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import torch

from grader.core.record import Launches

_COPIES = {"copy_", "clone", "_to_copy", "_local_scalar_dense", "lift_fresh_copy"}
_ALLOCATIONS = {
    "resize_",
    "set_",
    "_unsafe_view",
    "zero_",
    "zeros",
    "zeros_like",
    "new_zeros",
    "scalar_tensor",
}


def host_timeline(events: Iterable[Any], tag: str) -> Iterator[tuple[float, str | Launches]]:
    """Walk the profiler's tree of events. What a kernel calls is part of that kernel."""
    for event in events:
        name = event.name
        if name.startswith(tag):
            yield event.start_time_ns / 1000, name.removeprefix(tag)
        elif (operator := _basic_operator(name, event.overload_name)) is None:
            yield from host_timeline(event.children, tag)
        elif is_kernel(operator):
            yield _kernel(event, str(operator.overloadpacket))


def is_kernel(operator: Any) -> bool:
    name = operator.overloadpacket.__name__
    if operator.is_view or torch.Tag.inplace_view in operator.tags or operator.namespace == "profiler":
        return False
    return operator.namespace != "aten" or not (name in _COPIES | _ALLOCATIONS or "empty" in name)


@cache
def _basic_operator(name: str, overload: str) -> Any:
    """None for a mere label, and for an operator that only calls others, as `linear` does."""
    namespace, _, packet = name.partition("::")
    try:
        operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
        has_kernel, keys = operator.has_kernel_for_dispatch_key, torch._C.DispatchKey
        return None if has_kernel(keys.CompositeImplicitAutograd) and not has_kernel(keys.CPU) else operator
    except (AttributeError, RuntimeError):
        return None


def _kernel(event: Any, name: str) -> tuple[float, Launches]:
    us = max(0, event.duration_time_ns) / 1000
    return event.start_time_ns / 1000, Launches("kernel", name[:200], 1, us, us)
