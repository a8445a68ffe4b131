"""Symbols that stand for Python's numbers, and so take the dtype of what they meet."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad._expressions.lengths import Length
from symgrad._expressions.methods import namespace
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.graph import Value
from symgrad.ir.ops.sources import constant, weakly_typed
from symgrad.symbol import StandIn, Symbol, value_of


class TracedInt(Symbol):
    """Arithmetic with other numbers gives another weakly typed one, as it does in Python."""

    __slots__ = ()

    def _apply(self, operator: str, *operands: Any) -> Any:
        if not all(type(x) in (TracedInt, int, float) for x in operands):
            return super()._apply(operator, *operands)
        strong = (Symbol([strongly_typed(x)]) if type(x) is TracedInt else x for x in operands)
        value = value_of(namespace("_operators").FUNCTIONS[operator](*strong))
        return Symbol([value]) if value.dtype is DType.bool else as_number(value)


def as_number(scalar: Value) -> Symbol:
    return (Symbol if scalar.dtype.is_float else TracedInt)([weakly_typed(scalar)])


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
