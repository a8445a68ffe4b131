"""Choosing among arrays, and picking elements out of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from symgrad._expressions import selection
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    apply,
    array_of,
    cast,
    entries_of,
    marked,
    promoted,
)
from symgrad.numpy._creation import asarray
from symgrad.numpy._grids import in_range
from symgrad.numpy._lines import alike, is_plain
from symgrad.numpy._manipulation import broadcast_arrays, ndim, ravel, size, stack
from symgrad.numpy._searching import argsort, nonzero, sort, take, take_along_axis, where

__all__ = [
    "argpartition",
    "argwhere",
    "choose",
    "compress",
    "extract",
    "flatnonzero",
    "lexsort",
    "partition",
    "piecewise",
    "select",
]


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    """Elementwise, the first of `choicelist` whose entry of `condlist` is true, or `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("there must be a choice for each condition, and at least one")
    result, *choices = promoted(default, *choicelist)
    for condition, choice in reversed([*zip(condlist, choices, strict=True)]):
        result = where(condition, choice, result)
    return result


def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """At each of `x`, the one of `funclist` whose entry of `condlist` is last true.

    Each is a number, or an elementwise function that is called on all of `x`, `args` and `kw`. One
    more than there are conditions applies where none holds; else the result is 0 there.
    """
    x = array_of(x)
    is_one = not isinstance(condlist, list | tuple) and ndim(condlist) == x.ndim
    conditions = [condlist] if is_one else [*condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(f"{len(conditions)} conditions need as many functions, or one more")
    pieces = [f(asarray(x), *args, **kw) if callable(f) else f for f in funclist]
    default = pieces.pop() if len(pieces) > len(conditions) else 0
    return apply("cast_like", select(conditions[::-1], pieces[::-1], default), x)


def choose(
    a: ArrayLike, choices: Sequence[ArrayLike], *, mode: Literal["raise", "wrap", "clip"] = "raise"
) -> Array:
    """At each place, the one of `choices` that the integer in `a` numbers. They all broadcast.

    A number out of range is a `ValueError`, unless `mode` wraps it round or clips it.
    """
    a, *options = broadcast_arrays(*alike(a, *promoted(*choices)))
    return take_along_axis(stack(options), in_range(cast(a, int), len(options), mode)[None], 0)[0]


def flatnonzero(a: ArrayLike) -> Array:
    """The positions of the non-zero elements in the flattened `a`. Their number depends on data."""
    return nonzero(ravel(a))[0]


def argwhere(a: ArrayLike) -> Array:
    """A row of coordinates for each non-zero element of `a`. Their number depends on data."""
    return marked(selection.argwhere(cast(a, bool)))


def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None) -> Array:
    """The slices of `a` along `axis`, or its elements, at which the vector `condition` is true."""
    if ndim(condition) != 1:
        raise ValueError("condition must be a vector")
    return take(a, (np.flatnonzero if is_plain(condition) else flatnonzero)(condition), axis)


def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    """The elements of `arr` at which `condition` is true, as a vector."""
    return compress((np.ravel if is_plain(condition) else ravel)(condition), arr)


def _check_kth(a: Array, kth: Any, axis: int | None) -> Array:
    length = size(a, axis)
    if type(length) is int and not all(-length <= k < length for k in entries_of(kth)):
        raise ValueError(f"kth {kth} is out of range for length {length}")
    return a


def partition(a: ArrayLike, kth: Any, axis: int | None = -1) -> Array:
    """`a` with its `kth` least along `axis` in place, and no greater one before it. It sorts."""
    return sort(_check_kth(array_of(a), kth, axis), axis)


def argpartition(a: ArrayLike, kth: Any, axis: int | None = -1) -> Array:
    """The positions from which `partition` takes `a`, for its `kth` and `axis`."""
    return argsort(_check_kth(array_of(a), kth, axis), axis)


def lexsort(keys: Sequence[ArrayLike], axis: int = -1) -> Array:
    """The positions that sort along `axis` by the last of `keys`, and on ties by earlier ones."""
    least, *others = alike(*keys)
    order = argsort(least, axis)
    for key in others:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order
