"""Roots, exponentials and their kin. Outside its domain a function gives NaN."""

import math
from typing import Any

import numpy as np

from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain
from symgrad.ir.ops.logic import where
from symgrad.ir.primitives import elementwise
from symgrad.ir.shape_rules import same_shape

_ERF_DERIVATIVE_AT_ZERO = 2 / math.sqrt(math.pi)


@elementwise(floats, cost=6, gradient=[lambda g, out, x: chain(g, 0.5 / out)])
def sqrt(data: Array) -> Any:
    """The square root of `data`, or NaN if it is real and negative.

    Example:
        >>> sym.sqrt(sg.Tensor([4.0, 9.0]))
        Tensor([2., 3.], float64)
    """
    return np.sqrt(data)


@composition(same_shape, floats, gradient=[lambda g, out, x: chain(g, -0.5 * out / x)])
def rsqrt(data: Value) -> Value:
    """The reciprocal square root, `1 / sqrt(data)`."""
    return 1 / sqrt(data)


@elementwise(floats, cost=12, gradient=[lambda g, out, x: chain(g, out)])
def exp(data: Array) -> Any:
    """The exponential of `data`.

    Example:
        >>> sym.exp(sg.Tensor([0.0, 1.0])).data.round(3)
        array([1.   , 2.718])
    """
    return np.exp(data)


@elementwise(floats, cost=14, gradient=[lambda g, out, x: chain(g, exp(x))])
def expm1(data: Array) -> Any:
    """The value of `exp(data) - 1`, accurate near 0."""
    return np.expm1(data)


@elementwise(floats, cost=18, gradient=[lambda g, out, x: chain(g, 1 / x)])
def log(data: Array) -> Any:
    """The natural logarithm of `data`, or NaN if it is real and negative.

    Example:
        >>> sym.log(sg.Tensor([1.0, 10.0])).data.round(3)
        array([0.   , 2.303])
    """
    return np.log(data)


@elementwise(floats, cost=18, gradient=[lambda g, out, x: chain(g, 1 / (1 + x))])
def log1p(data: Array) -> Any:
    """The value of `log(1 + data)`, accurate near 0."""
    return np.log1p(data)


@elementwise(floats, cost=22, gradient=[lambda g, out, x: chain(g, math.log2(math.e) / x)])
def log2(data: Array) -> Any:
    """The logarithm of `data` to base 2, exact for powers of two."""
    return np.log2(data)


@composition(same_shape, floats)
def sigmoid(data: Value) -> Value:
    """The logistic function, `1 / (1 + exp(-data))`, without overflow.

    Example:
        >>> sym.sigmoid(sg.Tensor([-1000.0, 0.0, 1000.0]))
        Tensor([0. , 0.5, 1. ], float64)
    """
    decay = exp(-abs(data))
    upper = 1 / (1 + decay)
    return where(data < 0, decay * upper, upper)


@composition(same_shape, floats, public=False)
def sigmoid_slope(data: Value) -> Value:
    """The derivative of `sigmoid`, `sigmoid(data) * sigmoid(-data)`, sharing its subexpressions.

    The form `s * (1 - s)` would round to 0 long before the derivative does.
    """
    decay = exp(-abs(data))
    upper = 1 / (1 + decay)
    return decay * upper * upper


sigmoid.gradient_of("data")(lambda g, out, x: chain(g, sigmoid_slope(x)))
sigmoid_slope.gradient_of("data")(lambda g, out, x: chain(g, out * (sigmoid(-x) - sigmoid(x))))


@composition(
    same_shape, floats, gradient=[lambda g, out, x, y: chain(g, -2 * y * out), None], public=False
)
def tanh_slope(data: Value, tanh: Value) -> Value:
    """The derivative of `tanh`. The form `1 - tanh(data) ** 2` would round to 0 far too early.

    `tanh` is `tanh(data)`. Only the gradient uses it, which keeps higher derivatives short.
    """
    decay = exp(-2 * abs(data))
    return 4 * decay / ((1 + decay) * (1 + decay))


@elementwise(floats, cost=20, gradient=[lambda g, out, x: chain(g, tanh_slope(x, out))])
def tanh(data: Array) -> Any:
    """The hyperbolic tangent of `data`.

    Example:
        >>> sym.tanh(sg.Tensor([0.0, 1.0])).data.round(3)
        array([0.   , 0.762])
    """
    return np.tanh(data)


@elementwise(
    floats, cost=30, gradient=[lambda g, out, x: chain(g, _ERF_DERIVATIVE_AT_ZERO * exp(-x * x))]
)
def erf(data: Array) -> Any:
    """The error function of `data`."""
    return np.vectorize(math.erf, otypes=[float])(data)


@elementwise(
    floats, cost=28, gradient=[lambda g, out, x: chain(g, -_ERF_DERIVATIVE_AT_ZERO * exp(-x * x))]
)
def erfc(data: Array) -> Any:
    """The complementary error function, `1 - erf(data)`, accurate far into the tail."""
    return np.vectorize(math.erfc, otypes=[float])(data)
