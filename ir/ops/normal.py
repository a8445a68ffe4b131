"""The normal distribution's CDF, its logarithm and inverse, and the error functions behind them.

The tails rest on Laplace's continued fraction, `erfcx(x) = 1 / (sqrt(pi) (x + K1))`, in which
`Kn = (n / 2) / (x + K(n + 1))`. Derivatives are products of those remainders, so nothing cancels.
"""

import math

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops import normal_coefficients as fitted
from symgrad.ir.ops.activations import gated
from symgrad.ir.ops.approximation import horner, product_error
from symgrad.ir.ops.arithmetic import chain, minimum
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.special import erfc, exp, log, log1p, sqrt
from symgrad.ir.shape_rules import same_shape

INVERSE_TAIL_START = 2
"""Where `sqrt(-log(1 - abs(y)))` is greater, `erfinv(y)` is a rational function of that."""
_FRACTION_START = 3
"""From here on the continued fraction converges quickly. Below, it is unwound from `K1`."""
_FRACTION_DEPTH = {DType.float32: 8, DType.float64: 30}
_MAX_DEPTH = 32
_INVERSE_ROOT_PI = 0.5641895835477563
_ROOT_HALF = math.sqrt(0.5)


def _one_plus(rounding: Value) -> Value:
    """`exp(rounding)`, for an exponent's rounding error. Where that is large, it is moot."""
    return where(abs(rounding) < 2.0**-10, 1 + rounding, 1)


def _exp_square(x: Value, scale: float) -> Value:
    """`exp(scale * x * x)` for a power of two, without the square's rounding error."""
    return exp(scale * (x * x)) * _one_plus(scale * product_error(x, x))


def _first_remainder(size: Value) -> Value:
    """`K1`, from 0 upwards."""
    is_far, dtype = size > np.finfo(size.dtype.numpy).eps ** -0.5, size.dtype
    numerator = where(is_far, 0.5, horner(size, fitted.ERFCX_EXCESS_NUMERATOR[dtype]))
    return numerator / where(is_far, size, horner(size, fitted.ERFCX_EXCESS_DENOMINATOR[dtype]))


def _scaled_tail(size: Value) -> Value:
    """`erfcx`, from 0 upwards."""
    at_zero = fitted.ERFCX_EXCESS_NUMERATOR[size.dtype][0]  # 1 / sqrt(pi), so that erfcx(0) is 1
    return at_zero / (size + _first_remainder(size))


@composition(same_shape, floats, public=False)
def erfcx(data: Value) -> Value:
    """`exp(data ** 2) * erfc(data)`."""
    tail = _scaled_tail(abs(data))
    return where(data < 0, 2 * _exp_square(data, 1) - tail, tail)


def _remainder_shape(t: Typing) -> None:
    if not 1 <= t.attrs["depth"] <= _MAX_DEPTH:
        raise TypeMismatch(f"depth must be from 1 to {_MAX_DEPTH}")
    same_shape(t)


@composition(_remainder_shape, floats, public=False)
def erfcx_remainder(data: Value, depth: int) -> Value:
    """What is left of the continued fraction for `erfcx` after `depth` terms."""
    if depth == 1:
        return where(data < 0, _INVERSE_ROOT_PI / erfcx(data) - data, _first_remainder(abs(data)))
    unwound = (depth - 1) / 2 / erfcx_remainder(data, depth - 1) - data
    last = _FRACTION_DEPTH[data.dtype] + 2 * depth
    fraction = last / 2 / data
    for n in reversed(range(depth, last)):
        fraction = n / 2 / (data + fraction)
    return where(data < _FRACTION_START, unwound, fraction)


erfcx.gradient_of("data")(lambda g, out, x: chain(g, -2 * erfcx_remainder(x, 1) * out))
erfcx_remainder.gradient_of("data")(
    lambda g, out, x, depth: chain(g, 2 * out * (out - erfcx_remainder(x, depth + 1)))
)


@composition(same_shape, floats, public=False)
def normal_density(data: Value) -> Value:
    """The density of the standard normal distribution."""
    return _exp_square(data, -0.5) * (1 / math.sqrt(math.tau))


@composition(same_shape, floats, public=False)
def ndtr(data: Value) -> Value:
    """The CDF of the standard normal distribution."""
    z = data * -_ROOT_HALF
    # The tail is exp(-z * z) times a slowly varying factor, so z's rounding matters only in exp.
    lost = product_error(z, z) - 0.5 * product_error(data, data)
    return 0.5 * erfc(z) * where(data < 0, _one_plus(z * z - 0.5 * (data * data) + lost), 1)


def _tails(x: Value) -> tuple[Value, Value]:
    """`ndtr(-abs(x))` without its factor `exp(-x * x / 2)`, and with it."""
    scaled = 0.5 * _scaled_tail(abs(x) * _ROOT_HALF)
    return scaled, scaled * _exp_square(x, -0.5)


@composition(same_shape, floats, public=False)
def log_ndtr(data: Value) -> Value:
    """`log(ndtr(data))`, accurate in both tails."""
    scaled, tail = _tails(data)
    return where(data < 0, log(scaled) - 0.5 * data * data, log1p(-tail))


@composition(same_shape, floats, public=False)
def log_ndtr_slope(data: Value) -> Value:
    """The derivative of `log_ndtr`: the inverse Mills ratio."""
    scaled, tail = _tails(data)
    numerator = where(data < 0, 1 / math.sqrt(math.tau), normal_density(data))
    return numerator / where(data < 0, scaled, 1 - tail)


normal_density.gradient_of("data")(lambda g, out, x: chain(g, gated(-x, out)))
ndtr.gradient_of("data")(lambda g, out, x: chain(g, normal_density(x)))
log_ndtr.gradient_of("data")(lambda g, out, x: chain(g, log_ndtr_slope(x)))


@log_ndtr_slope.gradient_of("data")
def _(g: Value, out: Value, data: Value) -> Value:
    return chain(g, gated(-math.sqrt(2) * erfcx_remainder(data * -_ROOT_HALF, 1), out))


def _inverse(y: Value, tail: Value) -> Value:
    """`erfinv(y)`, given also `tail = 1 - abs(y)`. Whichever of them is small is exact."""
    is_central, dtype = tail > math.exp(-(INVERSE_TAIL_START**2)), y.dtype
    w = -log(where(is_central, tail * (2 - tail), tail))
    s = sqrt(w)
    t = s - INVERSE_TAIL_START
    numerator, denominator = (
        where(is_central, horner(w, centre[dtype]), horner(t, far[dtype]))
        for centre, far in (
            (fitted.ERFINV_CENTRE_NUMERATOR, fitted.ERFINV_TAIL_NUMERATOR),
            (fitted.ERFINV_CENTRE_DENOMINATOR, fitted.ERFINV_TAIL_DENOMINATOR),
        )
    )
    correction = numerator / denominator
    size = where(equal(tail, 0), math.inf, s + correction)
    near = y * (math.sqrt(math.pi) / 2 + w * correction)
    return where(is_central, near, where(y < 0, -size, size))


@composition(
    same_shape,
    floats,
    gradient=[lambda g, out, root, tail: chain(g, 2 * root * out), None],
    public=False,
)
def erfinv_slope(root: Value, tail: Value) -> Value:
    """`exp(root ** 2) * sqrt(pi) / 2`: the derivative of `erfinv` where that gives `root`.

    `tail` is `erfc(abs(root))`. Dividing by it avoids magnifying the root's rounding error.
    """
    return where(equal(tail, 0), math.inf, math.sqrt(math.pi) / 2 * _scaled_tail(abs(root)) / tail)


@composition(same_shape, floats, public=False)
def erfinv(data: Value) -> Value:
    """The inverse of `erf`."""
    return _inverse(data, 1 - abs(data))


@composition(same_shape, floats, public=False)
def erfcinv(data: Value) -> Value:
    """The inverse of `erfc`."""
    return _inverse(1 - data, minimum(data, 2 - data))


@composition(same_shape, floats, public=False)
def ndtri(data: Value) -> Value:
    """The inverse of `ndtr`."""
    return math.sqrt(2) * _inverse(2 * data - 1, 2 * minimum(data, 1 - data))


erfinv.gradient_of("data")(lambda g, out, y: chain(g, erfinv_slope(out, 1 - abs(y))))
erfcinv.gradient_of("data")(lambda g, out, c: chain(g, -erfinv_slope(out, minimum(c, 2 - c))))
ndtri.gradient_of("data")(
    lambda g, out, p: chain(g, math.sqrt(8) * erfinv_slope(out * _ROOT_HALF, 2 * minimum(p, 1 - p)))
)
