"""Reductions and running totals. `axis` is one axis, several, or `None` for all."""

from __future__ import annotations

import operator
from typing import Any

from symgrad.ir.dtypes import DType
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    Axes,
    DTypeLike,
    apply,
    array_of,
    axes_of,
    axis_of,
    cast,
    combine,
    dtype_of,
    is_complex,
)
from symgrad.numpy._lines import cut
from symgrad.numpy._manipulation import broadcast_to, concat

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "diff",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


def _total(op: str, a: ArrayLike, dtype: DTypeLike, **attrs: Any) -> Array:
    """Integers are totalled in 64 bits. Casting back wraps as a total in `dtype` would have."""
    return cast(apply(op, cast(a, dtype), **attrs), dtype)


def _average(op: str, a: ArrayLike, dtype: DTypeLike, **attrs: Any) -> Array:
    a = a if dtype is None else cast(a, dtype)
    if op != "mean" and is_complex(z := array_of(a)):
        total = apply("var", z.real, **attrs) + apply("var", z.imag, **attrs)
        return total if op == "var" else apply("sqrt", total)
    result = combine(op, a, least="float64", **attrs)
    return cast(result, dtype)


def sum(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False
) -> Array:
    """The sum of `a` over `axis`, in `dtype`. With `keepdims` those axes stay, with length 1.

    By default integers and bools give 64 bits.

    Example:
        >>> snp.sum(snp.ones((2, 3)), axis=1)
        Tensor([3., 3.], float64)
    """
    return _total("sum", a, dtype, axis=axis, keepdims=keepdims)


def prod(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False
) -> Array:
    """The product of `a` over `axis`, in `dtype`. With `keepdims` those axes stay."""
    return _total("prod", a, dtype, axis=axis, keepdims=keepdims)


def mean(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False
) -> Array:
    """The mean of `a` over `axis`, in `dtype`. With `keepdims` those axes stay.

    By default integers and bools give float64.

    Example:
        >>> snp.mean([[1, 2], [3, 4]], axis=0)
        Tensor([2., 3.], float64)
    """
    return _average("mean", a, dtype, axis=axis, keepdims=keepdims)


def _ddof(ddof: float, correction: float | None) -> float:
    if correction is not None and ddof:
        raise ValueError("ddof and correction are one argument: give just one of them")
    return ddof if correction is None else correction


def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Array:
    """The variance of `a` over `axis`, in `dtype`. With `keepdims` those axes stay.

    The squared deviations are divided by their number less `ddof`, also called `correction`.
    """
    return _average("var", a, dtype, axis=axis, keepdims=keepdims, ddof=_ddof(ddof, correction))


def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Array:
    """The root of the `var` of `a`, with its `axis`, `dtype`, `ddof`, `keepdims`, `correction`.

    Example:
        >>> snp.std([1.0, 5.0])
        Tensor(2., float64)
    """
    return _average("std", a, dtype, axis=axis, keepdims=keepdims, ddof=_ddof(ddof, correction))


def max(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, initial: Any = None) -> Array:
    """The greatest of `a` over `axis`, which `keepdims` keeps, and of `initial`.

    It is NaN if any element is. Ties share the gradient.

    Example:
        >>> snp.max([[1, 4], [3, 2]], axis=1)
        Tensor([4, 3], int64)
    """
    return _extreme("max", "maximum", array_of(a), axis, keepdims, initial)


def min(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, initial: Any = None) -> Array:
    """The least of `a` over `axis`, which `keepdims` keeps, and of `initial`.

    It is NaN if any element is. Ties share the gradient.
    """
    return _extreme("min", "minimum", array_of(a), axis, keepdims, initial)


def _extreme(op: str, step: str, a: Array, axis: Axes, keepdims: bool, initial: Any) -> Array:
    if initial is None:
        return apply(op, a, axis, keepdims)
    axes = axes_of(axis, a.ndim)
    found = apply(step, apply(f"reduce_{op}", a, axes), apply("cast_like", array_of(initial), a))
    return found if keepdims else apply("squeeze", found, axes)


amax, amin = max, min


def argmax(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Where `a` is first greatest along `axis`, or flattened. With `keepdims` the axis stays.

    Example:
        >>> snp.argmax([1, 7, 3])
        Tensor(1, int64)
    """
    return apply("argmax", array_of(a), axis, keepdims)


def argmin(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Where `a` is first least along `axis`, or flattened. With `keepdims` the axis stays."""
    return apply("argmin", array_of(a), axis, keepdims)


def any(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether any element of `a` over `axis` is non-zero. With `keepdims` those axes stay."""
    return apply("any", array_of(a), axis, keepdims)


def all(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether every element of `a` over `axis` is non-zero. With `keepdims` those axes stay."""
    return apply("all", array_of(a), axis, keepdims)


def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """How many elements of `a` over `axis` are non-zero. With `keepdims` those axes stay."""
    return apply("sum", cast(a, DType.bool), axis, keepdims)


def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """The running sum of `a` along `axis`, or over all its elements, in `dtype`."""
    return _total("cumsum", a, dtype, axis=axis)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """The running product of `a` along `axis`, or over all its elements, in `dtype`."""
    return _total("cumprod", a, dtype, axis=axis)


def _cumulative(op: str, x: Array, axis: int | None, dtype: DTypeLike, first: int | None) -> Array:
    if axis is None and x.shape is not None and x.ndim > 1:
        raise ValueError("an array with more than one axis needs an axis to accumulate along")
    totals = _total(op, x, dtype, axis=0 if axis is None and x.shape is None else axis)
    if first is None:
        return totals
    along = axis_of(axis or 0, totals.ndim)
    widths = [(int(at == along), 0) for at in range(totals.ndim)]
    return apply("pad", totals, widths, first)


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Array:
    """The running sum of `x` along `axis`, in `dtype`. With `include_initial` it starts at 0."""
    return _cumulative("cumsum", array_of(x), axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Array:
    """The running product of `x` along `axis`, in `dtype`. `include_initial` starts it at 1."""
    return _cumulative("cumprod", array_of(x), axis, dtype, 1 if include_initial else None)


def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Array:
    """The `n`-th differences of `a` along `axis`, with `prepend` before it and `append` after."""
    if (n := operator.index(n)) < 0:
        raise ValueError(f"the order n must not be negative, as {n} is")
    a = array_of(a)
    if n == 0:
        return a
    if prepend is not None or append is not None:
        along = axis_of(axis, a.ndim)
        edge = [1 if at == along else length for at, length in enumerate(a.shape)]
        pieces = [array_of(x) for x in (prepend, a, append) if x is not None]
        a = concat([x if x.ndim else broadcast_to(x, edge) for x in pieces], along)
    for _ in range(n):
        op = "not_equal" if dtype_of(a) is DType.bool else "subtract"
        a = apply(op, cut(a, axis, 1), cut(a, axis, None, -1))
    return a
