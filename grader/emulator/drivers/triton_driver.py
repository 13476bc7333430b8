"""Triton's driver interface, for the fake GPU. All above it runs unchanged: binding, compiling, caching and hooks."""

import dataclasses
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton._C import libtriton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDAOptions
from triton.runtime import _allocation
from triton.runtime import cache as triton_cache

from grader.emulator import machine_code, occupancy
from grader.emulator.drivers import plain_polls, streams
from grader.emulator.drivers.tensor_maps import TF32, encode_tensor_map
from grader.emulator.errors import KernelFault, Unsupported
from grader.emulator.fake_gpu import gaps
from grader.emulator.fake_gpu.device import Device, current, plain_torch
from grader.emulator.fake_gpu.places import CUDA, Place
from grader.emulator.kernels import Kernel, Launch, Module
from grader.emulator.places import Sources

NEWEST_TARGET = GPUTarget("cuda", 90, 32)  # whose instructions the emulator has
_LEAST_ADDRESS = 2**32  # a smaller integer could be a size or a seed that only looks like an address
_FLOATS = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64}


@contextmanager
def triton_driver(device: Device, for_real_gpu: bool = False) -> Iterator[None]:
    """With `for_real_gpu`, what is compiled goes under the key that a launch on a real GPU looks for."""
    if triton.knobs.runtime.interpret:
        raise Unsupported("TRITON_INTERPRET is set, so Triton would run each launch itself; unset it")
    quick_key = nullcontext() if for_real_gpu else patch.object(triton_cache, "triton_key", _installation)
    with (
        patch.object(triton.runtime.driver, "_active", _driver(device)),
        quick_key,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings(
            "ignore", "TRITON_DEFAULT_FP_FUSION"
        )  # 3.9's notice is about no line of the solution
        yield


def _installation() -> str:
    """Stands in for Triton's hash of itself, for which each process would read half a gigabyte."""
    library = Path(libtriton.__file__).stat()
    return f"{triton.__version__} {libtriton.__file__} {library.st_size} {library.st_mtime_ns}"


class TritonDriver(SimpleNamespace, gaps.Partial):
    pass


class _Ordinal(int):
    """It is 0. But Triton keeps kernels and limits by device, so each card's is another key."""

    card: object

    def __hash__(self) -> int:
        return hash(self.card)


def _driver(fake: Device) -> TritonDriver:
    def ordinal() -> int:
        number = _Ordinal(0)
        number.card = fake.gpu.major, fake.gpu.minor, fake.gpu.shared_memory_per_multiprocessor
        return number

    def properties(device: Any) -> dict[str, int]:
        return {
            "multiprocessor_count": fake.gpu.multi_processor_count,
            "max_shared_mem": fake.gpu.shared_memory_per_block_optin,
            "max_num_regs": fake.gpu.regs_per_multiprocessor,
            "warpSize": fake.gpu.warp_size,
            "sm_clock_rate": fake.gpu.clock_rate,
            "mem_clock_rate": fake.gpu.memory_clock_rate,
            "mem_bus_width": fake.gpu.memory_bus_width,
        }

    def load_binary(name: str, cubin: bytes, shared: int, device: int) -> tuple[None, int, int, int, int]:
        """With no module, Triton has nothing to unload once the fake GPU has gone."""
        registers, spills, _ = machine_code.usage_by_function(_dump(cubin, "--dump-resource-usage"))[name]
        threads = occupancy.warps_by_registers(fake.gpu, registers) * fake.gpu.warp_size
        return None, 0, registers, spills, min(threads, fake.gpu.max_threads_per_block)

    return TritonDriver(
        launcher_cls=_launcher,
        get_current_device=ordinal,
        set_current_device=lambda device: None,
        get_current_stream=lambda device=None: fake.queues.current.handle,
        get_current_target=lambda: fake.gpu.target,
        get_active_torch_device=lambda: CUDA,
        get_device_capability=lambda device=None: (fake.gpu.major, fake.gpu.minor),
        get_device_interface=lambda: torch.cuda,
        get_benchmarker=lambda: triton.testing.do_bench,
        get_empty_cache_for_benchmark=lambda: None,
        clear_cache=lambda cache: None,
        utils=TritonDriver(
            get_device_properties=properties, load_binary=load_binary, set_printf_fifo_size=lambda size: None
        ),
    )


@cache
def _dump(cubin: bytes, option: str) -> str:
    """It is kept in Triton's cache too."""
    folder = triton_cache.get_cache_manager(machine_code.digest(cubin))
    name = option.removeprefix("--")
    return Path(folder.get_file(name) or folder.put(machine_code.cuobjdump(cubin, option), name)).read_text()


def _launcher(source: Any, metadata: Any) -> "_Launcher":
    """Triton asks again at each launch of a kernel that has no module."""
    return vars(source).setdefault("launchers", {}).setdefault(metadata.hash, _Launcher(source, metadata))


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.source, self.metadata = source, metadata

    @cached_property
    def kernel(self) -> Kernel:
        folder, function = (
            triton_cache.get_cache_manager(self.metadata.hash),
            getattr(self.source, "fn", None),
        )
        files = {
            Path(name).suffix: Path(path)
            for name, path in folder.get_group(f"{self.source.name[:150]}.json").items()
        }
        ptx, language = files[".ptx"].read_text(), "gluon" if function and function.is_gluon() else "triton"
        sources = _sources(function, ptx)
        module = Module(ptx, language, partial(_dump, files[".cubin"].read_bytes()), sources)  # type: ignore[arg-type]
        kernel = Kernel(module, self.metadata.name, self.metadata.name)
        if ".source" in files and ".ttir" in files:
            kernel.deleted_wait = lambda: plain_polls.deleted_wait(
                files[".source"].read_text(), files[".ttir"].read_text()
            )
        return kernel

    def __call__(self, x: int, y: int, z: int, stream: int | None, *rest: Any) -> None:
        arguments = rest[5:]  # after the function, two kinds of metadata and two hooks
        if len(arguments) != len(self.source.signature):
            raise TypeError(
                f"compiled {self.kernel.name} takes all its {len(self.source.signature)} arguments, "
                f"constexprs included, but got {len(arguments)}"
            )
        if x * y * z > 0:
            streams.submit(self.launch((int(x), int(y), int(z)), stream, arguments), stream)

    def launch(self, grid: occupancy.Grid, stream: int | None, arguments: Any) -> Launch:
        metadata, descriptors = self.metadata, iter(getattr(self.metadata, "tensordesc_meta", None) or ())
        size = grid[0] * grid[1] * grid[2] * metadata.num_ctas * metadata.global_scratch_size
        scratch = _allocation._allocator.get()(size, metadata.global_scratch_align, stream) if size else 0
        with plain_torch():
            values = [*_flattened(tuple(self.source.signature.values()), arguments, descriptors), scratch, 0]
            tensors = [each.detach() for each in values if isinstance(each, torch.Tensor)]
            self._check_reachable(values)
            parameters = [each.data_ptr() if isinstance(each, torch.Tensor) else each for each in values]
            tensors += [each.base.detach() for each in values if isinstance(each, _Map)]
        older = (
            None
            if metadata.target.arch <= NEWEST_TARGET.arch
            else lambda: self._older.launch(grid, stream, arguments)
        )
        threads = (metadata.num_warps * 32, 1, 1)
        flags = metadata.launch_cooperative_grid, metadata.launch_pdl, metadata.num_ctas
        return Launch(self.kernel, grid, threads, metadata.shared, parameters, tensors, *flags, older)

    @cached_property
    def _older(self) -> "_Launcher":
        names = {each.name for each in dataclasses.fields(CUDAOptions)} - {
            "arch",
            "extern_libs",
            "ptx_version",
        }
        options = {
            k: tuple(v) if isinstance(v, list) else v
            for k, v in self.metadata._asdict().items()
            if k in names
        }
        return _Launcher(self.source, triton.compile(self.source, NEWEST_TARGET, options).metadata)

    def _check_reachable(self, values: list[Any]) -> None:
        places, name = current().places, self.kernel.name
        for position, value in enumerate(values):
            tensor = value.base if isinstance(value, _Map) else value
            if isinstance(tensor, torch.Tensor) and places.of(tensor) is Place.HOST and tensor.data_ptr():
                raise ValueError(
                    f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?);"
                    f" give {name} a tensor that was made with device="
                )
            if type(value) is int and value >= _LEAST_ADDRESS and places.is_host_address(value):
                raise KernelFault(f"argument {position} of {name} is the address of a tensor on the host")


class _Map(bytes):
    """A tensor map, and the tensor that it describes."""

    base: torch.Tensor


def _flattened(kind: Any, argument: Any, descriptors: Iterator[dict[str, Any]]) -> Iterator[Any]:
    """A value for each of the kernel's parameters. Constants were fixed when it was compiled."""
    if isinstance(kind, tuple):
        for part in zip(kind, argument, strict=True):
            yield from _flattened(*part, descriptors)
    elif kind.startswith("tensordesc"):
        yield from _described(argument, next(descriptors, None))
        yield from (*argument.shape, *argument.strides)
    elif kind.startswith("*"):
        while not isinstance(argument, torch.Tensor) and hasattr(argument, "base"):  # triton.reinterpret
            argument = argument.base
        is_pointer = hasattr(argument, "data_ptr") and not isinstance(argument, torch.Tensor)
        yield argument.data_ptr() if is_pointer else 0 if argument is None else argument
    elif kind in _FLOATS:
        yield torch.tensor([float(argument)], dtype=_FLOATS[kind]).view(torch.uint8).numpy().tobytes()
    elif kind != "constexpr":
        yield argument.__index__()


def _described(descriptor: Any, layout: dict[str, Any] | None) -> Iterator[Any]:
    """Before Hopper there is no tensor map, and the kernel gets what one would hold."""
    fills_nan, rounds = descriptor.padding == "nan", getattr(descriptor, "round_f32_to_tf32", None)
    if layout is None:
        yield from (
            descriptor.base,
            *descriptor.shape,
            *descriptor.strides,
            fills_nan,
            *[rounds] * (rounds is not None),
        )
        return
    if layout["fp4_padded"] or layout.get("is_im2col"):
        raise Unsupported("a tensor descriptor that pads fp4, or does im2col, needs a GPU")
    strides = [stride * layout["elem_size"] for stride in descriptor.strides[-2::-1]]
    kind, box = TF32 if rounds else layout["elem_type"], layout["block_size"][::-1]
    address, sizes = descriptor.base.data_ptr(), descriptor.shape[::-1]
    encoded = _Map(encode_tensor_map(address, kind, sizes, strides, box, layout["swizzle"], fills_nan))
    encoded.base = getattr(descriptor.base, "base", descriptor.base)
    yield encoded


def _sources(function: Any, ptx: str) -> Sources:
    """The files of the kernel's own folder. Its own may have had another name when it was first compiled."""
    libraries = (triton.__path__[0] + os.sep,)
    if not function:
        return Sources({}, libraries)
    own = Path(function.fn.__code__.co_filename)
    files = filter(
        None, (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    )
    paths = {Path(file).name: file for file in files if file.startswith(str(own.parent))}
    named = (file for file in re.findall(r'\.file\s+\d+\s+"([^"]*)"', ptx) if not file.startswith(libraries))
    return Sources({Path(file).name: str(own) for file in named} | paths | {own.name: str(own)}, libraries)
