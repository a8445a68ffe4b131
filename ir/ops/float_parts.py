"""Functions that take a float's sign or exponent apart from its digits."""

import decimal
import math

import numpy as np

from symgrad.ir.dtype_rules import comparison, floats, numbers
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain, maximum, minimum
from symgrad.ir.ops.conversion import cast, ones_like
from symgrad.ir.ops.kinks import kinked
from symgrad.ir.ops.logic import equal, isinf, not_equal, where
from symgrad.ir.ops.reinterpretation import bitcast
from symgrad.ir.ops.special import log, sqrt
from symgrad.ir.ops.views import broadcast
from symgrad.ir.shape_rules import broadcasting, same_shape
from symgrad.ir.types import TensorType

_LOG10_E = math.log10(math.e)


def _bits(data: Value) -> Value:
    return bitcast(data, DType[f"int{data.dtype.bits}"])


@composition(same_shape, comparison, differentiable=False, public=False)
def signbit(data: Value) -> Value:
    """Whether the sign is set, as it is in -0 and may be in NaN."""
    return (_bits(data) if data.dtype.is_float else data) < 0


@composition(broadcasting, floats, public=False)
def copysign(lhs: Value, rhs: Value) -> Value:
    """The magnitude of `lhs` with the sign of `rhs`."""
    return where(signbit(lhs) ^ signbit(rhs), -lhs, lhs)


@composition(broadcasting, numbers)
def fmod(lhs: Value, rhs: Value) -> Value:
    """The remainder of `lhs` by `rhs` that has the sign of `lhs`, as in C.

    An integer modulo 0 gives 0.

    Example:
        >>> sym.fmod(sg.Tensor([-7, 7]), 3)
        Tensor([-1,  1], int64)
    """
    if lhs.dtype.is_float:
        turn = where(signbit(lhs), -1, ones_like(lhs))
        return turn * (turn * lhs % abs(rhs))
    rest = lhs % rhs
    return where(not_equal(rest, 0) & ((lhs < 0) ^ (rhs < 0)), rest - rhs, rest)


@composition(same_shape, floats, gradient=[lambda g, out, x: chain(g, _LOG10_E / x)])
def log10(data: Value) -> Value:
    """The logarithm of `data` to base 10, which gives whole numbers for powers of ten."""
    # With `data = m * 2**n` it is `n * log10(2) + log10(m)`. The first term is nearly all of it,
    # and is summed from two parts, of which the greater is exact.
    info = np.finfo(data.dtype.numpy)
    bias = info.maxexp - 1
    exponent = (_bits(abs(data)) >> info.nmant) - bias
    # Rounding towards 0 gives both terms one sign, and the clamp keeps 2**-n a normal number.
    exponent = minimum(where(exponent < 0, exponent + 1, exponent), bias - 1)
    digits = data * bitcast((bias - exponent) << info.nmant, data.dtype)
    high = math.ldexp(round(math.ldexp(math.log10(2), info.nmant - 10)), 10 - info.nmant)
    context = decimal.Context(prec=40)
    low = float(context.subtract(context.log10(2), decimal.Decimal.from_float(high)))
    count = cast(exponent, data.dtype)
    return (count * low + log(digits) * _LOG10_E) + count * high


@composition(broadcasting, floats, public=False)
def hypot(lhs: Value, rhs: Value, *, result: TensorType) -> Value:
    """`sqrt(lhs**2 + rhs**2)`, also where the squares would overflow or underflow."""
    x, y = broadcast(lhs, result.shape), broadcast(rhs, result.shape)
    bits = np.finfo(x.dtype.numpy).maxexp
    limit, step = 2.0 ** (bits * 12 // 32), 2.0 ** (bits * 45 // 64)
    larger = maximum(abs(x), abs(y))
    scale = where(larger > limit, 1 / step, where(larger < 1 / limit, step, ones_like(larger)))
    across, up, is_origin = x * scale, y * scale, equal(larger, 0)
    length = where(is_origin, 0, sqrt(across * across + up * up) / scale)
    return where(isinf(x) | isinf(y), math.inf, kinked(kinked(length, x, is_origin), y, is_origin))
