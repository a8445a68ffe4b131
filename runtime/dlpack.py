"""The exchange of arrays by DLPack, on the host and on GPUs.

NumPy makes every capsule, since a deleter must be native code. It knows neither bfloat16 nor GPUs,
so it is shown uint16 and host memory, and the capsule is relabelled on the way.
"""

from __future__ import annotations

import ctypes
import weakref
from ctypes import (
    POINTER,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.types import Ints

HOST = (1, 0)
"""The device, as `__dlpack_device__` gives it."""
CUDA, CUDA_MANAGED = 2, 13  # of DLDeviceType
UNORDERED = -1
"""The stream of a consumer that orders its work by itself."""
DEFAULT_STREAMS = None, 1

_UINT, _BFLOAT = 1, 4  # of DLDataTypeCode
_KINDS = {0: "int", _UINT: "uint", 2: "float", _BFLOAT: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY, _IS_COPIED = 1, 2
_USED = {b"dltensor": b"used_dltensor", b"dltensor_versioned": b"used_dltensor_versioned"}
"""A capsule points to its name, so these must outlive it."""

_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)
_rename = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))
_name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """`DLTensor`."""

    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Unversioned(ctypes.Structure):
    """`DLManagedTensor`."""

    _fields_ = (("tensor", _Tensor), ("manager", c_void_p), ("deleter", c_void_p))


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


class Memory(NamedTuple):
    """An array that may be on any device."""

    owner: object
    """Keeps it alive."""
    address: int
    shape: Ints
    dtype: DType
    strides: Ints | None = None
    """In bytes, or None if it is dense."""
    is_writable: bool = True


def exported(array: Array, **options: Any) -> Any:
    """A capsule, as from `array.__dlpack__`."""
    if as_dtype(array.dtype) is not DType.bfloat16:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _relabel(capsule, _UINT, _BFLOAT)
    return capsule


def capsule_of(
    memory: Memory, device: tuple[int, int], max_version: tuple[int, int] | None, is_copy: bool
) -> Any:
    """A capsule, which holds the owner until its consumer calls the deleter."""
    is_bfloat16 = memory.dtype is DType.bfloat16
    interface = {
        "version": 3,
        "shape": memory.shape,
        "typestr": (DType.uint16 if is_bfloat16 else memory.dtype).numpy.str,
        "data": (memory.address, not memory.is_writable),
        "strides": memory.strides,
    }
    unread = np.asarray(SimpleNamespace(__array_interface__=interface, owner=memory.owner))
    capsule = unread.__dlpack__(max_version=max_version)
    managed = _managed(capsule)
    managed.tensor.device[:] = device
    if is_bfloat16:
        managed.tensor.code = _BFLOAT
    if is_copy and isinstance(managed, _Versioned):
        managed.flags |= _IS_COPIED
    return capsule


def consumed(source: Any, stream: int) -> Memory:
    """Takes over a GPU array, whose producer makes `stream` wait until it is ready.

    Dropping the owner calls the deleter. Before DLPack 1.0 no array is known to be writable.
    """
    try:
        capsule = source.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = source.__dlpack__(stream=stream)
    managed = _managed(capsule)
    tensor = managed.tensor
    dtype, shape = _dtype_of(tensor), (*tensor.shape[: tensor.ndim],)
    steps = tensor.strides[: tensor.ndim] if tensor.strides else None
    strides = None if steps is None else (*(step * dtype.itemsize for step in steps),)
    is_writable = isinstance(managed, _Versioned) and not managed.flags & _READ_ONLY
    _rename(capsule, _USED[_name_of(capsule)])
    owner = _Consumed()
    if managed.deleter:
        deletion = weakref.finalize(owner, _Deleter(managed.deleter), ctypes.addressof(managed))
        deletion.atexit = False  # by then the producer may have shut down
    address = (tensor.data or 0) + tensor.byte_offset
    return Memory(owner, address, shape, dtype, strides, is_writable)


class _Consumed:
    """Stands for the contents of a capsule that has been used."""


def _managed(capsule: Any) -> _Unversioned | _Versioned:
    name = _name_of(capsule)
    if name not in _USED:
        raise BufferError(f"the capsule is named {name!r}, and so is not an unused DLPack tensor")
    address = _address_in(capsule, name)
    if name == b"dltensor":
        return _Unversioned.from_address(address)
    if (managed := _Versioned.from_address(address)).major != 1:
        raise BufferError(f"the capsule is of DLPack {managed.major}, and symgrad reads only 1")
    return managed


def _dtype_of(tensor: _Tensor) -> DType:
    name = f"{_KINDS.get(tensor.code)}{tensor.bits}".replace("bool8", "bool")
    if name not in DType.__members__ or tensor.lanes != 1:
        raise BufferError(
            f"symgrad has no dtype for DLPack's code {tensor.code}, with {tensor.bits} bits and "
            f"{tensor.lanes} lanes"
        )
    return DType[name]


def imported(source: Any) -> Array:
    """A view of an array on the host, or a copy of one elsewhere."""
    producer = _Producer(source)
    is_on_host = source.__dlpack_device__()[0] == HOST[0]
    array = np.from_dlpack(producer, device=None if is_on_host else "cpu")
    return array.view(DType.bfloat16.numpy) if producer.is_bfloat16 else array


class _Producer:
    """Shows another library's bfloat16 to NumPy as uint16."""

    def __init__(self, source: Any) -> None:
        self._source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        self.is_bfloat16 = _relabel(capsule, _BFLOAT, _UINT)
        return capsule


def _relabel(capsule: Any, old: int, new: int) -> bool:
    """Changes the type code of 16-bit elements, and says whether they had the old one."""
    tensor = _managed(capsule).tensor
    if (tensor.code, tensor.bits) != (old, 16):
        return False
    tensor.code = new
    return True
