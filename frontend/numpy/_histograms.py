"""Counting in bins. Weights get gradients, and so do edges that are found from the samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad._expressions.lengths import Length
from symgrad._expressions.selection import length_from
from symgrad.numpy import _reductions as reductions
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    apply,
    array_of,
    cast,
    dtype_of,
    entries_of,
    floating,
    is_symbolic,
    made,
    promoted,
)
from symgrad.numpy._creation import linspace, ones_like, zeros_like
from symgrad.numpy._elementwise import greater_equal, isfinite, less_equal
from symgrad.numpy._lines import alike, along, is_empty, is_plain, require, require_rank
from symgrad.numpy._manipulation import flip, ndim, ravel, reshape, size, unstack
from symgrad.numpy._reductions import amax, amin, diff
from symgrad.numpy._searching import searchsorted, where

__all__ = ["bincount", "digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def bincount(
    x: ArrayLike, /, weights: ArrayLike = None, minlength: Any = 0, *, length: Any = None
) -> Array:
    """How often each integer from 0 up occurs.

    Args:
        x: A vector of integers. A negative one is a `ValueError`.
        weights: What each adds to its bin in place of 1. The result is then float64.
        minlength: The fewest bins.
        length: Just how many bins, as in JAX: greater integers are dropped. Without it, the number
            of bins for a symbol depends on data, which a loop or `vmap` does not allow.

    Returns:
        A vector with a total for each bin.

    Example:
        >>> snp.bincount([0, 2, 2])
        Tensor([1, 0, 2], int64)
    """
    if is_plain([x, minlength]) and length is None:
        length = np.bincount(x, minlength=minlength).size
    x, given = alike(
        np.zeros(0, int) if is_plain(x) and not np.size(x) else x, 0 if weights is None else weights
    )
    if (dtype := dtype_of(require_rank(x, (1,), "x"))) is not None and dtype.is_float:
        raise TypeError(f"bincount counts integers, not {dtype}")
    x = require(cast(x, int), x >= 0, "bincount takes no negative number")
    if length is None:
        length = length_from(amax(x + 1, initial=minlength))
    terms = ones_like(x) if weights is None else cast(given, float)
    return apply("segment_sum", terms, x, length, "drop")


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    """The bin of each of `x` between monotonic edges `bins`, closed on the left or the `right`."""
    x, bins = alike(x, bins)
    steps = require_rank(bins, (1,), "bins")[:-1], bins[1:]
    rises, falls = reductions.all(steps[0] <= steps[1]), reductions.all(steps[0] >= steps[1])
    bins = require(bins, rises | falls, "bins must be increasing or decreasing")
    found = searchsorted(where(rises, bins, flip(bins)), x, "left" if right else "right")
    return where(rises, found, bins.shape[0] - found)


def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None) -> Array:
    """The edges that `histogram` takes for `a`, `bins` and `range`."""
    if isinstance(bins, str) and not isinstance(bins, Length):
        if is_symbolic(a):
            raise TypeError(f"the rule {bins!r} needs the samples now: give a number of bins")
        return made(np.histogram_bin_edges(np.asarray(a), bins, range))
    if not isinstance(bins, Length) and ndim(bins):
        edges = require_rank(alike(bins, a)[0], (1,), "bins")
        return require(edges, edges[:-1] <= edges[1:], "bins must be increasing")
    (count,), (a,) = entries_of(bins), floating(a)
    if type(count) is int and count < 1:
        raise ValueError(f"there cannot be {count} bins")
    if range is None:
        range = (0, 1) if is_empty(a.size) else (amin(a), amax(a))
    low, high, _ = promoted(*range, a)
    is_valid = isfinite(low) & isfinite(high) & (low <= high)
    low = require(low, is_valid, "a histogram's range must be finite, and not decrease")
    margin = where(low == high, 0.5, zeros_like(low))
    return linspace(low - margin, high + margin, count + 1)


def _counted(
    samples: Sequence[Array], edges: Sequence[Array], density: bool | None, weights: Array
) -> Array:
    """The samples' totals in the grid of `edges`. Each axis's last bin includes its end."""
    lengths = [along_axis.shape[0] - 1 for along_axis in edges]
    cells, is_inside = 0, True
    for x, bounds, length in zip(samples, edges, lengths, strict=True):
        cells = cells * length + searchsorted(bounds[:-1], x, "right") - 1
        is_inside &= greater_equal(x, bounds[0]) & less_equal(x, bounds[-1])
    totals = apply("segment_sum", weights, where(is_inside, cells, -1), math.prod(lengths), "drop")
    totals = reshape(totals, lengths, copy=True)
    if not density:
        return totals
    densities = totals
    for axis, bounds in enumerate(edges):
        densities = densities / along(cast(diff(bounds), float), axis, len(edges))
    return densities / reductions.sum(totals)


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Sequence[ArrayLike] | None = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Array, Array]:
    """Counts samples in bins.

    Args:
        a: The samples, of any shape.
        bins: How many equal bins, or their edges. Tensors also take rules such as `"auto"`.
        range: Where equal bins start and end, by default at the least and the greatest sample.
        density: Whether to scale the result so that its integral is 1.
        weights: What each sample adds to its bin in place of 1.

    Returns:
        The total in each bin, and the bins' edges.
    """
    edges = histogram_bin_edges(a, bins, range)
    a, terms, _ = alike(a, 0 if weights is None else weights, edges)
    terms = ones_like(a, int) if weights is None else terms
    return _counted([ravel(a)], [edges], density, ravel(terms)), edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Array, list[Array]]:
    """The `histogram` of the rows of `sample`, or of a list of their coordinates, and its edges.

    `bins` and `range` have an entry for each coordinate, or `bins` is one number for all. `density`
    and `weights` are as there.
    """
    if isinstance(sample, list | tuple) and sample and ndim(sample[0]):
        samples = alike(*sample)
    else:
        rows = require_rank(array_of(sample), (1, 2), "sample")
        samples = [rows] if rows.ndim == 1 else [*unstack(rows, axis=1)]
    is_shared = not isinstance(bins, list | tuple) and not ndim(bins)
    settings = (
        [bins] * len(samples) if is_shared else bins,
        [None] * len(samples) if range is None else range,
    )
    edges = [histogram_bin_edges(*given) for given in zip(samples, *settings, strict=True)]
    terms = ones_like(samples[0], float) if weights is None else cast(weights, float)
    return _counted(samples, edges, density, terms), edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Array, Array, Array]:
    """`histogramdd` of `x` and `y` with its `bins`, `range`, `density` and `weights`.

    The result is the totals, the edges for `x`, and those for `y`. One list of edges serves both.
    """
    is_pair = (
        len(bins) == 2 if isinstance(bins, list | tuple) else ndim(bins) and size(bins, 0) == 2
    )
    totals, edges = histogramdd([x, y], bins if is_pair else [bins] * 2, range, density, weights)
    return totals, edges[0], edges[1]
