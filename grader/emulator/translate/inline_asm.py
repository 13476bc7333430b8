"""Inline PTX, run as part of a block."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from grader.emulator.block import Block
from grader.emulator.errors import KernelFault, Unsupported
from grader.emulator.ptx import Snippet
from grader.emulator.sites import Site
from grader.emulator.translate.ir import Type


class InlineAsm:
    """One snippet in a kernel. Each access that it makes has a site like `site`, with its own verb and order."""

    def __init__(self, snippet: Snippet, site: Site, results: list[Type]) -> None:
        self.snippet, self.site, self._results = snippet, site, results
        self.threads = 1  # of a block; left at one where the kernel picks a thread for itself
        self._sites: dict[tuple[object, ...], Site] = {}

    def __call__(self, block: Block, *operands: np.ndarray) -> list[np.ndarray]:
        shape = np.broadcast_shapes(self._results[0].shape, *(operand.shape for operand in operands))
        flat = [np.broadcast_to(operand, shape).ravel() for operand in operands]
        device = _Device(self, block, is_repeated=prod(shape) < self.threads)
        try:
            results = self.snippet.run(flat, [kind.dtype for kind in self._results], device)
        except (Unsupported, KernelFault) as error:
            if str(self.site.place) in str(error):
                raise
            raise type(error)(f"block {block.number}: {error}, at {self.site.place}") from None
        return [result.reshape(shape) if flat else np.full(shape, result[0]) for result in results]

    def site_for(self, verb: str, dtype: np.dtype, order: str, scope: str) -> Site:
        order = "volatile" if order == "uncached" else order
        if (key := (verb, dtype, order, scope)) not in self._sites:
            self._sites[key] = replace(self.site, verb=verb, dtype=dtype, order=order, scope=scope)
        return self._sites[key]


class _Device:
    def __init__(self, asm: InlineAsm, block: Block, is_repeated: bool) -> None:
        self._site, self._block, self._is_repeated = asm.site_for, block, is_repeated

    def load(self, addresses: np.ndarray, dtype: np.dtype, order: str, scope: str) -> np.ndarray:
        return self._block.load(self._site("load", np.dtype(dtype), order, scope), addresses, None, None)

    def store(self, addresses: np.ndarray, values: np.ndarray, order: str, scope: str) -> None:
        self._block.store(self._site("store", values.dtype, order, scope), addresses, None, values)

    def atomic(
        self,
        addresses: np.ndarray,
        update: Callable[..., np.ndarray],
        operands: Sequence[np.ndarray],
        order: str,
        scope: str,
    ) -> np.ndarray:
        site = self._site("atomic", operands[0].dtype, order, scope)
        old = self._block.atomic(site, addresses, None, update, *operands)
        if (
            self._is_repeated
            and (new := update(old, *operands)).tobytes() != update(new, *operands).tobytes()
        ):
            raise Unsupported(
                "on a GPU every thread runs inline assembly, so this atomic would be done several times for"
                " each element; let only one thread do it, by testing %tid.x"
            )
        return old

    def fence(self, order: str, scope: str) -> None:
        self._block.fence(self._site("fence", np.dtype("u1"), order, scope))

    def barrier(self) -> None:
        self._block.barrier()

    def special(self, name: str) -> int:
        block, launch = self._block, self._block.launch
        if name.startswith(("globaltimer", "clock")):
            return time.monotonic_ns() >> 32 * name.endswith("hi")
        known = {"smid": block.number % launch.sms, "nsmid": launch.sms}
        for prefix, numbers in (
            ("ctaid", block.index),
            ("nctaid", launch.grid),
            ("ntid", (launch.threads, 1, 1)),
        ):
            known |= {f"{prefix}.{axis}": number for axis, number in zip("xyz", numbers, strict=True)}
        if name not in known:
            raise Unsupported(f"the emulator has no %{name}")
        return known[name]
