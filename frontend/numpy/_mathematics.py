"""NumPy's elementwise functions beyond the standard's."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from symgrad._expressions.control import while_loop
from symgrad._expressions.expression import Expression
from symgrad.numpy import _reductions as reductions
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    apply,
    array_of,
    cast,
    combine,
    dtype_of,
    floating,
    is_complex,
    known_dtype,
    promoted,
)
from symgrad.numpy._creation import ones_like
from symgrad.numpy._dtypes import finfo
from symgrad.numpy._elementwise import (
    absolute,
    atan2,
    clip,
    equal,
    floor_divide,
    imag,
    isfinite,
    isinf,
    isnan,
    log1p,
    log2,
    logical_and,
    maximum,
    minimum,
    multiply,
    power,
    real,
    remainder,
    rint,
    sign,
    signbit,
    sin,
    trunc,
)
from symgrad.numpy._lines import alike, may_be_float
from symgrad.numpy._manipulation import broadcast_arrays, ravel
from symgrad.numpy._searching import where

__all__ = [
    "allclose",
    "angle",
    "array_equal",
    "cbrt",
    "deg2rad",
    "degrees",
    "divmod",
    "exp2",
    "fix",
    "float_power",
    "fmax",
    "fmin",
    "fmod",
    "frexp",
    "gcd",
    "heaviside",
    "i0",
    "isclose",
    "iscomplex",
    "iscomplexobj",
    "isneginf",
    "isposinf",
    "isreal",
    "isrealobj",
    "isscalar",
    "lcm",
    "ldexp",
    "logaddexp2",
    "modf",
    "nan_to_num",
    "rad2deg",
    "radians",
    "sinc",
]

_SINC_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(8))]
_FARTHEST_SHIFT = 2200  # which takes any float64 out of range


def _floats(*operands: ArrayLike) -> list[Array]:
    return promoted(*operands, least="floats")


def deg2rad(x: ArrayLike, /) -> Array:
    """The angles `x`, from degrees to radians."""
    return multiply(_floats(x)[0], math.pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """The angles `x`, from radians to degrees."""
    return multiply(_floats(x)[0], 180 / math.pi)


radians, degrees = deg2rad, rad2deg


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The argument of each of `z`, in radians, or with `deg` in degrees."""
    (z,) = _floats(z)
    found = apply("angle", z) if is_complex(z) else atan2(imag(z), real(z))
    return rad2deg(found) if deg else found


def exp2(x: ArrayLike, /) -> Array:
    """2 to the power `x`."""
    return power(2, *_floats(x))


def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log2(2**x1 + 2**x2)`, which does not overflow."""
    x1, x2 = _floats(x1, x2)
    high, low = where(x1 < x2, x2, x1), where(x1 < x2, x1, x2)
    return where(isinf(high) & ~isnan(low), high, high + log1p(exp2(low - high)) / math.log(2))


def cbrt(x: ArrayLike, /) -> Array:
    """The real cube root of `x`."""
    (x,) = _floats(x)
    turn = where(signbit(x), -1, ones_like(x))
    rough = turn * (turn * x) ** (1 / 3)
    # 1 / 3 is rounded, so a step of Newton's method corrects the power.
    return where(isfinite(x) & (x != 0), rough - (rough - x / (rough * rough)) / 3, rough)


def float_power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2` in 64-bit floats."""
    return power(*promoted(x1, x2, np.float64(0))[:2])


def sinc(x: ArrayLike) -> Array:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0. Its derivatives are accurate there too."""
    y = multiply(floating(x)[0], math.pi)
    square = y * y
    series = functools.reduce(lambda total, term: total * square + term, _SINC_SERIES)
    return where(absolute(y) < 0.5, series, sin(y) / y)


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and of order 0, at `x`."""
    return apply("bessel_i", *floating(x), order=0)


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is 0."""
    x1, x2 = _floats(x1, x2)
    return where(x1 == 0, x2, (sign(x1) + 1) / 2)


def _numbers(x1: ArrayLike, x2: ArrayLike) -> tuple[Array, Array]:
    """Each, with the other in place of its NaN."""
    x1, x2 = promoted(x1, x2)
    return where(isnan(x1), x2, x1), where(isnan(x2), x1, x2)


def fmax(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The greater of `x1` and `x2`, or the one that is not NaN."""
    return maximum(*_numbers(x1, x2))


def fmin(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The lesser of `x1` and `x2`, or the one that is not NaN."""
    return minimum(*_numbers(x1, x2))


def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder of `x1` by `x2` that has the sign of `x1`, as in C."""
    return combine("fmod", x1, x2, least="numbers")


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`x1 // x2` and `x1 % x2`."""
    return floor_divide(x1, x2), remainder(x1, x2)


def fix(x: ArrayLike) -> Array:
    """`x` rounded towards 0."""
    return trunc(x)


def modf(x: ArrayLike, /) -> tuple[Array, Array]:
    """The fractional and the whole part of `x`, both with its sign."""
    (x,) = _floats(x)
    return where(isinf(x), 1 / x, fmod(x, 1)), trunc(x)


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1` times 2 to the integer power `x2`."""
    x1, x2 = alike(x1, x2)
    if (dtype := dtype_of(x2)) is not None and dtype.is_float:
        raise TypeError(f"the exponent is an integer, not {dtype}")
    (x1,), shift = _floats(x1), clip(cast(x2, float), -_FARTHEST_SHIFT, _FARTHEST_SHIFT)
    third = trunc(shift / 3)  # since the whole power may be out of range where the result is not
    return apply(
        "cast_like", cast(x1, float) * exp2(third) * exp2(third) * exp2(shift - 2 * third), x1
    )


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """`x` as a mantissa of magnitude from 0.5 up to 1, and an int32 exponent of 2."""
    (x,) = _floats(x)
    is_ordinary = isfinite(x) & (x != 0)
    rough = cast(where(is_ordinary, rint(log2(absolute(cast(x, float)))), 0), np.int32)
    exponent = rough + (is_ordinary & (absolute(ldexp(x, -rough)) >= 1))
    return ldexp(x, -exponent), exponent


def gcd(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The greatest common divisor of the integers `x1` and `x2`."""
    pair = broadcast_arrays(*promoted(x1, x2))
    if not known_dtype(pair[0]).is_integer:
        raise TypeError(f"only integers have common divisors, not {pair[0].dtype}")

    def euclid(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        a, b = pair
        return where(b == 0, a, b), remainder(a, b)  # a remainder by 0 is 0

    return absolute(while_loop(lambda pair: reductions.any(pair[1]), euclid, pair)[0])


def lcm(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The least common multiple of the integers `x1` and `x2`."""
    x1, x2 = promoted(x1, x2)
    return absolute(x1 // gcd(x1, x2) * x2)


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike = None,
    neginf: ArrayLike = None,
) -> Array:
    """`x` with `nan` for NaN, and `posinf` and `neginf` for the infinities.

    Those are by default the ends of its dtype. Nothing is changed in place, so `copy` must be true.
    """
    if not copy:
        raise ValueError("nothing is changed in place: write x = nan_to_num(x)")
    if not may_be_float(x := array_of(x)):
        return apply("copy", x)
    if is_complex(x):
        return apply(
            "complex", *(nan_to_num(y, True, nan, posinf, neginf) for y in (x.real, x.imag))
        )
    largest = finfo(x).max if posinf is None or neginf is None else math.inf
    result = where(isposinf(x), largest if posinf is None else posinf, x)
    result = where(isneginf(x), -largest if neginf is None else neginf, result)
    return apply("cast_like", where(isnan(x), nan, result), x)


def isposinf(x: ArrayLike) -> Array:
    """Whether each of `x` is positive infinity."""
    return equal(x, math.inf)


def isneginf(x: ArrayLike) -> Array:
    """Whether each of `x` is negative infinity."""
    return equal(x, -math.inf)


def isreal(x: ArrayLike) -> Array:
    """Whether the imaginary part of each of `x` is 0."""
    return imag(x) == 0


def iscomplex(x: ArrayLike) -> Array:
    """Whether the imaginary part of each of `x` is not 0."""
    return imag(x) != 0


def iscomplexobj(x: ArrayLike) -> bool:
    """Whether the dtype of `x` is complex."""
    return known_dtype(array_of(x)).is_complex


def isrealobj(x: ArrayLike) -> bool:
    """Whether the dtype of `x` is not complex."""
    return not iscomplexobj(x)


def isscalar(element: Any) -> bool:
    """Whether `element` is a number, or as in JAX a symbol or a tensor with no axes."""
    return element.shape == () if isinstance(element, Expression) else np.isscalar(element)


def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. Two NaNs are close only with `equal_nan`."""
    a, b = floating(a, b)
    is_close = (absolute(a - b) <= atol + absolute(b) * rtol) & isfinite(b) | equal(a, b)
    return is_close | isnan(a) & isnan(b) if equal_nan else is_close


def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    """Whether `isclose` of `a`, `b`, `rtol`, `atol` and `equal_nan` holds everywhere."""
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether `a1` and `a2` have one shape and equal elements, NaN included with `equal_nan`."""
    a1, a2 = alike(a1, a2)
    # Adding 0 makes open lengths compare by their values, and not by their names.
    agree = [m + 0 == n + 0 for m, n in zip(a1.shape, a2.shape, strict=False)]
    if a1.ndim != a2.ndim or any(answer is False for answer in agree):
        return alike(False, a1)[0]
    a1, a2 = ravel(a1), ravel(a2)
    a1, a2 = a1[: a2.size], a2[: a1.size]
    same = equal(a1, a2) | isnan(a1) & isnan(a2) if equal_nan else equal(a1, a2)
    return functools.reduce(logical_and, [x for x in agree if x is not True], reductions.all(same))
