"""The reductions that skip NaN. Each is replaced first, so that it spoils no gradient."""

from __future__ import annotations

import math
from collections.abc import Callable

from symgrad.numpy import _reductions as reductions
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    Axes,
    DTypeLike,
    apply,
    array_of,
    cast,
    floating,
    is_complex,
)
from symgrad.numpy._elementwise import conj, isnan, real, sqrt
from symgrad.numpy._lines import may_be_float, require
from symgrad.numpy._reductions import amax, amin, argmax, count_nonzero, cumprod, cumsum, prod
from symgrad.numpy._searching import where
from symgrad.numpy._statistics import median_of, quantiles_of

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanpercentile",
    "nanprod",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
]


def _without_nan(a: ArrayLike, number: float) -> Array:
    a = array_of(a)
    return where(isnan(a), number, a) if may_be_float(a) else a


def nansum(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False
) -> Array:
    """The `sum` of `a` with NaN taken for 0, for that `axis`, `dtype` and `keepdims`."""
    return reductions.sum(_without_nan(a, 0), axis, dtype, keepdims=keepdims)


def nanprod(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False
) -> Array:
    """The `prod` of `a` with NaN taken for 1, for that `axis`, `dtype` and `keepdims`."""
    return prod(_without_nan(a, 1), axis, dtype, keepdims=keepdims)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """The `cumsum` of `a` with NaN taken for 0, for that `axis` and `dtype`."""
    return cumsum(_without_nan(a, 0), axis, dtype)


def nancumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """The `cumprod` of `a` with NaN taken for 1, for that `axis` and `dtype`."""
    return cumprod(_without_nan(a, 1), axis, dtype)


def _per_number(total: Array, a: Array, axis: Axes, keepdims: bool, ddof: float = 0) -> Array:
    """`total`, divided by how many of `a` are not NaN, less `ddof`. NaN if that is not positive."""
    count = apply("cast_like", count_nonzero(~isnan(a), axis, keepdims=keepdims) - ddof, total)
    is_enough = real(count) > 0
    return where(is_enough, total / where(is_enough, count, 1), math.nan)


def _widened(a: ArrayLike, dtype: DTypeLike) -> tuple[Array, Array]:
    """`a` in the result's dtype, and in at least 32 bits, so that a count does not overflow."""
    (a,) = floating(cast(a, dtype))
    return a, a if is_complex(a) else apply("widen", a)


def nanmean(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False
) -> Array:
    """The `mean` of the numbers in `a`, for that `axis`, `dtype` and `keepdims`. Of none it is NaN.

    Example:
        >>> snp.nanmean([1, np.nan, 2])
        Tensor(1.5, float64)
    """
    like, a = _widened(a, dtype)
    return apply(
        "cast_like", _per_number(nansum(a, axis, keepdims=keepdims), a, axis, keepdims), like
    )


def nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    """The `var` of the numbers in `a`, for that `axis`, `dtype`, `ddof` and `keepdims`."""
    like, a = _widened(a, dtype)
    deviations = where(isnan(a), 0, a - nanmean(a, axis, keepdims=True))
    squares = reductions.sum(real(deviations * conj(deviations)), axis, keepdims=keepdims)
    return apply("cast_like", _per_number(squares, a, axis, keepdims, ddof), real(like))


def nanstd(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    """The root of the `nanvar` of `a`, for that `axis`, `dtype`, `ddof` and `keepdims`.

    Where it is 0, so is its gradient.
    """
    variance = nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    return where(variance == 0, 0, sqrt(variance))


def _extreme(
    reduce: Callable[..., Array], loser: float, a: Array, axis: Axes, keepdims: bool
) -> Array:
    found = reduce(_without_nan(a, loser), axis, keepdims=keepdims)
    if not may_be_float(a):
        return found
    return where(reductions.all(isnan(a), axis, keepdims=keepdims), math.nan, found)


def nanmax(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The greatest number in `a` over `axis`, which `keepdims` keeps. Of none it is NaN."""
    return _extreme(amax, -math.inf, array_of(a), axis, keepdims)


def nanmin(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The least number in `a` over `axis`, which `keepdims` keeps. Of none it is NaN."""
    return _extreme(amin, math.inf, array_of(a), axis, keepdims)


def _position(extreme: Callable[..., Array], a: Array, axis: int | None, keepdims: bool) -> Array:
    found = extreme(a, axis, keepdims=True)
    position = argmax(a == found, axis, keepdims=keepdims)
    return require(position, ~isnan(found), "a slice holds nothing but NaN")


def nanargmax(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Where `nanmax` of `a`, `axis` and `keepdims` first occurs. Only NaN is a `ValueError`."""
    return _position(nanmax, array_of(a), axis, keepdims)


def nanargmin(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Where `nanmin` of `a`, `axis` and `keepdims` first occurs. Only NaN is a `ValueError`."""
    return _position(nanmin, array_of(a), axis, keepdims)


def nanmedian(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The `median` of the numbers in `a`, for that `axis` and `keepdims`. Of none it is NaN."""
    return median_of(a, axis, keepdims, skips_nan=True)


def nanquantile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """The `quantile` `q` of the numbers in `a`, for that `axis`, `method` and `keepdims`."""
    return quantiles_of(a, q, 1, axis, method, keepdims, skips_nan=True)


def nanpercentile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """The `percentile` `q` of the numbers in `a`, for that `axis`, `method` and `keepdims`."""
    return quantiles_of(a, q, 100, axis, method, keepdims, skips_nan=True)
