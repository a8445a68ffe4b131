"""The gamma function, `lgamma` and its derivatives.

Each is a rational function or a short sum near 0, and an asymptotic series further out. For a
negative argument it is found from the magnitude, by the reflection formula.
"""

import functools
import math
from fractions import Fraction

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops import gamma_coefficients as fitted
from symgrad.ir.ops.approximation import horner, in_float64
from symgrad.ir.ops.arithmetic import chain, floor, maximum, minimum, round_
from symgrad.ir.ops.logic import equal, isinf, where
from symgrad.ir.ops.special import exp, log
from symgrad.ir.ops.trigonometry import sin
from symgrad.ir.shape_rules import same_shape

SERIES_START = 10
_SERIES_TERMS = {DType.float32: 3, DType.float64: 9}
_DIGAMMA_ROOT = Fraction("0.461632144968362341262659542325721328468196")
"""Where `digamma(1 + t)` is zero."""
_TINY = 2.0**-60
"""Nearer to 0, `pi / tan(pi x)` is `1 / x`, and `pi x` may be subnormal."""
_GAMMA_REACH = 200
"""Beyond it in either direction, the gamma function is infinite or zero in float64."""
_MAX_ORDER = 100
"""Some way beyond it, the coefficients of the reflection formula overflow a float64."""


@functools.cache
def _bernoulli(n: int) -> Fraction:
    earlier = sum(math.comb(n + 1, k) * _bernoulli(k) for k in range(n))
    return Fraction(-earlier, n + 1) if n else Fraction(1)


def bernoulli_terms(dtype: DType) -> list[tuple[int, Fraction]]:
    return [(n, _bernoulli(n)) for n in range(2, 2 * _SERIES_TERMS[dtype] + 1, 2)]


def _shifted(x: Value) -> Value:
    """The argument t of the fitted polynomials: `1 + t` is `x`, or `1 + abs(x)` below 1. Exact."""
    return where(x < 1, abs(x), x - 1)


def _cot_pi(x: Value) -> Value:
    """`1 / tan(pi x)`: exactly zero at the halves, and infinite at the whole numbers."""
    offset = x - round_(x)
    return sin(math.pi * (0.5 - abs(offset))) / sin(math.pi * offset)


def is_negative_whole(x: Value) -> Value:
    return (x < 0) & equal(x, round_(x))


def near_lgamma(t: Value) -> Value:
    """`lgamma(1 + t)`, from 0 to `SERIES_START`."""
    ratio = horner(t, fitted.LGAMMA_NUMERATOR[t.dtype])
    return t * (t - 1) * (ratio / horner(t, fitted.LGAMMA_DENOMINATOR[t.dtype]))


def near_digamma(t: Value) -> Value:
    """`digamma(1 + t)`, from 0 to `SERIES_START`."""
    root = float(t.dtype.numpy.type(_DIGAMMA_ROOT))
    ratio = horner(t, fitted.DIGAMMA_NUMERATOR[t.dtype])
    ratio /= horner(t, fitted.DIGAMMA_DENOMINATOR[t.dtype])
    return ratio * (t - root - float(_DIGAMMA_ROOT - Fraction(root)))


def stirling_error(x: Value) -> Value:
    """`lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2`, from `SERIES_START` on."""
    inverse, series = 1 / x, [float(b / (n * (n - 1))) for n, b in bernoulli_terms(x.dtype)]
    return inverse * horner(inverse * inverse, series)


def digamma_deficit(x: Value) -> Value:
    """`log(abs(x)) - digamma(x)`, from `SERIES_START` on. Below minus that, of `digamma(1 - x)`."""
    inverse, series = 1 / x, [float(b / n) for n, b in bernoulli_terms(x.dtype)]
    return inverse * (0.5 + inverse * horner(inverse * inverse, series))


@composition(same_shape, floats)
def lgamma(data: Value) -> Value:
    """The value of `log(abs(gamma(data)))`. It is `inf` at the poles and infinities."""
    size, near = abs(data), near_lgamma(_shifted(data))
    log_size = log(size)
    far = (size - 0.5) * (log_size - 1) + ((math.log(math.tau) - 1) / 2 + stirling_error(size))

    is_near = size < SERIES_START
    positive = where(is_near, near + where(data < 1, -log_size, 0), far)  # 0 turns -0 into +0
    sine = sin(math.pi * abs(data - round_(data)))
    negative = -log(sine / math.pi) - where(is_near, near, far + log_size)
    is_infinite = isinf(data) | is_negative_whole(data)
    return where(is_infinite, math.inf, where(data < 0, negative, positive))


@composition(same_shape, floats)
def digamma(data: Value) -> Value:
    """The derivative of `lgamma` at `data`. It is NaN at the negative whole numbers."""
    size, near = abs(data), near_digamma(_shifted(data))
    far = log(size) - digamma_deficit(data)

    # This is digamma(1 - data) for negative data, and digamma(1 + data) from 0 to 1.
    mirrored = where(size < SERIES_START, near, far)
    poles = where(data < -_TINY, math.pi * _cot_pi(data), where(data < 1, 1 / data, 0))
    return where(is_negative_whole(data), math.nan, mirrored - poles)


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
    return where(data < 0, where(is_negative_whole(data), math.nan, reflected), -direct)


lgamma.gradient_of("data")(lambda g, out, x: chain(g, digamma(x)))
digamma.gradient_of("data")(lambda g, out, x: chain(g, polygamma(x, 1)))
polygamma.gradient_of("data")(lambda g, out, x, order: chain(g, polygamma(x, order + 1)))


@composition(
    same_shape, floats, gradient=[lambda g, out, x: chain(g, out * digamma(x))], public=False
)
@in_float64
def gamma_function(data: Value) -> Value:
    """The gamma function. It is exact up to 18!, and NaN at the negative whole numbers."""
    size, is_near = minimum(abs(data), _GAMMA_REACH), abs(data) < SERIES_START
    factorial = exp(near_lgamma(size - floor(size)))
    for k in range(SERIES_START - 1):
        factorial *= maximum(size - k, 1)
    # Far out it is in two factors, since the reflection can be finite where their product is not.
    half = size ** (size / 2 - 0.25)
    rest = half * exp(-size) * (math.sqrt(math.tau) * exp(stirling_error(size)))
    whole = round_(data)
    far = where(equal(data, whole), round_(half * rest), half * rest)
    sine = sin(math.pi * (data - whole)) * alternating_sign(whole)
    negative = math.pi / (sine * where(is_near, factorial, size * rest)) / where(is_near, 1, half)
    positive = where(is_near, factorial / data, far)
    return where(is_negative_whole(data), math.nan, where(data < 0, negative, positive))


def alternating_sign(whole: Value) -> Value:
    """`(-1) ** whole`."""
    return 1 - 4 * (whole / 2 - floor(whole / 2))


def _scaled_zeta(x: Value, order: int) -> Value:
    """The sum of `order! / (x + k) ** (order + 1)` over k >= 0, by Euler and Maclaurin's formula.

    The factorial goes inside the powers, which could otherwise underflow before the result does.
    """
    scale: float = math.factorial(order) ** (1 / (order + 1))
    inverse = 1 / (x + SERIES_START)
    series = [float(b * math.comb(n + order - 1, n)) for n, b in bernoulli_terms(x.dtype)]
    correction = inverse * (order / 2 + inverse * horner(inverse * inverse, series))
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
    even_part = horner(cotangent * cotangent, scaled)
    return cotangent * even_part if is_odd_in_c else even_part
