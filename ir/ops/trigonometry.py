"""The circular functions and their inverses. Angles are in radians, and may be of any size."""

from typing import Any

import numpy as np

from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain, maximum
from symgrad.ir.ops.conversion import ones_like
from symgrad.ir.ops.logic import isinf, where
from symgrad.ir.ops.special import rsqrt, sqrt
from symgrad.ir.primitives import elementwise
from symgrad.ir.shape_rules import broadcasting, same_shape


@elementwise(floats, cost=28)
def sin(data: Array) -> Any:
    """The sine of `data`, in radians.

    Example:
        >>> sym.sin(sg.Tensor([0.0, 1.0])).data.round(3)
        array([0.   , 0.841])
    """
    return np.sin(data)


@elementwise(floats, cost=28)
def cos(data: Array) -> Any:
    """The cosine of `data`, in radians."""
    return np.cos(data)


sin.gradient_of("data")(lambda g, out, x: chain(g, cos(x)))
cos.gradient_of("data")(lambda g, out, x: chain(g, -sin(x)))


@composition(same_shape, floats, gradient=[lambda g, out, x: chain(g, 1 + out * out)])
def tan(data: Value) -> Value:
    """The tangent of `data`, in radians."""
    return sin(data) / cos(data)


@composition(broadcasting, floats, public=False)
def over_squared_norm(x: Value, y: Value) -> Value:
    """`x / (x * x + y * y)`, also where the squares would overflow or underflow."""
    bits = np.finfo(x.dtype.numpy).maxexp
    limit, step = 2.0 ** (bits * 15 // 32), 2.0 ** (bits * 45 // 64)
    larger = maximum(abs(x), abs(y))
    scale = where(larger > limit, 1 / step, where(larger < 1 / limit, step, ones_like(larger)))
    x, y = x * scale, y * scale
    return where(isinf(larger), 0, x / (x * x + y * y) * scale)


@over_squared_norm.gradient_of("x")
def _(g: Value, out: Value, x: Value, y: Value) -> Value:
    other = over_squared_norm(y, x)
    return chain(g, (other - out) * (other + out))


@over_squared_norm.gradient_of("y")
def _(g: Value, out: Value, x: Value, y: Value) -> Value:
    return chain(g, -2 * out * over_squared_norm(y, x))


@elementwise(
    floats,
    cost=30,
    gradient=[
        lambda g, out, y, x: chain(g, over_squared_norm(x, y)),
        lambda g, out, y, x: chain(g, -over_squared_norm(y, x)),
    ],
)
def arctan2(lhs: Array, rhs: Array) -> Any:
    """The angle in [-pi, pi] of the point whose y is `lhs` and whose x is `rhs`."""
    return np.arctan2(lhs, rhs)


@composition(
    same_shape, floats, gradient=[lambda g, out, x: chain(g, over_squared_norm(ones_like(x), x))]
)
def arctan(data: Value) -> Value:
    """The inverse tangent of `data`, in [-pi / 2, pi / 2]."""
    return arctan2(data, 1)


def one_minus_square(x: Value) -> Value:
    """`1 - x * x`, without cancellation near 1 and -1."""
    return (1 - x) * (1 + x)


@composition(same_shape, floats, gradient=[lambda g, out, x: chain(g, rsqrt(one_minus_square(x)))])
def arcsin(data: Value) -> Value:
    """The inverse sine of `data`, in [-pi / 2, pi / 2]. It is NaN outside [-1, 1]."""
    return arctan2(data, sqrt(one_minus_square(data)))


@composition(same_shape, floats, gradient=[lambda g, out, x: chain(g, -rsqrt(one_minus_square(x)))])
def arccos(data: Value) -> Value:
    """The inverse cosine of `data`, in [0, pi]. It is NaN outside [-1, 1]."""
    return arctan2(sqrt(one_minus_square(data)), data)
