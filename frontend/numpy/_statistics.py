"""Quantiles, weighted averages and covariances."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.numpy import _reductions as reductions
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    Axes,
    DTypeLike,
    apply,
    array_of,
    axes_of,
    cast,
    floating,
    is_complex,
    promoted,
)
from symgrad.numpy._creation import ones_like
from symgrad.numpy._elementwise import (
    ceil,
    clip,
    conj,
    floor,
    isnan,
    maximum,
    minimum,
    real,
    rint,
    sqrt,
)
from symgrad.numpy._joining import atleast_2d
from symgrad.numpy._lines import alike, is_plain, may_be_float, require, require_rank
from symgrad.numpy._manipulation import (
    broadcast_arrays,
    concat,
    moveaxis,
    permute_dims,
    ravel,
    reshape,
)
from symgrad.numpy._matrices import diagonal
from symgrad.numpy._products import matmul
from symgrad.numpy._reductions import amax, amin, mean
from symgrad.numpy._searching import sort, take_along_axis, where

__all__ = ["average", "corrcoef", "cov", "median", "percentile", "ptp", "quantile"]

# Hyndman and Fan's continuous estimators, by their plotting positions (alpha, beta).
_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKS: dict[str, Callable[[Array, Array], Array]] = {
    "lower": lambda last, q: floor(last * q),
    "higher": lambda last, q: ceil(last * q),
    "nearest": lambda last, q: rint(last * q),
    "inverted_cdf": lambda last, q: ceil((last + 1) * q - 1),
}
_METHODS = "linear", "midpoint", *_PICKS, *_POSITIONS


def ptp(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The greatest of `a` over `axis` less the least. With `keepdims` those axes stay."""
    a = array_of(a)
    return amax(a, axis, keepdims=keepdims) - amin(a, axis, keepdims=keepdims)


class _Ranked:
    """The sorted samples of `a` over some axes, with one row for each result."""

    def __init__(self, a: Array, axis: Axes, keepdims: bool, skips_nan: bool) -> None:
        if axis is None and not keepdims:
            self.shape: tuple[Any, ...] = ()
            rows = ravel(a)[None]
        else:
            axes = axes_of(axis, a.ndim)
            kept = [at for at in range(a.ndim) if at not in axes]
            self.shape = tuple(
                1 if at in axes else n for at, n in enumerate(a.shape) if keepdims or at in kept
            )
            lengths = [math.prod(a.shape[at] for at in group) for group in (kept, axes)]
            rows = reshape(permute_dims(a, [*kept, *axes]), lengths)
        if is_complex(a):
            raise TypeError("complex numbers have no quantiles")
        self._rows, is_present = sort(rows), ~isnan(rows)
        self.last = reductions.sum(is_present, 1, keepdims=True) - 1
        """The position of each row's greatest number."""
        self._is_spoilt = None if skips_nan else ~reductions.all(is_present, 1, keepdims=True)
        if may_be_float(a):  # a last column of NaN, for a row that has no number to give
            self._rows = apply("pad", self._rows, [(0, 0), (0, 1)], math.nan)

    def at(self, positions: Array) -> Array:
        """Each row's elements at whole `positions`, which are clipped to its numbers."""
        positions = maximum(minimum(cast(positions, int), self.last), 0)
        if self._is_spoilt is not None:
            positions = where(self._is_spoilt, self.last + 1, positions)
        return take_along_axis(self._rows, positions, 1)


def median_of(a: ArrayLike, axis: Axes, keepdims: bool, skips_nan: bool) -> Array:
    ranked = _Ranked(floating(a)[0], axis, keepdims, skips_nan)
    low, high = ranked.at(ranked.last // 2), ranked.at((ranked.last + 1) // 2)
    return reshape(where(ranked.last % 2 == 0, low, (low + high) / 2), ranked.shape, copy=True)


def quantiles_of(
    a: ArrayLike, q: ArrayLike, whole: int, axis: Axes, method: str, keepdims: bool, skips_nan: bool
) -> Array:
    """`q` runs from 0 to `whole`."""
    if method not in _METHODS:
        raise ValueError(f"method is one of {', '.join(_METHODS)}, not {method!r}")
    is_weak, reason = type(q) in (int, float), f"q must lie between 0 and {whole}"
    if is_plain(q) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= whole)):
        raise ValueError(reason)
    a, given = alike(a, q)
    given = given if is_plain(q) else require(given, (given >= 0) & (given <= whole), reason)
    if method not in _PICKS:
        a = floating(a)[0] if is_weak else floating(a, given)[0]
    ranked, fractions = _Ranked(a, axis, keepdims, skips_nan), ravel(cast(given, float)) / whole
    if method in _PICKS:
        found = ranked.at(_PICKS[method](ranked.last, fractions))
    else:
        place = ranked.last * fractions
        if method == "midpoint":
            place = (floor(place) + ceil(place)) / 2
        elif method != "linear":
            alpha, beta = _POSITIONS[method]
            place = (ranked.last + 1) * fractions + (alpha + fractions * (1 - alpha - beta)) - 1
        below = floor(place)
        low, high, t = ranked.at(below), ranked.at(below + 1), apply("cast_like", place - below, a)
        # From the nearer end, so that each end is met exactly.
        found = where(t < 0.5, low + (high - low) * t, high - (high - low) * (1 - t))
    return reshape(found.T, (*given.shape, *ranked.shape), copy=True)


def median(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The middle element of `a` over `axis`, or the mean of two. With `keepdims` those axes stay.

    Example:
        >>> snp.median([3, 1, 4, 2])
        Tensor(2.5, float64)
    """
    return median_of(a, axis, keepdims, skips_nan=False)


def quantile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """The values below which given fractions of some samples lie.

    Args:
        a: The samples. A NaN among them gives NaN.
        q: The fractions, from 0 to 1. They too get a gradient.
        axis: The axes along which the samples lie, by default all.
        method: `"linear"`, `"lower"`, `"higher"`, `"midpoint"`, `"nearest"`, `"inverted_cdf"`, or
            one of NumPy's other continuous estimators.
        keepdims: Whether those axes stay, with length 1.

    Returns:
        An array with the axes of `q`, and then those that are left of `a`.
    """
    return quantiles_of(a, q, 1, axis, method, keepdims, skips_nan=False)


def percentile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """The `quantile` of `a` at `q` per cent, with its `axis`, `method` and `keepdims`."""
    return quantiles_of(a, q, 100, axis, method, keepdims, skips_nan=False)


def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The mean of `a` over `axis`, by `weights` in the shape of `a` or of those axes.

    With `keepdims` the axes stay. With `returned` the result is a pair, with the weights' sum.
    Weights that add up to 0 give an infinity or NaN.
    """
    if weights is None:
        (a,) = floating(a)
        result = mean(a, axis, keepdims=keepdims)
        return (
            (result, reductions.sum(ones_like(a), axis, keepdims=keepdims)) if returned else result
        )
    a, weights = alike(a, weights)
    a, weights = floating(*floating(a), weights)
    if a.shape is not None and weights.shape is not None and a.ndim != weights.ndim:
        if axis is None or len(axes := axes_of(axis, a.ndim)) != weights.ndim:
            raise TypeError("weights need the shape of a, or that of the axes that axis names")
        weights = moveaxis(weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes)
    total = reductions.sum(broadcast_arrays(weights, a)[0], axis, keepdims=keepdims)
    result = reductions.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, total) if returned else result


def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: DTypeLike = None,
) -> Array:
    """The covariance matrix of some variables.

    Args:
        m: Their observations, as a vector or a matrix.
        y: More variables, with as many observations.
        rowvar: Whether each variable is a row, and not a column.
        bias: Whether to divide by the number of observations, and not by one less.
        ddof: How many less, in place of `bias`.
        fweights: How many times each observation was made.
        aweights: How reliable each is.
        dtype: The result's, by default of 64-bit floats.

    Returns:
        A square matrix, or for one variable a scalar.
    """
    given = [
        require_rank(x, (0, 1, 2), "observations")
        for x in alike(*(x for x in (m, y) if x is not None))
    ]
    rows = concat([x.T if x.ndim == 2 and not rowvar else atleast_2d(x) for x in given])
    rows = promoted(rows, np.float64(0))[0] if dtype is None else cast(rows, dtype)
    ddof = int(not bias) if ddof is None else ddof
    ones = ones_like(real(rows[0]))
    frequencies, reliabilities = (
        ones if w is None else _weights(w, ones) for w in (fweights, aweights)
    )
    weights = frequencies * reliabilities
    total = reductions.sum(weights)
    centred = rows - reductions.sum(rows * weights, 1, keepdims=True) / total
    freedom = maximum(total - ddof * reductions.sum(weights * reliabilities) / total, 0)
    matrix = matmul(centred, conj(centred * weights).T) / freedom
    return matrix[0, 0] if matrix.shape == (1, 1) else matrix


def _weights(given: ArrayLike, like: Array) -> Array:
    weights = require_rank(alike(given, like)[0], (1,), "weights")
    weights = apply("reshape_like", apply("cast_like", weights, like), like)
    return require(weights, weights >= 0, "weights cannot be negative")


def corrcoef(
    x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: DTypeLike = None
) -> Array:
    """Pearson's correlations, of the variables that `cov` finds in `x`, `y`, `rowvar`, `dtype`."""
    matrix = cov(x, y, rowvar, dtype=dtype)
    if matrix.ndim == 0:
        return matrix / matrix
    deviations = sqrt(real(diagonal(matrix)))
    correlations = matrix / deviations[:, None] / deviations
    return correlations if is_complex(matrix) else clip(correlations, -1, 1)
