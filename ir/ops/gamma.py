"""`lgamma` and its derivatives.

Each is a rational function or a short sum near 0, and an asymptotic series further out. For a
negative argument it is found from the magnitude, by the reflection formula.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops import gamma_coefficients as fitted
from symgrad.ir.ops.arithmetic import chain, round_
from symgrad.ir.ops.logic import equal, isinf, where
from symgrad.ir.ops.special import log
from symgrad.ir.ops.trigonometry import sin
from symgrad.ir.shape_rules import same_shape

SERIES_START = 10
_SERIES_TERMS = {DType.float32: 3, DType.float64: 9}
_DIGAMMA_ROOT = Fraction("0.461632144968362341262659542325721328468196")
"""Where `digamma(1 + t)` is zero."""
_TINY = 2.0**-60
"""Nearer to 0, `pi / tan(pi x)` is `1 / x`, and `pi x` may be subnormal."""
_MAX_ORDER = 100
"""Some way beyond it, the coefficients of the reflection formula overflow a float64."""


@functools.cache
def _bernoulli(n: int) -> Fraction:
    earlier = sum(math.comb(n + 1, k) * _bernoulli(k) for k in range(n))
    return Fraction(-earlier, n + 1) if n else Fraction(1)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Constant term first."""
    constant, *middle, leading = coefficients
    total = leading * x
    for coefficient in reversed(middle):
        total = (total + coefficient) * x
    return total + constant


def _bernoulli_terms(dtype: DType) -> list[tuple[int, Fraction]]:
    return [(n, _bernoulli(n)) for n in range(2, 2 * _SERIES_TERMS[dtype] + 1, 2)]


def _shifted(x: Value) -> Value:
    """The argument t of the fitted polynomials: `1 + t` is `x`, or `1 + abs(x)` below 1. Exact."""
    return where(x < 1, abs(x), x - 1)


def _cot_pi(x: Value) -> Value:
    """`1 / tan(pi x)`: exactly zero at the halves, and infinite at the whole numbers."""
    offset = x - round_(x)
    return sin(math.pi * (0.5 - abs(offset))) / sin(math.pi * offset)


def _is_negative_whole(x: Value) -> Value:
    return (x < 0) & equal(x, round_(x))


@composition(same_shape, floats)
def lgamma(data: Value) -> Value:
    """The logarithm of the gamma function's magnitude. It is `inf` at the poles and infinities."""
    size, t, dtype = abs(data), _shifted(data), data.dtype
    log_size, inverse = log(size), 1 / size
    near = _polynomial(t, fitted.LGAMMA_NUMERATOR[dtype])
    near = t * (t - 1) * (near / _polynomial(t, fitted.LGAMMA_DENOMINATOR[dtype]))
    series = [float(b / (n * (n - 1))) for n, b in _bernoulli_terms(dtype)]
    rest = (math.log(math.tau) - 1) / 2 + inverse * _polynomial(inverse * inverse, series)
    far = (size - 0.5) * (log_size - 1) + rest

    is_near = size < SERIES_START
    positive = where(is_near, near + where(data < 1, -log_size, 0), far)  # 0 turns -0 into +0
    sine = sin(math.pi * abs(data - round_(data)))
    negative = -log(sine / math.pi) - where(is_near, near, far + log_size)
    is_infinite = isinf(data) | _is_negative_whole(data)
    return where(is_infinite, math.inf, where(data < 0, negative, positive))


@composition(same_shape, floats)
def digamma(data: Value) -> Value:
    """The derivative of `lgamma`. NaN at the negative whole numbers."""
    size, t, dtype = abs(data), _shifted(data), data.dtype
    root = float(dtype.numpy.type(_DIGAMMA_ROOT))
    near = _polynomial(t, fitted.DIGAMMA_NUMERATOR[dtype])
    near /= _polynomial(t, fitted.DIGAMMA_DENOMINATOR[dtype])
    near *= t - root - float(_DIGAMMA_ROOT - Fraction(root))
    inverse = 1 / data
    series = _polynomial(inverse * inverse, [float(b / n) for n, b in _bernoulli_terms(dtype)])
    far = log(size) - inverse * (0.5 + inverse * series)

    # This is digamma(1 - data) for negative data, and digamma(1 + data) from 0 to 1.
    mirrored = where(size < SERIES_START, near, far)
    poles = where(data < -_TINY, math.pi * _cot_pi(data), where(data < 1, inverse, 0))
    return where(_is_negative_whole(data), math.nan, mirrored - poles)


def _polygamma_shape(t: Typing) -> None:
    if not 1 <= t.attrs["order"] <= _MAX_ORDER:
        raise TypeMismatch(f"order must be from 1 to {_MAX_ORDER}")
    same_shape(t)


@composition(_polygamma_shape, floats, public=False)
def polygamma(data: Value, order: int) -> Value:
    """A derivative of `digamma`. At negative whole numbers: `inf`, or NaN if `order` is even."""
    direct = _scaled_zeta(where(data < 0, 1 - data, data), order)
    reflected = -(_cotangent_derivative(data, order) + direct)
    if order % 2:
        return where(data < 0, reflected, direct)
    return where(data < 0, where(_is_negative_whole(data), math.nan, reflected), -direct)


lgamma.gradient_of("data")(lambda g, out, x: chain(g, digamma(x)))
digamma.gradient_of("data")(lambda g, out, x: chain(g, polygamma(x, 1)))
polygamma.gradient_of("data")(lambda g, out, x, order: chain(g, polygamma(x, order + 1)))


def _scaled_zeta(x: Value, order: int) -> Value:
    """The sum of `order! / (x + k) ** (order + 1)` over k >= 0, by Euler and Maclaurin's formula.

    The factorial goes inside the powers, which could otherwise underflow before the result does.
    """
    scale: float = math.factorial(order) ** (1 / (order + 1))
    inverse = 1 / (x + SERIES_START)
    series = [float(b * math.comb(n + order - 1, n)) for n, b in _bernoulli_terms(x.dtype)]
    correction = inverse * (order / 2 + inverse * _polynomial(inverse * inverse, series))
    total = _whole_power(scale * inverse, order) * (scale / order) * (1 + correction)
    for k in reversed(range(SERIES_START)):
        total += _whole_power(scale / (x + k if k else x), order + 1)
    return total


def _whole_power(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    half = _whole_power(x * x, exponent // 2)
    return half * x if exponent % 2 else half


def _cotangent_derivative(x: Value, order: int) -> Value:
    """A derivative of `pi / tan(pi x)`: a polynomial in c = cot, as c' = -pi (1 + c**2)."""
    terms = [0, 1]
    for _ in range(order):
        derivative = [power * term for power, term in enumerate(terms)][1:]
        terms = [-(a + b) for a, b in zip([*derivative, 0, 0], [0, 0, *derivative], strict=True)]
    cotangent, is_odd_in_c = _cot_pi(x), order % 2 == 0
    scaled = [math.pi ** (order + 1) * term for term in terms[is_odd_in_c::2]]
    even_part = _polynomial(cotangent * cotangent, scaled)
    return cotangent * even_part if is_odd_in_c else even_part
