"""The Python function that a kernel becomes, while it is being written.

Work on constants is done at once, work that repeats is done once, and work that nothing needs is dropped.
"""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from greenlet import getcurrent

Code = str | Callable[..., Any]  # a function, or an expression with {0}, {1} and so on for its arguments
_UNKNOWN: Any = object()


@dataclass(eq=False)
class Var:
    """A *uniform* one is held as a single number: an int, a bool, or a NumPy scalar for a float.

    Any other is an array of its tensor's rank, in which a dimension of one stands for any length; or a ramp.
    """

    name: str
    uniform: bool = True
    may_be_ramp: bool = False
    value: Any = _UNKNOWN
    lines: list["Line"] = field(default_factory=list)  # that assign to it

    @property
    def is_constant(self) -> bool:
        return self.value is not _UNKNOWN


@dataclass(eq=False)
class Line:
    text: str
    suite: tuple[int, ...]  # a number for each statement that it is nested in
    outputs: Sequence[Var]
    inputs: Sequence[Var]
    has_effect: bool


class Listing:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._lines: list[Line] = []
        self._suite: tuple[int, ...] = ()
        self._globals: dict[str, Any] = {"current_block": getcurrent}
        self._constants: dict[Any, Var] = {}
        self._computed: ChainMap[Any, Var] = ChainMap()
        self.block = Var("block")  # the Block that runs this code

    def var(self, uniform: bool = True, may_be_ramp: bool = False) -> Var:
        return Var(f"v{next(self._numbers)}", uniform, may_be_ramp and not uniform)

    def constant(self, value: Any, uniform: bool = True, may_be_ramp: bool = False) -> Var:
        key = (_identity(value), uniform)
        if key not in self._constants:
            var = self._constants[key] = self.var(uniform, may_be_ramp)
            var.name, var.value = f"({value})" if type(value) in (int, bool) else var.name, value
            self._globals[var.name] = value
        return self._constants[key]

    def pure(self, code: Code, *arguments: Any, uniform: bool = False, may_be_ramp: bool = False) -> Var:
        """A result that depends on nothing but the arguments. One that is not a Var is a constant."""
        text, inputs = self._expression(code, arguments)
        if text in self._computed:
            return self._computed[text]
        if all(var.is_constant for var in inputs):
            result = self._computed.maps[-1][text] = self.constant(
                eval(text, self._globals), uniform, may_be_ramp
            )
        else:
            result = self._computed[text] = self.var(uniform, may_be_ramp)
            self._add(text, [result], inputs, has_effect=False)
        return result

    def assign(self, target: Var, code: Code, *arguments: Any, has_effect: bool = False) -> Var:
        text, inputs = self._expression(code, arguments)
        self._add(text, [target], inputs, has_effect)
        return target

    def do(self, code: Code, *arguments: Any) -> None:
        text, inputs = self._expression(code, arguments)
        self._add(text, [], inputs, has_effect=True)

    @contextmanager
    def suite(self, header: str, *arguments: Var) -> Iterator[None]:
        """The lines inside go under `header`, such as "if {0}:"."""
        self.do(header, *arguments)
        outer = self._suite, self._computed
        self._suite, self._computed = (*self._suite, next(self._numbers)), self._computed.new_child()
        self.do("pass")
        try:
            yield
        finally:
            self._suite, self._computed = outer

    def _expression(self, code: Code, arguments: Sequence[Any]) -> tuple[str, list[Var]]:
        inputs = [each if isinstance(each, Var) else self.constant(each) for each in arguments]
        names = [var.name for var in inputs]
        return code.format(*names) if isinstance(
            code, str
        ) else f"{self.constant(code).name}({', '.join(names)})", inputs

    def _add(self, text: str, outputs: list[Var], inputs: list[Var], has_effect: bool) -> None:
        line = Line(
            "".join(f"{var.name} = " for var in outputs) + text, self._suite, outputs, inputs, has_effect
        )
        self._lines.append(line)
        for var in outputs:
            var.lines.append(line)

    def function(self, parameters: Sequence[Var]) -> Callable[..., Any]:
        needed = origins(var for line in self._lines if line.has_effect for var in line.inputs)
        lines = [line for line in self._lines if line.has_effect or not needed.isdisjoint(line.outputs)]
        last_uses = {var: line for line in lines for var in line.inputs}
        source = [f"def kernel({', '.join(var.name for var in parameters)}):", " block = current_block()"]
        for line in lines:
            # Arrays are let go of at once, since many blocks are part way through at any time.
            spent = {
                var.name: None
                for var in line.inputs
                if not var.uniform
                and last_uses[var] is line
                and [each.suite for each in var.lines] == [line.suite]
            }
            ending = f"; del {', '.join(spent)}" if spent and not line.text.endswith(":") else ""
            source.append(" " * (1 + len(line.suite)) + line.text + ending)
        used = {var.name for line in lines for var in line.inputs} | {"current_block"}
        scope = {name: value for name, value in self._globals.items() if name in used or callable(value)}
        exec(compile("\n".join(source), "<emulated kernel>", "exec"), scope)
        return scope["kernel"]


def origins(variables: Iterable[Var], stop_at: Callable[[Var], bool] = lambda var: False) -> set[Var]:
    """These variables, and all that they are computed from."""
    found, pending = set(), list(variables)
    while pending:
        if (var := pending.pop()) not in found:
            found.add(var)
            pending += [] if stop_at(var) else [each for line in var.lines for each in line.inputs]
    return found


def _identity(value: Any) -> Any:
    """Equal for constants that can stand for each other. A float goes by its bits, to tell 0.0 from -0.0."""
    if isinstance(value, np.generic):
        return type(value), value.tobytes()
    return (type(value), value) if isinstance(value, int | str | tuple | np.dtype) else id(value)
