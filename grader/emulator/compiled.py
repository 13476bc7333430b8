"""A variant of a kernel, compiled by Triton for a card that isn't there."""

import re
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import triton
from triton._C import libtriton
from triton.compiler import ASTSource
from triton.runtime import cache
from triton.runtime.errors import OutOfResources

from grader.emulator import machine_code, occupancy
from grader.emulator.fake_gpu import Gpu

_TENSOR_MEMORY_COLUMNS = 512  # on a B200; earlier cards have no tensor memory


@dataclass(frozen=True)
class Variant:
    """A kernel with its argument types, constants, divisibility hints and options: what Triton compiles."""

    source: ASTSource
    options: Any
    gpu: Gpu
    for_real_gpu: bool = False  # cache it under the key that a launch on a real GPU looks for

    @property
    def name(self) -> str:
        return str(self.source.fn.__name__)


class Compiled:
    """All of it is kept in Triton's cache, so only the first compile of a variant is slow."""

    def __init__(self, variant: Variant) -> None:
        self._gpu = variant.gpu
        with nullcontext() if variant.for_real_gpu else patch.object(cache, "triton_key", _installation):
            self.kernel = triton.compile(variant.source, variant.gpu.target, variant.options.__dict__)

    @cached_property
    def usage(self) -> machine_code.Usage:
        return machine_code.usage_by_function(self._dump("--dump-resource-usage"))[self.kernel.name]

    @cached_property
    def sass(self) -> str:
        return "".join(machine_code.sass_by_function(self._dump("--dump-sass")).values())

    @property
    def most_threads(self) -> int:
        """In a block, given the registers that each takes."""
        warps = occupancy.warps_by_registers(self._gpu, self.usage.registers)
        return min(self._gpu.max_threads_per_block, warps * self._gpu.warp_size)

    @cached_property
    def can_wait(self) -> bool:
        """Whether a block could spin until another one writes."""
        code = self.kernel.asm["ttgir"]
        loops = re.search(r"scf\.while|cf\.cond_br|inline_asm.*\bbra\b", code)
        return bool(loops and re.search(r"tt\.atomic|isVolatile|inline_asm", code))

    def resident_blocks(self, card: Gpu) -> int:
        metadata = self.kernel.metadata
        blocks = occupancy.resident_blocks(card, metadata.num_warps, self.usage.registers, metadata.shared)
        return blocks // metadata.num_ctas  # Triton's grid counts clusters

    def check_resources(self) -> None:
        """Raise what Triton raises when it loads a kernel of which not even one block fits."""
        metadata, gpu = self.kernel.metadata, self._gpu
        for resource, needed, most in (
            ("shared memory", metadata.shared, gpu.shared_memory_per_block_optin),
            ("tensor memory", getattr(metadata, "tmem_size", None) or 0, _TENSOR_MEMORY_COLUMNS),
            ("threads", metadata.num_warps * gpu.warp_size, self.most_threads),
        ):
            if needed > most:
                raise OutOfResources(needed, most, f"{resource} of {self.kernel.name}")

    def _dump(self, option: str) -> str:
        folder, name = cache.get_cache_manager(self.kernel.hash), option.removeprefix("--")
        path = folder.get_file(name) or folder.put(
            machine_code.cuobjdump(self.kernel.asm["cubin"], option), name
        )
        return Path(path).read_text()


def _installation() -> str:
    """Stands in for Triton's hash of itself, for which each process would read half a gigabyte."""
    library = Path(libtriton.__file__).stat()
    return f"{triton.__version__} {libtriton.__file__} {library.st_size} {library.st_mtime_ns}"
