"""`fmod`. LLVM's `frem` is a libm call on CPUs, and inexact on NVPTX."""

from __future__ import annotations

import math

from symgrad.compiler.llvm.maths.floats import (
    bits_of,
    broadcast,
    format_of,
    nearest_integer,
    with_sign_of,
)
from symgrad.compiler.llvm.values import Reg


def fmod(x: Reg, y: Reg) -> Reg:
    """C's `fmod`, which is exact.

    This is long division with digits nearly as wide as a float's fraction, so most operands take
    one iteration.
    """
    x, y = broadcast(x, y)
    layout = format_of(x)
    dividend, divisor = abs(x), abs(y)
    normal = (divisor < 1).select(divisor * layout.whole, divisor)
    # Times a remainder's binade, this is the divisor shifted to one digit below the remainder.
    one_digit_down = normal / _binade(normal) * (2 / layout.whole)

    is_defined = (dividend < math.inf) & (divisor > 0)
    remainder = x.builder.variable(is_defined.select(dividend, math.nan))
    with x.builder.while_(lambda: (remainder.get() >= divisor).any()):
        before = remainder.get()
        multiple = (_binade(before) * one_digit_down).max(divisor)
        after = (-nearest_integer(before / multiple)).fma(multiple, before)
        after = (after < 0).select(after + multiple, after)
        remainder.set((before >= divisor).select(after, before))
    return with_sign_of(remainder.get(), x)


def _binade(x: Reg) -> Reg:
    """The greatest power of two that is at most |x|, or zero if x is subnormal."""
    return (bits_of(x) & bits_of(x.like(math.inf))).bitcast(x.dtype)
