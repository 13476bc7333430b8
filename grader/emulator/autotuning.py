"""Autotuning without a clock: the first config that compiles and fits wins."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

from triton.runtime.autotuner import Autotuner


@contextmanager
def first_config_that_fits(
    loading_only: Callable[[], AbstractContextManager[object]], loads_all: bool
) -> Iterator[None]:
    """Triton's own tuner runs, and skips the configs that it would skip on a GPU. Only its timing is replaced.

    Inside `loading_only()`, a launch must compile and load its kernel, and not run it. With `loads_all`, the
    configs after the winner are compiled too.
    """
    choices: dict[Autotuner, dict[Any, Any]] = defaultdict(dict)  # kept from a later run on a real GPU
    tuned_run = Autotuner.run

    def run(tuner: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
        found = False

        def do_bench(launch: Callable[[], object], **options: Any) -> list[float]:
            nonlocal found
            if loads_all or not found:
                with loading_only():
                    launch()
            time, found = math.inf if found else 0.0, True
            return [time] * 3

        with (
            patch.object(Autotuner, "do_bench", property(lambda _: do_bench)),
            patch.multiple(tuner, cache=choices[tuner], cache_results=False),
        ):
            return tuned_run(tuner, *args, **kwargs)

    with patch.object(Autotuner, "run", run):
        yield
