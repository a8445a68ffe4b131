"""The beta function, and the differences of `lgamma` and of its derivatives that it is made of.

Where the step is small beside the argument, such a difference would cancel. So it is taken term by
term in Stirling's series.
"""

import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from symgrad.ir.dtype_rules import floats
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.approximation import along_new_axis, in_float64, summed
from symgrad.ir.ops.arithmetic import chain, floor, maximum, minimum, round_
from symgrad.ir.ops.gamma import (
    SERIES_START,
    alternating_sign,
    bernoulli_terms,
    digamma,
    lgamma,
    polygamma,
    stirling_error,
)
from symgrad.ir.ops.logic import equal, isfinite, where
from symgrad.ir.ops.special import exp, log, log1p
from symgrad.ir.shape_rules import broadcasting


def psi(x: Value, order: int) -> Value:
    """`digamma`, or one of its derivatives."""
    return polygamma(x, order) if order else digamma(x)


def _fall(x: Value, step: Value, coefficients: Mapping[int, Fraction | float]) -> Value:
    """How much a sum of terms `coefficient / x ** power` falls as `x` grows by `step`."""
    before, after = 1 / x, 1 / (x + step)
    gap = first = before * (step * after)
    terms = []
    for power in range(1, max(coefficients) + 1):
        if power in coefficients:
            terms.append(float(coefficients[power]) * gap)
        first *= after
        gap = before * gap + first
    return sum(terms[-2::-1], terms[-1])


def log_rising(x: Value, step: Value) -> tuple[Value, Value]:
    """`(base, rest)` such that `lgamma(x + step) - lgamma(x) = step * log(base) + rest`."""
    shifts, far = along_new_axis(np.arange(SERIES_START), x, step), x + SERIES_START
    stirling = _fall(far, step, {n - 1: b / (n * (n - 1)) for n, b in bernoulli_terms(x.dtype)})
    ratio = step / far  # which may underflow
    rest = where(ratio > 2.0**-80, (far - 0.5) * log1p(ratio) - step, -0.5 * ratio) - stirling
    return far + step, rest - summed(log1p(step / (x + shifts)))


@composition(broadcasting, floats, public=False)
@in_float64
def polygamma_step(x: Value, step: Value, order: int = 0) -> Value:
    """How much `digamma`, or its derivative of this order, rises from `x` to `x + step`."""
    plain = psi(x + step, order) - psi(x, order)
    shifts, far = along_new_axis(np.arange(SERIES_START), x, step), x + SERIES_START
    factorial = math.factorial(order)
    series = {order + 1: Fraction(factorial, 2)} | {
        n + order: b * math.perm(n + order - 1, order) / n for n, b in bernoulli_terms(x.dtype)
    }
    leading = _fall(far, step, {order: factorial / order}) if order else log1p(step / far)
    total = summed(_fall(x + shifts, step, {order + 1: factorial})) + leading
    total += _fall(far, step, series)
    return where((x > 0) & (step > 0) & isfinite(total), (-1) ** order * total, plain)


polygamma_step.gradient_of("x")(
    lambda g, out, x, step, order: chain(g, polygamma_step(x, step, order + 1))
)
polygamma_step.gradient_of("step")(
    lambda g, out, x, step, order: chain(g, polygamma(x + step, order + 1))
)


def _is_pole(x: Value) -> Value:
    return (x <= 0) & equal(x, round_(x))


def _ordered(a: Value, b: Value) -> tuple[Value, Value, Value]:
    """The lesser and the greater operand, and whether they were reflected, as two poles cancel."""
    p, q = minimum(a, b), maximum(a, b)
    is_reflected = _is_pole(p) & isfinite(p) & (q > 0) & _is_pole(p + q) & equal(q, round_(q))
    p = where(is_reflected, 1 - p - q, p)
    return minimum(p, q), maximum(p, q), is_reflected


@composition(
    broadcasting,
    floats,
    gradient=[
        lambda g, out, a, b: chain(g, -polygamma_step(a, b)),
        lambda g, out, a, b: chain(g, -polygamma_step(b, a)),
    ],
    public=False,
)
@in_float64
def log_beta(a: Value, b: Value) -> Value:
    """The logarithm of the beta function's magnitude."""
    p, q, _ = _ordered(a, b)
    n = p + q
    small = lgamma(p) - p * (log(n) - 1)
    large = stirling_error(p) - (p - 0.5) * log1p(q / p) - 0.5 * log(n / math.tau)
    rest = stirling_error(q) - stirling_error(n) - (q - 0.5) * log1p(p / q)
    far = where(p < SERIES_START, small, large) + rest
    result = where(minimum(q, n) < SERIES_START, lgamma(p) + (lgamma(q) - lgamma(n)), far)
    return where(_is_pole(p), math.inf, where(equal(q, math.inf), -p * q, result))


@composition(broadcasting, floats, public=False)
@in_float64
def beta_function(a: Value, b: Value) -> Value:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    p, q, is_reflected = _ordered(a, b)
    poles_passed = sum(minimum(floor(x), 0) for x in (p, q, p + q))
    sign = alternating_sign(where(is_reflected, maximum(a, b), poles_passed))
    return exp(log_beta(a, b)) * where(_is_pole(p), 1, sign)


@in_float64
def _beta_slope(a: Value, b: Value) -> Value:
    """By `a`. It does not reuse the value, which may be subnormal in float32 where this is not."""
    return -beta_function(a, b) * polygamma_step(a, b)


beta_function.gradient_of("a", typed=True)(lambda g, out, a, b: chain(g, _beta_slope(a, b)))
beta_function.gradient_of("b", typed=True)(lambda g, out, a, b: chain(g, _beta_slope(b, a)))
