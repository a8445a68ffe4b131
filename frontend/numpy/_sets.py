"""Arrays as sorted sets. The length of every result depends on data."""

from __future__ import annotations

import itertools
from typing import Any

from symgrad._expressions import selection
from symgrad.numpy._core import Array, ArrayLike, apply, array_of, is_complex, marked, promoted
from symgrad.numpy._lines import alike
from symgrad.numpy._manipulation import concat, moveaxis, ravel, stack
from symgrad.numpy._searching import isin, take

__all__ = ["intersect1d", "setdiff1d", "setxor1d", "union1d", "unique"]


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct elements of an array, in ascending order.

    Args:
        ar: The array. A gradient goes to each element's first occurrence.
        return_index: Whether to add where each first occurs.
        return_inverse: Whether to add the positions that rebuild `ar` from them.
        return_counts: Whether to add how often each occurs.
        axis: If given, whole slices along it are compared.
        equal_nan: Whether all NaNs count as one element.

    Returns:
        The elements, or a tuple of them and what was added.
    """
    ar = array_of(ar)
    if not is_complex(ar):
        flags = return_index, return_inverse, return_counts
        return marked(selection.unique(ar, *flags, axis, equal_nan=equal_nan))
    items = ravel(ar) if axis is None else moveaxis(ar, axis, 0)
    _, first, inverse, counts = unique(stack([items.real, items.imag], -1), True, True, True, 0)
    inverse = apply("reshape_like", inverse, ar) if axis is None else inverse
    extras = itertools.compress(
        (first, inverse, counts), (return_index, return_inverse, return_counts)
    )
    found = take(ar, first, axis), *extras
    return found if found[1:] else found[0]


def _as_sets(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool) -> list[Array]:
    return [(ravel if assume_unique else unique)(x) for x in alike(ar1, ar2)]


def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    """The distinct elements that are in `ar1` or in `ar2`."""
    return unique(concat(alike(ar1, ar2), None))


def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The distinct elements that are in both `ar1` and `ar2`, whatever `assume_unique` is.

    With `return_indices` the result is a tuple, which adds where each first occurs in either.
    """
    ar1, ar2 = promoted(*alike(ar1, ar2))
    values, first = unique(ar1, True)
    is_shared = isin(values, ar2)
    if not return_indices:
        return values[is_shared]
    others, second = unique(ar2, True)
    return values[is_shared], first[is_shared], second[isin(others, values)]


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The distinct elements of `ar1` that are not in `ar2`. `assume_unique` keeps their order."""
    values, others = _as_sets(ar1, ar2, assume_unique)
    return values[isin(values, others, invert=True)]


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The elements in just one of `ar1` and `ar2`, made distinct unless `assume_unique`."""
    values, counts = unique(
        concat(_as_sets(ar1, ar2, assume_unique)), return_counts=True, equal_nan=False
    )
    return values[counts == 1]
