"""The modified Bessel functions I0 and I1, and all their derivatives.

Each is Taylor's series near 0 and Hankel's asymptotic one further out. Both have rational
coefficients, which are differentiated exactly, term by term.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.approximation import horner
from symgrad.ir.ops.arithmetic import chain
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.logic import isinf, where
from symgrad.ir.ops.special import exp, sqrt
from symgrad.ir.shape_rules import same_shape

_FAR = {DType.float32: 9, DType.float64: 20}
"""From here on, the asymptotic series reaches full precision before it diverges."""
_POWERS = {DType.float32: 34, DType.float64: 72}
"""Of Taylor's series, which reach full precision up to there."""
_INVERSE_POWERS = {DType.float32: 12, DType.float64: 26}
_MAX_DERIVATIVE = 16


@functools.cache
def _taylor(order: int, is_scaled: bool, derivative: int, count: int) -> Sequence[Fraction]:
    """By rising powers. A scaled function is `exp(-x)` times this series."""
    if derivative:
        terms = _taylor(order, is_scaled, derivative - 1, count + 1)
        return [(n + 1) * terms[n + 1] - is_scaled * terms[n] for n in range(count)]
    halves = (divmod(n - order, 2) for n in range(count))
    return [
        Fraction(0)
        if is_odd
        else Fraction(1, 2 ** (2 * k + order) * math.factorial(k) * math.factorial(k + order))
        for k, is_odd in halves
    ]


@functools.cache
def _hankel(order: int, is_scaled: bool, derivative: int, count: int) -> Sequence[Fraction]:
    """By falling powers, from `(2 pi x) ** -0.5`. An unscaled function is `exp(x)` times it."""
    if derivative:
        terms = _hankel(order, is_scaled, derivative - 1, count)
        slopes = [Fraction(0), *(-(n + Fraction(1, 2)) * term for n, term in enumerate(terms))]
        return slopes if is_scaled else [a + b for a, b in zip(slopes, terms, strict=False)]
    ratios = (Fraction((2 * n - 1) ** 2 - 4 * order**2, 8 * n) for n in range(1, count))
    return [*itertools.accumulate(ratios, Fraction.__mul__, initial=Fraction(1))]


def _bessel_shape(t: Typing) -> None:
    if t.attrs["order"] not in (0, 1) or not 0 <= t.attrs["derivative"] <= _MAX_DERIVATIVE:
        raise TypeMismatch(f"order must be 0 or 1, and derivative from 0 to {_MAX_DERIVATIVE}")
    same_shape(t)


@composition(_bessel_shape, floats, public=False)
def bessel_i(data: Value, order: int, is_scaled: bool = False, derivative: int = 0) -> Value:
    """A derivative of I0 or I1, which is first multiplied by `exp(-abs(data))` if it `is_scaled`.

    Where it jumps at 0, it is 0 there.
    """
    dtype = DType.float64 if is_scaled and derivative else data.dtype  # as its terms nearly cancel
    size, kind = cast(abs(data), dtype), (order, is_scaled, derivative)
    series = [*map(float, _taylor(*kind, _POWERS[dtype] + 2 * derivative))]
    even, odd = (
        horner(size * size, part) if any(part) else None for part in (series[::2], series[1::2])
    )
    near = even if odd is None else size * odd if even is None else even + size * odd
    assert near is not None
    asymptotic = _hankel(*kind, _INVERSE_POWERS[dtype] + 4 * derivative * is_scaled)
    far = horner(1 / size, [term / math.sqrt(math.tau) for term in asymptotic]) / sqrt(size)
    if is_scaled:
        near *= exp(-size)
    else:
        half = exp(size / 2)  # as exp(size) overflows before the result does
        far = where(isinf(size), math.inf, half * far * half)
    result = cast(where(size < _FAR[dtype], near, far), data.dtype)
    if (order + derivative) % 2:
        return where(data < 0, -result, where(data > 0, result, data))
    return result


@bessel_i.gradient_of("data")
def _(g: Value, out: Value, data: Value, order: int, is_scaled: bool, derivative: int) -> Value:
    return chain(g, bessel_i(data, order, is_scaled, derivative + 1))
