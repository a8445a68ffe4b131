"""NumPy's exchange of arrays by DLPack, extended to bfloat16.

NumPy knows no bfloat16, so it handles the bits as uint16, and the capsule is relabelled on the way.
"""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_int32, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array, DType, as_dtype

HOST = (1, 0)
"""The device, as `__dlpack_device__` gives it."""

_UINT, _BFLOAT = 1, 4  # of DLDataTypeCode

_name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """`DLTensor`, as far as its dtype. `DLManagedTensor` starts with one."""

    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
    )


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


def exported(array: Array, **options: Any) -> Any:
    """A capsule, as from `array.__dlpack__`."""
    if as_dtype(array.dtype) is not DType.bfloat16:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _relabel(capsule, _UINT, _BFLOAT)
    return capsule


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
    name = _name_of(capsule)
    address = _address_in(capsule, name)
    if name == b"dltensor":
        tensor = _Tensor.from_address(address)
    elif name == b"dltensor_versioned" and _Versioned.from_address(address).major == 1:
        tensor = _Versioned.from_address(address).tensor
    else:
        return False  # and NumPy refuses it
    if (tensor.code, tensor.bits) != (old, 16):
        return False
    tensor.code = new
    return True
