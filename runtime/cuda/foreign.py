"""Zero-copy access to other libraries' GPU arrays, through `__cuda_array_interface__`."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.types import Ints
from symgrad.runtime.cuda.device import Device, DeviceArray, find_device
from symgrad.runtime.cuda.driver import VECTOR_BYTES
from symgrad.runtime.cuda.nvidia import NvidiaDriver
from symgrad.runtime.cuda.strided import copy_strided


class ForeignArray(NamedTuple):
    name: str
    """What errors call it."""
    owner: object
    address: int
    shape: Ints
    dtype: DType
    strides: Ints | None
    """In bytes, or None if the array is dense."""
    stream: int | None
    hides_stream: bool
    """Whether it may be in use on any stream: before version 3 of the interface, as in PyTorch."""


def foreign_array(name: str, data: Any) -> ForeignArray | None:
    """Parses an object's `__cuda_array_interface__`, or returns None if it has none."""
    try:
        interface = getattr(data, "__cuda_array_interface__", None)
        return None if interface is None else _described(name, data, interface)
    except KeyError as missing:
        raise InputError(f"{name!r} has a __cuda_array_interface__ without {missing}") from None
    except (LookupError, RuntimeError, TypeError, ValueError) as problem:
        raise InputError(f"{name!r} is not a usable device array: {problem}") from None


def _described(name: str, owner: object, interface: Mapping[str, Any]) -> ForeignArray:
    shape = tuple(map(operator.index, interface["shape"]))
    address, strides = operator.index(interface["data"][0]), interface.get("strides")
    dtype, stream = _dtype_of(interface["typestr"]), interface.get("stream")
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    if interface.get("mask") is not None:
        raise ValueError("it has a mask: fill its masked elements first")
    if stream is not None and (stream := operator.index(stream)) <= 0:
        raise ValueError(f"its stream is {stream}, which the interface forbids")
    if strides is not None:
        strides = tuple(map(operator.index, strides))
        if len(strides) != len(shape):
            raise ValueError(f"its strides {strides} do not match its shape {shape}")
        dense = (math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
        if all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)):
            strides = None
    hides_stream = stream is None and interface.get("version", 0) < 3
    return ForeignArray(name, owner, address, shape, dtype, strides, stream, hides_stream)


def _dtype_of(typestr: str) -> DType:
    if typestr in ("<V2", "|V2"):  # as ml_dtypes and PyTorch spell it
        return DType.bfloat16
    if not np.dtype(typestr).isnative:
        raise ValueError(f"its elements are big-endian ({typestr})")
    return as_dtype(typestr)


@contextmanager
def borrowed(array: ForeignArray, near: Device) -> Iterator[DeviceArray]:
    """The array, on the GPU that holds it, for work that is queued before the block ends.

    It is copied, on that GPU, only if it is strided or less aligned than kernels expect. `near` is
    any real GPU.
    """
    nbytes = math.prod(array.shape) * array.dtype.itemsize
    if nbytes == 0:
        yield near.empty(array.shape, array.dtype)
        return
    device = _holder(array, near)
    driver = _nvidia(device)
    with driver.alone() if array.hides_stream else driver.borrowing(array.owner, array.stream):
        alignment = array.dtype.itemsize if nbytes % VECTOR_BYTES else VECTOR_BYTES
        result = DeviceArray(device, array.address, array.shape, array.dtype.numpy, array.owner)
        if array.strides is not None:
            result = device.empty(array.shape, array.dtype)
            copy_strided(result, array.address, array.strides)
        elif array.address % alignment:
            result = device.array(result)
        yield result


def is_gpu(device: Device) -> bool:
    return isinstance(device.driver, NvidiaDriver)


def _nvidia(device: Device) -> NvidiaDriver:
    assert isinstance(device.driver, NvidiaDriver)
    return device.driver


def _holder(array: ForeignArray, near: Device) -> Device:
    with near.driver.current():
        home = _nvidia(near).home_of(array.address)
    if home is None:
        raise InputError(f"{array.name!r} claims to be a device array, but is in no GPU's memory")
    device = find_device(f"cuda:{home.device}")
    if not _nvidia(device).can_reach(home):
        raise InputError(
            f"{array.name!r} was allocated in a private CUDA context, and symgrad uses the primary "
            "one: with pycuda, import pycuda.autoprimaryctx instead of pycuda.autoinit"
        )
    return device
