"""Catch Triton launches, specialise them as a real launch would, and hand them to a stand-in kernel."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, NoReturn
from unittest.mock import patch

import triton
from triton.compiler import ASTSource, CompiledKernel, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from grader.emulator import streams
from grader.emulator.autotuning import first_config_that_fits
from grader.emulator.compiled import Compiled, Variant
from grader.emulator.errors import Unsupported
from grader.emulator.fake_gpu import Gpu
from grader.emulator.occupancy import Grid

__all__ = ["Grid", "StandIn", "Variant", "intercept_launches"]

_FROM_THE_COMPILER = ("asm", "hash", "kernel", "metadata", "metadata_group", "packed_metadata")
_FROM_THE_LOADER = ("n_regs", "n_spills", "n_max_threads")


class StandIn(ABC):
    """What a launch returns in place of Triton's `CompiledKernel`, and with the same habits.

    Its attributes are the true ones. The kernel is compiled when the first of them is read.
    """

    function = module = None

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self.name = variant.name
        self.src = variant.source
        self._launched = False

    @abstractmethod
    def launch(self, grid: Grid, args: Sequence[Any]) -> None:
        """Handle a launch; `args` has a value for every parameter, constant or not."""

    @cached_property
    def compiled(self) -> Compiled:
        return Compiled(self.variant)

    def __getattr__(self, name: str) -> Any:
        if name in _FROM_THE_COMPILER:
            return getattr(self.compiled.kernel, name)
        # As on a GPU, a kernel that was only warmed up has no register count until it is loaded.
        if name in _FROM_THE_LOADER and self._launched:
            self._init_handles()
        return object.__getattribute__(self, name)

    def _init_handles(self) -> None:
        self.compiled.check_resources()
        self.n_regs, self.n_spills, _ = self.compiled.usage
        self.n_max_threads = self.compiled.most_threads

    def launch_metadata(self, *args: Any) -> None:
        return None

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        self._launched = True

        def runner(*args: Any, stream: int | None = None) -> None:
            if len(grid) < 3:
                raise IndexError(f"a compiled kernel takes a grid of three numbers, not {tuple(grid)}")
            self.run(grid[0], grid[1], grid[2], stream, None, None, None, None, None, *args)

        return runner

    def run(self, x: int, y: int, z: int, stream: int | None, *rest: Any) -> None:
        args = rest[5:]  # after the function, two kinds of metadata and two hooks
        if len(args) != len(self.src.signature):
            raise TypeError(
                f"compiled {self.name} takes all its {len(self.src.signature)} arguments, "
                f"constexprs included, but got {len(args)}"
            )
        if x * y * z > 0:
            streams.submit(self.name, partial(self.launch, (int(x), int(y), int(z))), args, stream)


@contextmanager
def intercept_launches(
    gpu: Gpu, make_kernel: Callable[[Variant], StandIn], for_real_gpu: bool = False
) -> Iterator[None]:
    """Send every launch to the stand-in made for its variant.

    With `for_real_gpu`, what is compiled is all that these launches would compile on the card, and serves it later.
    """
    if triton.knobs.runtime.interpret:
        raise Unsupported("TRITON_INTERPRET is set, so Triton would run each launch itself; unset it")
    kernels: dict[tuple[int, str], StandIn] = {}
    backend = make_backend(gpu.target)

    @cache
    def binder(fn: JITFunction, identity: int) -> Callable[..., Any]:
        return create_function_from_signature(fn.signature, fn.params, backend)

    def run(fn: JITFunction, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> StandIn:
        kwargs["debug"] = kwargs.get("debug", fn.debug) or triton.knobs.runtime.debug
        for hook in fn.pre_run_hooks:
            hook(*args, **kwargs)
        bound, specialization, given = binder(fn, id(fn))(*args, **kwargs)
        key = (id(fn), repr((specialization, given)))
        if key not in kernels:
            with warnings.catch_warnings():
                # Triton 3.9's notice of a coming default is about no line of the solution.
                warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")
                options, signature, constants, hints = fn._pack_args(
                    backend, kwargs, bound, specialization, given
                )
            source = _source_class(fn)(fn, signature, constants, hints)
            kernels[key] = make_kernel(Variant(source, options, gpu, for_real_gpu))
        if not warmup:
            sizes = grid(bound) if callable(grid) else grid
            kernels[key][(*sizes, 1, 1)](*bound.values())
        return kernels[key]

    def load(fn: JITFunction, /, *args: Any, warmup: bool, **kwargs: Any) -> None:
        run(fn, *args, warmup=True, **kwargs)._init_handles()

    with (
        patch.object(JITFunction, "run", run),
        patch.object(CompiledKernel, "_init_handles", _refuse_to_load),
        first_config_that_fits(lambda: patch.object(JITFunction, "run", load), loads_all=for_real_gpu),
    ):
        yield


def _source_class(fn: JITFunction) -> type[ASTSource]:
    if not fn.is_gluon():
        return ASTSource
    from triton.experimental.gluon._runtime import GluonASTSource

    return GluonASTSource


def _refuse_to_load(kernel: CompiledKernel) -> NoReturn:
    raise Unsupported(f"{kernel.name} was made by triton.compile, and loading it needs a GPU")
