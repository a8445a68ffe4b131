"""`exp` and its relatives, all from exp(x) = 2**n * exp(r) with |r| <= ln(2) / 2."""

from __future__ import annotations

import math
from dataclasses import dataclass

from symgrad.compiler.llvm.maths import coefficients
from symgrad.compiler.llvm.maths.floats import (
    LN2,
    at_least,
    at_most,
    bits_of,
    exact_sum,
    format_of,
    low_latency_polynomial,
    polynomial,
    with_sign_of,
)
from symgrad.compiler.llvm.values import Reg

TANH_SERIES_LIMIT = 0.625


@dataclass(frozen=True)
class Reduction:
    """An argument, written as n ln(2) + `head` + `tail`."""

    head: Reg
    """Exact."""
    n: Reg
    biased: Reg
    """An integer whose low bits are the exponent field of 2**(n + offset)."""

    @staticmethod
    def of(x: Reg, offset: int = 0) -> Reduction:
        layout = format_of(x)
        rounder = 1.5 * layout.whole + layout.bias + offset
        shifted = x.fma(float(1 / LN2), rounder)
        n = shifted - rounder
        return Reduction(n.fma(-layout.split(LN2)[0], x), n, bits_of(shifted))

    def plus_tail(self, addend: Reg) -> Reg:
        return self.n.fma(-format_of(self.n).split(LN2)[1], addend)

    def scale(self) -> Reg:
        """2**(n + offset), which must be normal. One step below the normal range it is zero."""
        return self._power_of_two(self.biased)

    def scale_in_halves(self, value: Reg) -> Reg:
        """`value` * 2**n, in two factors to double the exponent range. Needs `offset == bias`."""
        half = self.biased >> 1
        return value * self._power_of_two(half) * self._power_of_two(self.biased - half)

    def _power_of_two(self, biased: Reg) -> Reg:
        return (biased << format_of(self.n).fraction_bits).bitcast(self.n.dtype)


def exp(x: Reg) -> Reg:
    """Within 1 ULP."""
    reduced = _reduce_any(x)
    return reduced.scale_in_halves(exp_near_zero(reduced))


def exp_of_sum(head: Reg, tail: Reg) -> Reg:
    """exp(`head` + `tail`) for a tiny `tail`, with little error besides the last rounding."""
    reduced = _reduce_any(head)
    tail = (abs(head) < _saturation(head)).select(tail, 0)
    linear, lost = exact_sum(head.like(1), reduced.head)
    return reduced.scale_in_halves(linear + (lost + _beyond_linear(reduced, tail)))


def expm1(x: Reg) -> Reg:
    """Within 1.5 ULP."""
    layout = format_of(x)
    rounds_to_minus_one = -(layout.fraction_bits + 3) * math.log(2)
    overflows = (layout.bias + 1.25) * math.log(2)
    # Half of the result is computed, as 2**n can overflow when the result does not.
    reduced = Reduction.of(at_most(at_least(x, rounds_to_minus_one), overflows), offset=-1)
    scale = reduced.scale()
    linear = scale.fma(reduced.head, scale - 0.5)
    half = scale.fma(_beyond_linear(reduced, x.like(0)), linear)
    return (abs(x) < 0.25 / layout.whole).select(x, half + half)


def tanh(x: Reg) -> Reg:
    """Within 1.5 ULP."""
    rounds_to_one = (format_of(x).fraction_bits + 4) * math.log(2) / 2
    magnitude = at_most(abs(x), rounds_to_one)
    square = magnitude * magnitude
    near = magnitude.fma(square * low_latency_polynomial(square, coefficients.TANH), magnitude)
    reduced = Reduction.of(magnitude + magnitude)
    far = 1 - 2 / exp_near_zero(reduced).fma(reduced.scale(), 1)
    return with_sign_of((magnitude < TANH_SERIES_LIMIT).select(near, far), x)


def _saturation(x: Reg) -> float:
    # At this limit one of the two scale factors is zero. So exp(-inf), which is common in a masked
    # softmax, avoids an underflow, which some processors handle slowly in microcode.
    return 2 * format_of(x).bias * math.log(2)


def _reduce_any(x: Reg) -> Reduction:
    limit = _saturation(x)
    return Reduction.of(at_most(at_least(x, -limit), limit), offset=format_of(x).bias)


def exp_near_zero(reduced: Reduction) -> Reg:
    r = reduced.plus_tail(reduced.head)
    return low_latency_polynomial(r, coefficients.EXP).fma(r, 1).fma(r, 1)


def _beyond_linear(reduced: Reduction, extra: Reg) -> Reg:
    """exp(head + tail + `extra`) - 1 - head."""
    tail = reduced.plus_tail(extra)
    r = reduced.head + tail
    return (r * r).fma(polynomial(r, coefficients.EXPM1), tail)
