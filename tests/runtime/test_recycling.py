"""The caching allocator: a block is lent again when, and only when, nothing can reach it."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.function import with_recycled_outputs
from symgrad.ir.dtypes import DType
from symgrad.runtime import recycling
from symgrad.runtime.buffers import address_of

SHAPE = 300, 200


@pytest.mark.parametrize("dtype", [DType.bool, DType.bfloat16, DType.float64])
@pytest.mark.parametrize("shape", [(), (0, 5), (3,), (301, 299)])
def test_arrays_are_as_numpy_makes_them(shape, dtype):
    array = recycling.Recycler().empty(shape, dtype)
    assert (type(array), array.shape, array.dtype) == (np.ndarray, shape, dtype.numpy)
    assert array.flags.c_contiguous and array.flags.aligned and array.flags.writeable


@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x[5:].T[::2], lambda x: x.view("u1"), memoryview, np.from_dlpack],
)
def test_a_block_is_lent_again_after_its_last_view(view):
    empty = recycling.Recycler().empty
    first = empty(SHAPE, DType.float32)
    address, kept = address_of(first), view(first)
    del first
    second = empty(SHAPE, DType.float32)
    assert address_of(second) != address
    del kept
    assert address_of(empty((299, 200), DType.int32)) == address


def held_after(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_idle_blocks_make_way_for_other_sizes():
    empty = recycling.Recycler().empty
    sizes = range(100_000, 4_000_000, 50_000)
    assert held_after(lambda: [empty((n,), DType.uint8).size for n in sizes]) < 1.5 * sizes[-1]


def test_it_keeps_no_more_than_its_limit(monkeypatch):
    monkeypatch.setattr(recycling, "_MOST_BYTES", 3 << 20)
    empty = recycling.Recycler().empty
    held = held_after(lambda: [empty((1 << 20,), DType.uint8) for _ in range(10)])
    assert 3 << 20 <= held < 4 << 20


def test_threads_never_share_a_block():
    empty = recycling.Recycler().empty

    def is_alone(job):
        array = empty((20_000 << job % 3,), DType.int32)
        array[...] = job
        return (array == job).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_alone, range(500)))


def test_data_taken_from_a_tensor_outlives_it():
    x = sg.Tensor(np.ones(SHAPE, "float32"))
    results = [(x * float(factor)).data[7] for factor in range(1, 5)]
    assert_array_equal(results, np.outer(range(1, 5), np.ones(200)))


@pytest.mark.parametrize("rows", [300, "rows"])
def test_a_function_s_large_outputs_may_be_recycled(rows):
    x = sym.Variable("x", (rows, 100), "float32")
    f = with_recycled_outputs(sg.compile([x + 1, sym.sum(x)], [x]))
    ones = np.ones((300, 100), "float32")
    (first, total), (second, _) = f(ones), f(2 * ones)
    assert (first == 2).all() and (second == 3).all() and total.flags.owndata
    address = first.ctypes.data
    del first
    assert f(ones)[0].ctypes.data == address and (second == 3).all()
