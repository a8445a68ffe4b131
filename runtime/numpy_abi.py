"""What call.ll relies on in NumPy's binary interface, which is fixed for all of NumPy 2."""

from __future__ import annotations

import ctypes
import importlib
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p, py_object

import numpy as np

from symgrad.ir.errors import CompilerError
from symgrad.runtime.buffers import address_of

OBJECT_HEAD_BYTES = object.__basicsize__
POINTER_BYTES = ctypes.sizeof(c_void_p)

_API_INDICES = {
    "ndarray": 2,
    "PyArray_NewFromDescr": 94,
    "PyArray_MultiplyList": 158,
    "PyArray_EquivTypes": 182,
}


class _ArrayFields(ctypes.Structure):
    """`%Array` in call.ll, from the last word of the header on."""

    _fields_ = (
        ("type", c_void_p),
        ("data", c_void_p),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("strides", c_void_p),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int),
    )


def _layout_is_known() -> bool:
    probe = np.empty((2, 3), np.float32)
    fields = _ArrayFields.from_address(id(probe) + OBJECT_HEAD_BYTES - POINTER_BYTES)
    found = (fields.type, fields.data, fields.rank, fields.dtype, fields.flags)
    expected = (id(np.ndarray), address_of(probe), 2, id(probe.dtype), probe.flags.num)
    return found == expected and fields.shape[:2] == [2, 3]


def symbols() -> dict[str, int]:
    """The addresses that call.ll imports from NumPy's C API, once the layout has been checked."""
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    prototype = ctypes.PYFUNCTYPE(POINTER(c_void_p), py_object, c_char_p)
    api = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    addresses = {name: api[index] for name, index in _API_INDICES.items()}
    if addresses["ndarray"] != id(np.ndarray) or not _layout_is_known():
        raise CompilerError(f"runtime: the binary interface of NumPy {np.__version__} is unknown")
    return addresses
