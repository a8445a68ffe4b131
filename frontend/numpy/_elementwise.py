"""Elementwise functions. Their operands broadcast, and are promoted as in NumPy 2."""

from __future__ import annotations

import builtins

from symgrad._expressions.expression import Expression
from symgrad._expressions.numpy_calls import by_sym_rules
from symgrad.ir.dtypes import DType
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    apply,
    array_of,
    cast,
    combinable,
    combine,
    dtype_of,
    floating,
    is_complex,
    known_dtype,
    promoted,
)
from symgrad.numpy._manipulation import broadcast_arrays
from symgrad.numpy._views import view

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "around",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "conjugate",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "expm1",
    "fabs",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "power",
    "real",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
]


def abs(x: ArrayLike, /) -> Array:
    """The magnitude of each element of `x`. Its slope is 0 at 0."""
    return combine("abs", x)


def negative(x: ArrayLike, /) -> Array:
    """`-x`."""
    return combine("negative", x)


def positive(x: ArrayLike, /) -> Array:
    """`+x`."""
    return combine("copy", x)


def sign(x: ArrayLike, /) -> Array:
    """-1, 0 or 1 by the sign of `x`, and for a complex number `x / abs(x)`."""
    return combine("sign", x)


def square(x: ArrayLike, /) -> Array:
    """`x * x`."""
    return combine("square", x, least="numbers")


def sqrt(x: ArrayLike, /) -> Array:
    """The square root of `x`."""
    return combine("sqrt", x, least="floats")


def exp(x: ArrayLike, /) -> Array:
    """The exponential of `x`.

    Example:
        >>> snp.exp([0, 1]).round(3)
        Tensor([1.   , 2.718], float64)
    """
    return combine("exp", x, least="floats")


def expm1(x: ArrayLike, /) -> Array:
    """`exp(x) - 1`, accurate near 0."""
    return combine("expm1", x, least="floats")


def log(x: ArrayLike, /) -> Array:
    """The natural logarithm of `x`."""
    return combine("log", x, least="floats")


def log1p(x: ArrayLike, /) -> Array:
    """`log(1 + x)`, accurate near 0."""
    return combine("log1p", x, least="floats")


def log2(x: ArrayLike, /) -> Array:
    """The logarithm of `x` to base 2."""
    return combine("log2", x, least="floats")


def log10(x: ArrayLike, /) -> Array:
    """The logarithm of `x` to base 10."""
    return combine("log10", x, least="floats")


def sin(x: ArrayLike, /) -> Array:
    """The sine of `x`, in radians."""
    return combine("sin", x, least="floats")


def cos(x: ArrayLike, /) -> Array:
    """The cosine of `x`, in radians."""
    return combine("cos", x, least="floats")


def tan(x: ArrayLike, /) -> Array:
    """The tangent of `x`, in radians."""
    return combine("tan", x, least="floats")


def asin(x: ArrayLike, /) -> Array:
    """The inverse sine of `x`, in radians."""
    return combine("arcsin", x, least="floats")


def acos(x: ArrayLike, /) -> Array:
    """The inverse cosine of `x`, in radians."""
    return combine("arccos", x, least="floats")


def atan(x: ArrayLike, /) -> Array:
    """The inverse tangent of `x`, in radians."""
    return combine("arctan", x, least="floats")


def sinh(x: ArrayLike, /) -> Array:
    """The hyperbolic sine of `x`."""
    return combine("sinh", x, least="floats")


def cosh(x: ArrayLike, /) -> Array:
    """The hyperbolic cosine of `x`."""
    return combine("cosh", x, least="floats")


def tanh(x: ArrayLike, /) -> Array:
    """The hyperbolic tangent of `x`."""
    return combine("tanh", x, least="floats")


def asinh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic sine of `x`."""
    return combine("arcsinh", x, least="floats")


def acosh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic cosine of `x`."""
    return combine("arccosh", x, least="floats")


def atanh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic tangent of `x`."""
    return combine("arctanh", x, least="floats")


def floor(x: ArrayLike, /) -> Array:
    """`x` rounded down."""
    return combine("floor", x)


def ceil(x: ArrayLike, /) -> Array:
    """`x` rounded up."""
    return combine("ceil", x)


def trunc(x: ArrayLike, /) -> Array:
    """`x` rounded towards zero."""
    return combine("trunc", x)


def rint(x: ArrayLike, /) -> Array:
    """`x` rounded to the nearest whole float, and halves to the even one."""
    return combine("round", x, least="floats")


def fabs(x: ArrayLike, /) -> Array:
    """The magnitude of `x`, as a float."""
    return combine("abs", x, least="floats")


def isnan(x: ArrayLike, /) -> Array:
    """Whether each element of `x` is NaN."""
    return combine("isnan", x)


def isinf(x: ArrayLike, /) -> Array:
    """Whether each element of `x` is infinite."""
    return combine("isinf", x)


def isfinite(x: ArrayLike, /) -> Array:
    """Whether each element of `x` is neither infinite nor NaN."""
    return combine("isfinite", x)


def signbit(x: ArrayLike, /) -> Array:
    """Whether the sign of `x` is set, as it is in -0."""
    return combine("signbit", x)


def bitwise_invert(x: ArrayLike, /) -> Array:
    """`~x`."""
    return combine("invert", x)


def logical_not(x: ArrayLike, /) -> Array:
    """Whether each element of `x` is zero."""
    return combine("logical_not", x)


def add(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 + x2`."""
    return combine("add", x1, x2)


def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 - x2`."""
    return combine("subtract", x1, x2)


def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * x2`."""
    return combine("multiply", x1, x2)


def divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 / x2`. Integers give float64."""
    return combine("divide", x1, x2, least="float64")


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 // x2`. An integer divided by 0 gives 0."""
    return combine("floor_divide", x1, x2, least="numbers")


def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 % x2`, which has the sign of `x2`."""
    return combine("mod", x1, x2, least="numbers")


def pow(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`. An integer to a negative power is truncated."""
    return combine("power", x1, x2, least="numbers")


def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The greater of `x1` and `x2`, or NaN if either is. A tie shares the gradient.

    Example:
        >>> snp.maximum([-1.0, 2.0], 0)
        Tensor([0., 2.], float64)
    """
    return combine("maximum", x1, x2)


def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The lesser of `x1` and `x2`, or NaN if either is. A tie shares the gradient."""
    return combine("minimum", x1, x2)


def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The angle in [-pi, pi] of the point whose y is `x1` and whose x is `x2`."""
    return combine("arctan2", x1, x2, least="floats")


def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, without overflow or underflow."""
    return combine("hypot", x1, x2, least="floats")


def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return combine("logaddexp", x1, x2, least="floats")


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The magnitude of `x1` with the sign of `x2`."""
    return combine("copysign", x1, x2, least="floats")


def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 & x2`."""
    return combine("bitwise_and", x1, x2)


def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 | x2`."""
    return combine("bitwise_or", x1, x2)


def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ^ x2`."""
    return combine("bitwise_xor", x1, x2)


def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 << x2`."""
    return combine("left_shift", x1, x2, least="numbers")


def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >> x2`."""
    return combine("right_shift", x1, x2, least="numbers")


def _compare(op: str, x1: ArrayLike, x2: ArrayLike) -> Array:
    dtypes = [dtype_of(x) if isinstance(x, Expression) else None for x in (x1, x2)]
    if DType.uint64 not in dtypes or not any(dtype and dtype.is_signed for dtype in dtypes):
        return combine(op, x1, x2)
    # Their common dtype is float64, which rounds. It is good enough only if one is negative.
    is_negative = less(x2 if dtypes[0] is DType.uint64 else x1, 0)
    exact = apply(op, cast(x1, DType.uint64), cast(x2, DType.uint64))
    return apply("where", is_negative, apply(op, *promoted(x1, x2)), exact)


def equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 == x2`, as bools."""
    return _compare("equal", x1, x2)


def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 != x2`, as bools."""
    return _compare("not_equal", x1, x2)


def less(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 < x2`, as bools."""
    return _compare("less", x1, x2)


def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 <= x2`, as bools."""
    return _compare("less_equal", x1, x2)


def greater(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 > x2`, as bools."""
    return _compare("greater", x1, x2)


def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >= x2`, as bools."""
    return _compare("greater_equal", x1, x2)


def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether both `x1` and `x2` are non-zero."""
    return apply("logical_and", array_of(x1), array_of(x2))


def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether `x1` or `x2` is non-zero."""
    return apply("logical_or", array_of(x1), array_of(x2))


def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether just one of `x1` and `x2` is non-zero."""
    return apply("logical_xor", array_of(x1), array_of(x2))


def reciprocal(x: ArrayLike, /) -> Array:
    """`1 / x`. Integers give float64."""
    return divide(1, x)


def nextafter(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The float next to `x1` in the direction of `x2`. It has the gradient of `x1`."""
    start, goal = broadcast_arrays(*promoted(x1, x2, least="floats"))
    dtype = known_dtype(start)
    whole = DType[f"int{dtype.bits}"]
    # Floats of one sign are ordered as their bits are.
    bits = apply("bitcast", abs(apply("block_grad", start)), whole)
    is_outward = (start == 0) | ((start < goal) == (start > 0))
    size = apply("bitcast", apply("where", is_outward, bits + 1, bits - 1), dtype)
    moved = copysign(apply("block_grad", size), apply("where", start == 0, goal, start))
    result = apply(
        "where", isnan(start), start, apply("where", (start == goal) | isnan(goal), goal, moved)
    )
    return apply("share_gradient", apply("block_grad", result), start)


def clip(
    a: ArrayLike,
    min: ArrayLike = None,
    max: ArrayLike = None,
    *,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
) -> Array:
    """`a`, held between `min` and `max`, which NumPy also calls `a_min` and `a_max`.

    The gradient passes on the closed interval, and goes to the active bound outside it.

    Example:
        >>> snp.clip([-2, 0, 5], -1, 1)
        Tensor([-1,  0,  1], int64)
    """
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise TypeError("clip got one bound twice")
    bounds = {"a_min": a_min if min is None else min, "a_max": a_max if max is None else max}
    dtype = dtype_of(a) if isinstance(a, Expression) else None
    if dtype and dtype.is_integer:  # as in NumPy, a bound beyond the dtype holds nothing back
        for role, tighter, end in zip(
            bounds, (builtins.max, builtins.min), dtype.limits, strict=True
        ):
            bounds[role] = tighter(bounds[role], end) if type(bounds[role]) is int else bounds[role]
    bounds = {role: bound for role, bound in bounds.items() if bound is not None}
    if not bounds:
        return positive(a)
    a, *limits = (a, *bounds.values()) if by_sym_rules.get() else combinable((a, *bounds.values()))
    return apply("clip", a, **dict(zip(bounds, limits, strict=True)))


def round(a: ArrayLike, decimals: int = 0) -> Array:
    """`a` rounded to `decimals` places, with halves going to the even neighbour."""
    a = array_of(a)
    if decimals == 0 or (decimals > 0 and (dtype := dtype_of(a)) and not dtype.is_float):
        return apply("round", a)
    (x,), unit = floating(a), 10.0 ** builtins.abs(decimals)
    rounded = apply("round", x * unit) / unit if decimals > 0 else apply("round", x / unit) * unit
    return apply("cast_like", rounded, a)


def _is_real(x: Array) -> bool:
    return dtype_of(x) is not None and not is_complex(x)


def real(val: ArrayLike) -> Array:
    """The real parts of `val`."""
    if _is_real(z := array_of(val)):
        return z
    return view(z, lambda z: apply("real", z), lambda x: apply("complex", x, apply("imag", z)))


def imag(val: ArrayLike) -> Array:
    """The imaginary parts of `val`, which are 0 unless it is complex."""
    if _is_real(z := array_of(val)):
        return apply("zeros_like", z)
    return view(z, lambda z: apply("imag", z), lambda y: apply("complex", apply("real", z), y))


def conj(x: ArrayLike, /) -> Array:
    """The complex conjugates of `x`."""
    return apply("copy" if _is_real(x := array_of(x)) else "conj", x)


absolute = abs
arcsin = asin
arccos = acos
arctan = atan
arcsinh = asinh
arccosh = acosh
arctanh = atanh
arctan2 = atan2
power = pow
mod = remainder
true_divide = divide
invert = bitwise_invert
bitwise_not = bitwise_invert
left_shift = bitwise_left_shift
right_shift = bitwise_right_shift
conjugate = conj
around = round
