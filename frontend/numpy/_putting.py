"""NumPy's functions that change an array in place. Each is one assignment, `a[key] = value`."""

from __future__ import annotations

from symgrad.numpy._core import Array, ArrayLike, apply, array_of, axis_of
from symgrad.numpy._creation import copy
from symgrad.numpy._grids import diag_indices_from, unravel_index
from symgrad.numpy._joining import resize
from symgrad.numpy._lines import along, counter, require_rank
from symgrad.numpy._manipulation import ravel

__all__ = ["fill_diagonal", "put", "put_along_axis"]


def fill_diagonal(a: Array, val: ArrayLike, *, inplace: bool = True) -> Array | None:
    """Sets the main diagonal of `a` to `val`, repeated as needed.

    Unless `inplace`, it leaves `a` as it is and gives a changed copy, as in JAX.
    """
    target = a if inplace else copy(a)
    if target.ndim == 2:
        key = (counter(apply("diagonal", array_of(target)).shape[0]),) * 2
    else:
        key = diag_indices_from(target)
    target[key] = resize(val, key[0].shape)
    return None if inplace else target


def put(a: Array, ind: ArrayLike, v: ArrayLike) -> None:
    """Sets the elements of `a` at the flat indices `ind` to `v`, repeated as needed."""
    positions = apply("checked_index", ravel(ind), a.size)
    a[unravel_index(positions, a.shape)] = resize(v, positions.shape)


def put_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int) -> None:
    """Stores `values` where `take_along_axis` of `arr`, `indices` and `axis` would read."""
    key = [along(counter(length), at, arr.ndim) for at, length in enumerate(arr.shape)]
    key[axis_of(axis, arr.ndim)] = require_rank(array_of(indices), (arr.ndim,), "indices")
    arr[tuple(key)] = values
