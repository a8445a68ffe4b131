"""Elementwise arithmetic. Every operator here broadcasts as NumPy's does."""

from typing import Any

import numpy as np

from symgrad.ir.dtype_rules import any_values, floats, numbers, same_dtype, to_real
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.logic import equal, isfinite, where
from symgrad.ir.ops.parts import conj_if_complex, conjugated, real_number
from symgrad.ir.primitives import elementwise
from symgrad.ir.registry import OPERATORS
from symgrad.ir.shape_rules import same_shape


def _pass(g: Value, *_: Value) -> Value:
    return g


@elementwise(any_values, public=False)
def chain(g: Array, slope: Array) -> Array:
    """`g * slope`, except that a zero `g` stays zero even where `slope` is not finite.

    Gradient rules multiply by derivatives with this, so that a branch which `where` did not select
    contributes nothing. A complex `slope` is conjugated, so the rule of a holomorphic function
    holds for complex numbers too.
    """
    return np.where(g == 0, g, g * slope)


def times_unless_zero(first: Value, second: Value) -> Value:
    """As `chain`, but a zero on either side wins, and then the other side gets no gradient."""
    return chain(where(equal(second, 0) & ~isfinite(first), 0, first), second)


@elementwise(any_values, public=False)
def chain_both(g: Array, h: Array) -> Array:
    """`conj(g) * h` for two cotangents. Either may be the zero of a branch that was not taken."""
    return np.where(h == 0, h, np.where(g == 0, g, g * h))


chain.gradient_of("g")(lambda h, out, g, slope: chain(h, conjugated(slope)))
chain.gradient_of("slope")(lambda h, out, g, slope: chain_both(h, g))
chain_both.gradient_of("g")(lambda k, out, g, h: chain_both(k, h))
chain_both.gradient_of("h")(lambda k, out, g, h: chain_both(conjugated(k), g))


@composition(same_shape, same_dtype, gradient=[_pass], aliases=["identity"], takes_complex=True)
def copy(data: Value) -> Value:
    """The values of `data`, unchanged."""
    return data


@elementwise(numbers, gradient=[lambda g, out, x: -g], takes_complex=True)
def negative(data: Array) -> Array:
    """The negation, `-data`."""
    return np.negative(data)


@elementwise(lambda t: to_real(t, any_values))  # kinks.py has its gradient
def abs_(data: Array) -> Any:
    """The absolute value of `data`, or its magnitude if complex. Its derivative at 0 is 0.

    Example:
        >>> sym.abs(sg.Tensor([-1.5, 2.0]))
        Tensor([1.5, 2. ], float64)
    """
    return np.abs(data)


@elementwise(any_values, gradient=[_pass, _pass], aliases=["broadcast_add"], takes_complex=True)
def add(lhs: Array, rhs: Array) -> Any:
    """The elementwise sum, `lhs + rhs`.

    Example:
        >>> sym.add(sg.Tensor([[1], [2]]), [10, 20])
        Tensor([[11, 21],
                [12, 22]], int64)
    """
    return lhs + rhs


@elementwise(
    numbers,
    gradient=[_pass, lambda g, out, a, b: -g],
    aliases=["broadcast_sub"],
    takes_complex=True,
)
def subtract(lhs: Array, rhs: Array) -> Any:
    """The elementwise difference, `lhs - rhs`.

    Example:
        >>> sym.subtract(sg.Tensor([3.0, 5.0]), 1)
        Tensor([2., 4.], float64)
    """
    return lhs - rhs


@elementwise(
    any_values,
    gradient=[lambda g, out, a, b: chain(g, b), lambda g, out, a, b: chain(g, a)],
    aliases=["broadcast_mul"],
)
def multiply(lhs: Array, rhs: Array) -> Any:
    """The elementwise product, `lhs * rhs`.

    Example:
        >>> sym.multiply(sg.Tensor([1.0, 2.0]), [3.0, 4.0])
        Tensor([3., 8.], float64)
    """
    return lhs * rhs


@elementwise(
    floats,
    gradient=[lambda g, out, a, b: chain(g, 1 / b), lambda g, out, a, b: chain(g, -out / b)],
    cost=4,
    aliases=["broadcast_div", "true_divide"],
)
def divide(lhs: Array, rhs: Array) -> Any:
    """The elementwise quotient, `lhs / rhs`. Integers give floats.

    Example:
        >>> sym.divide(sg.Tensor([1.0, 3.0]), 2)
        Tensor([0.5, 1.5], float64)
    """
    return lhs / rhs


@elementwise(numbers, cost=40, gradient=[None, None])
def floor_divide(lhs: Array, rhs: Array) -> Any:
    """The quotient rounded down, `lhs // rhs`. An integer divided by 0 gives 0."""
    return lhs // rhs


@elementwise(
    numbers,
    gradient=[_pass, lambda g, out, a, b: chain(-g, a // b)],
    cost=40,
    aliases=["broadcast_mod", "remainder"],
)
def mod(lhs: Array, rhs: Array) -> Any:
    """The remainder `lhs % rhs`, which has the sign of `rhs`. An integer modulo 0 gives 0."""
    return lhs % rhs


@elementwise(numbers, cost=80, aliases=["broadcast_pow"])
def power(lhs: Array, rhs: Array) -> Any:
    """The elementwise power, `lhs ** rhs`.

    An integer to a negative power is truncated: it gives 0, unless the base is 1 or -1.

    Example:
        >>> sym.power(sg.Tensor([2.0, 3.0]), 2)
        Tensor([4., 9.], float64)
    """
    if lhs.dtype.kind == "f":
        # With a scalar exponent of 0.5 NumPy takes `sqrt`, which differs at -0 and -inf.
        result = lhs**rhs
        return np.where(rhs == 0.5, np.where(lhs == -np.inf, np.inf, np.abs(result)), result)
    vanishes = (rhs < 0) & (np.abs(lhs) != 1)
    return np.where(vanishes, 0, lhs ** np.where(rhs < 0, rhs & 1, rhs))


@power.gradient_of("lhs", typed=True)
def _(g: Value, out: Value, base: Value, exponent: Value) -> Value:
    # A constant exponent stays one, so that a whole one stays a product.
    number = real_number(exponent) if out.dtype.is_complex else None
    lowered = base ** ((exponent if number is None else number) - 1)
    return chain(g, chain(exponent, conj_if_complex(lowered)))


@power.gradient_of("rhs", typed=True)
def _(g: Value, out: Value, base: Value, exponent: Value) -> Value | None:
    if not out.dtype.is_float:
        return None
    return chain(g, times_unless_zero(OPERATORS["log"](base), conj_if_complex(out)))


def _if_chosen(g: Value, mine: Value, other: Value, loses: Value) -> Value:
    return where(loses, 0, where(equal(mine, other), g / 2, g))


@elementwise(
    any_values,
    gradient=[
        lambda g, out, a, b: _if_chosen(g, a, b, a < b),
        lambda g, out, a, b: _if_chosen(g, b, a, b < a),
    ],
    aliases=["broadcast_max"],
)
def maximum(lhs: Array, rhs: Array) -> Any:
    """The elementwise greater of `lhs` and `rhs`, or NaN if either is.

    On a tie each side takes half of the gradient.

    Example:
        >>> sym.maximum(sg.Tensor([1.0, 5.0]), 3)
        Tensor([3., 5.], float64)
    """
    return np.maximum(lhs, rhs)


@elementwise(
    any_values,
    gradient=[
        lambda g, out, a, b: _if_chosen(g, a, b, a > b),
        lambda g, out, a, b: _if_chosen(g, b, a, b > a),
    ],
    aliases=["broadcast_min"],
)
def minimum(lhs: Array, rhs: Array) -> Any:
    """The elementwise lesser of `lhs` and `rhs`, or NaN if either is.

    On a tie each side takes half of the gradient.

    Example:
        >>> sym.minimum(sg.Tensor([1.0, 5.0]), 3)
        Tensor([1., 3.], float64)
    """
    return np.minimum(lhs, rhs)


@composition(same_shape, numbers, gradient=[lambda g, out, x: chain(g, 2 * x)], takes_complex=True)
def square(data: Value) -> Value:
    """The elementwise square, `data * data`.

    Example:
        >>> sym.square(sg.Tensor([-2.0, 3.0]))
        Tensor([4., 9.], float64)
    """
    return data * data


@composition(same_shape, numbers)  # kinks.py has its gradient
def sign(data: Value) -> Value:
    """The sign of `data`: -1, 0 or 1, and NaN for NaN.

    A complex number is divided by its magnitude.
    """
    if data.dtype.is_integer and not data.dtype.is_signed:
        return minimum(data, 1)
    return where(data > 0, 1, where(data < 0, -1, abs(data)))


@elementwise(any_values, gradient=[None])
def floor(data: Array) -> Any:
    """The elements of `data`, rounded down."""
    return np.floor(data) if data.dtype.kind == "f" else data


@elementwise(any_values, gradient=[None])
def ceil(data: Array) -> Any:
    """The elements of `data`, rounded up."""
    return np.ceil(data) if data.dtype.kind == "f" else data


@elementwise(any_values, gradient=[None])
def trunc(data: Array) -> Any:
    """The elements of `data`, rounded towards zero."""
    return np.trunc(data) if data.dtype.kind == "f" else data


@elementwise(any_values, gradient=[None], takes_complex=True)
def round_(data: Array) -> Any:
    """The whole numbers nearest to `data`, with halves going to the even one.

    The two parts of a complex number are rounded separately.

    Example:
        >>> sym.round(sg.Tensor([0.5, 1.5, 2.6]))
        Tensor([0., 2., 3.], float64)
    """
    return np.rint(data) if data.dtype.kind == "f" else data
