"""NumPy's other ways to make, join, split and edit arrays."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.numpy._core import (
    Array,
    ArrayLike,
    DTypeLike,
    apply,
    array_of,
    axes_of,
    axis_of,
    entries_of,
    holds_arrays,
)
from symgrad.numpy._creation import asarray, ones, zeros_like
from symgrad.numpy._items import get_item
from symgrad.numpy._lines import (
    alike,
    counter,
    is_empty,
    is_plain,
    require_rank,
    slice_along,
    with_length,
)
from symgrad.numpy._manipulation import (
    broadcast_to,
    concat,
    flip,
    moveaxis,
    ravel,
    reshape,
    size,
    slices_of,
    swapaxes,
)
from symgrad.numpy._reductions import cumsum
from symgrad.numpy._searching import argsort, nonzero, take, where

__all__ = [
    "append",
    "array",
    "array_split",
    "asanyarray",
    "ascontiguousarray",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block",
    "column_stack",
    "delete",
    "dsplit",
    "dstack",
    "fliplr",
    "flipud",
    "hsplit",
    "hstack",
    "insert",
    "resize",
    "rollaxis",
    "rot90",
    "split",
    "trim_zeros",
    "vsplit",
    "vstack",
]


def array(
    object: ArrayLike, dtype: DTypeLike = None, *, copy: bool | None = True, ndmin: int = 0
) -> Array:
    """A new array of `dtype` from `object`, with at least `ndmin` axes. `copy` is as for `asarray`.

    `object` may be nested lists of symbols, tensors and numbers, to which gradients pass.

    Example:
        >>> angle = snp.asarray(0.0)
        >>> snp.array([snp.cos(angle), 2])
        Tensor([1., 2.], float64)
    """
    return _with_rank(asarray(object, dtype, copy=copy), ndmin)


def asanyarray(a: ArrayLike, dtype: DTypeLike = None) -> Array:
    """`asarray` of `a` and `dtype`."""
    return asarray(a, dtype)


def ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None) -> Array:
    """`a` as an array of `dtype`, with at least one axis. The compiler chooses layouts itself."""
    return _with_rank(asarray(a, dtype), 1)


def _with_rank(x: ArrayLike, rank: int) -> Array:
    x = array_of(x)
    return x[(None,) * (rank - x.ndim)] if rank and x.ndim < rank else x


def _one_or_all(arrays: list[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each of `arys` with a scalar made a vector. Several come as a tuple."""
    return _one_or_all([_with_rank(x, 1) for x in arys])


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each of `arys` with leading unit axes up to two. Several come as a tuple."""
    return _one_or_all([_with_rank(x, 2) for x in arys])


def atleast_3d(*arys: ArrayLike) -> Any:
    """Each of `arys` as `atleast_2d` has it, and a third axis last. Several come as a tuple."""
    return _one_or_all(
        [x[..., None] if x.ndim == 2 else x for x in (_with_rank(y, 2) for y in arys)]
    )


def hstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike = None) -> Array:
    """The arrays `tup` side by side, or end to end if they are vectors, in `dtype`."""
    pieces = [_with_rank(x, 1) for x in alike(*tup)]
    return concat(pieces, int(bool(pieces) and pieces[0].ndim > 1), dtype=dtype)


def vstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike = None) -> Array:
    """The arrays `tup` one above another, in `dtype`. A vector is a row."""
    return concat([_with_rank(x, 2) for x in alike(*tup)], dtype=dtype)


def dstack(tup: Sequence[ArrayLike]) -> Array:
    """The arrays `tup`, as `atleast_3d` has them, joined along the third axis."""
    return concat([*map(atleast_3d, alike(*tup))], 2)


def column_stack(tup: Sequence[ArrayLike]) -> Array:
    """The arrays `tup` side by side. A vector is a column."""
    return concat([_with_rank(x, 2).T if x.ndim < 2 else x for x in alike(*tup)], 1)


def block(arrays: Any) -> Array:
    """The array whose blocks are the nested lists `arrays`, the innermost along the last axis."""

    def leaves(part: Any, depth: int) -> list[tuple[Any, int]]:
        if isinstance(part, tuple):
            raise TypeError("blocks are arranged by lists, not by tuples")
        if not isinstance(part, list):
            return [(part, depth)]
        if not part:
            raise ValueError("a list of blocks cannot be empty")
        return [leaf for item in part for leaf in leaves(item, depth + 1)]

    given, depths = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("every block must lie equally deep in the lists")
    blocks = alike(*given)
    rank, remaining = max(depths[0], *(x.ndim for x in blocks)), iter(blocks)

    def joined(part: Any, axis: int) -> Array:
        if not axis:
            return _with_rank(next(remaining), rank)
        return concat([joined(item, axis + 1) for item in part], axis)

    return joined(arrays, -depths[0])


def _is_count(indices_or_sections: Any) -> bool:
    return not holds_arrays(indices_or_sections) and np.ndim(indices_or_sections) == 0


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """As `split` of `ary`, `indices_or_sections` and `axis`, but early sections may be longer."""
    ary = array_of(ary)
    if not _is_count(indices_or_sections):
        return split(ary, indices_or_sections, axis)
    if (count := operator.index(indices_or_sections)) < 1:
        raise ValueError(f"cannot split into {count} sections")
    lengths = ((size(ary, axis) + later) // count for later in range(count - 1, 0, -1))
    return split(ary, [*itertools.accumulate(lengths)], axis)


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """`ary` cut along `axis`, into `indices_or_sections` equal pieces or at those places."""
    ary = array_of(ary)
    if not _is_count(indices_or_sections):
        ends = [None, *entries_of(indices_or_sections), None]
        return [get_item(ary, slice_along(axis, *pair)) for pair in itertools.pairwise(ends)]
    count, length = operator.index(indices_or_sections), ary.shape and size(ary, axis)
    if count < 1 or (type(length) is int and length % count):
        raise ValueError(f"length {length} does not split into {count} equal sections")
    pieces = apply("split", ary, count, axis)
    if type(length) is not int:
        return [*pieces]
    step = length // count
    keys = [slice_along(axis, at * step, (at + 1) * step) for at in range(count)]
    return [*slices_of(ary, pieces, keys)]


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` of `ary` by `indices_or_sections`, into columns, or a vector into runs."""
    return split(ary := array_of(ary), indices_or_sections, int(ary.ndim > 1))


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` of `ary` by `indices_or_sections`, into rows."""
    axis_of(1, (ary := array_of(ary)).ndim)
    return split(ary, indices_or_sections, 0)


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` of `ary` by `indices_or_sections`, along the third axis."""
    return split(ary, indices_or_sections, 2)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` followed by `values` along `axis`, or with `None` both flattened."""
    return concat(alike(arr, values), axis)


def _flat_unless(arr: ArrayLike, axis: int | None) -> tuple[Array, int]:
    arr = array_of(arr)
    return (ravel(arr), 0) if axis is None else (arr, axis_of(axis, arr.ndim))


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` with `values` before the positions `obj` along `axis`, or in the flattened `arr`."""
    arr, axis = _flat_unless(arr, axis)
    length = arr.shape[axis]
    arr, values = alike(arr, values)
    values = _with_rank(apply("cast_like", values, arr), arr.ndim)
    places = counter(length)[obj] if isinstance(obj, slice) else obj
    if is_plain(places):
        places = np.asarray(places, int if np.size(places) == 0 else None)
        places = np.flatnonzero(places) if places.dtype == bool else places
    else:
        places = array_of(places)
    if require_rank(places, (0, 1), "obj").ndim == 0:
        values = moveaxis(values, 0, axis)
    count = values.shape[axis] if places.shape in ((), (1,)) else places.shape[0]
    both = concat([arr, broadcast_to(values, with_length(arr.shape, axis, count))], axis)
    if is_plain([places, length, count]):
        return take(both, np.insert(np.arange(length), places, np.arange(count) + length), axis)
    places = broadcast_to(alike(places, length)[0], (count,))
    places = apply("checked_index", where(places < 0, places - 1, places), length + 1)
    # Old element i sorts by 2 * i + 1, and a new one that goes before it by 2 * i.
    return take(both, argsort(concat([2 * counter(length) + 1, 2 * places])), axis)


def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Array:
    """`arr` without the positions `obj` along `axis`, or of the flattened `arr`.

    If `obj` or the length is open, and `obj` is not one position, the result's depends on data.
    """
    arr, axis = _flat_unless(arr, axis)
    length = arr.shape[axis]
    if is_plain([obj, length]):
        return take(arr, np.delete(np.arange(length), obj), axis)
    if not isinstance(obj, slice) and (obj := alike(obj, length)[0]).ndim == 0:
        kept = counter(length - 1)
        return take(arr, kept + (apply("checked_index", obj, length) <= kept), axis)
    return take(arr, nonzero(ones(length, bool).at[obj].set(False))[0], axis)


def resize(a: ArrayLike, new_shape: Any) -> Array:
    """The elements of `a` in row-major order, repeated or cut short to fill `new_shape`."""
    a, lengths = ravel(a), entries_of(new_shape)
    if is_empty(a.size):
        return zeros_like(a, shape=lengths)
    return reshape(take(a, counter(math.prod(lengths)), mode="wrap"), lengths, copy=True)


def trim_zeros(filt: ArrayLike, trim: str = "fb") -> Array:
    """The vector `filt` without its zeros at the front (`"f"` in `trim`) and the back (`"b"`)."""
    filt = require_rank(array_of(filt), (1,), "filt")
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim is 'f', 'b' or 'fb', not {trim!r}")
    if "f" in trim.lower():
        filt = filt[cumsum(filt != 0) > 0]
    return filt[flip(cumsum(flip(filt != 0))) > 0] if "b" in trim.lower() else filt


def fliplr(m: ArrayLike) -> Array:
    """`m` with its columns in reverse order."""
    return flip(m, 1)


def flipud(m: ArrayLike) -> Array:
    """`m` with its rows in reverse order."""
    return flip(m, 0)


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """`m` turned by `k` right angles, from the first of two `axes` towards the second."""
    m = array_of(m)
    first, second = axes_of(tuple(axes), m.ndim)
    turned = flip(m, [[], [second], [first, second], [first]][k % 4])
    return swapaxes(turned, first, second) if k % 2 else turned


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """`a` with `axis` moved to just before the axis `start`."""
    a = array_of(a)
    axis, start = axis_of(axis, a.ndim), a.ndim if start == a.ndim else axis_of(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))
