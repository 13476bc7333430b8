"""One variant of a kernel, ready to be launched on the CPU."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from grader.emulator import ramps
from grader.emulator.barriers import CompiledBarriers
from grader.emulator.block import Block, Launch
from grader.emulator.errors import KernelFault, Unsupported
from grader.emulator.launches import Grid, Variant
from grader.emulator.memory import Memory
from grader.emulator.ordering import Ordering
from grader.emulator.races import Races
from grader.emulator.schedule import Schedule
from grader.emulator.sites import Use
from grader.emulator.translate import Translated, translate
from grader.emulator.translate.ir import Type, front_end
from grader.emulator.translate.number_formats import encode
from grader.emulator.translate.windows import described

Path = tuple[int, ...]  # of a parameter, and then within the tuples that it holds
_translated: dict[Any, Translated] = {}


class Executable:
    def __init__(self, variant: Variant, ptx: Callable[[], str]) -> None:
        source, options = variant.source, variant.options
        self._variant, self._threads = variant, options.num_warps * variant.gpu.warp_size
        key = (source.fn.fn.__code__.co_filename, source.hash(), options, variant.gpu.target.arch)
        if key not in _translated:
            ir = front_end(source, options, variant.gpu.target)
            with _own_faults_as_unsupported(variant.name):
                _translated[key] = translate(ir, self._threads)
        self._code = _translated[key]
        # One warp's threads run together, so they need no barrier.
        self._has_barrier = CompiledBarriers(ptx).between if options.num_warps > 1 else lambda *sites: True

    def run(
        self,
        grid: Grid,
        args: Sequence[Any],
        resident: int,
        rng: random.Random,
        on_progress: Callable[[int], None] = lambda finished: None,
    ) -> int:
        """Run a launch with at most `resident` blocks at a time, and return the bytes that it loaded.

        While the launch does new work, `on_progress` is told now and then how many blocks have finished.
        """
        code, memory, ordering = self._code, Memory(self._code.use_of_any), Ordering()
        given = self._flattened((), tuple(self._variant.source.signature.values()), args)
        values = [_value(*each, memory) for each in zip(given, code.types, code.uses, strict=True)]
        launch = Launch(
            partial(code.function, *values),
            grid,
            self._threads,
            self._variant.gpu.multi_processor_count,
            memory,
            Schedule(rng, on_progress),
            ordering,
            Races(ordering, self._has_barrier),
        )
        with _own_faults_as_unsupported(self._variant.name):
            launch.schedule.run((Block(launch, number) for number in range(prod(grid))), prod(grid), resident)
        return memory.bytes_loaded

    def _flattened(self, path: Path, kind: Any, arg: Any) -> Iterator[Any]:
        """An argument for each parameter of the IR. Constants were fixed when it was made."""
        source = self._variant.source
        if path in source.constants or kind == "constexpr":
            return
        if isinstance(kind, tuple):
            for at, part in enumerate(zip(kind, arg, strict=True)):
                yield from self._flattened((*path, at), *part)
        elif isinstance(arg, TensorDescriptor):
            yield from (arg, *arg.shape, *arg.strides)
        else:
            for hint, multiple in source.attrs.get(path, ()):
                if hint == "tt.divisibility" and _number(arg) % multiple:
                    raise KernelFault(
                        f"{self._variant.name} was compiled for a `{source.fn.arg_names[path[0]]}` that is a "
                        f"multiple of {multiple}, and is launched again with one that is not"
                    )
            yield arg


@contextmanager
def _own_faults_as_unsupported(name: str) -> Iterator[None]:
    """Triton has accepted the kernel, and none of the solution's Python runs here. So such an error is ours."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise Unsupported(f"the emulator can't run {name}: {error!r}") from error


def _number(arg: Any) -> Any:
    return arg.data_ptr() if hasattr(arg, "data_ptr") else arg or 0


def _value(arg: Any, kind: Type, use: Use, memory: Memory) -> Any:
    """What the kernel sees of an argument. A tensor's storage is added to `memory`."""
    if kind.target:
        tensor = arg
        while not isinstance(tensor, torch.Tensor) and hasattr(
            tensor, "base"
        ):  # a descriptor, or triton.reinterpret
            tensor = tensor.base
        if isinstance(tensor, torch.Tensor):
            memory.add(tensor, use)
        else:
            memory.allow_every_tensor(use)
    if kind.element == "window":
        return described(len(arg.shape), arg.padding == "nan", arg.base.data_ptr(), *arg.shape, *arg.strides)
    if kind.element == "i1":
        return bool(arg)
    if kind.is_integer:
        return ramps.wrapped(int(_number(arg)), kind.dtype)
    with np.errstate(over="ignore"):
        return encode(float(arg), kind.element)[()]
