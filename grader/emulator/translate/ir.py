"""Run Triton's front end on a kernel, and parse the IR that it gives."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from triton._C.libtriton import ir
from triton.compiler import make_backend

from grader.emulator.sites import Location
from grader.emulator.translate.number_formats import numpy_type

_STRING = re.compile(r'"([^"]*)"')  # a quote inside one is printed as \22
_OP = re.compile(r'(?:(%.+?) = )?"(\d+)"\((.*?)\)(?:\[(.*?)\])?(.*)')
_SIGNATURE = re.compile(r".* : \((.*?)\) -> \(?(.*?)\)? loc\((.*)\)")
_NAME = re.compile(r"%[^\s,:]+")
_COMMA = re.compile(r", (?![^<]*>)")


class Type(NamedTuple):
    """`element` is a number's type as the IR spells it, such as i32 or bf16; or "pointer"; or "window"."""

    element: str
    shape: tuple[int, ...] = ()
    target: "Type | None" = None  # what a pointer points to, or a window's block
    unsigned: bool = False  # the IR says so only of a window's block

    @property
    def dtype(self) -> np.dtype:
        return numpy_type(self.element)

    @property
    def is_integer(self) -> bool:
        return self.element[0] == "i" or self.element == "pointer"

    @property
    def is_index(self) -> bool:
        """Whether it is wide enough to be part of an address."""
        return self.element in ("i32", "i64", "pointer")


@dataclass(eq=False)
class Op:
    name: str
    results: list[str]
    operands: list[str]
    successors: list[tuple[str, int]]  # labels, each with its number of arguments
    attributes: str
    strings: list[str]  # the module's string literals; `attributes` holds places in this list
    regions: list[list["BasicBlock"]] = field(default_factory=list)
    operand_types: list[Type] = field(default_factory=list)
    result_types: list[Type] = field(default_factory=list)
    location: Location | None = None

    def text(self, name: str) -> str:
        """An attribute as the IR prints it, without its type; empty if there is none."""
        found = re.search(rf"\b{name} = (?:dense<|@)?(array<[^>]*|[^\s,}}>]*)", self.attributes)
        value = found[1] if found else ""
        return self.strings[int(value[1:-1])] if value.startswith('"') else value

    def number(self, name: str) -> int:
        return int(self.text(name) or 0)

    def numbers(self, name: str) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"-?\d+", self.text(name).partition(":")[2])))


@dataclass
class BasicBlock:
    label: str = "^bb0"
    arguments: dict[str, Type] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)


Region = list[BasicBlock]


class Module(NamedTuple):
    kernel: Region
    functions: dict[str, Region]


def front_end(source: Any, options: Any, target: Any) -> str:
    """A kernel's IR before any pass. Code that Triton rejects fails here, with Triton's own message."""
    options = replace(options, sanitize_overflow=bool(options.sanitize_overflow and options.debug))
    backend, context = make_backend(target), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen = backend.get_codegen_implementation(options)
    module = source.make_ir(target, options, codegen, backend.get_module_map(), context)
    # MLIR prints an invalid module in its generic form, in which all operations have one syntax.
    # An attribute that names no dialect makes a module invalid.
    module.set_attr("generic", ir.builder(context).get_int32_attr(1))
    return str(module.str())


def parse(text: str) -> Module:
    (module,) = _Parser(text).region()[0].ops
    functions = module.regions[0][0].ops
    return Module(functions[0].regions[0], {op.text("sym_name"): op.regions[0] for op in functions})


@cache
def parse_type(text: str) -> Type:
    if pointer := re.fullmatch(r"!tt\.(ptr|tensordesc)<(.*?)(, [^<>]*)?>", text):
        target = parse_type(pointer[2])
        return Type("window" if target.shape else "pointer", (), target)
    if tensor := re.fullmatch(r"((?:\d+x)+)(.*)", re.sub("^tensor<(.*)>$", r"\1", text)):
        return parse_type(tensor[2])._replace(shape=tuple(map(int, tensor[1].split("x")[:-1])))
    return Type(re.sub("^[su]i", "i", text), unsigned=text.startswith("ui"))


class _Parser:
    def __init__(self, text: str) -> None:
        self._strings: list[str] = []
        lines = [line.strip() for line in _STRING.sub(self._set_aside, text).splitlines()]
        self._aliases = dict(line.split(" = ", 1) for line in lines if line.startswith("#"))
        self._lines: Iterator[str] = (line for line in lines if line and line[0] != "#")
        self._closing = ""  # the line that ended the last region

    def _set_aside(self, string: re.Match[str]) -> str:
        """Put a number in a string's place, so that nothing in it is taken for syntax."""
        raw = re.sub(rb"\\(\w\w|\\)", _unescaped, string[1].encode())
        self._strings.append(raw.decode(errors="replace"))
        return f'"{len(self._strings) - 1}"'

    def region(self) -> Region:
        blocks: Region = []
        for line in self._lines:
            if line[0] == "}":
                self._closing = line
                break
            if line[0] == "^":
                arguments = re.findall(r"(%[^\s:]+): (.*?) loc\(", line)
                label = re.split("[(:]", line)[0]
                blocks.append(BasicBlock(label, {name: parse_type(kind) for name, kind in arguments}))
            else:
                blocks = blocks or [BasicBlock()]
                blocks[-1].ops.append(self._op(line))
        return blocks

    def _op(self, line: str) -> Op:
        results, name, operands, labels, rest = _matched(_OP, line)
        op = Op(
            self._strings[int(name)],
            _results(results or ""),
            _NAME.findall(operands),
            [],
            rest,
            self._strings,
        )
        while rest.endswith("{"):
            op.regions.append(self.region())
            rest = self._closing
        given, made, location = _matched(_SIGNATURE, rest)
        op.operand_types, op.result_types = (
            [parse_type(t) for t in _COMMA.split(s) if t] for s in (given, made)
        )
        op.attributes = op.attributes.rpartition(" : (")[0] if not op.regions else op.attributes
        op.location = self._location(location)
        if labels:
            counts = op.numbers("operandSegmentSizes")[1:] or [len(op.operands)]
            op.successors = list(zip(labels.split(", "), counts, strict=True))
        return op

    def _location(self, text: str) -> Location | None:
        while not (place := re.search(r'"(\d+)":(\d+):', text)):
            if not (alias := re.search(r"#loc\d*", text)):
                return None
            text = self._aliases[alias[0]]
        return Location(self._strings[int(place[1])], int(place[2]))


def _matched(pattern: re.Pattern[str], line: str) -> tuple[Any, ...]:
    if not (match := pattern.fullmatch(line)):
        raise ValueError(f"unknown syntax in Triton's IR: {line[:200]}")
    return match.groups()


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return b"\\" if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())


def _results(text: str) -> list[str]:
    """`%x:2` defines `%x#0` and `%x#1`."""
    groups = re.findall(r"(%[^\s,:]+)(?::(\d+))?", text)
    return [f"{name}#{i}" if count else name for name, count in groups for i in range(int(count or 1))]
