"""Logarithms of probabilities, and the terms of entropies and divergences, where 0 log 0 is 0."""

import math

from symgrad.ir.dtype_rules import floats
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.approximation import deviance, log_ratio
from symgrad.ir.ops.arithmetic import chain
from symgrad.ir.ops.logic import equal, isnan, where
from symgrad.ir.ops.special import log, log1p
from symgrad.ir.shape_rules import broadcasting, same_shape


@composition(
    same_shape, floats, gradient=[lambda g, out, p: chain(g, 1 / (p * (1 - p)))], public=False
)
def logit(data: Value) -> Value:
    """The inverse of `sigmoid`, accurate near its zero too."""
    return where(data < 0.25, log(data / (1 - data)), log1p((2 * data - 1) / (1 - data)))


def _share(x: Value, y: Value) -> Value:
    """`x / y`, and 0 for `0 / 0`."""
    return where(equal(x, 0) & equal(y, 0), 0, x / y)


@composition(
    broadcasting,
    floats,
    gradient=[lambda g, out, x, y: chain(g, log(y)), lambda g, out, x, y: chain(g, _share(x, y))],
    public=False,
)
def xlogy(x: Value, y: Value) -> Value:
    """`x * log(y)`, and 0 where `x` is 0 unless `y` is NaN."""
    return where(equal(x, 0) & ~isnan(y), 0, x * log(y))


@composition(
    broadcasting,
    floats,
    gradient=[
        lambda g, out, x, y: chain(g, log1p(y)),
        lambda g, out, x, y: chain(g, _share(x, 1 + y)),
    ],
    public=False,
)
def xlog1py(x: Value, y: Value) -> Value:
    """`x * log1p(y)`, and 0 where `x` is 0 unless `y` is NaN."""
    return where(equal(x, 0) & ~isnan(y), 0, x * log1p(y))


@composition(same_shape, floats, gradient=[lambda g, out, x: chain(g, -1 - log(x))], public=False)
def entr(data: Value) -> Value:
    """`-data * log(data)`: 0 at 0, and `-inf` below."""
    return where(data < 0, -math.inf, xlogy(-data, data))


@composition(
    broadcasting,
    floats,
    gradient=[lambda g, out, x, y: chain(g, 1 / x), lambda g, out, x, y: chain(g, -1 / y)],
    public=False,
)
def log_quotient(x: Value, y: Value) -> Value:
    """`log(x) - log(y)`, accurate where the two are close."""
    return where((x > 0) & (y > 0), log_ratio(x, y, x - y), log(x) - log(y))


def _on_domain(x: Value, y: Value, inside: Value, at_zero: Value | int) -> Value:
    outside = where(equal(x, 0) & (y >= 0), at_zero, math.inf)
    return where(((x > 0) & (y > 0)) | isnan(x) | isnan(y), inside, outside)


@composition(
    broadcasting,
    floats,
    gradient=[
        lambda g, out, x, y: chain(g, log_quotient(x, y) + 1),
        lambda g, out, x, y: chain(g, -_share(x, y)),
    ],
    public=False,
)
def rel_entr(x: Value, y: Value) -> Value:
    """`x * log(x / y)`: 0 where `x` is 0 and `y` is not negative, and `inf` outside its domain."""
    return _on_domain(x, y, x * log_quotient(x, y), 0)


@composition(
    broadcasting,
    floats,
    gradient=[
        lambda g, out, x, y: chain(g, log_quotient(x, y)),
        lambda g, out, x, y: chain(g, where(abs(y - x) < x, (y - x) / y, 1 - _share(x, y))),
    ],
    public=False,
)
def kl_div(x: Value, y: Value) -> Value:
    """`rel_entr(x, y) - x + y`, accurate where the two are close."""
    return _on_domain(x, y, deviance(x, y - x, log_quotient(y, x)), y)
