"""Trigonometric argument reduction modulo pi / 2, accurate for angles of any size."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

from symgrad.compiler.llvm.maths.floats import (
    bits_of,
    exact_product,
    exact_sum_in_any_order,
    format_of,
    nearest_integer,
    with_sign_of,
)
from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType

_DIGIT_BITS = 48
_DIGITS = 25
"""How many digits of 2 / pi: enough to reach 2**-170 when multiplied by the greatest float64."""
_NEGLIGIBLE = 2.0**-250


def _quarter_turn(bits: int) -> Fraction:
    """pi / 2 = 1 + 1/3 + (1 2)/(3 5) + ..., in which each term adds a bit."""
    total, term, k = 0, 1 << bits, 0
    while term:
        k += 1
        total, term = total + term, term * k // (2 * k + 1)
    return Fraction(total, 1 << bits)


QUARTER_TURN = _quarter_turn(_DIGIT_BITS * (_DIGITS + 1))


class Angle(NamedTuple):
    """`quadrant * pi / 2 + head + tail`, modulo 2 pi. `abs(head)` is at most about pi / 4."""

    quadrant: Reg
    """An integer of which only the two lowest bits count."""
    head: Reg
    tail: Reg


def reduce_angle(magnitude: Reg) -> Angle:
    """Reduces a non-negative angle. Infinity gives NaN. Only huge angles take the slow path."""
    builder = magnitude.builder
    parts = [builder.variable(part) for part in _reduce_moderate(magnitude)]
    is_huge = (magnitude >= format_of(magnitude).whole / 256) & (magnitude < math.inf)
    with builder.when(is_huge.any(), is_rare=True):
        reduce = _reduce_huge if magnitude.dtype is DType.float64 else _reduce_widened
        for part, better in zip(parts, reduce(magnitude), strict=True):
            part.set(is_huge.select(better, part.get()))
    return Angle(*(part.get() for part in parts))


def _reduce_moderate(x: Reg) -> Angle:
    """Cody-Waite reduction, with pi / 2 in three parts."""
    layout = format_of(x)
    first, second, third = layout.parts(QUARTER_TURN, 3)
    shifted = x.fma(float(1 / QUARTER_TURN), 1.5 * layout.whole)
    n = shifted - 1.5 * layout.whole
    product, product_lost = exact_product(n, -second)
    head, sum_lost = exact_sum_in_any_order(n.fma(-first, x), product)
    return Angle(bits_of(shifted), head, n.fma(-third, sum_lost + product_lost))


def _reduce_widened(x: Reg) -> Angle:
    wide = reduce_angle(x.to(DType.float64))
    rest = wide.head + wide.tail
    head = rest.to(x.dtype)
    return Angle(wide.quadrant.to(DType.int32), head, (rest - head.to(rest.dtype)).to(x.dtype))


def _reduce_huge(x: Reg) -> Angle:
    """Payne-Hanek reduction: multiplies exactly by each digit of 2 / pi, modulo 4.

    The sum is also exact until the terms are tiny, and by then all cancellation has happened.
    """
    builder, layout = x.builder, format_of(x)
    rounder = 1.5 * layout.whole
    scaled, quadrant = builder.variable(x), builder.variable(x.like(rounder))
    head, tail = builder.variable(x.like(0)), builder.variable(x.like(0))
    with builder.loop(0, _DIGITS) as position:
        scaled.set((scaled.get() > _NEGLIGIBLE).select(scaled.get() * 2.0**-_DIGIT_BITS, 0))
        for term in exact_product(scaled.get(), _digit(position)):
            total, lost = exact_sum_in_any_order(head.get(), _modulo_four(term))
            n = total + rounder - rounder
            total, lost = exact_sum_in_any_order(total - n, tail.get() + lost)
            quadrant.set(quadrant.get() + n)
            head.set(total)
            tail.set(lost)
    first, second = layout.parts(QUARTER_TURN, 2)
    radians, lost = exact_product(head.get(), first)
    lost = head.get().fma(second, tail.get().fma(first, lost))
    return Angle(bits_of(quadrant.get()), radians, lost)


def _digit(position: Reg) -> Reg:
    """A digit of 2 / pi, counted from the point."""
    base = 1 << _DIGIT_BITS
    digit = position.builder.constant(0, DType.float64)
    for index in range(_DIGITS):
        digit = position.eq(index).select(base ** (index + 1) // QUARTER_TURN % base, digit)
    return digit


def _modulo_four(x: Reg) -> Reg:
    """In [-2, 2], and exact."""
    fours = abs(x) * 0.25
    rest = with_sign_of(nearest_integer(fours), x).fma(-4, x)
    return (fours < format_of(x).whole).select(rest, 0)
