"""The distributions again, with tensors as their parameters.

A bad parameter gives NaN in a continuous draw, so that one example does not fail a batch. A count
has no NaN, so there the call fails.
"""

import math
from collections.abc import Callable
from typing import Any

from symgrad.ir.constraints import Rule, TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import Op
from symgrad.ir.ops import distributions
from symgrad.ir.ops.arithmetic import chain, floor, maximum, minimum
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.cumulative import running_product, running_sum
from symgrad.ir.ops.distributions import MAX_TRIALS, binomial_by_rejection, gamma_by_rejection
from symgrad.ir.ops.draws import Draws, drawing, lengths_of
from symgrad.ir.ops.gamma_quantiles import gamma_quantile_slope
from symgrad.ir.ops.logic import equal, isfinite, where
from symgrad.ir.ops.reductions import collapse_sum, sum_
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import exp, log1p
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.shape_rules import broadcast_shapes, check_broadcasts
from symgrad.ir.streams import Seed, Stream
from symgrad.ir.types import Ints, Shape, TensorType

_TABULATED_MEAN = 32  # from here on, rejection accepts over three quarters of its tries
_TABLE_ENTRIES = 96  # at that mean, a greater count has a chance under 2**-60

WITH_TENSORS: dict[Op, Op] = {}
"""For each distribution, the operator that takes tensors for its first two arguments."""


def _shape(t: Typing) -> None:
    """As NumPy's `size`: the parameters must broadcast to `shape`, if there is one."""
    known = [slot.shape for slot in t.inputs if slot.shape is not None]
    if shape := t.attrs["shape"]:
        for parameter in known:
            check_broadcasts(parameter, shape)
        t.out.unify_shape(shape)
    elif len(known) == len(t.inputs):
        t.out.unify_shape(broadcast_shapes(*known))


def _in_place_of(plain: Op, dtype: Rule, **facts: Any) -> Callable[[Callable[..., Any]], Op]:
    def define(function: Callable[..., Any]) -> Op:
        op = drawing(_shape, dtype, public=False, **facts)(function)
        return WITH_TENSORS.setdefault(plain, op)

    return define


def _floats(t: Typing) -> None:
    if (dtype := t.attrs["dtype"]) and not dtype.is_float:
        raise TypeMismatch(f"needs a float dtype, not {dtype}")
    t.out.unify_dtype(dtype)
    promote(t.inputs, t.out, Domain.FLOATS)


@_in_place_of(distributions.rand_uniform, _floats)
def tensor_uniform(
    low: Value,
    high: Value,
    shape: Shape = (),
    seed: Seed = -1,
    dtype: DType | None = None,
    *,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """`rand_uniform`. A draw that rounds up to `high` wraps round to `low`."""
    draws, width = Draws(stream), high - low
    drawn = low + draws.uniform(lengths_of(result), low.dtype) * width
    drawn = where(drawn < high, drawn, low)
    return [where((width >= 0) & isfinite(width), drawn, math.nan), draws.rest()]


@_in_place_of(distributions.randn, _floats)
def tensor_randn(
    mu: Value,
    sigma: Value,
    shape: Shape = (),
    seed: Seed = -1,
    dtype: DType | None = None,
    *,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """`randn`."""
    draws = Draws(stream)
    drawn = mu + sigma * draws.normal(lengths_of(result), mu.dtype)
    return [where(sigma >= 0, drawn, math.nan), draws.rest()]


@_in_place_of(distributions.rand_gamma, _floats)
def tensor_gamma(
    k: Value,
    theta: Value,
    shape: Shape = (),
    seed: Seed = -1,
    dtype: DType | None = None,
    *,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """`rand_gamma`. Its gradient holds the draw's quantile fixed (Figurnov et al., 2018)."""
    draws, lengths = Draws(stream), lengths_of(result)
    wide, scale = cast(k, DType.float64), cast(theta, DType.float64)
    drawn = gamma_by_rejection(draws, where(k < 1, wide + 1, wide), lengths)
    drawn *= where(k < 1, exp(draws.log_uniform(lengths) / wide), 1)
    is_valid = (k > 0) & isfinite(k) & (theta > 0) & isfinite(theta)
    return [where(is_valid, cast(drawn * scale, k.dtype), math.nan), draws.rest()]


@tensor_gamma.gradient_of("k")
def _(g: Value, out: Value, k: Value, theta: Value, **_: Any) -> Value:
    return collapse_sum(chain(g, theta * gamma_quantile_slope(out / theta, k)), k)


@tensor_gamma.gradient_of("theta")
def _(g: Value, out: Value, k: Value, theta: Value, **_: Any) -> Value:
    return collapse_sum(chain(g, out / theta), theta)


def _integers(t: Typing) -> None:
    if dtype := t.attrs["dtype"]:
        Domain.INTEGERS.check(dtype)
        t.out.unify_dtype(dtype)
    promote(t.inputs, None if dtype else t.out, Domain.INTEGERS)


@_in_place_of(distributions.randint, _integers, differentiable=False)
def tensor_randint(
    low: Value,
    high: Value,
    shape: Shape = (),
    seed: Seed = -1,
    dtype: DType | None = None,
    *,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """`randint`."""
    draws, (least, most) = Draws(stream), (dtype or low.dtype).limits
    start = cast(low, DType.uint64)
    count = checked(cast(high, DType.uint64) - start, low < high, "low must be below high")
    if least > low.dtype.limits[0]:
        count = checked(count, low >= least, f"low does not fit {dtype}")
    if most < low.dtype.limits[1]:
        count = checked(count, high <= most + 1, f"high does not fit {dtype}")
    drawn = draws.below_each(count, lengths_of(result), is_wide=low.dtype.bits > 32)
    return [cast(start + drawn, result.dtype), draws.rest()]


def _binomial_dtype(t: Typing) -> None:
    if dtype := t.attrs["dtype"]:
        Domain.NUMBERS.check(dtype)
        t.out.unify_dtype(dtype)
    elif t["p"].literal is None:
        promote([t["p"]], t.out, Domain.FLOATS)
    else:
        t.out.unify_dtype(DType.float32)
    for slot in t.inputs:
        slot.wanted = DType.float64


def _binomial_by_inversion(draws: Draws, n: Value, p: Value, shape: Ints, entries: int) -> Value:
    """Counts the first `entries` values of the CDF that a uniform number reaches."""
    counts = reshape_to(cast(iota(entries), DType.float64), (entries, *[1] * len(shape)))
    ratios = maximum(n + 1 - counts, 0) / counts * (p / (1 - p))
    odds = running_product(where(equal(counts, 0), exp(n * log1p(-p)), ratios), 0)
    return sum_((draws.uniform(shape) >= running_sum(odds, 0)) & (counts < n), 0)


@_in_place_of(
    distributions.rand_binomial,
    _binomial_dtype,
    differentiable=False,
    gradient_advice=": wrap the draw in block_grad to hold it fixed",
)
def tensor_binomial(
    n: Value,
    p: Value,
    shape: Shape = (),
    seed: Seed = -1,
    dtype: DType | None = None,
    *,
    most_trials: int = MAX_TRIALS,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """`rand_binomial`. A small bound on `n`, `most_trials`, makes it much cheaper."""
    draws, lengths = Draws(stream), lengths_of(result)
    most = min(most_trials, int(dtype.limits[1]) if dtype and dtype.is_integer else MAX_TRIALS)
    is_valid = (n >= 0) & (n <= most) & equal(n, floor(n)) & (p >= 0) & (p <= 1)
    reason = f"n must be a whole number from 0 to {most}, and p must lie between 0 and 1"
    n, rare = checked(n, is_valid, reason), minimum(p, 1 - p)
    rarer = _binomial_by_inversion(draws, n, rare, lengths, min(most, _TABLE_ENTRIES))
    if most > _TABLE_ENTRIES:
        rejected = binomial_by_rejection(draws, n, rare, lengths)
        rarer = where(n * rare < _TABULATED_MEAN, rarer, rejected)
    drawn = where(p <= 0.5, rarer, cast(n, DType.int64) - rarer)
    return [broadcast(cast(drawn, result.dtype), lengths), draws.rest()]
