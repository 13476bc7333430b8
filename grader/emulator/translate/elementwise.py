"""Write an element-wise operation in the cheapest form that its operands allow: Python ints, ramps, or arrays."""

import numpy as np

from grader.emulator import ramps
from grader.emulator.translate import arithmetic
from grader.emulator.translate.forms import Forms
from grader.emulator.translate.ir import Op, Type
from grader.emulator.translate.listing import Code, Var
from grader.emulator.translate.number_formats import encode, unsigned_type

# On ints. The first kind may overflow, and its result is wrapped around.
_WRAPPED = {
    "arith.addi": "{0} + {1}",
    "arith.subi": "{0} - {1}",
    "arith.muli": "{0} * {1}",
    "arith.shli": "({0} << {1} if 0 <= {1} < 64 else 0)",
    "arith.divsi": "({1} and ({0} // {1} if {0} ^ {1} >= 0 else -(-{0} // {1})))",
    "arith.trunci": "{0}",
}
_EXACT = {
    "arith.andi": "{0} & {1}",
    "arith.ori": "{0} | {1}",
    "arith.xori": "{0} ^ {1}",
    "arith.shrsi": "{0} >> ({1} if {1} >= 0 else 64)",
    "arith.remsi": "{1} and ({0} % abs({1}) if {0} >= 0 else -(-{0} % abs({1})))",
    "arith.minsi": "{0} if {0} < {1} else {1}",
    "arith.maxsi": "{0} if {0} > {1} else {1}",
}
_COMPARISONS = ["==", "!=", *["<", "<=", ">", ">="] * 2]
_ON_RAMPS: dict[str, Code] = {
    "arith.addi": ramps.add,
    "arith.subi": ramps.subtract,
    "arith.muli": ramps.multiply,
    "arith.remsi": ramps.remainder,
}
_SAME_BITS = {"arith.bitcast", "tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int"}
_ADDRESS = Type("i64")


def elementwise(code: Forms, op: Op, operands: list[Var]) -> Var:
    if op.name == "arith.constant":
        return _constant(code, op.text("value"), op.result_types[0])
    if op.name == "tt.addptr":
        return _add_to_pointer(code, op, *operands)
    if op.name == "arith.select" and operands[0].uniform and operands[1].uniform == operands[2].uniform:
        _, a, b = operands
        return code.pure(
            "{1} if {0} else {2}", *operands, uniform=a.uniform, may_be_ramp=a.may_be_ramp or b.may_be_ramp
        )
    if op.name in _SAME_BITS:
        return _same_bits(code, operands[0], op.operand_types[0], op.result_types[0])
    if op.name == "arith.extsi" and op.result_types[0].element == "i64":
        return _widened(code, operands[0], op.operand_types[0])
    if operands and op.operand_types[0].is_integer:
        quick = _on_integers(
            code, op.name, op.number("predicate"), operands, op.operand_types[0], op.result_types[0]
        )
        if quick:
            return quick
    function = arithmetic.function_of(op)
    result = code.pure(function, *map(code.numpy, operands, op.operand_types))
    return code.scalar(result, op.result_types[0]) if all(var.uniform for var in operands) else result


def _on_integers(
    code: Forms, name: str, predicate: int, operands: list[Var], given: Type, made: Type
) -> Var | None:
    if all(var.uniform for var in operands):
        expression = _on_ints(name, predicate, given, made)
        return code.pure(expression, *operands, uniform=True) if expression else None
    if not any(var.may_be_ramp for var in operands):
        return None
    if name in _ON_RAMPS:
        return code.pure(_ON_RAMPS[name], *operands, given.dtype, may_be_ramp=True)
    if name == "arith.cmpi" and 2 <= predicate < arithmetic.FIRST_UNSIGNED:
        return code.pure(ramps.compare, *operands, given.dtype, arithmetic.INTEGER_PREDICATES[predicate])
    return None


def _on_ints(name: str, predicate: int, given: Type, made: Type) -> str | None:
    mask = (1 << 8 * given.dtype.itemsize) - 1
    if name == "arith.cmpi":
        unsigned = f" & {mask}" if predicate >= arithmetic.FIRST_UNSIGNED else ""
        return f"{{0}}{unsigned} {_COMPARISONS[predicate]} {{1}}{unsigned}"
    if name == "arith.extui":
        return f"{{0}} & {mask}"
    if made.element == "i1":
        return _EXACT[name] if name in arithmetic.ON_BITS else None
    return _wrapped(_WRAPPED[name], made) if name in _WRAPPED else _EXACT.get(name)


def _wrapped(expression: str, kind: Type) -> str:
    half = 1 << 8 * kind.dtype.itemsize - 1
    return f"({expression} + {half} & {2 * half - 1}) - {half}"


def _same_bits(code: Forms, var: Var, given: Type, made: Type) -> Var:
    if given.dtype == made.dtype:
        return var
    result = code.pure("{0}.view({1})", code.numpy(var, given), made.dtype)
    return code.scalar(result, made) if var.uniform else result


def _widened(code: Forms, var: Var, kind: Type) -> Var:
    if var.uniform:
        return code.pure("int({0})", var, uniform=True) if kind.element == "i1" else var
    return (
        var if kind.element == "i64" else code.pure(ramps.widen, var, kind.dtype, may_be_ramp=var.may_be_ramp)
    )


def _add_to_pointer(code: Forms, op: Op, pointer: Var, offset: Var) -> Var:
    target = op.operand_types[0].target
    assert target
    kind, size = op.operand_types[1], target.dtype.itemsize
    if pointer.uniform and offset.uniform:
        return code.pure(_wrapped("{0} + {1} * {2}", _ADDRESS), pointer, offset, size, uniform=True)
    offset = _widened(code, offset, kind) if offset.uniform else offset
    may_be_ramp = pointer.may_be_ramp or offset.may_be_ramp
    return code.pure(ramps.moved, pointer, offset, kind.dtype, size, may_be_ramp=may_be_ramp)


def _constant(code: Forms, text: str, kind: Type) -> Var:
    if text.startswith("0x"):
        number = np.array(int(text, 16), unsigned_type(kind.dtype)).view(kind.dtype)
    elif kind.is_integer:
        number = encode(int({"true": "1", "false": "0"}.get(text, text)), kind.element)
    else:
        number = encode(float(text), kind.element)
    return code.scalar(code.constant(number[()]), kind)
