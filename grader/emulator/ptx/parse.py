"""PTX text as functions, variables and statements. Operands stay text."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from grader.emulator.errors import Unsupported

SourcePlace = tuple[tuple[str, int], ...]  # a file and a line of the source, and then those that called it
MOVED = ("", 0)  # first in the place of a load or store that has no line, and borrows the one before

_COMMENT = re.compile(r"(^[ \t]*\.(?:loc|file)\b.*)|//.*|/\*(?s:.*?)(?:\*/|\Z)", re.M)
_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?(?:// end inline asm|\Z)", re.S)
_PIECE = re.compile(
    r"""\s*(?:
    (?P<line>\.(?:loc|file|version|target|address_size)\b.*)
    | (?P<section>\.section\b[^{}]*\{[^{}]*\})
    | (?P<brace>[{}])
    | (?P<label>[\w$%]+)\s*:(?!:)
    | (?P<function>(?:\.(?:visible|weak|extern)\s+)*\.(?:entry|func)\b[^{;]*[{;])
    | (?P<statement>[^;]*);
    )""",
    re.X,
)
_STATEMENT = re.compile(r"(?:@\s*(!?)\s*([\w$%]+)\s+)?([\w.:]+)\s*(.*)", re.S)
_COUNT = r"(?:0|[1-9]\d{0,18}|0[xX][0-9a-fA-F]{1,16})?"
_VARIABLE = re.compile(rf"([\w$%]+)\s*(?:<(\d+)>)?((?:\s*\[\s*{_COUNT}\s*\])*)\s*(?:=\s*(.*))?", re.S)
_SPACES = ("reg", "shared", "local", "param", "global", "const")
_TYPE = re.compile(r"pred|(?:[subf]|bf|tf)(\d+)(?:x(\d))?|e\dm\d(?:x(\d))?")


def bits_of(kind: str) -> int | None:
    """The width of one of PTX's types, or None if this is none."""
    if not (found := _TYPE.fullmatch(kind)):
        return None
    return 1 if kind == "pred" else int(found[1] or 8) * int(found[2] or found[3] or 1)


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    kind: str
    lanes: int  # of a vector type, else 1
    count: int  # of elements; 0 for `[]`
    alignment: int
    initial: list[str]

    @property
    def size(self) -> int:
        return (bits_of(self.kind) or 0) // 8 * self.lanes * self.count


@dataclass(eq=False)
class Label:
    targets: list[str] = field(default_factory=list)  # if it names a table of branch targets


@dataclass(eq=False)
class Scope:
    outer: "Scope | None" = None
    names: dict[str, "Variable | Label | Function"] = field(default_factory=dict)
    numbered: dict[str, Variable] = field(default_factory=dict)  # declared as `%r<10>`

    def find(self, name: str) -> "Variable | Label | Function | None":
        found = self.names.get(name) or self.numbered.get(name.rstrip("0123456789"))
        return found or (self.outer.find(name) if self.outer else None)


class Statement(NamedTuple):
    opcode: str
    operands: list[str]
    guard: str | None
    is_negated: bool
    scope: Scope
    place: SourcePlace


@dataclass(eq=False)
class Function:
    name: str
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, list[int]]  # such as `maxntid`
    body: list[Statement | Label] | None  # None if it is only declared


def split(text: str) -> list[str]:
    """At the commas that no bracket encloses."""
    parts: list[str] = []
    depth = 0
    for part in text.split(",") if text.strip() else ():
        if depth:
            parts[-1] += "," + part
        else:
            parts.append(part)
        depth += (
            sum(map(part.count, "{[(")) - sum(map(part.count, "}])")) if re.search(r"[^\w\s%]", part) else 0
        )
    return [part.strip() for part in parts]


def parse(text: str) -> Scope:
    """The module's outermost scope. Raises `Unsupported` for text that it can't read."""
    # From Triton 3.9, each line of a piece of inline assembly claims the next line of the source.
    text = _INLINE_ASSEMBLY.sub(lambda found: re.sub(r"(?m)^[ \t]*\.loc\b.*", "", found[0]), text)
    return _Parser(_COMMENT.sub(r"\1", text)).module()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.files = {
            int(number): path for number, path in re.findall(r'\.file\s+(\d{1,9})\s+"([^"\n]*)"', text)
        }
        self.callers: dict[str, SourcePlace] = {}  # by position, for code that was inlined there
        self.place: SourcePlace = ()
        self.has_line = True
        self.top = Scope()  # it also lists the global variables of inner scopes

    def pieces(self) -> Iterator[tuple[str, str]]:
        at = 0
        while found := _PIECE.match(self.text, at):
            yield str(found.lastgroup), found[str(found.lastgroup)]
            at = found.end()
        if rest := self.text[at:].strip():
            raise Unsupported(f"the emulator can't read this PTX: {rest[:60]!r}")

    def module(self) -> Scope:
        scope = top = self.top
        body: list[Statement | Label] = []
        for kind, text in self.pieces():
            if kind == "statement":
                self.statement(text.strip(), scope, body)
            elif kind == "line" and text.startswith(".loc"):
                self.locate(text)
            elif kind == "label":
                body.append(label := Label())
                scope.names[text] = label
            elif kind == "function":
                function, inner = self.function(text[:-1], top)
                if text.endswith("{"):
                    function.body, scope, self.place = (body := []), inner, ()
                if function.body is not None or function.name not in top.names:
                    top.names[function.name] = function
            elif kind == "brace":
                scope = Scope(scope) if text == "{" else scope.outer or top
        return top

    def locate(self, line: str) -> None:
        """nvcc names a caller with `inlined_at`, and Triton in the comment."""
        code, _, comment = line.partition("//")
        position, *inlined = re.findall(r"\b\d{1,9}\s+\d{1,9}\s+\d+", code) or ["0 0 0"]
        callers: tuple[tuple[str, int], ...] = ()
        if inlined:
            file, number, _ = map(int, inlined[0].split())
            callers = self.callers.get(inlined[0], ((self.files.get(file, ""), number),))
        if "@[" in comment:
            callers = tuple(
                (name, int(n)) for name, n in re.findall(r"@\[ ([^@]+?):(\d{1,9})(?::\d+)? ", comment)
            )
        file, number, _ = map(int, position.split())
        self.has_line = bool(number)  # the compiler gives line 0 to code that it has merged or moved
        if number:
            self.place = self.callers[position] = ((self.files.get(file, ""), number), *callers)

    def function(self, head: str, top: Scope) -> tuple[Function, Scope]:
        found = re.search(
            r"\.(?:entry|func)\s*(?:\(([^)]*)\))?\s*([\w$%]+)\s*(?:\(([^)]*)\))?(.*)", head, re.S
        )
        if not found:
            raise Unsupported(f"the emulator can't read this PTX: {head[:60]!r}")
        scope = Scope(top)
        results, parameters = (
            [v for each in split(found[at] or "") for v in _declare(each, scope)] for at in (1, 3)
        )
        directives = {
            name: [int(number) for number in re.findall(r"\d{1,9}", numbers)]
            for name, numbers in re.findall(r"\.(\w+)([\d\s,]*)", found[4])
        }
        return Function(found[2], parameters, results, directives, None), scope

    def statement(self, text: str, scope: Scope, body: list[Statement | Label]) -> None:
        if text.startswith(".branchtargets") and body and isinstance(body[-1], Label):
            body[-1].targets = split(text.removeprefix(".branchtargets"))
        elif text.startswith("."):
            for variable in _declare(text, scope):
                if variable.space in ("global", "const"):
                    self.top.names[f"{variable.name} {len(self.top.names)}"] = variable
        elif found := _STATEMENT.fullmatch(text):
            negated, guard, opcode, operands = found.groups()
            is_moved_access = not self.has_line and opcode.startswith(("ld.", "st."))
            place = (MOVED, *self.place) if is_moved_access else self.place
            body.append(Statement(opcode, split(operands), guard, bool(negated), scope, place))
        elif text:
            raise Unsupported(f"the emulator can't read this PTX: {text[:60]!r}")


def _declare(text: str, scope: Scope) -> list[Variable]:
    """Other directives, such as `.pragma`, mean nothing here."""
    head = re.match(r"(?:\s*\.(?:align\s+\d+|attribute\s*\([^)]*\)|[\w:]+))*", text)
    assert head
    words = re.findall(r"\.([\w:]+)", head[0])
    spaces, kinds = [word for word in words if word in _SPACES], [word for word in words if bits_of(word)]
    if not spaces or not kinds:
        return []
    lanes = next((int(word[1]) for word in words if word in ("v2", "v4", "v8")), 1)
    # After `.ptr`, the alignment is that of what it points to.
    aligned = re.search(r"\.align\s+([1-9]\d{0,5})", head[0].partition(".ptr")[0])
    alignment = int(aligned[1]) if aligned else max(1, (bits_of(kinds[0]) or 0) // 8 * lanes)
    variables = []
    for part in split(text[head.end() :]):
        if not (found := _VARIABLE.fullmatch(part)):
            raise Unsupported(f"the emulator can't read this PTX: {text[:60]!r}")
        name, numbered, sizes, initial = found.groups()
        values = split(re.sub("[{}]", "", initial or ""))
        count = math.prod(
            int(size, 0) if size else len(values) for size in re.findall(r"\[\s*(\w*)\s*\]", sizes)
        )
        variables.append(variable := Variable(name, spaces[0], kinds[0], lanes, count, alignment, values))
        (scope.numbered if numbered else scope.names)[name] = variable
    return variables
