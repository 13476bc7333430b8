"""The two functions of a solution that the worker calls."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from grader.core.verdict import Failure, Status
from grader.wire.protocol import Start


class Entries(NamedTuple):
    build: Callable[..., Any]
    step: Callable[..., Any]


def entries_of(solution: ModuleType, path: Path, setup: Start) -> Entries:
    for name in (setup.entry_build, setup.entry_step):
        if not callable(getattr(solution, name, None)):
            raise Failure(Status.CRASH, f"{path.name} defines no function {name}")
    return Entries(getattr(solution, setup.entry_build), getattr(solution, setup.entry_step))
