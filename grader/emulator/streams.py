"""Where a launch goes once the host has made it."""

from collections.abc import Callable, Sequence
from typing import Any

from grader.emulator.errors import Unsupported


def submit(
    name: str, launch: Callable[[Sequence[Any]], None], args: Sequence[Any], stream: int | None
) -> None:
    if stream:
        raise Unsupported(f"{name} is launched on a stream of its own, which needs a GPU")
    launch(args)
