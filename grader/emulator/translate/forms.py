"""Change the form in which a variable is held: one number, a ramp, or an array."""

import numpy as np

from grader.emulator import ramps
from grader.emulator.translate.ir import Type
from grader.emulator.translate.listing import Listing, Var
from grader.emulator.translate.number_formats import unsigned

_WHOLE = "{0} if {0}.shape == {1} else {2}({0}, {1})"  # a test is quicker than a call


class Forms(Listing):
    def __init__(self) -> None:
        super().__init__()
        self._simplest: dict[Var, Var] = {}

    def numpy(self, var: Var, kind: Type) -> Var:
        """An array, or a NumPy scalar if it is uniform."""
        if var.may_be_ramp:
            return self.pure(ramps.dense, var, kind.dtype)
        return self.pure(kind.dtype.type, var, uniform=True) if var.uniform and kind.is_integer else var

    def whole(self, var: Var, kind: Type) -> Var:
        """An array with every element of the tensor; a scalar's has one."""
        return self.pure(_WHOLE, self.numpy(var, kind), kind.shape or (1,), ramps.spread)

    def scalar(self, var: Var, kind: Type) -> Var:
        """The uniform form of a NumPy scalar, or of an array with one element."""
        return self.pure("{0}.item()" if kind.is_integer else "{0}.flat[0]", var, uniform=True)

    def from_array(self, var: Var, kind: Type) -> Var:
        return var if kind.shape else self.scalar(var, kind)

    def varying(self, var: Var, kind: Type) -> Var:
        """The form that any tensor of this type can take, as a variable that is assigned twice must."""
        if not (var.uniform and kind.shape):
            return var
        if kind.is_index:
            return self.pure(ramps.repeated, var, len(kind.shape), may_be_ramp=True)
        return self.pure(np.full, (1,) * len(kind.shape), var, kind.dtype)

    def var_for(self, kind: Type) -> Var:
        return self.var(uniform=not kind.shape, may_be_ramp=kind.is_index)

    def zero(self, kind: Type) -> Var:
        if kind.element == "window":
            return self.constant(None)
        return self.scalar(self.constant(kind.dtype.type(0)), kind)

    def simplest(self, var: Var, kind: Type) -> Var:
        """A constant tensor becomes uniform if its elements are all the same, and a ramp if it could be an index."""
        if var.uniform or not var.is_constant:
            return var
        if var not in self._simplest:
            array, simplest = ramps.dense(var.value, kind.dtype), var
            if (unsigned(array) == unsigned(array).flat[0]).all():
                simplest = self.scalar(self.constant(array.flat[0]), kind)
            elif kind.is_index and type(var.value) is not ramps.Ramp:
                simplest = self.constant(ramps.Ramp(0, ramps.Pattern(array.astype(np.int64))), False, True)
            self._simplest[var] = self._simplest[simplest] = simplest
        return self._simplest[var]
