"""Zero-copy access to other libraries' GPU arrays, by `__cuda_array_interface__` or DLPack."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.runtime import dlpack
from symgrad.runtime.cuda.device import Device, DeviceArray, find_device, view_of
from symgrad.runtime.cuda.driver import VECTOR_BYTES
from symgrad.runtime.cuda.nvidia import NvidiaDriver
from symgrad.runtime.cuda.strided import copy_strided


class ForeignArray(NamedTuple):
    name: str
    """What errors call it."""
    memory: dlpack.Memory
    stream: int | None
    hides_stream: bool
    """Whether it may be in use on any stream: before version 3 of the interface, as in PyTorch."""


def dlpack_gpu(data: Any) -> str | None:
    """The name of the GPU on which an object says, by DLPack, that it is."""
    if not hasattr(type(data), "__dlpack_device__"):
        return None
    kind, number = data.__dlpack_device__()
    return f"cuda:{int(number)}" if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED) else None


def foreign_array(name: str, data: Any) -> ForeignArray | None:
    """An object's array on a GPU, or None if it has none.

    `__cuda_array_interface__` comes first. DLPack cannot make a producer's later writes wait.
    """
    try:
        if (interface := getattr(data, "__cuda_array_interface__", None)) is not None:
            return _described(name, data, interface)
        if (gpu := dlpack_gpu(data)) is None:
            return None
        memory = _consumed(data, find_device(gpu))
        return ForeignArray(name, memory, None, hides_stream=True)
    except KeyError as missing:
        raise InputError(f"{name!r} has a __cuda_array_interface__ without {missing}") from None
    except (BufferError, LookupError, RuntimeError, TypeError, ValueError) as problem:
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
    hides_stream = stream is None and interface.get("version", 0) < 3
    memory = dlpack.Memory(owner, address, shape, dtype, strides)
    return ForeignArray(name, memory, stream, hides_stream)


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
    memory = array.memory
    if 0 in memory.shape:
        yield near.empty(memory.shape, memory.dtype)
        return
    device = _holder(array.name, memory.address, near)
    driver = _nvidia(device)
    with driver.alone() if array.hides_stream else driver.borrowing(memory.owner, array.stream):
        yield _in_place(memory, device) if _suits_kernels(memory) else _copied(memory, device)


def adopted(source: Any, copy: bool | None = None, to_write: bool = False) -> DeviceArray:
    """A device array, or another library's GPU array by DLPack, for as long as it is wanted.

    It is copied if `copy` is true, if kernels cannot read it as it is, or if it is needed
    `to_write` and may be read-only. Then a false `copy` raises `BufferError`.
    """
    if isinstance(source, DeviceArray):
        array, device = view_of(source), source.device
        memory = dlpack.Memory(
            array.owner, array.address, array.shape, as_dtype(array.dtype), None, array.is_writable
        )
    elif gpu := dlpack_gpu(source):
        device = find_device(gpu)
        memory = _consumed(source, device)
        memory = memory._replace(owner=_nvidia(device).kept(memory.owner))
    else:
        raise BufferError(f"this {type(source).__name__} is not on a GPU: use sg.cuda.array")
    if 0 in memory.shape:
        return device.empty(memory.shape, memory.dtype)
    if not copy and _suits_kernels(memory) and (memory.is_writable or not to_write):
        return _in_place(memory, device)
    if copy is False:
        problem = "may be read-only" if _suits_kernels(memory) else "is strided or unaligned"
        raise BufferError(f"this array {problem}, and needs a copy, which copy=False forbids")
    return _copied(memory, device)


def _consumed(source: Any, device: Device) -> dlpack.Memory:
    memory = dlpack.consumed(source, _nvidia(device).stream_handle)
    if (
        0 not in memory.shape
        and (holder := _holder("source", memory.address, device)) is not device
    ):
        raise BufferError(f"it claims to be on {device}, but its memory is on {holder}")
    return memory


def _is_dense(memory: dlpack.Memory) -> bool:
    shape, itemsize = memory.shape, memory.dtype.itemsize
    return memory.strides is None or all(
        shape[axis] == 1 or stride == math.prod(shape[axis + 1 :]) * itemsize
        for axis, stride in enumerate(memory.strides)
    )


def _suits_kernels(memory: dlpack.Memory) -> bool:
    itemsize = memory.dtype.itemsize
    alignment = itemsize if math.prod(memory.shape) * itemsize % VECTOR_BYTES else VECTOR_BYTES
    return _is_dense(memory) and memory.address % alignment == 0


def _in_place(memory: dlpack.Memory, device: Device) -> DeviceArray:
    owner, address, shape, dtype, _, is_writable = memory
    return DeviceArray(device, address, shape, dtype.numpy, owner, is_writable)


def _copied(memory: dlpack.Memory, device: Device) -> DeviceArray:
    if memory.strides is None or _is_dense(memory):
        return device.array(_in_place(memory, device))
    result = device.empty(memory.shape, memory.dtype)
    copy_strided(result, memory.address, memory.strides)
    return result


def is_gpu(device: Device) -> bool:
    return isinstance(device.driver, NvidiaDriver)


def _nvidia(device: Device) -> NvidiaDriver:
    assert isinstance(device.driver, NvidiaDriver)
    return device.driver


def _holder(name: str, address: int, near: Device) -> Device:
    with near.driver.current():
        home = _nvidia(near).home_of(address)
    if home is None:
        raise InputError(f"{name!r} claims to be a device array, but is in no GPU's memory")
    device = find_device(f"cuda:{home.device}")
    if not _nvidia(device).can_reach(home):
        raise InputError(
            f"{name!r} was allocated in a private CUDA context, and symgrad uses the primary "
            "one: with pycuda, import pycuda.autoprimaryctx instead of pycuda.autoinit"
        )
    return device
