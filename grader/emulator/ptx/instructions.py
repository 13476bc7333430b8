"""Which statements matter, and the step that runs each of them."""

import re
from collections.abc import Callable, Collection

from grader.emulator.errors import KernelFault
from grader.emulator.ptx import accesses, arithmetic
from grader.emulator.ptx.lanes import THREAD_REGISTERS, WARP, Lanes, Step, destinations, elements, reader
from grader.emulator.ptx.parse import REGISTER, CannotRun, Statement, unsupported

# Memory has one proxy here, and launches never overlap, so their fences are idle too.
_HINT = re.compile(
    r"((fence|membar)\.proxy|prefetchu?|cp\.async\.bulk\.prefetch|applypriority|createpolicy|nanosleep"
    r"|griddepcontrol|bar\.warp\.sync|pmevent)\b"
)
_ONLY_WRITE_REGISTERS = arithmetic.OPCODES | {"mov", "elect"}
BARRIERS = ("bar", "barrier")


def that_matter(statements: list[Statement], outputs: Collection[str]) -> list[int]:
    """The numbers of the statements that aren't hints, and that do more than prepare or skip hints."""
    kept: set[int] = set()
    needed = set(outputs)

    def matters(number: int, statement: Statement) -> bool:
        if statement.opcode == "bra":
            return statement.target <= number or any(number < other < statement.target for other in kept)
        if statement.opcode in _ONLY_WRITE_REGISTERS and statement.operands:
            return not needed.isdisjoint(REGISTER.findall(statement.operands[0]))
        return not _HINT.match(statement.name)

    while more := [i for i, statement in enumerate(statements) if i not in kept and matters(i, statement)]:
        kept.update(more)
        for statement in (statements[i] for i in more):
            needed.update(REGISTER.findall(" ".join([statement.guard or "", *statement.operands])))
    return sorted(kept)


def reads_thread_id(statement: Statement) -> bool:
    parts = (part for operand in statement.operands for part in elements(operand))
    return statement.opcode == "elect" or not THREAD_REGISTERS.isdisjoint(parts)


def step_for(statement: Statement) -> Step:
    return _STEPS.get(statement.opcode, _compute)(statement)


def _compute(statement: Statement) -> Step:
    kinds, function = arithmetic.operation(statement.opcode, statement.modifiers)
    if not kinds or len(statement.operands) != 1 + len(kinds):
        raise CannotRun
    names = destinations(statement.operands[0])
    sources = [reader(operand, kind) for operand, kind in zip(statement.operands[1:], kinds, strict=True)]
    has_rows = statement.opcode == "setp"
    if len(names) > 1 + has_rows:
        raise CannotRun

    def step(lanes: Lanes) -> None:
        result = function(*(source(lanes) for source in sources))
        for name, bits in zip(names, result if has_rows else [result], strict=False):
            lanes.write(name, bits)

    return step


def _move(statement: Statement) -> Step:
    """Either side may be a vector, whose first element is the lowest bits."""
    if len(statement.operands) != 2 or len(statement.modifiers) != 1:
        raise CannotRun
    kind, width = statement.modifiers[0], arithmetic.bits_of(statement.modifiers[0])
    names, parts = destinations(statement.operands[0]), elements(statement.operands[1])
    sources = [reader(part, kind if len(parts) == 1 else f"b{width // len(parts)}") for part in parts]

    def step(lanes: Lanes) -> None:
        bits = arithmetic.join([source(lanes) for source in sources], width // len(sources))
        for i, name in enumerate(names):
            lanes.write(name, bits >> i * width // len(names))

    return step


def _elect(statement: Statement) -> Step:
    """Picks the first lane of each warp."""
    match statement.operands:
        case [to, "0xffffffff" | "0xFFFFFFFF" | "-1"] if "|" in to:
            leader, elected = destinations(to)
        case _:
            raise CannotRun

    def step(lanes: Lanes) -> None:
        lanes.write(leader, lanes.each(0))
        lanes.write(elected, lanes.numbers[lanes.active] % WARP == 0)

    return step


def _barrier(statement: Statement) -> Step:
    arithmetic.allow(statement.modifiers, "cta sync aligned")
    counts = [reader(operand, "u32") for operand in statement.operands[1:]]

    def step(lanes: Lanes) -> None:
        if any((count(lanes) != lanes.device.special("ntid.x")).any() for count in counts):
            raise unsupported(statement.text, "is a barrier for part of a block, which needs a GPU")
        lanes.device.barrier()

    return step


def _trap(_: Lanes) -> None:
    raise KernelFault("ran a trap")


_STEPS: dict[str, Callable[[Statement], Step]] = {
    "mov": _move,
    "elect": _elect,
    "ld": accesses.load,
    "ldu": accesses.load,
    "st": accesses.store,
    "atom": accesses.atomic,
    "red": accesses.atomic,
    "fence": accesses.fence,
    "membar": accesses.fence,
    "bar": _barrier,
    "barrier": _barrier,
    "trap": lambda _: _trap,
    "bra": lambda _: lambda lanes: None,  # the snippet moves the lanes
}
