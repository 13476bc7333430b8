"""Operations on whole tensors: changes of shape, products, gathers and histograms."""

from collections.abc import Callable
from functools import cache
from operator import itemgetter

import numpy as np

from grader.emulator import ramps
from grader.emulator.errors import Unsupported
from grader.emulator.translate.forms import Forms
from grader.emulator.translate.ir import Op
from grader.emulator.translate.listing import Var
from grader.emulator.translate.number_formats import decode, encode, numpy_type, unsigned

Shape = tuple[int, ...]
_HALVES = itemgetter((..., 0)), itemgetter((..., -1))
_SCALED_FORMATS = {0: "f8E4M3FN", 1: "f8E5M2", 4: "e2m1", 5: "bf16", 6: "f16"}
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def _moved(code: Forms, var: Var, function: Callable[..., np.ndarray], *arguments: object) -> list[Var]:
    if var.may_be_ramp:
        return [code.pure(ramps.rearranged, var, function, *arguments, may_be_ramp=True)]
    return [var if var.uniform else code.pure(function, var, *arguments)]


@cache
def _with_new_axis(axis: int) -> Callable[[np.ndarray], np.ndarray]:
    return itemgetter((slice(None),) * axis + (None,))


def _reshaped(array: np.ndarray, old: Shape, new: Shape) -> np.ndarray:
    return ramps.spread(array, old).reshape(new)


def _split(code: Forms, op: Op, var: Var) -> list[Var]:
    if op.result_types[0].shape:
        return [part for half in _HALVES for part in _moved(code, var, half)]
    pair = code.whole(var, op.operand_types[0])
    return [code.scalar(code.pure(half, pair), op.result_types[0]) for half in _HALVES]


def _joined(a: np.ndarray, b: np.ndarray, shape: Shape) -> np.ndarray:
    """Each half stays dense in memory, which makes this and a later split or transpose quick."""
    both = np.empty((2, *shape[:-1]), a.dtype)
    both[0], both[1] = a, b
    return both.transpose(*range(1, len(shape)), 0)


def _histogram(bins: int, values: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
    return np.bincount(values[(values >= 0) & (values < bins) & mask], minlength=bins).astype(np.int32)


def _gathered(source: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    return np.take_along_axis(source, indices % np.int64(source.shape[axis]), axis)


def _dot(a: np.ndarray, b: np.ndarray, total: np.ndarray, elements: tuple[str, str, str]) -> np.ndarray:
    wide = np.float64 if elements[2] in ("i32", "f64") else np.float32
    a, b, total = (
        decode(x, element).astype(wide, copy=False)
        for x, element in zip((a, b, total), elements, strict=True)
    )
    result = a @ b + total
    return encode(result.astype(np.int64) if elements[2] == "i32" else result, elements[2])


def _unscaled(data: np.ndarray, element: str, scale: np.ndarray | None, scale_element: str) -> np.ndarray:
    """An operand of `tl.dot_scaled`, with the dimension that is summed over last."""
    if element == "e2m1":
        numbers = np.stack([_E2M1[data & 15], _E2M1[data >> 4 & 15]], -1).reshape(*data.shape[:-1], -1)
    else:
        numbers = decode(data.view(numpy_type(element)), element).astype(np.float32)
    if scale is None:
        return numbers
    powers = np.where(scale == -1, np.nan, np.exp2(unsigned(scale) - 127.0))
    factors = powers if scale_element == "i8" else decode(scale, scale_element)
    return numbers * np.repeat(factors, numbers.shape[-1] // scale.shape[-1], -1).astype(np.float32)


def _dot_scaled(code: Forms, op: Op, *operands: Var) -> list[Var]:
    formats = [_SCALED_FORMATS.get(op.number(name)) for name in ("a_elem_type", "b_elem_type")]
    if None in formats or "false" in (op.text("lhs_k_pack"), op.text("rhs_k_pack")):
        raise Unsupported("the emulator's tl.dot_scaled has no 6-bit floats, and packs only along K")
    a, b, total, *rest = map(code.whole, operands, op.operand_types)
    scales = zip(rest, [kind.element for kind in op.operand_types[3:]], strict=True)
    a_scale, b_scale = (
        next(scales) if given else (None, "") for given in op.numbers("operandSegmentSizes")[3:]
    )
    a = code.pure(_unscaled, a, formats[0], *a_scale)
    b = code.pure("{0}.mT", code.pure(_unscaled, code.pure("{0}.mT", b), formats[1], *b_scale))
    return [code.pure(_dot, a, b, total, ("f32", "f32", op.result_types[0].element))]


def tensor_op(code: Forms, op: Op, operands: list[Var]) -> list[Var] | None:
    """The results, or None if `op` is of another kind."""
    given, made = op.operand_types, op.result_types

    def wholes() -> list[Var]:
        return list(map(code.whole, operands, given))

    match op.name:
        case "tt.make_range":
            return [code.pure(np.arange, op.number("start"), op.number("end"), 1, made[0].dtype)]
        case "tt.splat" | "tt.broadcast":
            return operands
        case "tt.unsplat":
            return [code.scalar(wholes()[0], made[0])]
        case "tt.expand_dims":
            return _moved(code, operands[0], _with_new_axis(op.number("axis")))
        case "tt.reshape" if not (operands[0].uniform or operands[0].may_be_ramp):
            return [code.pure("{0}.reshape({1})", *wholes(), made[0].shape)]
        case "tt.reshape":
            return _moved(code, operands[0], _reshaped, given[0].shape, made[0].shape)
        case "tt.trans":
            return _moved(code, operands[0], np.ndarray.transpose, op.numbers("order"))
        case "tt.split":
            return _split(code, op, operands[0])
        case "tt.join":
            return [code.pure(_joined, *map(code.numpy, operands, given), made[0].shape)]
        case "tt.cat":
            return [code.pure(np.append, *wholes(), 0)]
        case "tt.histogram":
            return [code.pure(_histogram, made[0].shape[0], *wholes())]
        case "tt.gather":
            return [code.pure(_gathered, *wholes(), op.number("axis"))]
        case "tt.dot":
            a, b, total = code.whole(operands[0], given[0]), code.whole(operands[1], given[1]), operands[2]
            return [code.pure(_dot, a, b, code.numpy(total, given[2]), tuple(kind.element for kind in given))]
        case "tt.dot_scaled":
            return _dot_scaled(code, op, *operands)
    return None
