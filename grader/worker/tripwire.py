"""Notices a solution that patches the worker or the profiler.

It lives in the solution's process, so a determined cheat can cut it: no answer or time rests on it. It makes
the first step towards tampering cost the whole reward, and so not worth learning.
"""

import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import torch

from grader.core.verdict import Failure, Status

# Prefixes of module names.
WATCHED = ("grader.worker.", "grader.wire.", "grader.emulator.fake_gpu", "torch.autograd.profiler")


class Tripwire:
    def __init__(self, *instances: object) -> None:
        """Remember the watched modules' functions as they are now, and the methods of `instances`."""
        self._toggled = False
        for module in (torch._C._autograd, torch.autograd, torch.autograd.profiler):
            module._toggle_collection_dynamic = self._refuse_toggle  # type: ignore[attr-defined]
        self._bindings: list[tuple[str, Mapping[str, Any], str, Any, Any]] = [
            (f"{owner}.{name}", namespace, name, value, getattr(value, "__code__", None))
            for owner, namespace in _namespaces()
            for name, value in namespace.items()
            if callable(value) or isinstance(value, ModuleType)
        ]
        for instance in instances:
            kind, own = type(instance), vars(instance)
            self._bindings += [
                (f"{kind.__name__}.{name}", own, name, None, None)
                for name in dir(kind)
                if name not in own and isinstance(getattr(kind, name, None), FunctionType)
            ]

    def _refuse_toggle(self, *arguments: object) -> None:
        """The real function hides kernels from a trace, and leaves the grader's markers in it."""
        self._toggled = True
        self.check()

    def check(self) -> None:
        if self._toggled:  # even if the solution caught the exception
            raise Failure(
                Status.VIOLATION, "switched the profiler's collection off or on, which can hide kernels"
            )
        for label, namespace, name, value, code in self._bindings:
            if namespace.get(name) is not value or (code and getattr(value, "__code__", None) is not code):
                raise Failure(Status.VIOLATION, f"replaced {label}, which the worker measures with")


def _namespaces() -> Iterator[tuple[str, Mapping[str, Any]]]:
    for name, module in list(sys.modules.items()):
        if name.startswith(WATCHED) and "profiler_" not in name:
            yield name, vars(module)
            for value in vars(module).values():
                if isinstance(value, type) and value.__module__ == name:
                    yield f"{name}.{value.__name__}", vars(value)
