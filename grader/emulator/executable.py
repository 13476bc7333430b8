"""One variant of a kernel, ready to be launched on the CPU."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.compiler import make_backend
from triton.runtime.interpreter import _implicit_cvt
from triton.tools.tensor_descriptor import TensorDescriptor

from grader.emulator.builder import signed_types
from grader.emulator.errors import KernelFault
from grader.emulator.language import Language
from grader.emulator.launches import Grid, Variant
from grader.emulator.memo import shared_if_scalar
from grader.emulator.memory import Memory
from grader.emulator.number_formats import encode
from grader.emulator.schedule import Schedule
from grader.emulator.values import plain, rebuilt, value_of

_accepted: set[str] = set()


class Executable:
    def __init__(self, variant: Variant, ptx: Callable[[], str]) -> None:
        _check_with_compiler(variant)
        self.name, self.src, self._gpu = variant.name, variant.source, variant.gpu
        self._body = Language(variant.options).function(variant.source.fn)

    def run(
        self,
        grid: Grid,
        args: Sequence[Any],
        resident: int,
        rng: random.Random,
        on_progress: Callable[[int], None] = lambda finished: None,
    ) -> int:
        """Run a launch with at most `resident` blocks at a time, and return the bytes that it loaded."""
        memory = Memory(_tensors_in(args))
        values = {
            name: self._argument((i,), kind, arg, memory)
            for i, ((name, kind), arg) in enumerate(zip(self.src.signature.items(), args, strict=True))
        }
        on_progress(0)
        with signed_types():
            Schedule(grid, resident, self._gpu.multi_processor_count, memory, rng).run(
                lambda: self._body(**values)
            )
        return memory.bytes_loaded

    def _argument(self, path: tuple[int, ...], kind: Any, arg: Any, memory: Memory) -> Any:
        """What the kernel sees of an argument. Constants were fixed when it was compiled."""
        if path in self.src.constants:
            return plain(self.src.constants[path])
        if isinstance(kind, tuple):
            parts = enumerate(zip(kind, arg, strict=True))
            return rebuilt(kind, [self._argument((*path, i), k, a, memory) for i, (k, a) in parts])
        if isinstance(arg, TensorDescriptor):
            return _implicit_cvt(arg)
        dtype = tl.str_to_ty(kind, None)
        if dtype.is_ptr():
            if hasattr(arg, "data_ptr"):
                arg = arg.data_ptr()
            else:
                memory.allow_every_tensor()
        for hint, multiple in self.src.attrs.get(path, ()):
            if hint == "tt.divisibility" and (arg or 0) % multiple:
                raise KernelFault(
                    f"{self.name} was compiled for a `{self.src.fn.arg_names[path[0]]}` that is a "
                    f"multiple of {multiple}, and is launched again with one that is not"
                )
        return shared_if_scalar(value_of(encode(np.array([arg or 0]), dtype), dtype))


def _check_with_compiler(variant: Variant) -> None:
    """Run Triton's real front end, so that code it rejects fails here with the same message."""
    options, target = variant.options, variant.gpu.target
    key = f"{variant.source.hash()} {options.num_warps} {target.arch}"
    if key not in _accepted:
        backend, context = make_backend(target), ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        codegen = backend.get_codegen_implementation(options)
        variant.source.make_ir(target, options, codegen, backend.get_module_map(), context)
        _accepted.add(key)


def _tensors_in(args: Sequence[Any]) -> Iterator[torch.Tensor]:
    for arg in args:
        if isinstance(arg, torch.Tensor):
            yield arg
        elif isinstance(arg, tuple):
            yield from _tensors_in(arg)
        elif hasattr(arg, "base"):  # a descriptor, or triton.reinterpret
            yield from _tensors_in([arg.base])
