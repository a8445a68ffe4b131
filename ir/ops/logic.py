"""Comparisons, truth values, bit operations and selection."""

from typing import Any

import numpy as np

from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import bits, comparison, integers, promote, to_bool
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.primitives import elementwise
from symgrad.ir.shape_rules import broadcasting, same_shape


@elementwise(comparison, differentiable=False, aliases=["broadcast_less"])
def less(lhs: Array, rhs: Array) -> Any:
    """Whether `lhs < rhs`, elementwise."""
    return lhs < rhs


@elementwise(comparison, differentiable=False, aliases=["broadcast_less_equal"])
def less_equal(lhs: Array, rhs: Array) -> Any:
    """Whether `lhs <= rhs`, elementwise."""
    return lhs <= rhs


@elementwise(comparison, differentiable=False, aliases=["broadcast_equal"])
def equal(lhs: Array, rhs: Array) -> Any:
    """Whether `lhs == rhs`, elementwise.

    Example:
        >>> sym.equal(sg.Tensor([1, 2]), 2)
        Tensor([False,  True], bool)
    """
    return lhs == rhs


@composition(broadcasting, comparison, differentiable=False, aliases=["broadcast_greater"])
def greater(lhs: Value, rhs: Value) -> Value:
    """Whether `lhs > rhs`, elementwise."""
    return less(rhs, lhs)


@composition(broadcasting, comparison, differentiable=False, aliases=["broadcast_greater_equal"])
def greater_equal(lhs: Value, rhs: Value) -> Value:
    """Whether `lhs >= rhs`, elementwise."""
    return less_equal(rhs, lhs)


@composition(broadcasting, comparison, differentiable=False, aliases=["broadcast_not_equal"])
def not_equal(lhs: Value, rhs: Value) -> Value:
    """Whether `lhs != rhs`, elementwise. NaN differs from everything."""
    return ~equal(lhs, rhs)


@composition(same_shape, comparison, differentiable=False)
def isnan(data: Value) -> Value:
    """Whether each element of `data` is NaN."""
    return not_equal(data, data)


@composition(same_shape, comparison, differentiable=False)
def isinf(data: Value) -> Value:
    """Whether each element of `data` is infinite."""
    return equal(abs(data), np.inf)


@composition(same_shape, comparison, differentiable=False)
def isfinite(data: Value) -> Value:
    """Whether each element of `data` is neither infinite nor NaN."""
    return abs(data) < np.inf


@elementwise(bits, differentiable=False)
def bitwise_and(lhs: Array, rhs: Array) -> Any:
    """The bitwise and of integers or bools, `lhs & rhs`."""
    return lhs & rhs


@elementwise(bits, differentiable=False)
def bitwise_or(lhs: Array, rhs: Array) -> Any:
    """The bitwise or of integers or bools, `lhs | rhs`."""
    return lhs | rhs


@elementwise(bits, differentiable=False)
def bitwise_xor(lhs: Array, rhs: Array) -> Any:
    """The bitwise exclusive or of integers or bools, `lhs ^ rhs`."""
    return lhs ^ rhs


@elementwise(bits, differentiable=False)
def invert(data: Array) -> Any:
    """The bitwise complement of integers or bools, `~data`."""
    return ~data


@elementwise(integers, differentiable=False, aliases=["broadcast_left_shift"])
def left_shift(lhs: Array, rhs: Array) -> Any:
    """The integers `lhs << rhs`. A negative or over-wide shift gives 0."""
    return lhs << rhs


@elementwise(integers, differentiable=False, aliases=["broadcast_right_shift"])
def right_shift(lhs: Array, rhs: Array) -> Any:
    """The integers `lhs >> rhs`. A negative or over-wide shift leaves just the sign: 0 or -1."""
    return lhs >> rhs


@composition(broadcasting, to_bool, differentiable=False)
def logical_and(lhs: Value, rhs: Value) -> Value:
    """Whether `lhs` and `rhs` are both non-zero, elementwise."""
    return lhs & rhs


@composition(broadcasting, to_bool, differentiable=False)
def logical_or(lhs: Value, rhs: Value) -> Value:
    """Whether `lhs` or `rhs` is non-zero, elementwise."""
    return lhs | rhs


@composition(broadcasting, to_bool, differentiable=False)
def logical_xor(lhs: Value, rhs: Value) -> Value:
    """Whether just one of `lhs` and `rhs` is non-zero, elementwise."""
    return lhs ^ rhs


@composition(same_shape, to_bool, differentiable=False)
def logical_not(data: Value) -> Value:
    """Whether each element of `data` is zero."""
    return ~data


def _where_dtype(t: Typing) -> None:
    t["condition"].wanted = DType.bool
    promote(t.inputs[1:], t.out)


@elementwise(_where_dtype, takes_complex=True)
def where(condition: Array, x: Array, y: Array) -> Array:
    """The elements of `x` where `condition` is non-zero, and those of `y` elsewhere.

    An elementwise branch that is not selected adds exactly zero to the gradient, even where its own
    derivative is NaN or infinite.

    Example:
        >>> x = sg.Tensor([-1.0, 4.0])
        >>> sym.where(x > 0, sym.sqrt(x), 0)
        Tensor([0., 2.], float64)
    """
    return np.where(condition, x, y)


where.gradient_of("x")(lambda g, out, condition, x, y: where(condition, g, 0))
where.gradient_of("y")(lambda g, out, condition, x, y: where(condition, 0, g))
