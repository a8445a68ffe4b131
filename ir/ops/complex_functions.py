"""The elementary functions of a complex number `x + iy`, in terms of real ones.

Branch cuts and special values are those of C's Annex G, so the sign of a zero picks the side of a
cut. Roots and inverses follow Kahan, "Branch cuts for complex elementary functions" (1987).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symgrad.ir.dtype_rules import floats, to_real
from symgrad.ir.graph import Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.arithmetic import abs_, maximum, minimum, power, sign, square
from symgrad.ir.ops.complex_arithmetic import Pair
from symgrad.ir.ops.conversion import block_grad, ones_like
from symgrad.ir.ops.float_parts import log10, signbit
from symgrad.ir.ops.hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh
from symgrad.ir.ops.logic import equal, isfinite, isinf, where
from symgrad.ir.ops.parts import complex_, on_each_part, parts, real, real_number
from symgrad.ir.ops.special import exp, expm1, log, log1p, log2, rsqrt, sqrt, tanh, tanh_slope
from symgrad.ir.ops.trigonometry import (
    arccos,
    arcsin,
    arctan,
    arctan2,
    cos,
    over_squared_norm,
    sin,
    tan,
)
from symgrad.ir.shape_rules import same_shape

_Formula = Callable[[Value, Value], Pair]

_FAR = 80
"""Above this, `exp` may overflow though its product with a sine does not."""
_SATURATED = 20
"""Above this, `tanh` rounds to 1."""
_HUGE = 2.0**60
"""Above this, a square may overflow, and 1 is negligible beside the number."""
_MOST_MULTIPLIED = 100  # as in NumPy, a whole exponent up to this takes no logarithm


def _defines(op: Op) -> Callable[[_Formula], _Formula]:
    """Gives a holomorphic function its formula. Its real gradient rule then holds as it is."""

    def attach(formula: _Formula) -> _Formula:
        op.on_complex(same_gradient=True)(lambda data: complex_(*formula(*parts(data))))
        return formula

    return attach


def _flipped(value: Value, by: Value) -> Value:
    """`value`, negated where the sign bit of `by` is set."""
    return where(signbit(by), -value, value)


class _Scaled(NamedTuple):
    """A number times a power of four, such that its parts can be squared."""

    x: Value
    y: Value
    is_huge: Value
    is_tiny: Value
    is_infinite: Value
    step: float

    @staticmethod
    def of(x: Value, y: Value) -> "_Scaled":
        bits = np.finfo(x.dtype.numpy).maxexp
        limit, step = 2.0 ** (bits * 15 // 32), 2.0 ** (bits * 45 // 64)
        larger = maximum(abs(x), abs(y))
        scaled = _Scaled(x, y, larger > limit, larger < 1 / limit, isinf(x) | isinf(y), step)
        scale = scaled.undoing(lambda factor: 1 / factor)
        return scaled._replace(x=x * scale, y=y * scale)

    def undoing(self, function: Callable[[float], float]) -> Value:
        """`function` of the factor that undoes the scaling."""
        usual = ones_like(self.x) * function(1)
        small = where(self.is_tiny, function(1 / self.step), usual)
        return where(self.is_huge, function(self.step), small)

    @property
    def squares(self) -> Value:
        """The squared magnitude. An infinite part outweighs NaN."""
        return where(self.is_infinite, math.inf, self.x * self.x + self.y * self.y)


@abs_.on_complex(same_gradient=True)
def _(data: Value) -> Value:
    z = _Scaled.of(*parts(data))
    return sqrt(z.squares) * z.undoing(float)


@_defines(sign)
def _(x: Value, y: Value) -> Pair:
    z = _Scaled.of(x, y)
    size, is_zero = sqrt(z.squares), equal(z.squares, 0)
    return (
        where(is_zero | (isinf(x) & isfinite(y)), sign(x), z.x / size),
        where(is_zero | (isinf(y) & isfinite(x)), sign(y), z.y / size),
    )


@composition(same_shape, lambda t: to_real(t, floats), takes_complex=True)
def angle(data: Value) -> Value:
    """The phase angle of the complex `data`, from -pi to pi. At 0 its gradient is 0."""
    x, y = parts(data)
    return where(equal(data, 0), block_grad(arctan2(y, x)), arctan2(y, x))


@_defines(sqrt)
def _root(x: Value, y: Value) -> Pair:
    z = _Scaled.of(x, y)
    greater = sqrt((abs(z.x) + sqrt(z.squares)) / 2) * z.undoing(math.sqrt)
    greater = where(isinf(y), math.inf, greater)
    lesser = where(isinf(y) | equal(greater, 0), greater, abs(y) / (2 * greater))
    return where(x < 0, lesser, greater), _flipped(where(x < 0, greater, lesser), y)


rsqrt.on_complex(same_gradient=True)(lambda data: 1 / sqrt(data))


def _log_magnitude(x: Value, y: Value) -> Value:
    z = _Scaled.of(x, y)
    larger, smaller = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    near_one = log1p((larger - 1) * (larger + 1) + smaller * smaller) / 2
    elsewhere = log(z.squares) / 2 + z.undoing(math.log)
    return where((larger > 0.5) & (larger < 2), near_one, elsewhere)


@_defines(log)
def _(x: Value, y: Value) -> Pair:
    return _log_magnitude(x, y), arctan2(y, x)


@log2.on_complex(same_gradient=True)
def _(data: Value) -> Value:
    return on_each_part(lambda x: x / math.log(2), log(data))


@log10.on_complex(same_gradient=True)
def _(data: Value) -> Value:
    return on_each_part(lambda x: x / math.log(10), log(data))


@_defines(log1p)
def _(x: Value, y: Value) -> Pair:
    near_zero = log1p(x * (2 + x) + y * y) / 2
    is_small = maximum(abs(x), abs(y)) < 0.5
    return where(is_small, near_zero, _log_magnitude(1 + x, y)), arctan2(y, 1 + x)


@_defines(exp)
def _exponential(x: Value, y: Value) -> Pair:
    grown = exp(where(x > _FAR, x / 2, x))
    rest, has_no_angle = where(x > _FAR, grown, 1), isinf(x) & ~isfinite(y)
    across = where(has_no_angle & (x < 0), 0, grown * sin(y) * rest)
    return where(has_no_angle, grown, grown * cos(y) * rest), where(equal(y, 0), y, across)


@_defines(expm1)
def _(x: Value, y: Value) -> Pair:
    along, across = _exponential(x, y)
    near_zero = expm1(x) * cos(y) + (0 - 2 * square(sin(y / 2)))  # which is +0 for either zero
    return where(abs(x) < 1, near_zero, along - 1), across


def _hyperbolic(x: Value) -> tuple[Value, Value, Value]:
    """`cosh(x)` and `sinh(x)`, both short of a factor that is to be applied last; and that."""
    size = abs(x)
    is_far = size > _FAR
    grown = expm1(where(is_far, size / 2, size))
    even = where(is_far, grown, grown + 1 + 1 / (grown + 1)) / 2
    odd = where(is_far, grown, grown + grown / (grown + 1)) / 2
    return even, _flipped(odd, x), where(is_far, grown, 1)


@_defines(cosh)
def _cosh(x: Value, y: Value) -> Pair:
    (even, odd, rest), has_no_angle = _hyperbolic(x), ~isfinite(y)
    across = where(has_no_angle & equal(x, 0), x, odd * sin(y) * rest)
    along = where(has_no_angle & isinf(x), math.inf, even * cos(y) * rest)
    return along, where(equal(y, 0), _flipped(y, x), across)


@_defines(sinh)
def _sinh(x: Value, y: Value) -> Pair:
    even, odd, rest = _hyperbolic(x)
    along = where(~isfinite(y) & (equal(x, 0) | isinf(x)), x, odd * cos(y) * rest)
    return along, where(equal(y, 0), y, even * sin(y) * rest)


@_defines(tanh)
def _tanh(x: Value, y: Value) -> Pair:
    even, odd, _ = _hyperbolic(x)
    sine, cosine, is_saturated = sin(y), cos(y), abs(x) > _SATURATED
    below = odd * odd + cosine * cosine
    limit = where(isfinite(y) | isinf(x), sign(x), math.nan)
    along = where(is_saturated, limit, where(equal(x, 0), x, odd * even / below))
    across = sine * cosine * where(is_saturated, 4 * exp(-2 * abs(x)), 1 / below)
    vanishes = equal(y, 0) | isinf(x)
    return along, where(vanishes, _flipped(ones_like(y) * 0, y), across)


@tanh_slope.on_complex(same_gradient=True)
def _(data: Value, tanh: Value) -> Value:
    decay = exp(on_each_part(lambda x: where(real(data) < 0, 2, -2) * x, data))
    return 4 * decay / square(1 + decay)


def _mirrored(formula: _Formula) -> _Formula:
    """From an odd function `f` that is real on the real axis, `f(iz) / i`."""
    return lambda x, y: formula(y, x)[::-1]


_defines(sin)(_mirrored(_sinh))
_defines(cos)(lambda x, y: _cosh(-y, x))
_defines(tan)(_mirrored(_tanh))


def _inverse_sine_and_cosine(x: Value, y: Value) -> tuple[Value, Value, Value]:
    """The real parts of `arcsin` and `arccos`, and the magnitude of their imaginary parts."""
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    is_huge = (abs(x) > _HUGE) | (abs(y) > _HUGE)
    sine = arctan2(x, where(is_huge, abs(y), a * c - b * d))
    cosine = where(is_huge, arctan2(abs(y), x), 2 * arctan2(a, c))
    height = where(is_huge, _log_magnitude(x, y) + math.log(2), arcsinh(abs(a * d - b * c)))
    return where(equal(x, 0), x, sine), where(equal(x, 0), math.pi / 2, cosine), height


@_defines(arcsin)
def _arcsin(x: Value, y: Value) -> Pair:
    along, _, height = _inverse_sine_and_cosine(x, y)
    return along, _flipped(height, y)


@_defines(arccos)
def _(x: Value, y: Value) -> Pair:
    _, along, height = _inverse_sine_and_cosine(x, y)
    return along, -_flipped(height, y)


@_defines(arccosh)
def _(x: Value, y: Value) -> Pair:
    _, across, height = _inverse_sine_and_cosine(x, y)
    return height, _flipped(across, y)


@_defines(arctanh)
def _arctanh(x: Value, y: Value) -> Pair:
    size = abs(x)
    is_huge = (maximum(size, abs(y)) > _HUGE) | isinf(y)
    along = log1p(4 * size / (square(1 - size) + y * y)) / 4
    at_pole = (math.log(2) - log(abs(y))) / 2
    along = where(equal(size, 1) & (abs(y) < 1 / _HUGE), at_pole, along)
    along = where(is_huge, over_squared_norm(size, y), along)
    along = where(equal(x, 0) | isinf(x) | isinf(y), 0, along)
    across = where(is_huge, math.pi, arctan2(2 * abs(y), (1 - size) * (1 + size) - y * y)) / 2
    return _flipped(along, x), _flipped(across, y)


_defines(arcsinh)(_mirrored(_arcsin))
_defines(arctan)(_mirrored(_arctanh))
over_squared_norm.on_complex(same_gradient=True)(lambda x, y: x / (x + 1j * y) / (x - 1j * y))


def _whole_power(base: Value, exponent: int) -> Value:
    """By repeated squaring."""
    if exponent < 2:
        return base if exponent else ones_like(base)
    even = square(_whole_power(base, exponent // 2))
    return even * base if exponent % 2 else even


@power.on_complex(same_gradient=True)
def _(lhs: Value, rhs: Value) -> Value:
    exponent = real_number(rhs)
    if exponent == 0.5:
        return sqrt(lhs)
    if exponent is not None and exponent.is_integer() and abs(exponent) < _MOST_MULTIPLIED:
        product = _whole_power(lhs, int(abs(exponent)))
        return 1 / product if exponent < 0 else product
    of_zero = where(real(rhs) > 0, 0, ones_like(rhs) * math.nan)
    return where(equal(rhs, 0), 1, where(equal(lhs, 0), of_zero, exp(rhs * log(lhs))))
