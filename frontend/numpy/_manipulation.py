"""Functions that rearrange, join and repeat. They work at any rank unless they say otherwise."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad._expressions.expression import Expression
from symgrad._expressions.lengths import Length
from symgrad._expressions.selection import length_from
from symgrad.eager import calls
from symgrad.eager.nodes import rest_on
from symgrad.eager.tensor import Tensor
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
    entries_of,
    is_symbolic,
    made,
    marked,
)
from symgrad.numpy._views import Link, is_contiguous, linked, view
from symgrad.symbol import Symbol

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "concat",
    "concatenate",
    "expand_dims",
    "flip",
    "moveaxis",
    "ndim",
    "permute_dims",
    "ravel",
    "repeat",
    "reshape",
    "roll",
    "shape",
    "size",
    "squeeze",
    "stack",
    "swapaxes",
    "tile",
    "transpose",
    "unstack",
]


def shape(a: ArrayLike) -> Any:
    """The shape of `a`, as far as it is known."""
    return (a if isinstance(a, Expression) else array_of(a)).shape


def ndim(a: ArrayLike) -> int:
    """The number of axes of `a`."""
    return int(array_of(a).ndim)


def size(a: ArrayLike, axis: int | None = None) -> Any:
    """The number of elements of `a`, or its length along `axis`. It may be an open length."""
    a = array_of(a)
    return a.size if axis is None else a.shape[axis_of(axis, a.ndim)]


def _kept(a: ArrayLike) -> Array:
    """As `array_of`, but a captured tensor stays one, so that a write to its view is refused."""
    return a if getattr(a, "_follows_numpy", False) else array_of(a)


def _has_zero(lengths: Sequence[Any]) -> bool:
    return any(type(n) is int and n == 0 for n in lengths)


def reshape(a: ArrayLike, /, shape: Any, *, copy: bool | None = None) -> Array:
    """The elements of `a`, in row-major order, under a `shape` in which one length may be -1.

    The result is a view, unless `copy` is true or NumPy would have to copy.

    Example:
        >>> snp.reshape(snp.arange(6), (-1, 2)).shape
        (3, 2)
    """
    a, lengths = _kept(a), entries_of(shape)
    lowest = min((n for n in lengths if type(n) is int), default=0)
    if lowest < -1 or (lowest == -1 and _has_zero(lengths)):
        raise ValueError(f"cannot reshape to {lengths}: one length may be -1, if no other is 0")
    if copy:
        return apply("copy", _reshaped(a, lengths))
    if is_contiguous(a) or (a.shape is not None and _long_axes(a.shape) <= 1):
        return _reshaping_view(a, lambda x: _reshaped(x, lengths))
    return _reshaped(a, lengths)


def _reshaped(a: Array, lengths: tuple[Any, ...]) -> Array:
    if _has_zero(lengths):  # which `sym.reshape` reads as a code
        return apply("reshape_to", a, lengths)
    if isinstance(a, Tensor):
        return marked(calls.view(a, lengths))
    return apply("reshape", a, lengths)


def _long_axes(lengths: Sequence[Any]) -> int:
    return sum(type(n) is not int or n != 1 for n in lengths)


def _reshaping_view(a: Array, read: Callable[[Array], Array]) -> Array:
    return view(a, read, lambda y: apply("reshape_like", y, a), keeps_order=True)


def _involution(op: str, a: ArrayLike, *args: Any) -> Array:
    """A view by an operator that is its own inverse."""

    def read(x: Array) -> Array:
        return apply(op, array_of(x), *args)

    return view(a, read, read)


def ravel(a: ArrayLike) -> Array:
    """The elements of `a` as a vector, in row-major order."""
    return reshape(a, -1) if is_contiguous(a) else _reshaped(array_of(a), (-1,))


def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Array:
    """`a` with a unit axis at each position of the result that `axis` gives."""
    a, axes = array_of(a), entries_of(axis)
    if a.shape is not None or len(axes) != 1:
        axes = axes_of(axes, a.ndim + len(axes))
    for position in sorted(axes):
        a = _reshaping_view(a, functools.partial(apply, "expand_dims", axis=position))
    return a


def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    """`a` without the unit axes in `axis`, by default all of them."""
    a = array_of(a)
    if axis is not None and (lengths := a.shape) is not None:
        for position in axes_of(axis, len(lengths)):
            if type(lengths[position]) is int and lengths[position] != 1:
                raise ValueError(f"axis {position} has length {lengths[position]}, not 1")
    return _reshaping_view(a, lambda x: apply("squeeze", x, axis))


def permute_dims(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """`a` with its axes in the order `axes`, by default reversed."""
    order = () if axes is None else entries_of(axes)

    def undo(y: Array) -> Array:
        return apply("transpose", y, np.argsort([axis % len(order) for axis in order]).tolist())

    return view(a, lambda x: apply("transpose", array_of(x), order), undo)


transpose = permute_dims


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """`a` with `axis1` and `axis2` exchanged."""
    return _involution("swapaxes", a, axis1, axis2)


def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """`a` with the axes `source` at the positions `destination`, and the others kept in order."""
    a, sources, destinations = array_of(a), entries_of(source), entries_of(destination)
    if len(sources) != len(destinations):
        raise ValueError("source and destination must list as many axes")
    if len(sources) == 1:
        return view(
            a,
            lambda x: apply("moveaxis", x, *sources, *destinations),
            lambda y: apply("moveaxis", y, *destinations, *sources),
        )
    moved = dict(zip(axes_of(destinations, a.ndim), axes_of(sources, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return permute_dims(a, [moved[at] if at in moved else next(others) for at in range(a.ndim)])


def flip(m: ArrayLike, axis: Axes = None) -> Array:
    """`m` with the order along `axis` reversed, by default along every axis."""
    m = array_of(m)
    if axis is None and m.shape is None:
        return apply("reshape_like", apply("flip", ravel(m), 0), m)
    for position in entries_of(axis) if m.shape is None else axes_of(axis, m.ndim):
        m = _involution("flip", m, position)
    return m


def roll(a: ArrayLike, shift: Any, axis: Axes = None) -> Array:
    """`a` moved `shift` places along `axis`, round the end. By default it is rolled flattened."""
    a = array_of(a)
    if not isinstance(shift, Symbol):
        return apply("roll", a, entries_of(shift), axis)
    if axis is None:
        return apply("reshape_like", roll(ravel(a), shift, 0), a)
    (position,) = axes_of(axis, a.ndim)
    sources = apply("arange", a.shape[position]) - reshape(shift, ())
    return apply("take", a, sources, position, "wrap")


def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    """The shape that arrays of the shapes `args` broadcast to. Open lengths are taken to agree."""
    shapes = [*map(entries_of, args)]
    rank = max(map(len, shapes), default=0)
    result = []
    for lengths in zip(*((1,) * (rank - len(each)) + each for each in shapes), strict=True):
        fixed = {n for n in lengths if type(n) is int and n != 1}
        if len(fixed) > 1 or min(fixed, default=0) < 0:
            raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append([*fixed, *(n for n in lengths if isinstance(n, Length)), 1][0])
    return tuple(result)


def broadcast_to(array: ArrayLike, shape: Any) -> Array:
    """`array` repeated along new leading axes and along unit axes, so that it has `shape`."""
    lengths = entries_of(shape)
    if any(type(n) is int and n < 0 for n in lengths):
        raise ValueError(f"{lengths} has a negative length")
    return view(array, lambda x: apply("broadcast", array_of(x), lengths), None)


def broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    """The arrays `args`, each broadcast to the shape of all of them, in its own dtype."""
    arrays = [*map(array_of, args)]
    shapes = [x.shape for x in arrays]
    if None not in shapes and not is_symbolic(*(n for each in shapes for n in each)):
        common = broadcast_shapes(*shapes)
        return tuple(x if x.shape == common else broadcast_to(x, common) for x in arrays)
    # Only a call tells which of two open lengths is 1, so the operators' own rule must decide.
    blanks = (cast(apply("zeros_like", x), DType.bool) for x in arrays)
    frame = functools.reduce(lambda a, b: a | b, blanks, made(np.array(False)))
    return tuple(apply("where", frame, apply("zeros_like", x), x) for x in arrays)


def _pieces(arrays: Any, dtype: DTypeLike) -> list[Any]:
    if not (pieces := list(arrays)):
        raise ValueError("at least one array is needed")
    return pieces if dtype is None else [cast(x, dtype) for x in pieces]


def concat(
    arrays: Sequence[ArrayLike], /, axis: int | None = 0, *, dtype: DTypeLike = None
) -> Array:
    """The `arrays` joined along `axis`, or with `None` flattened, and converted to `dtype`.

    Example:
        >>> snp.concat([snp.zeros(1), [1, 2]])
        Tensor([0., 1., 2.], float64)
    """
    pieces = _pieces(arrays, dtype)
    if axis is None:
        pieces = [x.reshape(-1) if isinstance(x, np.ndarray) else _flat(x) for x in pieces]
    return combine("concatenate", *pieces, axis=axis or 0)


def _flat(x: ArrayLike) -> Array:
    return x.ravel() if isinstance(x, Expression) else ravel(x)


concatenate = concat


def stack(arrays: Sequence[ArrayLike], axis: int = 0, *, dtype: DTypeLike = None) -> Array:
    """The equally shaped `arrays` joined along a new `axis`, and converted to `dtype`.

    Example:
        >>> snp.stack([[1, 2], [3, 4]], axis=1)
        Tensor([[1, 3],
                [2, 4]], int64)
    """
    return combine("stack", *_pieces(arrays, dtype), axis=axis)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along `axis`, whose length must be fixed."""
    x = array_of(x)
    if _has_zero([size(x, axis)]):
        return ()
    pieces, whole = apply("unstack", x, axis), (slice(None),) * axis_of(axis, x.ndim)
    return (
        pieces if x.ndim == 1 else slices_of(x, pieces, [(*whole, at) for at in range(len(pieces))])
    )


def slices_of(x: Array, pieces: Sequence[Array], keys: Sequence[Any]) -> tuple[Array, ...]:
    """Makes views of `pieces`, each of which equals `x[key]`."""
    return tuple(
        linked(piece, Link(x, operator.itemgetter(key), lambda y: y, key, False))
        for piece, key in zip(pieces, keys, strict=True)
    )


def tile(A: ArrayLike, reps: Any) -> Array:
    """The whole of `A`, repeated `reps` times along each axis."""
    return apply("tile", array_of(A), entries_of(reps))


def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    """Each slice of `a` along `axis`, or each element, as many times as `repeats` says.

    That is one count or one for each. If it is a symbol, the result's length depends on data.
    """
    a = array_of(a)
    if not isinstance(repeats, Symbol):
        result = apply("repeat", a, entries_of(_read(repeats)), axis)
        rest_on(result, [repeats])
        return result
    a, axis = (ravel(a), 0) if axis is None else (a, axis)
    counts = broadcast_to(repeats, (size(a, axis),))
    counts = apply("checked", counts, counts >= 0, "a count cannot be negative")
    places = apply("arange", length_from(counts))
    return apply("take", a, apply("searchsorted", apply("cumsum", counts), places, "right"), axis)


def _read(counts: Any) -> Any:
    return counts.tolist() if isinstance(counts, Tensor) else counts
