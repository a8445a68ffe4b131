"""NumPy arrays in the form that compiled code reads and writes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.rounding import safe_to_round
from symgrad.runtime.capacity import SMALL_BYTES, check_room, total_bytes
from symgrad.runtime.program import ALIGNMENT


def address_of(array: Array) -> int:
    return array.ctypes.data


def checked_size(shape: Sequence[int], dtype: DType) -> int:
    """The bytes in an array, or a `MemoryError` if the machine has fewer."""
    size = math.prod(map(int, shape)) * dtype.itemsize
    if size > total_bytes():
        check_room(size, _described(shape, dtype))
    return size


def _described(shape: Sequence[int], dtype: DType) -> str:
    return f"an array of shape {tuple(shape)} and dtype {dtype}"


def aligned_empty(shape: Sequence[int], dtype: DType, zeroed: bool = False) -> Array:
    """An array that starts on a multiple of `ALIGNMENT`, uninitialised unless `zeroed`.

    Fresh pages of zeros take no memory until they are written.
    """
    if (size := checked_size(shape, dtype)) > SMALL_BYTES:
        check_room(size, _described(shape, dtype))
    space = (np.zeros if zeroed else np.empty)(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype.numpy, space, offset=-address_of(space) % ALIGNMENT)


def aligned(array: Array) -> Array:
    """The array, copied unless it is C-contiguous and starts on a multiple of `ALIGNMENT`."""
    if array.flags.c_contiguous and array.dtype.isnative and address_of(array) % ALIGNMENT == 0:
        return array
    copy = aligned_empty(array.shape, as_dtype(array.dtype))
    copy[...] = array
    return copy


def overwrite_all(targets: Iterable[Array], values: Iterable[Array]) -> None:
    """Copies each value into its target, atomically with respect to Ctrl-C.

    Signal handlers run between bytecodes, and the `map` executes none.
    """
    write: Callable[..., None] = operator.setitem
    list(map(write, [*targets], itertools.repeat(...), [*values]))


def conform(array: Array, dtype: DType) -> Array:
    """The array as an `Executable` accepts it, copied only if it must be."""
    plain = np.asarray(safe_to_round(array, dtype), dtype.numpy, order="C")
    return plain if plain.flags.aligned else plain.copy()
