"""`sin`, `cos` and `arctan2`."""

from __future__ import annotations

from symgrad.compiler.llvm.maths import coefficients
from symgrad.compiler.llvm.maths.angles import QUARTER_TURN, Angle, reduce_angle
from symgrad.compiler.llvm.maths.floats import (
    bits_of,
    broadcast,
    format_of,
    polynomial,
    with_sign_of,
)
from symgrad.compiler.llvm.values import Reg


def sin(x: Reg) -> Reg:
    """Within 1 ULP."""
    quadrant, sine, cosine = _reduced(x)
    return _turned(quadrant + (bits_of(x) < 0).select(quadrant.like(2), 0), sine, cosine)


def cos(x: Reg) -> Reg:
    """Within 1 ULP."""
    quadrant, sine, cosine = _reduced(x)
    return _turned(quadrant + 1, sine, cosine)


def arctan2(y: Reg, x: Reg) -> Reg:
    """C's `atan2`, within 2 ULP."""
    y, x = broadcast(y, x)
    rise, run = abs(y), abs(x)
    is_steep, is_backward = rise > run, bits_of(x) < 0
    ratio = is_steep.select(run, rise) / is_steep.select(rise, run)

    # The angle is measured from the nearest axis, at `n` quarter turns, or from the diagonal if it
    # lies on one. So the results of 0 / 0 and inf / inf are never used.
    n = is_steep.select(1, (rise.eq(run) & (run > 0)).select(x.like(0.5), 0))
    n = is_backward.select(2 - n, n)
    t = rise.eq(run).select(0, (is_steep ^ is_backward).select(-ratio, ratio))
    first, second = format_of(x).parts(QUARTER_TURN, 2)
    square = t * t
    from_axis = t + (t * square).fma(polynomial(square, coefficients.ARCTAN), n * second)
    return with_sign_of(n.fma(first, from_axis), y)


def _reduced(x: Reg) -> tuple[Reg, Reg, Reg]:
    """The quarter turns in |x|, and the sine and cosine of the rest. `sin` and `cos` share them."""
    return x.builder.shared((reduce_angle, x.typed), lambda: _series(reduce_angle(abs(x))))


def _series(angle: Angle) -> tuple[Reg, Reg, Reg]:
    quadrant, head, tail = angle
    square, half = head * head, head * -0.5
    parabola = half.fma(head, 1)
    parabola_lost = half.fma(head, 1 - parabola)

    sine = head + (head * square).fma(polynomial(square, coefficients.SIN), tail * parabola)
    small = (-head).fma(tail, parabola_lost)
    cosine = parabola + (square * square).fma(polynomial(square, coefficients.COS), small)
    return quadrant, sine, cosine


def _turned(quadrant: Reg, sine: Reg, cosine: Reg) -> Reg:
    value = (quadrant & 1).eq(0).select(sine, cosine)
    return (quadrant & 2).eq(0).select(value, -value)
