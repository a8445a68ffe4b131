"""Reading items, and updating them in a copy: `x[key]` and `x.at[key]`."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad._expressions import indexing
from symgrad._expressions.expression import Expression
from symgrad._expressions.lengths import Length
from symgrad._expressions.methods import with_rules_of
from symgrad.eager.tensor import Tensor
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.ops.indexing import Update
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    apply,
    array_of,
    cast,
    dtype_of,
    is_complex,
    marked,
)
from symgrad.numpy._manipulation import ravel
from symgrad.numpy._views import Link, linked, needs_rank, view
from symgrad.symbol import Symbol


def _entries(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _is_mask(entry: Any) -> bool:
    if isinstance(entry, Expression):
        return dtype_of(entry) is DType.bool
    return (
        isinstance(entry, bool | np.bool_ | np.ndarray | list) and np.asarray(entry).dtype == bool
    )


def _is_truth(key: Any) -> bool:
    """Whether a key is one bool, which NumPy reads as a mask over a new unit axis."""
    return _is_mask(key) and (key.shape if isinstance(key, Expression) else np.shape(key)) == ()


def get_item(x: Array, key: Any) -> Array:
    """`x[key]`. As in NumPy it is a view, unless it is one element or an array picks it."""
    entries = _entries(key)
    if any(_is_mask(entry) or _may_repeat(entry) for entry in entries):
        return _item(x, key)
    if not any(entry is None or entry is ... or isinstance(entry, slice) for entry in entries):
        if (shape := x.shape) is None:  # so it may be an element or a row
            item = _item(x, key)
            same = Symbol(item._values)
            return linked(item, Link(x, lambda _: same, needs_rank, key, False))
        if len(shape) == len(entries):
            return _item(x, key)
    return view(x, lambda x: _item(x, key), lambda y: y, key, _is_one_run(entries))


def _is_one_run(entries: tuple[Any, ...]) -> bool:
    """Whether a key picks consecutive elements: by indices, then a range, then whole axes."""
    rest = [entry for entry in entries if entry is not None]
    while rest and rest[0] is not ... and not isinstance(rest[0], slice):
        del rest[0]
    if rest and isinstance(rest[0], slice) and rest[0].step is None:
        del rest[0]
    return all(x is ... or (type(x) is slice and x.start is x.stop is x.step is None) for x in rest)


def _item(x: Array, key: Any) -> Array:
    """On a tensor, a key that does not fit is an `IndexError`, as in NumPy."""
    if _is_truth(key):
        x, key = apply("expand_dims", x, 0), ravel(key)
    if isinstance(key, Tensor) and not key.size and _is_mask(key) and key.ndim <= x.ndim:
        x = x[tuple(slice(None if length else 0) for length in key.shape)]  # an empty axis fits any
    try:
        return marked(indexing.getitem(x, key))
    except GraphError as problem:
        if not isinstance(x, Tensor):
            raise
        raise IndexError(str(problem)) from None


def _storable(value: ArrayLike, x: Array) -> Any:
    """`value` in the dtype of `x`. A cast that would lose a part is left to be refused."""
    if isinstance(value, bool | int | float | complex | Length) or (dtype := dtype_of(x)) is None:
        return value
    value = array_of(value)
    own = dtype_of(value)
    loses = (
        own is None or (own.is_float and not dtype.is_float) or is_complex(value) > is_complex(x)
    )
    return value if loses else cast(value, dtype)


def set_item(x: Array, key: Any, value: ArrayLike) -> Array:
    """A copy of `x` after `x[key] = value`."""
    if _is_truth(key):
        return set_item(apply("expand_dims", x, 0), ravel(key), value)[0]
    return marked(indexing.set_item(x, key, _storable(value, x)))


def _may_repeat(entry: Any) -> bool:
    return (
        isinstance(entry, Expression | np.ndarray | list | tuple | range)
        and not _is_mask(entry)
        and ((entry.shape if isinstance(entry, Expression) else np.shape(entry)) != ())
    )


def _updated(x: Array, key: Any, value: ArrayLike, update: Update) -> Array:
    value, entries = _storable(value, x), _entries(key)
    if any(map(_may_repeat, entries)):
        return marked(indexing.update_item(x, key, value, update))
    if len(entries) == 1 and _is_mask(entries[0]):
        mask, rank = array_of(entries[0]), array_of(value).ndim
        if rank <= x.ndim - mask.ndim:  # then no length depends on what the mask marks
            _check_mask(x, mask)
            changed = set_item(x, ..., apply(update, x, value))
            return apply("where", mask[(..., *[None] * (x.ndim - mask.ndim))], changed, x)
    return set_item(x, key, apply(update, get_item(x, key), value))


def _check_mask(x: Array, mask: Array) -> None:
    for length, marks in zip(x.shape, mask.shape, strict=False):
        if type(length) is int and type(marks) is int and length != marks:
            raise IndexError(f"a mask of shape {mask.shape} does not fit the data's {x.shape}")


class Selection:
    """What `x.at[key]` gives. Its methods return new arrays, and leave `x` as it is.

    Where index arrays repeat a position, the last value is set, and the other updates accumulate.
    An index out of range raises `IndexError`. The result has the dtype of `x`.

    Example:
        >>> snp.zeros(3).at[[0, 0, 2]].add(1.0)
        Tensor([2., 0., 1.], float64)
    """

    def __init__(self, array: Any, key: Any) -> None:
        self._array, self._key = array, key

    def _update(self, values: ArrayLike, update: Update) -> Array:
        return with_rules_of(
            self._array, _updated(array_of(self._array), self._key, values, update)
        )

    def get(self) -> Array:
        """`x[key]`."""
        return self._array[self._key]

    def set(self, values: ArrayLike) -> Array:
        """A copy of `x` after `x[key] = values`."""
        return with_rules_of(self._array, set_item(array_of(self._array), self._key, values))

    def add(self, values: ArrayLike) -> Array:
        """A copy of `x` with `values` added to the selected elements."""
        return self._update(values, "add")

    def subtract(self, values: ArrayLike) -> Array:
        """A copy of `x` with `values` subtracted from the selected elements."""
        return self._update(-array_of(_storable(values, self._array)), "add")

    def multiply(self, values: ArrayLike) -> Array:
        """A copy of `x` with the selected elements multiplied by `values`."""
        return self._update(values, "multiply")

    def min(self, values: ArrayLike) -> Array:
        """A copy of `x` with the selected elements lowered to `values`. Ties share the gradient."""
        return self._update(values, "minimum")

    def max(self, values: ArrayLike) -> Array:
        """A copy of `x` with the selected elements raised to `values`. Ties share the gradient."""
        return self._update(values, "maximum")


class Indexer:
    """What `x.at` gives."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Selection:
        return Selection(self._array, key)
