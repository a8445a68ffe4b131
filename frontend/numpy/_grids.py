"""Ranges, grids and arrays of indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from symgrad.ir.dtypes import DType, as_dtype
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    DTypeLike,
    apply,
    array_of,
    cast,
    dtype_of,
    entries_of,
    floating,
    made,
    promoted,
)
from symgrad.numpy._creation import arange, linspace, meshgrid
from symgrad.numpy._elementwise import clip, power, sign
from symgrad.numpy._joining import atleast_1d
from symgrad.numpy._lines import alike, along, counter, is_plain, require, require_rank
from symgrad.numpy._manipulation import broadcast_arrays, concat, reshape, stack
from symgrad.numpy._searching import nonzero

__all__ = [
    "c_",
    "diag_indices",
    "diag_indices_from",
    "fromfunction",
    "geomspace",
    "indices",
    "ix_",
    "logspace",
    "mgrid",
    "ogrid",
    "r_",
    "ravel_multi_index",
    "tril_indices",
    "tril_indices_from",
    "triu_indices",
    "triu_indices_from",
    "unravel_index",
]


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Any = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
) -> Array:
    """`base` to the powers `linspace(start, stop, num, endpoint)`, in `dtype`."""
    if is_plain([start, stop, num, base]):
        return cast(np.logspace(start, stop, num, endpoint, base), dtype)
    if not isinstance(base, int | float):
        start, stop, _ = broadcast_arrays(*alike(start, stop, base))
    return cast(power(base, linspace(start, stop, num, endpoint)), dtype)


def geomspace(
    start: ArrayLike, stop: ArrayLike, num: Any = 50, endpoint: bool = True, dtype: DTypeLike = None
) -> Array:
    """As `linspace` of `start`, `stop`, `num`, `endpoint` and `dtype`, in geometric progression."""
    if is_plain([start, stop, num]):
        return cast(np.geomspace(start, stop, num, endpoint), dtype)
    start, stop, _ = floating(start, stop, np.float64(0) if is_plain(num) else cast(num, float))
    start, stop = broadcast_arrays(start, stop)
    start = require(start, (start != 0) & (stop != 0), "a geometric progression cannot include 0")
    fractions = along(linspace(0.0, 1.0, num, endpoint), 0, start.ndim + 1)
    turn = sign(start)
    terms = turn * (start / turn) ** (1 - fractions) * (stop / turn) ** fractions
    return cast(terms, dtype)


def indices(dimensions: Sequence[Any], dtype: DTypeLike = int, sparse: bool = False) -> Any:
    """Each point's coordinates in a grid of shape `dimensions`, in `dtype`, along a first axis.

    With `sparse` they are a tuple of arrays that only broadcast to the grid.
    """
    lengths = entries_of(dimensions)
    if is_plain(lengths):
        if sparse:
            return tuple(map(made, np.indices(lengths, as_dtype(dtype).numpy, sparse=True)))
        return made(np.indices(lengths, as_dtype(dtype).numpy))
    lines = meshgrid(*(arange(n, dtype=dtype) for n in lengths), indexing="ij", sparse=sparse)
    return lines if sparse else stack(lines)


def fromfunction(
    function: Callable[..., Any], shape: Sequence[Any], *, dtype: DTypeLike = float, **kwargs: Any
) -> Any:
    """`function` of the coordinates, in `dtype`, of a grid of that `shape`, and of `kwargs`."""
    return function(*indices(shape, dtype), **kwargs)


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """The vectors of indices or of bools `args`, turned so that a key of them picks their grid."""
    vectors = (
        require_rank(cast(x, int if is_plain(x) and not np.size(x) else None), (1,), "an index")
        for x in args
    )
    picks = (nonzero(x)[0] if dtype_of(x) is DType.bool else x for x in vectors)
    return meshgrid(*picks, indexing="ij", sparse=True)


def _range(part: slice) -> Array:
    """What a slice stands for in `r_` and `mgrid`. An imaginary step is a number of points."""
    start = 0 if part.start is None else part.start
    if isinstance(part.step, complex):
        return linspace(start, part.stop, int(abs(part.step)))
    return arange(start, part.stop, part.step)


class _Subscripted:
    """A function that takes its arguments in square brackets, so that they may be slices."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __getitem__(self, key: Any) -> Any:
        return self._function(key)


def _items(key: Any) -> list[Array]:
    items = key if isinstance(key, tuple) else (key,)
    if any(type(item) is str for item in items):
        raise TypeError("r_ and c_ take no directives: use concatenate or column_stack")
    return promoted(*(_range(item) if isinstance(item, slice) else item for item in items))


@_Subscripted
def r_(key: Any) -> Array:
    """`r_[a, 0, 1:4]` joins arrays, numbers and ranges along the first axis."""
    return concat([*map(atleast_1d, _items(key))])


@_Subscripted
def c_(key: Any) -> Array:
    """`c_[a, b]` joins arrays and ranges along the last axis. A vector is a column."""
    return concat([reshape(x, (-1, 1)) if x.ndim < 2 else x for x in _items(key)], -1)


@_Subscripted
def ogrid(key: Any) -> Any:
    """`ogrid[0:3, 0:1:5j]` gives each range along an axis of its own."""
    if isinstance(key, slice):
        return _range(key)
    return meshgrid(*promoted(*map(_range, key)), indexing="ij", sparse=True)


@_Subscripted
def mgrid(key: Any) -> Array:
    """`mgrid[0:3, 0:1:5j]` stacks the coordinates of every point of the ranges' grid."""
    return ogrid[key] if isinstance(key, slice) else stack(broadcast_arrays(*ogrid[key]))


def _triangle_indices(mask: Callable[[Any], Any], n: Any, m: Any) -> tuple[Array, ...]:
    inside = mask(counter(n if m is None else m) - counter(n)[:, None])
    return tuple(map(made, np.nonzero(inside))) if is_plain(inside) else nonzero(inside)


def tril_indices(n: Any, k: int = 0, m: Any = None) -> tuple[Array, ...]:
    """The rows and columns on and below the diagonal `k` of an `n` by `m` matrix."""
    return _triangle_indices(lambda offsets: offsets <= k, n, m)


def triu_indices(n: Any, k: int = 0, m: Any = None) -> tuple[Array, ...]:
    """The rows and columns on and above the diagonal `k` of an `n` by `m` matrix."""
    return _triangle_indices(lambda offsets: offsets >= k, n, m)


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`tril_indices` for the matrix `arr` and the diagonal `k`."""
    n, m = require_rank(array_of(arr), (2,), "arr").shape
    return tril_indices(n, k, m)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`triu_indices` for the matrix `arr` and the diagonal `k`."""
    n, m = require_rank(array_of(arr), (2,), "arr").shape
    return triu_indices(n, k, m)


def diag_indices(n: Any, ndim: int = 2) -> tuple[Array, ...]:
    """The key of the main diagonal of an array with `ndim` axes of length `n`."""
    return (arange(n),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The key of the main diagonal of `arr`, whose axes are equally long."""
    lengths = array_of(arr).shape
    if len(lengths) < 2 or len({n for n in lengths if type(n) is int}) > 1:
        raise ValueError(f"an array of shape {lengths} has no main diagonal")
    return diag_indices(lengths[0], len(lengths))


def _slowest_first(items: Sequence[Any], order: str) -> Sequence[Any]:
    if order not in ("C", "F"):
        raise ValueError(f"order is 'C' or 'F', not {order!r}")
    return items if order == "C" else items[::-1]


def _whole_numbers(x: ArrayLike) -> Array:
    if (dtype := dtype_of(x := array_of(x))) is not None and dtype.is_float:
        raise TypeError(f"indices are integers, not {dtype}")
    return apply("cast", x, DType.int64)


def unravel_index(
    indices: ArrayLike, shape: Any, order: Literal["C", "F"] = "C"
) -> tuple[Array, ...]:
    """The coordinates of flat `indices` into an array of that `shape`, laid out in that `order`."""
    rest, lengths = _whole_numbers(indices), _slowest_first(entries_of(shape), order)
    rest = require(rest, (rest >= 0) & (rest < math.prod(lengths)), "an index is out of range")
    coordinates: list[Array] = []
    for length in reversed(lengths):
        coordinates.insert(0, rest % length)
        rest = rest // length
    return tuple(_slowest_first(coordinates, order))


def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Any,
    mode: Literal["raise", "wrap", "clip"] = "raise",
    order: Literal["C", "F"] = "C",
) -> Array:
    """The flat indices of the coordinates `multi_index` in an array of shape `dims` and `order`.

    A coordinate out of range is a `ValueError`, unless `mode` wraps it round or clips it.
    """
    flat = 0
    for x, length in _slowest_first(
        [*zip(alike(*multi_index), entries_of(dims), strict=True)], order
    ):
        flat = flat * length + in_range(_whole_numbers(x), length, mode)
    return flat


def in_range(x: Array, length: Any, mode: str) -> Array:
    """Positions from 0 up to `length`. Negative ones do not count from the end."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise":
        return require(x, (x >= 0) & (x < length), "an index is out of range")
    return x % length if mode == "wrap" else clip(x, 0, length - 1)
