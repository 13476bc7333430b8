"""What each instruction costs a warp, as the machine code that ptxas makes of it.

The rates are those of the table of throughputs in CUDA's programming guide, for compute capability 9.0. The latencies
are estimates, which `benchmarks.hardware.record_times` is there to measure.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from grader.core.modelled import CAUSES, Cause
from grader.emulator.machine.clock.state import KEY_MASK, PIPE_BITS, Cost
from grader.emulator.machine.state import Op, Trait
from grader.emulator.native.memory import dtype_of
from grader.emulator.ptx.parse import SourcePlace
from grader.emulator.ptx.steps import Step


class Price(NamedTuple):
    """In a scheduler's cycles."""

    latency: int
    issue: int = 1
    integer: int = 0  # the pipe of logic and comparisons, which takes half a warp at a time
    special: int = 0  # that of transcendentals and most conversions
    tensor: int = 0

    @property
    def pipes(self) -> int:
        return sum(cycles << PIPE_BITS * pipe for pipe, cycles in enumerate(self[1:]))


FREE = Price(0, 0)
# By the first pattern that an opcode starts with.
_PRICES = {
    r"mov|cvta|ld\.param|createpolicy|cvt\.[us]\d+\.[us]\d+$|(abs|neg)\.(ftz\.)?f|bar\.warp": FREE,
    r"(div|rem)\.[us]64": Price(300, 70, 70, 24),
    r"(div|rem)\.[us]": Price(130, 20, 20, 24),
    r"(div|rcp|r?sqrt).*f64": Price(130, 20, 30, 8),
    r"(div|rcp|sqrt)\.r[nzmp]": Price(70, 9, 4, 8),
    r"div": Price(40, 5, 4, 8),
    r"ex2|lg2|sin|cos|tanh|rcp|r?sqrt|popc|clz|brev|bfind": Price(18, 1, 0, 8),
    r"cvt\.f32\.b?f16": Price(5, 1, 1),
    r"cvt\.r[nz]\.(\w+\.)?(b?f16|tf32|e\dm\d)\w*\.f32|cvt\.rn\.f32\.[us]32": Price(6, 1, 4),
    r"cvt": Price(18, 1, 0, 8),
    r"\w+\..*f64": Price(8, 1, 2),
    r"(add|sub|mul|fma|mad)\..*f(16|32)": Price(4),
    r"(mul|mad)\.(lo|hi)\.[us]64": Price(12, 4),
    r"mul|mad": Price(5),
    r"\w+\..*[usb]64": Price(8, 2, 2),
    r"add|sub|shl": Price(5, 1, 1),  # ptxas sends some of these to the pipe of multiplies
    r"setp": Price(8, 1, 2),
    r"shfl|movmatrix": Price(24),
    r"redux|match": Price(30, 1, 0, 8),
    r"w?mma": Price(32, 1, 0, 0, 6),
    r"ld": Price(60),  # its latency here is how far ptxas moves a load from shared memory up
    r"mbarrier": Price(24),
    r"st|atom|red|cp|wgmma|bar|bra|fence|membar|prefetch|nanosleep": Price(0),
    r"": Price(5, 1, 2),
}
_MEMORY = (Op.LOAD, Op.STORE, Op.ATOMIC, Op.COPY, Op.BULK_COPY, Op.TENSOR_COPY, Op.FENCE, Op.PREFETCH)


class Costs(NamedTuple):
    table: np.ndarray  # of `Cost`
    keys: list[
        tuple[SourcePlace, Cause]
    ]  # the even ones are arithmetic, each before another cause at the same place
    causes: np.ndarray  # by key


@cache
def _price_of(opcode: str) -> Price:
    return next(price for pattern, price in _PRICES.items() if re.match(pattern, opcode))


def _price(step: Step) -> Price:
    has_constant = any(each.constant is not None for each in step.inputs)
    if step.op == "add.64" and has_constant:  # it becomes part of an address
        return FREE
    if step.statement.opcode.startswith(("div.s", "div.u", "rem.")) and step.statement.operands[-1][0] != "%":
        return Price(15, 3, 3)  # by a constant
    return _price_of(step.statement.opcode)


def _cause(step: Step) -> Cause:
    traits, is_shared = step.site.get("traits", 0), step.site.get("window", 0)
    if step.op in (Op.BARRIER, Op.MBARRIER) or (is_shared and traits & Trait.POLLS):
        return "barriers"
    is_signal = traits & Trait.POLLS or (traits & Trait.WIDE and traits & (Trait.ACQUIRES | Trait.RELEASES))
    if is_signal or step.op is Op.SLEEP:
        return "waiting"
    return "memory" if step.op in _MEMORY else "arithmetic"


def costs_of(steps: list[Step]) -> Costs:
    """A statement's price goes on the last of its primitives, or else on each of its other steps."""
    pairs: dict[tuple[SourcePlace, Cause], int] = {}
    first_pairs: dict[SourcePlace, int] = {}
    for step in steps:
        if (cause := _cause(step)) != "arithmetic":
            first_pairs.setdefault(
                step.statement.place, pairs.setdefault((step.statement.place, cause), len(pairs))
            )
    has_sites = {
        id(step.statement) for step in steps if isinstance(step.op, Op) and step.op is not Op.CONVERGE
    }
    rows = []
    for step, after in zip(steps, [*steps[1:], None], strict=True):
        place, cause = step.statement.place, _cause(step)
        pair = (
            pairs.setdefault((place, cause), len(pairs)) if place not in first_pairs else first_pairs[place]
        )
        key = 2 * pair if cause == "arithmetic" else 2 * pairs[place, cause] + 1
        if isinstance(step.op, Op):
            price = FREE if step.op in (Op.CONVERGE, Op.ROUNDING) else _price(step)
        else:
            is_last = (
                not (after and after.statement is step.statement) and id(step.statement) not in has_sites
            )
            price = _price(step) if is_last else FREE
        counts = len(step.results), len(step.results) + len(step.inputs)
        rows.append((price.pipes, price.latency, min(key, KEY_MASK - 1 + key % 2), *counts))
    keys: list[tuple[SourcePlace, Cause]] = []
    for place, cause in pairs:
        keys += [(place, "arithmetic"), (place, cause)]
    keys = keys[: KEY_MASK + 1]
    causes = np.array([CAUSES.index(cause) for _, cause in keys], np.uint8)
    return Costs(np.array(rows, dtype_of(Cost)), keys, causes)
