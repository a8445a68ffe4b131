"""Turns what users pass into arrays, or says exactly what is wrong with it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symgrad.compiler.targets import is_device
from symgrad.ir.dtypes import Array, DType, as_dtype, kind_of, widened_array
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.types import Ints, Shape, TensorType
from symgrad.runtime.buffers import checked_size, conform
from symgrad.runtime.cuda import foreign
from symgrad.runtime.cuda.device import DeviceArray, find_device

_MAX_STATIC_ELEMENTS = 1024

Argument: TypeAlias = Array | DeviceArray

NamedLengths: TypeAlias = dict[str, tuple[int, str]]
"""The length of each named dimension, and the input that gave it."""


class ArgumentType(NamedTuple):
    """One argument's part of the key by which specialisations are cached."""

    name: str
    shape: Ints
    dtype: DType | None = None
    """None where the graph has settled the dtype, so that the argument will be cast."""
    is_weak: bool = False
    """True for lists and Python numbers, whose dtype applies only if nothing else fixes one."""
    constant_value: tuple[float, ...] | None = None
    """The elements of a static argument, which determine some shape."""

    def __str__(self) -> str:
        return f"{self.name!r}: {TensorType(self.shape, self.dtype) if self.dtype else self.shape}"


def constant_value_of(name: str, array: Argument) -> tuple[float, ...]:
    """The elements of a static argument. Each distinct value causes a recompile."""
    if math.prod(array.shape) > _MAX_STATIC_ELEMENTS:
        raise GraphError(
            f"a shape depends on the data in {name!r}, which has shape {array.shape}: only an "
            f"input of at most {_MAX_STATIC_ELEMENTS} elements may decide shapes"
        )
    on_host = array.numpy() if isinstance(array, DeviceArray) else array
    return tuple(widened_array(on_host).ravel().tolist())


def has_dtype(data: Any) -> bool:
    return hasattr(data, "dtype")


def as_array(name: str, data: Any) -> Array:
    array = as_exact_array(name, data)
    return cast_array(name, array, own_dtype(name, array)) if array.dtype.kind == "O" else array


def as_exact_array(name: str, data: Any) -> Array:
    """Converts `data` to an array without rounding, as Python objects if no dtype suffices."""
    try:
        array = np.asarray(data)
    except (TypeError, ValueError, OverflowError, RuntimeError) as problem:
        raise InputError(f"{name!r} is not an array of numbers: {problem}") from None
    if hasattr(data, "mask") and np.ma.is_masked(data):  # only then, as np.ma is slow to import
        raise InputError(f"{name!r} has masked elements: fill them first")
    if array.dtype.kind == "O":
        _check_objects(name, array)
    elif kind_of(array) not in "biufc":
        held = "text" if array.dtype.kind in "SUT" else array.dtype
        raise InputError(f"{name!r} must hold real or complex numbers, not {held}")
    elif isinstance(data, list | tuple) and _may_have_rounded_integers(array):
        return np.array(data, object)
    return array


def _check_objects(name: str, objects: Array) -> None:
    checked_size(objects.shape, DType.float64)
    for element in objects.flat:
        if not isinstance(element, numbers.Real | np.bool_):
            held = "None" if element is None else type(element).__name__
            raise InputError(f"{name!r} must hold real numbers, not {held}")


def _may_have_rounded_integers(array: Array) -> bool:
    return array.dtype == np.float64 and bool((np.abs(array) >= 2**53).any())


def own_dtype(name: str, array: Argument) -> DType:
    if isinstance(array, DeviceArray):
        return as_dtype(array.dtype)
    dtype = np.array(array.tolist()).dtype if array.dtype.kind == "O" else array.dtype
    try:
        return DType.float64 if dtype.kind == "O" else as_dtype(dtype)
    except ValueError as problem:
        raise InputError(f"{name!r}: {problem}") from None


def cast_array(name: str, array: Array, dtype: DType) -> Array:
    """A dense array of `dtype`. Floats may round but not overflow, and integers stay exact."""
    checked_size(array.shape, dtype)  # a broadcast view may stand for more than memory holds
    if array.dtype == dtype.numpy:
        return conform(array, dtype)
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise InputError(
            f"{name!r} must hold real numbers, not {array.dtype}, since it is {dtype}: declare it"
            " complex, or pass its abs, real or imag"
        )
    with np.errstate(all="ignore"):
        if not dtype.is_float and array.size and not np.can_cast(array.dtype, dtype.numpy):
            _check_exact(name, widened_array(array), dtype)
        try:
            result = conform(array, dtype)
        except OverflowError:
            raise InputError(f"{name!r} holds an integer too large for {dtype}") from None
        if dtype.is_float and not np.can_cast(array.dtype, dtype.numpy):
            _check_in_range(name, array, result)
    return result


def _check_in_range(name: str, array: Array, rounded: Array) -> None:
    if (is_infinite := np.isinf(rounded)).any():
        sources = array[is_infinite].astype(complex if rounded.dtype.kind == "c" else float)
        if (too_large := sources[np.isfinite(sources)]).size:
            problem = (
                f"{name!r} must be {rounded.dtype}, in which {too_large[0]:g} would be infinite"
            )
            raise InputError(f"{problem}: scale the numbers down, or use a wider dtype")


@contextmanager
def argument_arrays(given: Mapping[str, Any], target: str) -> Iterator[dict[str, Argument]]:
    """`as_exact_array` of each, except that a device's target leaves device arrays where they are.

    Other libraries' arrays are only lent: all work on them must be queued inside the block.
    """
    if not is_device(target):
        yield {name: as_exact_array(name, data) for name, data in given.items()}
        return
    device = find_device(target)
    with ExitStack() as loans:

        def converted(name: str, data: Any) -> Argument:
            if type(data) is DeviceArray:
                return data
            if foreign.is_gpu(device) and (array := foreign.foreign_array(name, data)):
                return loans.enter_context(foreign.borrowed(array, device))
            return as_exact_array(name, data)

        yield {name: converted(name, data) for name, data in given.items()}


def cast_argument(name: str, array: Argument, dtype: DType) -> Argument:
    """As `cast_array`. A device array of another dtype is checked and cast on the host."""
    if not isinstance(array, DeviceArray):
        return cast_array(name, array, dtype)
    if array.dtype == dtype.numpy:
        return array
    return array.device.array(cast_array(name, array.numpy(), dtype))


@np.errstate(all="ignore", over="raise")
def round_floats(arguments: dict[str, Any], dtypes: Mapping[str, np.dtype[Any]]) -> None:
    """A quick `cast_array` for plain floats. Overflow is a bare `FloatingPointError`."""
    for name, data in arguments.items():
        if name in dtypes and (isinstance(data, float | np.floating) or _is_dense_floats(data)):
            arguments[name] = np.asarray(data, dtypes[name], "C")


@np.errstate(all="ignore", over="raise")
def round_numbers(arguments: dict[str, Any], dtypes: Mapping[str, np.dtype[Any]]) -> dict[str, Any]:
    """A copy in which Python's floats have become arrays, where `dtypes` has one for them."""
    numbers = (name for name in dtypes if type(arguments.get(name)) is float)
    return arguments | {name: np.asarray(arguments[name], dtypes[name]) for name in numbers}


def _is_dense_floats(data: Any) -> bool:
    return type(data) is np.ndarray and data.dtype.kind == "f" and data.flags.forc


def _check_exact(name: str, array: Array, dtype: DType) -> None:
    if array.dtype.kind in "fO" and np.any(array % 1 != 0):
        raise InputError(f"{name!r} must be {dtype}, but holds numbers that are not whole")
    low, high = dtype.limits
    if int(array.min()) < low or int(array.max()) > high:
        raise InputError(f"{name!r} must be {dtype}, but holds numbers outside its range")


def check_shape(name: str, actual: Ints, expected: Shape | None, named: NamedLengths) -> None:
    """Checks a shape against its declaration, and its named dimensions against `named`.

    Names that are new are added to `named`.
    """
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
