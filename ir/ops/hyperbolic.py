"""The hyperbolic functions and their inverses, and `logaddexp`.

None overflows before its result does, or cancels near 0.
"""

import math

from symgrad.ir.dtype_rules import floats
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain, maximum
from symgrad.ir.ops.logic import equal, isinf, where
from symgrad.ir.ops.parts import real
from symgrad.ir.ops.special import exp, expm1, log1p, sigmoid, sqrt
from symgrad.ir.ops.trigonometry import one_minus_square
from symgrad.ir.shape_rules import broadcasting, same_shape

_FAR = 80
"""Above this, `exp` may overflow, and 1 is negligible beside its square root."""
_HUGE = 2.0**60
"""Above this, a square may overflow, and 1 is negligible beside the number."""


def _odd(magnitude: Value, x: Value) -> Value:
    """An odd function of `x`, given its value at `abs(x)`. Zero keeps its sign."""
    return where(x < 0, -magnitude, where(x > 0, magnitude, x))


@composition(same_shape, floats)
def sinh(data: Value) -> Value:
    """The hyperbolic sine of `data`."""
    size = abs(data)
    grown = expm1(where(size > _FAR, size / 2, size))
    return _odd(where(size > _FAR, grown / 2 * grown, (grown + grown / (grown + 1)) / 2), data)


@composition(same_shape, floats)
def cosh(data: Value) -> Value:
    """The hyperbolic cosine of `data`."""
    size = abs(data)
    grown = exp(where(size > _FAR, size / 2, size))
    return where(size > _FAR, grown / 2 * grown, grown / 2 + 0.5 / grown)


sinh.gradient_of("data")(lambda g, out, x: chain(g, cosh(x)))
cosh.gradient_of("data")(lambda g, out, x: chain(g, sinh(x)))


def _log_of_sum(x: Value, excess: Value) -> Value:
    """`log(1 + excess)`, where `1 + excess` is `x` plus a root that tends to `x`."""
    logarithm = log1p(where(x > _HUGE, x, excess))
    return where(x > _HUGE, logarithm + math.log(2), logarithm)


@composition(same_shape, floats)
def arcsinh(data: Value) -> Value:
    """The inverse hyperbolic sine of `data`."""
    size, square = abs(data), data * data
    return _odd(_log_of_sum(size, size + square / (1 + sqrt(1 + square))), data)


@arcsinh.gradient_of("data")
def _(g: Value, out: Value, data: Value) -> Value:
    square, far_root = data * data, where(real(data) < 0, -data, data)
    return chain(g, 1 / where(isinf(square), far_root, sqrt(1 + square)))


@composition(
    same_shape, floats, gradient=[lambda g, out, x: chain(g, 1 / sqrt(x - 1) / sqrt(x + 1))]
)
def arccosh(data: Value) -> Value:
    """The inverse hyperbolic cosine of `data` that is not negative. It is NaN below 1."""
    beyond = where(data < 1, math.nan, data - 1)
    return _log_of_sum(data, beyond + sqrt(beyond * (data + 1)))


@composition(same_shape, floats, gradient=[lambda g, out, x: chain(g, 1 / one_minus_square(x))])
def arctanh(data: Value) -> Value:
    """The inverse hyperbolic tangent of `data`: infinite at -1 and 1, and NaN beyond them."""
    size = abs(data)
    return _odd(log1p(2 * (size / (1 - size))) / 2, data)


def _lead(x: Value, y: Value) -> Value:
    """`x - y`, except that equal infinities tie."""
    return where(equal(x, y) & isinf(x), 0, x - y)


@composition(
    broadcasting,
    floats,
    gradient=[
        lambda g, out, a, b: chain(g, sigmoid(_lead(a, b))),
        lambda g, out, a, b: chain(g, sigmoid(-_lead(a, b))),
    ],
)
def logaddexp(lhs: Value, rhs: Value) -> Value:
    """The value of `log(exp(lhs) + exp(rhs))`, computed without overflow.

    Equal infinities share the gradient.
    """
    return maximum(lhs, rhs) + log1p(exp(-abs(_lead(lhs, rhs))))
