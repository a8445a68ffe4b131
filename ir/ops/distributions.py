"""Tensors drawn from a distribution, whose two parameters may be numbers or tensors.

Args:
    shape: The shape of the result. Parameters that are tensors give theirs by default.
    dtype: The dtype of the result.
"""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from symgrad.ir.constraints import Rule, TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, check_fits
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.ops.arithmetic import floor, minimum
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.draws import Draws, drawing, lengths_of
from symgrad.ir.ops.gamma import lgamma
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.reductions import reduce_min, sum_
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.ops.special import exp, log, sqrt
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import shape_attribute
from symgrad.ir.streams import Seed, Stream
from symgrad.ir.types import Ints, Shape, TensorType

# Rejection sampling draws all its candidates at once: enough that all are rejected less than once
# in 10**10.
_GAMMA_TRIES = 8
_BINOMIAL_TRIES = 16
_TABULATED_VARIANCE = 100  # up to here, a table of the binomial's CDF is cheaper
MAX_TRIALS = 2**32  # beyond this, `lgamma` is too imprecise for the acceptance test
_TENSOR_MATH = SimpleNamespace(floor=floor, lgamma=lgamma, log=log, sqrt=sqrt)


def _math_for(parameter: Value | float) -> Any:
    return _TENSOR_MATH if isinstance(parameter, Value) else math


def _requiring(problem: str, holds: Callable[..., bool]) -> Rule:
    """The shape rule of a source whose attributes must pass `holds`."""

    def rule(t: Typing) -> None:
        if not holds(**t.attrs):
            raise TypeMismatch(problem)
        shape_attribute(t)

    return rule


def _float_attribute(t: Typing) -> None:
    if not t.attrs["dtype"].is_float:
        raise TypeMismatch(f"needs a float dtype, not {t.attrs['dtype']}")
    t.out.unify_dtype(t.attrs["dtype"])


def _with_ceiling(inputs: Sequence[Value], attrs: Attrs) -> Attrs:
    """Adds the attribute `ceiling`: the greatest value of the dtype below `high`.

    It is computed now, because a 16-bit dtype is widened before the operator expands.
    """
    if "ceiling" in attrs or not attrs["dtype"].is_float:
        return attrs
    with np.errstate(all="ignore"):
        nearest, downwards = np.array([attrs["high"], -np.inf], attrs["dtype"].numpy)
        ceiling = nearest if float(nearest) < attrs["high"] else np.nextafter(nearest, downwards)
    return {**attrs, "ceiling": float(ceiling)}


@drawing(
    _requiring(
        "low must be below high, and both finite", lambda low, high, **_: 0 < high - low < math.inf
    ),
    _float_attribute,
    complete=_with_ceiling,
)
def rand_uniform(
    low: float = 0,
    high: float = 1,
    shape: Shape = (),
    seed: Seed = -1,
    dtype: DType = DType.float32,
    *,
    stream: Stream,
    result: TensorType,
    **settled: float,
) -> list[Value]:
    """Draws from a uniform distribution.

    Args:
        low: The lower bound, a number or a tensor.
        high: The upper bound, which is excluded.

    Returns:
        Floats of `shape`, which every call draws anew.

    Example:
        >>> draw = sg.compile(sym.rand_uniform(2, 3, shape=(100,)))
        >>> bool(draw().min() >= 2 and draw().max() < 3)
        True
    """
    draws = Draws(stream)
    drawn = draws.between(low, high, lengths_of(result), dtype)
    return [minimum(drawn, settled["ceiling"]), draws.rest()]


@drawing(_requiring("sigma must not be negative", lambda sigma, **_: sigma >= 0), _float_attribute)
def randn(
    mu: float = 0,
    sigma: float = 1,
    shape: Shape = (),
    seed: Seed = -1,
    dtype: DType = DType.float32,
    *,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """Draws from a normal distribution.

    Args:
        mu: The mean, a number or a tensor.
        sigma: The standard deviation, likewise.

    Returns:
        Floats of `shape`, which every call draws anew.

    Example:
        >>> draw = sg.compile(sym.randn(shape=(2, 3)))
        >>> draw().shape, np.array_equal(draw(), draw())
        ((2, 3), False)
    """
    draws = Draws(stream)
    return [mu + sigma * draws.normal(lengths_of(result), dtype), draws.rest()]


def _randint_dtype(t: Typing) -> None:
    Domain.INTEGERS.check(dtype := t.attrs["dtype"])
    check_fits(t.attrs["low"], dtype)
    check_fits(t.attrs["high"] - 1, dtype)
    t.out.unify_dtype(dtype)


@drawing(_requiring("low must be below high", lambda low, high, **_: low < high), _randint_dtype)
def randint(
    low: int = 0,
    high: int = 1,
    shape: Shape = (),
    seed: Seed = -1,
    dtype: DType = DType.int32,
    *,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """Draws integers, each with equal probability.

    Args:
        low: The least integer, a number or a tensor.
        high: The upper bound, which is excluded.

    Returns:
        Integers of `shape`, which every call draws anew.

    Example:
        >>> np.unique(sg.compile(sym.randint(0, 3, shape=(100,)))())
        array([0, 1, 2], dtype=int32)
    """
    draws = Draws(stream)
    return [cast(draws.below(high - low, lengths_of(result)), dtype) + low, draws.rest()]


def _first_accepted(tries: Value, accepted: Value, otherwise: Value | float) -> Value:
    """The first accepted candidate along axis 0, or `otherwise` if there is none."""
    count, *shape = tries.shape
    numbers = reshape_to(iota(count, DType.int64), [count] + [1] * len(shape))
    first = reduce_min(where(accepted, numbers, count - 1), [0])
    return reshape_to(gather(where(accepted, tries, otherwise), first, 0), shape)


def gamma_by_rejection(draws: Draws, k: Value | float, shape: Ints) -> Value:
    """Marsaglia and Tsang's method (2000), for `k` from 1 up. It accepts over 95% of its tries."""
    centre, tries = k - 1 / 3, (_GAMMA_TRIES, *shape)
    normal = draws.normal(tries)
    root = 1 + normal / _math_for(k).sqrt(9 * centre)
    cube = root * root * root
    # The logarithm of a negative cube is NaN, which is rejected.
    accepted = draws.log_uniform(tries) < normal * normal / 2 + centre * (1 - cube + log(cube))
    return centre * _first_accepted(cube, accepted, 1)


@drawing(
    _requiring(
        "k and theta must be positive and finite",
        lambda k, theta, **_: 0 < k < math.inf and 0 < theta < math.inf,
    ),
    _float_attribute,
)
def rand_gamma(
    k: float = 0.5,
    theta: float = 1,
    shape: Shape = (),
    seed: Seed = -1,
    dtype: DType = DType.float32,
    *,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """Draws from a gamma distribution, with mean `k * theta` and variance `k * theta ** 2`.

    Args:
        k: The shape parameter, a positive number or a tensor.
        theta: The scale, likewise.

    Returns:
        Floats of `shape`, which every call draws anew.
    """
    draws, lengths = Draws(stream), lengths_of(result)
    drawn = gamma_by_rejection(draws, k + (k < 1), lengths)
    if k < 1:
        drawn *= exp(draws.log_uniform(lengths) / k)
    return [cast(drawn * theta, dtype), draws.rest()]


def _binomial_by_table(draws: Draws, n: int, p: float, shape: Ints) -> Value:
    """Inverse transform sampling: counts the entries of the CDF that a uniform number reaches."""
    counts = np.arange(min(n, math.ceil(n * p + 9 * math.sqrt(n * p) + 12)))
    ratios = (n - counts[:-1]) / counts[1:] * (p / (1 - p))
    odds: Array = np.cumprod([math.exp(n * math.log1p(-p)), *ratios])[: len(counts)]
    return sum_(draws.uniform((*shape, 1)) >= constant(np.cumsum(odds), DType.float64), -1)


def binomial_by_rejection(draws: Draws, n: Value | int, p: Value | float, shape: Ints) -> Value:
    """Hörmann's transformed rejection, BTRS (1993), under the paper's names."""
    maths = _math_for(p)
    deviation, mode = maths.sqrt(n * p * (1 - p)), maths.floor((n + 1) * p)
    tries = (_BINOMIAL_TRIES, *shape)
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    alpha = (2.83 + 5.1 / b) * deviation
    u = draws.uniform(tries) - 0.5
    margin = 0.5 - abs(u)
    k = floor((2 * a / margin + b) * u + (n * p + 0.5))
    log_odds = (k - mode) * maths.log(p / (1 - p)) - lgamma(k + 1) - lgamma(n + 1 - k)
    log_odds += maths.lgamma(mode + 1) + maths.lgamma(n - mode + 1)
    height = draws.log_uniform(tries) + log(alpha / (a / (margin * margin) + b))
    accepted = (k >= 0) & (k <= n) & (height <= log_odds)
    return cast(_first_accepted(k, accepted, mode), DType.int64)


def _binomial_dtype(t: Typing) -> None:
    Domain.NUMBERS.check(dtype := t.attrs["dtype"])
    check_fits(t.attrs["n"], dtype)
    t.out.unify_dtype(dtype)


@drawing(
    _requiring(
        "n must lie between 0 and 2**32, and p between 0 and 1",
        lambda n, p, **_: 0 <= n <= MAX_TRIALS and 0 <= p <= 1,
    ),
    _binomial_dtype,
)
def rand_binomial(
    n: int = 1,
    p: float = 0.5,
    shape: Shape = (),
    seed: Seed = -1,
    dtype: DType = DType.float32,
    *,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """Draws from a binomial distribution.

    Args:
        n: The number of trials, up to `2**32`: a number or a tensor.
        p: The probability that each succeeds.

    Returns:
        The numbers of successes, of `shape`, which every call draws anew.
    """
    draws = Draws(stream)
    is_narrow = n * p * (1 - p) <= _TABULATED_VARIANCE
    method = _binomial_by_table if is_narrow else binomial_by_rejection
    rarer = method(draws, n, min(p, 1 - p), lengths_of(result))
    return [cast(rarer if p <= 0.5 else n - rarer, dtype), draws.rest()]
