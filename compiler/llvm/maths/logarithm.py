"""Logarithms, all from log(2**k (1 + f)) = k ln(2) + 2 atanh(s) with s = f / (2 + f)."""

from __future__ import annotations

import math
from fractions import Fraction

from symgrad.compiler.llvm.maths import coefficients
from symgrad.compiler.llvm.maths.floats import (
    LN2,
    bits_of,
    correction_polynomial,
    exact_product,
    exact_sum,
    format_of,
    polynomial,
)
from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType


def log(x: Reg) -> Reg:
    """Within 1 ULP."""
    return _with_special_values(x, _combine(*_decompose(x), x.like(0)))


def log1p(x: Reg) -> Reg:
    """Within 1 ULP."""
    total = 1 + x
    correction = (x - (total - 1)) / total
    logarithm = _combine(*_decompose_normal(total), correction)
    return x.eq(0).select(x, _with_special_values(total, logarithm))


def log2(x: Reg) -> Reg:
    """Within 1 ULP, and exact for powers of two."""
    k, m = _decompose(x)
    first, second = format_of(x).parts(1 / LN2, 2)
    f = m - 1
    linear, product_lost = exact_product(f, first)
    head, sum_lost = exact_sum(k, linear)
    tail = _beyond_linear(m, x.like(0)).fma(first, f.fma(second, product_lost + sum_lost))
    return _with_special_values(x, head + tail)


def extended_log(x: Reg) -> tuple[Reg, Reg]:
    """log(x) in extended precision, as `head + tail`.

    It gains about as many bits as a float's exponent has. The tail is meaningless where the head is
    not finite.
    """
    layout = format_of(x)
    k, m = _decompose(x)
    f, divisor = m - 1, m + 1
    s = f / divisor
    square, square_lost = exact_product(s, s)
    # The rounding error of s, times the derivative of atanh. From here on s counts as exact.
    correction = (-s).fma(f, s.fma(-2, f)) / (-square).fma(divisor, divisor)

    cube, cube_lost = exact_product(square, s)
    two_thirds, two_thirds_tail = layout.split(Fraction(2, 3))
    cubic, cubic_lost = exact_product(cube, two_thirds)
    higher = square.fma(polynomial(square, coefficients.EXTENDED_LOG), two_thirds_tail)
    tail = square_lost.fma(s, cube_lost).fma(two_thirds, correction.fma(2, cubic_lost))

    ln2_head, ln2_tail = layout.split(LN2, spare_bits=layout.exponent_bits)
    head, first_lost = exact_sum(k * ln2_head, s + s)
    head, second_lost = exact_sum(head, cubic)
    head, tail = exact_sum(head, cube.fma(higher, k.fma(ln2_tail, first_lost + second_lost + tail)))
    return _with_special_values(x, head), tail


def _decompose(x: Reg) -> tuple[Reg, Reg]:
    """k and m = 1 + f such that x = 2**k m exactly, with m between sqrt(1/2) and sqrt(2)."""
    layout = format_of(x)
    subnormal = x < 2.0 ** (1 - layout.bias)
    k, m = _decompose_normal(subnormal.select(x * layout.whole, x))
    return subnormal.select(k - layout.fraction_bits, k), m


def _decompose_normal(x: Reg) -> tuple[Reg, Reg]:
    if not x.lanes:  # which would take a slow trip through the integer registers and back
        k, m = _decompose_normal(x.splat(2))
        return k.lane(0), m.lane(0)
    fraction_bits, bits = format_of(x).fraction_bits, bits_of(x)
    shifted = bits - bits_of(x.like(math.sqrt(0.5)))
    k, m = shifted >> fraction_bits, bits - (shifted & -(1 << fraction_bits))
    # Through 32 bits, as AVX2 cannot convert a vector of 64-bit integers.
    return k.to(DType.int32).to(x.dtype), m.bitcast(x.dtype)


def _combine(k: Reg, m: Reg, correction: Reg) -> Reg:
    """k ln(2) + log(m) + `correction`."""
    layout = format_of(m)
    ln2_head, ln2_tail = layout.split(LN2, spare_bits=layout.exponent_bits)
    return k.fma(ln2_head, (m - 1) + _beyond_linear(m, k.fma(ln2_tail, correction)))


def _beyond_linear(m: Reg, extra: Reg) -> Reg:
    """log(m) - f + `extra`."""
    f = m - 1
    s = f / (m + 1)
    square = s * s
    # 2 s = f - f**2 / 2 + s f**2 / 2, which leaves the inexact s in the small terms alone.
    half = f * 0.5
    series = square.fma(correction_polynomial(square, coefficients.LOG), half * f)
    return (-half).fma(f, s.fma(series, extra))


def _with_special_values(x: Reg, logarithm: Reg) -> Reg:
    """Completes a `logarithm` that is right for finite, positive x."""
    not_positive = x.eq(0).select(x.like(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(logarithm, x), not_positive)
