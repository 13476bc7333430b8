"""A snippet's text as statements. Its own registers are renamed `$N`, numbered on from its operands."""

import itertools
import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace

from grader.emulator.errors import Unsupported

REGISTER = re.compile(r"\$\d+")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
# A brace opens a scope only at the start of a statement. Elsewhere it opens a vector.
_PIECE = re.compile(r"([{}])|([\w$%]+)\s*:(?!:)|([^\s;](?:\{[^{};]*\}|[^;}])*)")
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([a-z][\w.:]*)\s*(.*)", re.DOTALL)
_DECLARATION = re.compile(r"\.reg\s*\.\w+\s+([\w$%<>,\s]+)")
_NAME = re.compile(r"[\w$%.]+")
_OPERAND = re.compile(r"\{[^}]*\}|[^,]+")


class CannotRun(Exception):
    """A statement has a form that the interpreter doesn't know."""


@dataclass(frozen=True)
class Statement:
    text: str
    guard: str | None
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    target: int = -1  # for a branch, the number of the statement that it goes to

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


def unsupported(text: str, why: str = "needs a GPU") -> Unsupported:
    return Unsupported(f"inline assembly (`{' '.join(text.split())}`) {why}")


def parse(text: str, operands: list[str]) -> list[Statement]:
    """`operands[i]` is the register that the text calls `$i`."""
    text = re.sub(r"\$\{(\d+)\}", r"$\1", _COMMENT.sub(" ", text).replace("${:uid}", ""))
    fresh = (f"${number}" for number in itertools.count(len(operands)))
    registers = ChainMap({f"${i}": register for i, register in enumerate(operands)})
    labels: ChainMap[str, int] = ChainMap()
    found: list[tuple[Statement, Mapping[str, int]]] = []
    for brace, label, piece in _PIECE.findall(text):
        if brace == "{":
            registers, labels = registers.new_child(), labels.new_child()
        elif brace:
            registers, labels = registers.parents, labels.parents
        elif label:
            labels[label] = len(found)
        elif declared := _DECLARATION.fullmatch(piece):
            registers.update(zip(_declared_names(declared[1]), fresh, strict=False))
        elif not piece.startswith(".pragma"):
            found.append((_statement(piece, registers), labels))
    return [_with_target(statement, visible) for statement, visible in found]


def _declared_names(text: str) -> list[str]:
    """`a, r<2>` declares a, r0 and r1."""
    declared = re.findall(r"([\w$%]+)\s*(?:<\s*(\d+)\s*>)?", text)
    return [f"{name}{i}" for name, count in declared for i in (range(int(count)) if count else [""])]


def _statement(text: str, registers: Mapping[str, str]) -> Statement:
    def renamed(part: str) -> str:
        # A `$N` past the last operand must not pass for one of the snippet's own registers.
        return _NAME.sub(lambda name: registers.get(name[0], name[0].replace("$", "?")), part)

    match = _INSTRUCTION.fullmatch(text)
    if not match:
        raise unsupported(text)
    opcode, *modifiers = match[2].split(".")
    rest = match[3] if opcode == "bra" else renamed(match[3])
    guard = match[1] and renamed(match[1]).replace(" ", "")
    operands = _OPERAND.findall("".join(rest.split()))
    return Statement(text, guard, opcode, tuple(modifiers), tuple(operands))


def _with_target(statement: Statement, labels: Mapping[str, int]) -> Statement:
    if statement.opcode != "bra":
        return statement
    label = ",".join(statement.operands)
    if label not in labels:
        raise unsupported(statement.text, "branches out of its snippet, which needs a GPU")
    return replace(statement, operands=(), target=labels[label])
