"""Write a kernel's IR as Python: its calls, branches and loops, and the operations within them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, NoReturn

import numpy as np

from grader.emulator.errors import KernelFault, Unsupported
from grader.emulator.sites import Place
from grader.emulator.translate import reductions
from grader.emulator.translate.effects import Effects
from grader.emulator.translate.elementwise import elementwise
from grader.emulator.translate.forms import Forms
from grader.emulator.translate.ir import BasicBlock, Module, Op, Region, Type
from grader.emulator.translate.listing import Var
from grader.emulator.translate.tensor_ops import tensor_op

Scope = dict[str, Var]  # by the IR's names, within one call of a function
_NEEDS_SCALARS = ("scf.", "cf.", "tt.load", "tt.store", "tt.atomic", "tt.splat")


class Translator:
    def __init__(self, module: Module) -> None:
        self._module, self.code = module, Forms()
        self.effects = Effects(self.code)
        self.conditions: list[Var] = []  # of every branch and loop
        self.loop_conditions: list[Var] = []
        self.made_from_integers: set[Var] = set()  # pointers that are

    def inline(self, region: Region, arguments: Sequence[Var]) -> list[Var]:
        """Write a function's body, and give what it returns."""
        blocks = _reachable(region)
        if len(blocks) > 1:
            return self._with_early_returns(blocks, arguments)
        return self._body(blocks[0], arguments, {})

    def _body(self, block: BasicBlock, arguments: Sequence[Var], scope: Scope) -> list[Var]:
        """Write all but the last operation, and give that one's operands."""
        scope.update(zip(block.arguments, arguments, strict=True))
        *ops, last = block.ops
        outer = self.effects.place
        for op in ops:
            self.effects.place = Place((op.location, *outer)) if op.location else outer
            results = self._op(op, [scope[name] for name in op.operands], scope)
            scope.update(zip(op.results, map(self.code.simplest, results, op.result_types), strict=True))
        self.effects.place = outer
        return [scope[name] for name in last.operands]

    def _op(self, op: Op, operands: list[Var], scope: Scope) -> list[Var]:
        match op.name:
            case "tt.call":
                return self.inline(self._module.functions[op.text("callee")], operands)
            case "scf.if" | "scf.for" | "scf.while":
                with self._same_place(self.effects.in_loop or op.name != "scf.if"):
                    write = {"scf.if": self._if, "scf.for": self._for, "scf.while": self._while}[op.name]
                    return write(op, operands, scope)
        try:
            return self._simple_op(op, operands)
        except Unsupported as error:  # only if a block gets this far
            self.code.do(_refuse, f"{error}, at {self.effects.place}")
            return [self.code.var_for(kind) for kind in op.result_types]

    def _simple_op(self, op: Op, operands: list[Var]) -> list[Var]:
        if op.name == "ub.poison":
            return [self.code.zero(op.result_types[0])]
        if op.name in ("tt.reduce", "tt.scan", "tt.map_elementwise"):
            return self._with_function(op, operands)
        results = self.effects.write(op, operands)
        results = tensor_op(self.code, op, operands) if results is None else results
        results = [elementwise(self.code, op, operands)] if results is None else results
        if op.name == "tt.int_to_ptr":
            self.made_from_integers.update(results)
        return results

    @contextmanager
    def _same_place(self, in_loop: bool) -> Iterator[None]:
        """A branch or a loop is not one of the callers of the lines within it."""
        effects = self.effects
        before = effects.place, effects.in_loop
        effects.place, effects.in_loop = Place(effects.place[1:]), in_loop
        yield
        effects.place, effects.in_loop = before

    def _assign(self, targets: Sequence[Var], values: Sequence[Var], kinds: Sequence[Type]) -> None:
        """All at once, since one target may be another's value."""
        code = self.code
        values = list(map(code.varying, values, kinds))
        held = [code.assign(code.var(v.uniform), "{0}", v) if v in targets else v for v in values]
        for target, value in zip(targets, held, strict=True):
            code.assign(target, "{0}", value)

    def _if(self, op: Op, operands: list[Var], scope: Scope) -> list[Var]:
        results = list(map(self.code.var_for, op.result_types))
        self.conditions += operands
        for header, region in zip(("if {0}:", "else:"), op.regions, strict=True):
            if region:
                with self.code.suite(header, *operands):
                    self._assign(results, self._body(region[0], [], scope), op.result_types)
        return results

    def _for(self, op: Op, operands: list[Var], scope: Scope) -> list[Var]:
        code, kinds = self.code, op.result_types
        carried, counter = list(map(code.var_for, kinds)), code.var()
        self._assign(carried, operands[3:], kinds)
        with code.suite(
            f"for {counter.name} in {{0}}({{1}}, {{2}}, {{3}}):", code.constant(_steps), *operands[:3]
        ):
            self._assign(carried, self._body(op.regions[0][0], [counter, *carried], scope), kinds)
        return carried

    def _while(self, op: Op, operands: list[Var], scope: Scope) -> list[Var]:
        code, kinds = self.code, op.operand_types
        carried = list(map(code.var_for, kinds))
        self._assign(carried, operands, kinds)
        with code.suite("while True:"):
            condition, *results = self._body(op.regions[0][0], carried, scope)
            code.do("if not {0}: break", condition)
            self._assign(carried, self._body(op.regions[1][0], results, scope), kinds)
        self.conditions.append(condition)
        self.loop_conditions.append(condition)
        return results

    def _with_early_returns(self, blocks: list[BasicBlock], arguments: Sequence[Var]) -> list[Var]:
        """The blocks form no cycle. So they are written in order, each under a test of whether it is the next."""
        code, scope, following = self.code, dict[str, Var](), self.code.var()
        inputs = {block.label: list(map(code.var_for, block.arguments.values())) for block in blocks[1:]}
        kinds = next(block.ops[-1].operand_types for block in blocks if not block.ops[-1].successors)
        results = list(map(code.var_for, kinds))
        for block in blocks:
            is_first, last = block is blocks[0], block.ops[-1]
            with (
                nullcontext()
                if is_first
                else code.suite("if {0} == {1}:", following, code.constant(block.label))
            ):
                values = self._body(block, arguments if is_first else inputs[block.label], scope)
                if not last.successors:
                    self._assign(results, values, kinds)
                    continue
                labels, types = [label for label, _ in last.successors], last.operand_types
                first = len(labels) - 1  # a branch two ways has its condition first
                self.conditions += values[:first]
                code.assign(following, "{1} if {0} else {2}" if first else "{0}", *values[:first], *labels)
                for label, count in last.successors:
                    self._assign(inputs[label], values[first : first + count], types[first : first + count])
                    first += count
        return results

    def _with_function(self, op: Op, operands: list[Var]) -> list[Var]:
        """A reduction, a scan or a map."""
        code, axis, made = self.code, op.number("axis"), op.result_types
        arrays, backwards = list(map(code.whole, operands, op.operand_types)), op.text("reverse") == "true"
        arrays = [code.pure(np.flip, array, axis) for array in arrays] if backwards else arrays
        inner, maps = list(self._leaves(op.regions[0])), op.name == "tt.map_elementwise"
        is_one_op = len(inner) == len(arrays) == 1 and len(set(inner[0].operands)) == 2 and not maps
        quick = is_one_op and reductions.in_numpy(
            inner[0].name, op.operand_types[0], axis, op.name == "tt.scan"
        )
        if quick:
            results = [code.pure(quick, *arrays)]
        else:
            needs_scalars = any(each.name.startswith(_NEEDS_SCALARS) for each in inner)
            function = self._on_arrays(op.regions[0], op.number("pack") or 1, needs_scalars)
            whole = reductions.scan if op.name == "tt.scan" else reductions.reduce
            every = code.pure(function, *arrays) if maps else code.pure(whole, function, axis, *arrays)
            results = [code.pure("{0}[{1}]", every, at) for at in range(len(made))]
        results = [code.pure(np.flip, result, axis) for result in results] if backwards else results
        return list(map(code.from_array, results, made))

    def _leaves(self, region: Region) -> Iterator[Op]:
        """A function's operations, and those of the functions that it calls."""
        for op in (op for block in _reachable(region) for op in block.ops):
            if op.name == "tt.call":
                yield from self._leaves(self._module.functions[op.text("callee")])
            elif not op.name.endswith("return"):
                yield op

    def _on_arrays(self, region: Region, pack: int, needs_scalars: bool) -> Callable[..., Any]:
        """A function on scalars, made to take arrays."""
        inner, one_by_one = Translator(self._module), needs_scalars or pack > 1
        code, kinds = inner.code, list(region[0].arguments.values())
        inner.effects.place = self.effects.place
        parameters = [code.var(uniform=False) for _ in kinds]
        values = inner.inline(region, list(map(code.scalar, parameters, kinds)) if one_by_one else parameters)
        results = list(map(code.numpy, values, region[-1].ops[-1].operand_types))
        code.do("return " + "".join(f"{{{at}}}, " for at in range(len(results))), *results)
        function = code.function(parameters)
        return (
            partial(reductions.one_by_one, function, pack)
            if one_by_one
            else partial(reductions.at_once, function)
        )


def _reachable(region: Region) -> list[BasicBlock]:
    """The blocks that can run, each after all that lead to it."""
    by_label, order, pending = (
        {block.label: block for block in region},
        TopologicalSorter[str](),
        [region[0].label],
    )
    seen = set(pending)
    order.add(region[0].label)
    for label in pending:
        for successor, _ in by_label[label].ops[-1].successors:
            order.add(successor, label)
            pending += [] if successor in seen else [successor]
            seen.add(successor)
    return [by_label[label] for label in order.static_order()]


def _refuse(reason: str) -> NoReturn:
    raise Unsupported(reason)


def _steps(start: int, end: int, step: int) -> range:
    """A GPU loops while the counter is below the end. Triton turns a loop around only if its step is a constant."""
    if step <= 0 and start < end:
        raise KernelFault(f"a loop from {start} to {end} has a step of {step}, so it would not end")
    return range(start, end, max(step, 1))
