"""Selecting, sorting, searching and sets. Sorting is stable, and puts NaN after infinity."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from symgrad._expressions import selection
from symgrad._expressions.numpy_calls import by_sym_rules
from symgrad.ir.dtypes import DType
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    apply,
    array_of,
    cast,
    combinable,
    combine,
    is_complex,
    marked,
    promoted,
)
from symgrad.numpy._manipulation import flip, ravel, size, stack

__all__ = [
    "argsort",
    "isin",
    "nonzero",
    "searchsorted",
    "sort",
    "take",
    "take_along_axis",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "where",
]


def where(condition: ArrayLike, x: ArrayLike = None, y: ArrayLike = None, /) -> Any:
    """`x` where `condition` is non-zero, and else `y`. With neither, `nonzero(condition)`.

    The branch that is not selected adds nothing to a gradient, even where it is NaN.

    Example:
        >>> x = snp.asarray([-1.0, 4.0])
        >>> snp.where(x > 0, snp.sqrt(x), 0)
        Tensor([0., 2.], float64)
    """
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("where takes both x and y, or neither")
    return apply(
        "where", array_of(condition), *((x, y) if by_sym_rules.get() else combinable((x, y)))
    )


def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    """The coordinates of the non-zero elements of `a`, as an int64 vector for each axis."""
    if (a := array_of(a)).ndim == 0:
        raise ValueError("a scalar has no coordinates: reshape it to one axis")
    return tuple(marked(selection.nonzero(cast(a, DType.bool))))


def _indices(indices: ArrayLike) -> Array:
    is_empty_list = isinstance(indices, list | tuple) and not indices
    return cast(indices, DType.int64 if is_empty_list else None)


def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    *,
    mode: Literal["raise", "clip", "wrap"] = "raise",
) -> Array:
    """The slices of `a` at `indices` along `axis`, or its elements if that is `None`.

    An index out of range raises `IndexError`, unless `mode` clips it or wraps it round.
    """
    return apply("take", array_of(a), _indices(indices), axis, mode)


def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    """The elements at `indices`, each from its own line of `arr` along `axis`.

    The other axes broadcast.
    """
    return apply("take_along_axis", array_of(arr), _indices(indices), axis)


def _check_kind(kind: str | None) -> None:
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise ValueError(f"{kind!r} is not one of NumPy's kinds of sort")


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """`a` in ascending or `descending` order along `axis`, or flattened if that is `None`.

    One stable sort serves every `kind`, and either value of `stable`.

    Example:
        >>> snp.sort([3, 1, 2])
        Tensor([1, 2, 3], int64)
    """
    _check_kind(kind)
    a, axis = (ravel(a), 0) if axis is None else (array_of(a), axis)
    if is_complex(a):
        return take_along_axis(a, argsort(a, axis, descending=descending), axis)
    # Reversing twice keeps equal elements, such as the two zeros, in their order.
    return flip(apply("sort", flip(a, axis), axis), axis) if descending else apply("sort", a, axis)


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """The positions from which `sort` takes `a`, for its `axis`, `kind`, `descending`, `stable`."""
    _check_kind(kind)
    a, axis = (ravel(a), 0) if axis is None else (array_of(a), axis)
    if descending:
        return size(a, axis) - 1 - flip(argsort(flip(a, axis), axis), axis)
    if not is_complex(a):
        return apply("argsort", a, axis)
    order = apply("argsort", a.imag, axis)
    return take_along_axis(order, argsort(take_along_axis(a.real, order, axis), axis), axis)


def searchsorted(
    a: ArrayLike, v: ArrayLike, side: Literal["left", "right"] = "left", sorter: ArrayLike = None
) -> Array:
    """Where to insert each of `v` in the sorted vector `a`: on that `side` of its equals.

    If `a` is not sorted, `sorter` gives the positions that sort it.
    """
    a = array_of(a) if sorter is None else take(a, sorter)
    return combine("searchsorted", a, array_of(v), side=side)


def isin(element: ArrayLike, test_elements: ArrayLike, *, invert: bool = False) -> Array:
    """Whether each of `element` is among `test_elements`, or with `invert` whether it is not."""
    values, known = promoted(array_of(element), ravel(test_elements))
    if is_complex(values):
        found = apply("any", values[..., None] == known, -1)
    else:
        known = sort(known)
        ends = (apply("searchsorted", known, values, side) for side in ("left", "right"))
        found = apply("less", *ends) & (values == values)
    return ~found if invert else found


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(x: ArrayLike) -> UniqueAllResult:
    """The distinct elements of `x` in ascending order, and where and how often they occur.

    The result's `indices` say where each first occurs, and `values[inverse_indices]` is `x`. Each
    NaN is distinct. The length depends on data.
    """
    x = array_of(x)
    flat = ravel(x)
    keys = stack([flat.real, flat.imag], 1) if is_complex(x) else flat
    _, first, inverse, counts = marked(selection.unique(keys, True, True, True, 0, equal_nan=False))
    return UniqueAllResult(take(flat, first), first, apply("reshape_like", inverse, x), counts)


def unique_counts(x: ArrayLike) -> UniqueCountsResult:
    """The distinct `values` of `x` and their `counts`, as from `unique_all`."""
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: ArrayLike) -> UniqueInverseResult:
    """The distinct `values` of `x` and the `inverse_indices` that rebuild it from them."""
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: ArrayLike) -> Array:
    """The distinct elements of `x`, in ascending order. Each NaN is distinct."""
    return unique_all(x).values
