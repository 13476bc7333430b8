"""Catch Triton launches, specialise them as a real launch would, and hand them to a stand-in kernel."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import triton
from triton.compiler import ASTSource, make_backend
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction, create_function_from_signature

from grader.emulator import streams
from grader.emulator.errors import KernelFault, Unsupported
from grader.emulator.fake_gpu import Gpu

Grid = tuple[int, int, int]


@dataclass(frozen=True)
class Variant:
    """A kernel with its argument types, constants, divisibility hints and options: what Triton compiles."""

    source: ASTSource
    options: Any
    gpu: Gpu

    @property
    def name(self) -> str:
        return str(self.source.fn.__name__)


class StandIn(ABC):
    """What a launch returns in place of Triton's `CompiledKernel`, and with the same habits."""

    function = packed_metadata = None
    metadata: Any

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self.name = variant.name
        self.src = variant.source

    @abstractmethod
    def launch(self, grid: Grid, args: Sequence[Any]) -> None:
        """Handle a launch; `args` has a value for every parameter, constant or not."""

    @abstractmethod
    def registers_and_spills(self) -> tuple[int, int]: ...

    def _init_handles(self) -> None:
        # As on a GPU, a kernel that was only warmed up has no register count until this is called.
        self.n_regs, self.n_spills = self.registers_and_spills()

    def launch_metadata(self, *args: Any) -> None:
        return None

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        self._init_handles()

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
            streams.submit(self.name, partial(self.launch, (x, y, z)), args, stream)


def resident_blocks(gpu: Gpu, warps: int, registers: int = 1, shared_bytes: int = 0) -> int:
    """How many blocks of a kernel the whole device can hold at once."""
    registers_per_warp = -(-registers // 8) * 8 * gpu.warp_size
    # Registers are split among an SM's four schedulers, and CUDA keeps 1 KiB of shared memory a block.
    warps_by_registers = gpu.regs_per_multiprocessor // 4 // registers_per_warp * 4
    per_sm = min(
        gpu.max_blocks_per_multi_processor,
        gpu.max_threads_per_multi_processor // (warps * gpu.warp_size),
        warps_by_registers // warps,
        gpu.shared_memory_per_multiprocessor // (shared_bytes + 1024),
    )
    return per_sm * gpu.multi_processor_count


def check_cooperative(variant: Variant, grid: Grid, resident: int) -> None:
    blocks = grid[0] * grid[1] * grid[2]
    if variant.options.launch_cooperative_grid and blocks > resident:
        raise KernelFault(
            f"too many blocks in cooperative launch: {variant.name} asks for {blocks}, and {resident} fit"
        )


@contextmanager
def intercept_launches(gpu: Gpu, make_kernel: Callable[[Variant], StandIn]) -> Iterator[None]:
    """Send every launch to the stand-in made for its variant. Autotuning takes its first config."""
    if triton.knobs.runtime.interpret:
        raise Unsupported("TRITON_INTERPRET is set, so Triton would run each launch itself; unset it")
    kernels: dict[tuple[int, str], StandIn] = {}
    backend = make_backend(gpu.target)

    @cache
    def binder(fn: JITFunction, identity: int) -> Callable[..., Any]:
        return create_function_from_signature(fn.signature, fn.params, backend)

    def run(fn: JITFunction, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> StandIn:
        if fn.is_gluon():
            raise Unsupported(f"{fn.__name__} is a Gluon kernel, which needs a GPU")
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
            kernels[key] = make_kernel(Variant(ASTSource(fn, signature, constants, hints), options, gpu))
        if not warmup:
            sizes = grid(bound) if callable(grid) else grid
            kernels[key][(*sizes, 1, 1)](*bound.values())
        return kernels[key]

    tuned_run = Autotuner.run

    def run_first_config(tuner: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        with patch.object(tuner, "configs", tuner.prune_configs(kwargs)[:1]):
            return tuned_run(tuner, *args, **kwargs)

    with patch.object(JITFunction, "run", run), patch.object(Autotuner, "run", run_first_config):
        yield
