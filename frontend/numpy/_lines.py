"""Helpers for the functions that work along an axis whose length may be open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad._expressions.expression import Expression
from symgrad._expressions.lengths import Length
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    apply,
    array_of,
    dtype_of,
    holds_arrays,
    is_symbolic,
    made,
)


def alike(*operands: ArrayLike) -> list[Array]:
    """Each operand in its own dtype: all symbols if any is one, so that nothing is computed now."""
    if not is_symbolic(*operands):
        return [*map(array_of, operands)]
    return [
        array_of(x)
        if isinstance(x, Expression | Length) or holds_arrays(x)
        else made(np.asarray(x), as_symbol=True)
        for x in operands
    ]


def is_plain(x: ArrayLike) -> bool:
    """Whether NumPy can compute with `x` now, and lose no gradient."""
    return not (isinstance(x, Expression | Length) or holds_arrays(x))


def is_empty(length: Any) -> bool:
    return type(length) is int and length == 0


def counter(length: Any) -> Any:
    """The integers below `length`: a NumPy array if that is fixed, and else a symbol."""
    return apply("arange", length) if isinstance(length, Length) else np.arange(length)


def slice_along(axis: int, start: Any = None, stop: Any = None) -> tuple[Any, ...]:
    """The key that slices one axis, at any rank."""
    whole, part = [slice(None)] * (axis if axis >= 0 else ~axis), slice(start, stop)
    return (*whole, part) if axis >= 0 else (..., part, *whole)


def cut(x: Array, axis: int, start: Any = None, stop: Any = None) -> Array:
    """A slice along one axis, as a new array."""
    return apply("getitem", x, slice_along(axis, start, stop))


def along(vector: Any, axis: int, ndim: int) -> Any:
    """A vector, turned to broadcast along one of `ndim` axes."""
    return vector[(..., *[None] * (ndim - 1 - axis))]


def with_length(shape: Sequence[Any], axis: int, length: Any) -> tuple[Any, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def require(x: Array, holds: Array, reason: str) -> Array:
    """`x`, or a `ValueError` when it is computed, unless `holds` is true everywhere."""
    return apply("checked", x, apply("all", holds), reason)


def require_rank(x: Array, ranks: Sequence[int], role: str) -> Array:
    if x.ndim not in ranks:
        raise ValueError(f"{role} must have {' or '.join(map(str, ranks))} axes, not {x.ndim}")
    return x


def may_be_float(x: Array) -> bool:
    return (dtype := dtype_of(x)) is None or dtype.is_float
