"""Turn a Triton kernel into a Python function that a block runs.

Triton's own front end gives the kernel's IR, so its types and its meaning are the compiler's. Start reading at
control.py.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from grader.emulator.errors import Unsupported
from grader.emulator.sites import Use
from grader.emulator.translate.control import Translator
from grader.emulator.translate.ir import Type, parse
from grader.emulator.translate.listing import Var, origins


class Translated(NamedTuple):
    function: Callable[..., None]
    types: list[Type]  # of its parameters
    uses: list[Use]  # what it may do through each of them
    use_of_any: Use  # what it may do through addresses that can't be traced to a parameter


def translate(ir: str, threads: int) -> Translated:
    module = parse(ir)
    translator, types = Translator(module), list(module.kernel[0].arguments.values())
    parameters = [translator.code.var() for _ in types]
    with np.errstate(all="ignore"):
        translator.inline(module.kernel, parameters)
    effects = translator.effects
    for snippet in effects.snippets:
        snippet.threads = 1 if effects.thread_numbers else threads

    is_read = {var for access in effects.accesses for var in access.results}.__contains__
    steering, looping = (
        origins(each, is_read) for each in (translator.conditions, translator.loop_conditions)
    )
    pointers = {var for var, kind in zip(parameters, types, strict=True) if kind.target}
    uses: dict[Var | None, Use] = dict.fromkeys([*parameters, None], Use.NONE)
    for site, addresses, results, use in effects.accesses:
        site.steers |= not steering.isdisjoint(results)
        site.ends_loop |= not looping.isdisjoint(results)
        sources = origins(addresses, is_read)
        if any(var in effects.thread_numbers and not is_read(var) for var in sources):
            raise Unsupported(
                f"an address depends on the thread's number, which needs a GPU, at {site.place}"
            )
        is_traced = sources & pointers and sources.isdisjoint(translator.made_from_integers)
        for source in sources & pointers if is_traced else [None]:
            uses[source] |= site.use if use is None else use
    return Translated(
        translator.code.function(parameters), types, [uses[var] for var in parameters], uses[None]
    )
