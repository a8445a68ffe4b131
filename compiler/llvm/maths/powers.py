"""`power`."""

from __future__ import annotations

import math

from symgrad.compiler.llvm.maths.exponential import exp_of_sum
from symgrad.compiler.llvm.maths.floats import (
    broadcast,
    exact_product,
    format_of,
    nearest_integer,
    with_sign_of,
)
from symgrad.compiler.llvm.maths.logarithm import extended_log
from symgrad.compiler.llvm.values import Reg


def power(x: Reg, y: Reg) -> Reg:
    """C's `pow`, within 1 ULP."""
    x, y = broadcast(x, y)
    base, exponent = abs(x), abs(y)
    log_head, log_tail = extended_log(base)
    product, lost = exact_product(y, log_head)
    magnitude = exp_of_sum(product, y.fma(log_tail, lost))
    # The product can be 0 * inf or NaN in these cases, and C says that the result is still 1.
    is_one = y.eq(0) | x.eq(1) | (base.eq(1) & exponent.eq(math.inf))

    is_integer = _is_integer(exponent)
    is_odd = is_integer & ~_is_integer(exponent * 0.5)
    is_complex = (x < 0) & (x > -math.inf) & ~is_integer
    signed = is_odd.select(with_sign_of(magnitude, x), magnitude)
    return is_one.select(1, is_complex.select(math.nan, signed))


def _is_integer(magnitude: Reg) -> Reg:
    """Whether a non-negative float is an integer or infinite."""
    return (magnitude >= format_of(magnitude).whole) | nearest_integer(magnitude).eq(magnitude)
