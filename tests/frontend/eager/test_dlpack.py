"""Tensors of every dtype travel by DLPack without a copy."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from symgrad import Tensor
from symgrad.ir.dtypes import DType

VALUES = np.array([[0, 1, 2], [3, 4, 5]])


class Unversioned:
    """A library from before DLPack 1.0, which cannot say whether its arrays are writable."""

    def __init__(self, source):
        self.source, self.__dlpack_device__ = source, source.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


@pytest.mark.parametrize("dtype", DType, ids=str)
@pytest.mark.parametrize("shape", [(2, 3), ()])
def test_every_dtype_is_shared(dtype, shape):
    first = Tensor.zeros(shape, dtype)
    second = Tensor.from_dlpack(first)
    second.data[...] = 1
    assert (second.dtype, second.shape) == (dtype.name, shape)
    assert_array_equal(first.data, np.ones(shape, dtype.numpy), strict=True)


@pytest.mark.parametrize("dtype", [DType.bfloat16, DType.float16, DType.float32], ids=str)
def test_an_array_that_may_be_read_only_is_copied(dtype):
    first = Tensor(VALUES.astype(dtype.numpy))
    second = Tensor.from_dlpack(Unversioned(first))
    assert_array_equal(second.data, first.data, strict=True)
    assert not np.shares_memory(first.data, second.data)


@pytest.mark.parametrize(("version", "offset"), [(None, 20), ((1, 0), 52)])
def test_bfloat16_has_the_type_code_of_dlpack_h(version, offset):
    capsule = Tensor.zeros(3, "bfloat16").__dlpack__(max_version=version)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = b"dltensor_versioned" if version else b"dltensor"
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    assert ctypes.string_at(address + offset, 4) == bytes([4, 16, 1, 0])


def test_the_source_lives_as_long_as_the_tensor():
    array = VALUES.astype("float32")
    alive, tensor = weakref.ref(array), Tensor.from_dlpack(array)
    del array
    assert alive() is not None
    del tensor
    gc.collect()
    assert alive() is None


def test_torch_exchanges_bfloat16():
    torch = pytest.importorskip("torch")
    theirs = torch.arange(3, dtype=torch.bfloat16)
    ours = Tensor.from_dlpack(theirs)
    torch.from_dlpack(ours).add_(1.5)
    assert (ours.dtype, torch.from_dlpack(ours).dtype) == ("bfloat16", torch.bfloat16)
    assert theirs.tolist() == ours.data.tolist() == [1.5, 2.5, 3.5]
