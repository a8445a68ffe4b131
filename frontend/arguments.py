"""Turns what users pass into arrays, or says exactly what is wrong with it."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.types import Shape
from symgrad.runtime.buffers import conform


def as_array(name: str, data: Any) -> Array:
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise InputError(f"{name!r} has masked elements: fill them first")
    try:
        array = np.asarray(data)
        if array.dtype.kind == "O" and data is not None:  # such as fractions, or huge integers
            array = np.array([element + 0.0 for element in array.flat], float).reshape(array.shape)
    except (TypeError, ValueError, OverflowError, RuntimeError) as problem:
        raise InputError(f"{name!r} is not an array of numbers: {problem}") from None
    if array.dtype.kind not in "biuf":
        held = "None" if data is None else f"elements of type {array.dtype}"
        raise InputError(f"{name!r} must hold real numbers, not {held}")
    return array


def own_dtype(name: str, array: Array) -> DType:
    try:
        return as_dtype(array.dtype)
    except ValueError as problem:
        raise InputError(f"{name!r}: {problem}") from None


def as_dtype_array(name: str, array: Array, dtype: DType) -> Array:
    """Floats may round, but no integer may lose a fraction or wrap round."""
    if not dtype.is_float and array.size and not np.can_cast(array.dtype, dtype.numpy):
        low, high = dtype.limits
        if array.dtype.kind == "f" and not np.array_equal(array, np.trunc(array)):
            raise InputError(f"{name!r} must be {dtype}, but holds numbers that are not whole")
        if array.min().item() < low or array.max().item() > high:
            raise InputError(f"{name!r} must be {dtype}, but holds numbers outside its range")
    with np.errstate(over="ignore"):
        return conform(array, dtype)


def check_shape(
    name: str, actual: tuple[int, ...], expected: Shape | None, named: dict[str, tuple[int, str]]
) -> None:
    """`named` gathers the length of each named dimension, and the input that gave it."""
    if expected is None:
        return
    if len(actual) != len(expected) or any(
        isinstance(dim, int) and dim != length for dim, length in zip(expected, actual, strict=True)
    ):
        raise InputError(f"{name!r} has shape {actual}, but must have shape {expected}")
    for dim, length in zip(expected, actual, strict=True):
        if isinstance(dim, str) and named.setdefault(dim, (length, name))[0] != length:
            other_length, other = named[dim]
            raise InputError(
                f"{name!r} has shape {actual}, where {dim!r} is {length}, "
                f"but in {other!r} it is {other_length}"
            )
