"""`erf` and `erfc`."""

from __future__ import annotations

import math

from symgrad.compiler.llvm.maths import coefficients
from symgrad.compiler.llvm.maths.exponential import Reduction, exp_near_zero
from symgrad.compiler.llvm.maths.floats import (
    at_most,
    exact_product,
    format_of,
    low_latency_polynomial,
    polynomial,
    with_sign_of,
)
from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType

ERF_SERIES_LIMIT = 1.0
ERF_SATURATION = {DType.float32: 4.0, DType.float64: 6.0}
"""From here on, `erf` rounds to 1."""
ERFC_SLOPE = 1.625

_HEADROOM = 64
"""Bits by which the scale is raised, so that it is normal wherever the result is not zero."""


def erf(x: Reg) -> Reg:
    """Within 1.5 ULP."""
    magnitude = abs(x)
    near = x.fma(polynomial(x * x, coefficients.ERF), x)
    # Beside 1, the tail needs little relative accuracy, so its logarithm is a polynomial.
    beyond = at_most(magnitude, ERF_SATURATION[x.dtype]) - ERF_SERIES_LIMIT
    reduced = Reduction.of(low_latency_polynomial(beyond, coefficients.LOG_ERFC))
    far = exp_near_zero(reduced).fma(-reduced.scale(), 1)
    return (magnitude < ERF_SERIES_LIMIT).select(near, with_sign_of(far, x))


def erfc(x: Reg) -> Reg:
    """Within 4 ULP."""
    tail = _upper_tail(abs(x))
    return (x < 0).select(2 - tail, tail)


def _upper_tail(magnitude: Reg) -> Reg:
    """erfc(a) = exp(-a**2) / (1 + a (slope + p(a) / q(a))), for a >= 0.

    p / q is a small correction, so the rounding errors of p and q barely reach the result. That
    still holds once both sides of the fraction are multiplied by q to save a division.
    """
    scale_is_zero = math.sqrt((format_of(magnitude).bias + _HEADROOM) * math.log(2))
    a = at_most(magnitude, scale_is_zero)

    exponent, lost = exact_product(-a, a)
    reduced = Reduction.of(exponent, offset=_HEADROOM)
    r = reduced.head + reduced.plus_tail(lost)
    exp_minus_one = (r * r).fma(polynomial(r, coefficients.EXP), r)

    p = polynomial(a, coefficients.ERFC_NUMERATOR)
    q = polynomial(a, coefficients.ERFC_DENOMINATOR)
    quotient = q.fma(exp_minus_one, q) / q.fma(ERFC_SLOPE, p).fma(a, q)
    return quotient * reduced.scale() * 2.0**-_HEADROOM
