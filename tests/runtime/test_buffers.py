import numpy as np
import pytest

from symgrad.ir.dtypes import DType
from symgrad.runtime.buffers import aligned, aligned_empty, conform
from symgrad.runtime.program import ALIGNMENT


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,), (5, 7)])
def test_aligned_empty(shape):
    for dtype in DType:
        array = aligned_empty(shape, dtype)
        assert (array.shape, array.dtype) == (shape, dtype.numpy)
        assert array.ctypes.data % ALIGNMENT == 0
        assert array.flags.c_contiguous and array.flags.writeable


@pytest.mark.parametrize("shape", [(1 << 45,), (1 << 70,), (np.int64(1 << 32),) * 2])
def test_more_than_memory_is_a_memory_error(shape):
    with pytest.raises(MemoryError, match="bytes"):
        aligned_empty(shape, DType.float32)


def test_arrays_are_copied_only_when_they_must_be():
    array = aligned_empty((4,), DType.int32)
    array[:] = range(4)
    assert aligned(array) is array
    assert conform(array, DType.int32) is array
    assert aligned(array[1:]).ctypes.data % ALIGNMENT == 0
    assert aligned(array[1:]).tolist() == [1, 2, 3]


def test_conform_keeps_rank_zero():
    array = conform(np.float32(2), DType.float32)
    assert type(array) is np.ndarray and array.shape == ()
