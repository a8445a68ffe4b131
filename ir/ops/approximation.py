"""The small steps that the special functions share."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar
from typing import cast as cast_type

import numpy as np

from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import chain, minimum
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.logic import isfinite, where
from symgrad.ir.ops.reductions import sum_
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.special import log, log1p
from symgrad.ir.primitives import elementwise

_Expansion = TypeVar("_Expansion", bound=Callable[..., Value])


def _coefficients(listed: Sequence[float]) -> tuple[float, ...]:
    if len(listed) < 2:
        raise ValueError("needs at least two")
    return tuple(map(float, listed))


@elementwise(floats, cost=12, public=False)
def horner(data: Array, coefficients: Annotated[Sequence[float], _coefficients]) -> Any:
    """A polynomial, constant term first. Compiled code fuses each multiply with its add."""
    total: Any = coefficients[-1]
    for term in coefficients[-2::-1]:
        total = total * data + term
    return total


@horner.gradient_of("data")
def _(g: Value, out: Value, data: Value, coefficients: Sequence[float]) -> Value:
    _, *derivative = (power * term for power, term in enumerate(coefficients))
    return chain(g, horner(data, derivative) if derivative[1:] else derivative[0])


def in_float64(expand: _Expansion) -> _Expansion:
    """Has a composition compute in float64, and round its result once."""

    @functools.wraps(expand)
    def widened(*operands: Value, **attrs: Any) -> Value:
        wide = (cast(x, DType.float64) for x in operands)
        return cast(expand(*wide, **attrs), operands[0].dtype)

    return cast_type(_Expansion, widened)


def along_new_axis(numbers: Any, *operands: Value) -> Value:
    """Constants that broadcast against `operands` along a new first axis."""
    rank = max(x.ndim for x in operands)
    return constant(np.reshape(numbers, (-1, *[1] * rank)), operands[0].dtype)


def summed(terms: Value) -> Value:
    """The sum along that axis."""
    return sum_(terms, 0)


def product_error(a: Value, b: Value) -> Value:
    """What rounding takes from `a * b`, exactly, by Dekker's method. It is 0 if that overflows."""
    splitter = 2.0 ** ((np.finfo(a.dtype.numpy).nmant + 2) // 2) + 1
    a_high, b_high = (x * splitter - (x * splitter - x) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    lost = a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low
    return where(isfinite(lost), lost, 0)


def log_ratio(a: Value, b: Value, gap: Value) -> Value:
    """`log(a / b)` for positive operands, given `a - b`. Nothing cancels or overflows."""
    size = log1p(abs(gap) / minimum(a, b))
    return where(isfinite(size), where(gap < 0, -size, size), log(a) - log(b))


def exp_excess(s: Value, reach: float) -> Value:
    """`exp(s) - 1 - s`, which would cancel, by a series that is exact in float64 up to `reach`."""
    count = next(n for n in itertools.count() if reach**n / math.factorial(n + 2) < 2.0**-56)
    return s * s * horner(s, [1 / math.factorial(n + 2) for n in range(count)])


def deviance(k: Value, gap: Value, s: Value, less_one: bool = False) -> Value:
    """`m - k - (k - less_one) * log(m / k)`, given `gap = m - k` and `s = log(m / k)`."""
    near = k * exp_excess(s, 1)
    return where(abs(s) < 1, near + s if less_one else near, gap - (k - 1 if less_one else k) * s)
