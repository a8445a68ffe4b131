"""Sorting, order statistics and searching."""

import functools
import math
from typing import Any

import symgrad.numpy as snp
from symgrad import sym
from symgrad._expressions.mapping import vmap
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Scalar, at_axis, rule, selected, with_gradient_of


@rule("sort", needs_an_axis=True)
def _sort(x: Symbol, dim: int, descending: bool) -> list[Symbol]:
    order = sym.top_k(x, x.shape[dim], dim)[1] if descending else sym.argsort(x, dim)
    return selected(x, order, dim)


@rule("sort.stable", needs_an_axis=True)
def _(x: Symbol, *, stable: bool | None, dim: int, descending: bool) -> list[Symbol]:
    return _sort(x, dim, descending)


@rule("topk", needs_an_axis=True)
def _(x: Symbol, k: Scalar, dim: int, largest: bool, is_sorted: bool) -> list[Symbol]:
    if largest:
        return [*sym.top_k(x, k, dim)]
    return [each[at_axis(x, dim, slice(k))] for each in _sort(x, dim, descending=False)]


def _ranked(x: Symbol, rank: Scalar, dim: int) -> Symbol:
    return sym.argsort(x, dim)[at_axis(x, dim, slice(rank, rank + 1))]


@rule("kthvalue", needs_an_axis=True)
def _(x: Symbol, k: Scalar, dim: int, keepdim: bool) -> list[Symbol]:
    return selected(x, _ranked(x, k - 1, dim), dim, keepdim)


@rule("median.dim", needs_an_axis=True)
def _median(x: Symbol, dim: int, keepdim: bool) -> list[Symbol]:
    """The lower of the two middle elements, or else the first NaN."""
    is_nan, middle = sym.isnan(x), _ranked(x, (x.shape[dim] - 1) // 2, dim)
    position = sym.where(sym.any(is_nan, dim, True), sym.argmax(is_nan, dim, True), middle)
    return selected(x, position, dim, keepdim)


@rule("median")
def _(x: Symbol) -> Symbol:
    """Without an axis, ties share the gradient."""
    median, _ = _median(sym.reshape(x, -1), 0, keepdim=False)
    return with_gradient_of(lambda: sym.max(sym.where(x > median, -math.inf, x)), median)


@rule("searchsorted.Tensor")
def _positions(
    ordered: Symbol,
    x: Symbol,
    *,
    out_int32: bool,
    right: bool,
    side: Any = None,
    sorter: Any = None,
) -> Any:
    if sorter is not None:
        ordered = sym.take_along_axis(ordered, sorter)
    search: Any = functools.partial(snp.searchsorted, side=side or ("right" if right else "left"))
    for _ in range(ordered.ndim - 1):
        search = vmap(search)
    return search(ordered, x)


@rule("bucketize.Tensor")
def _(x: Symbol, boundaries: Symbol, *, out_int32: bool, right: bool) -> Any:
    return _positions(boundaries, x, out_int32=out_int32, right=right)


@rule("histc", promotes=True)
def _(x: Symbol, bins: int, low: Scalar, high: Scalar) -> Any:
    """Equal bounds stand for the extremes of `x`, or for 1 on either side of its only value."""
    x = sym.reshape(x, -1)
    if low == high:
        margin = sym.cast(sym.equal(sym.min(x), sym.max(x)), x.dtype)
        low, high = sym.min(x) - margin, sym.max(x) + margin
    places = sym.minimum(sym.cast((x - low) * bins / (high - low), "int64"), bins - 1)
    return sym.segment_sum(sym.cast((x >= low) & (x <= high), "int64"), places, bins, mode="drop")
