"""Symbols that stand for Python's numbers, and so take the dtype of what they meet."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad._expressions.lengths import Length
from symgrad._expressions.methods import namespace
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import negative
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.sources import constant, weakly_typed
from symgrad.symbol import StandIn, Symbol, value_of

_COUNTS_BOOLS = {"add", "subtract", "multiply", "floor_divide", "mod", "power", "negative"}
"""Python takes a bool as an int here, as in `(step > 10) + (step > 20)`. NumPy does not."""


class TracedNumber(Symbol):
    """Arithmetic with other numbers is in 64 bits, and gives another number, as in Python."""

    __slots__ = ()

    def _apply(self, operator: str, *operands: Any) -> Any:
        if not all(type(x) in (TracedNumber, int, float) for x in operands):
            return super()._apply(operator, *operands)
        strong = [Symbol([strongly_typed(x)]) if type(x) is TracedNumber else x for x in operands]
        if operator in _COUNTS_BOOLS:
            strong = [x.astype("int64") if _is_bool(x) else x for x in strong]
        function = _power if operator == "power" else namespace("_operators").FUNCTIONS[operator]
        value = value_of(function(*strong))
        return TracedNumber([value]) if value.dtype is DType.bool else as_number(value)


def _is_bool(operand: Any) -> bool:
    return isinstance(operand, Symbol) and value_of(operand).dtype is DType.bool


def _power(base: Any, exponent: Any) -> Any:
    """Python's `2 ** -1` is a float, but a dtype cannot depend on the sign that a call gives."""
    power = namespace().pow
    if any(strongly_typed(x).dtype.is_float for x in (base, exponent)):
        return power(base, exponent)
    if type(exponent) is int:
        return power(base, float(exponent) if exponent < 0 else exponent)
    if value_of(exponent).node.op is negative:
        return power(base, exponent.astype("float64"))
    reason = "an int to a negative power would be a float: make the base one, as in 2.0 ** n"
    return power(base, Symbol([checked(value_of(exponent), value_of(exponent >= 0), reason)]))


def as_number(scalar: Value) -> Symbol:
    return TracedNumber([weakly_typed(scalar)])


def strongly_typed(x: Any) -> Value:
    """A symbol, a tensor, an array or a number, in the dtype that NumPy would give it."""
    if isinstance(x, Symbol | StandIn | Length):
        value = value_of(x)
        if value.node.op is weakly_typed:
            return value.node.inputs[0]
        if value.literal is None:
            return value
        x = value.literal
    return constant(array := np.asarray(x), as_dtype(array.dtype))
