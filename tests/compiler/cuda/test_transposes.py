"""Maps that transpose through shared memory. The simulator looks for races and stray accesses."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.compiler.cuda.transposes import find_transpose
from symgrad.ir.dtypes import DType
from symgrad.runtime.cuda.driver import SHARED_BYTES
from tests.compiler.cuda.test_nests import ptx_of, run
from tests.gpus import GPU, gpu_stages

pytestmark = pytest.mark.usefixtures("assembled")
exhaustive = pytest.mark.exhaustive


def distinct(shape, dtype="float32"):
    values = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 127, shape)
    return values.astype(DType[dtype].numpy)


def staged(build, *types):
    """For each nest that transposes, how many of its operands go through shared memory."""
    inputs = [sym.Variable(f"x{i}", *known) for i, known in enumerate(types)]
    kernels = [launch.kernel for launch in gpu_stages(build(*inputs)).plan.launches]
    found = (find_transpose(nest, k, SHARED_BYTES) for k in kernels for nest in k.stages)
    return [len(transpose.staged) for transpose in found if transpose]


def test_a_large_transpose_fills_the_gpu_and_has_no_padding():
    x = sym.Variable("x", (4096, 4096), "float32")
    (launch,) = gpu_stages(x.T).plan.launches
    assert launch.tasks * launch.blocks_per_task >= 1024
    ptx = ptx_of(x.T)
    assert re.search(r"\.shared .*\[4096\]", ptx) and "st.shared" in ptx and "ld.shared" in ptx


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((515, 523), (1, 0), "float32"),
        ((300, 33, 17), (0, 2, 1), "bfloat16"),
        pytest.param((4, 67, 31, 33), (0, 2, 3, 1), "float64", marks=exhaustive),
        pytest.param((70, 65, 66), (2, 1, 0), "bool", marks=exhaustive),
        pytest.param((16, 20_000), (1, 0), "int8", marks=exhaustive),
        pytest.param((20_000, 17), (1, 0), "int64", marks=exhaustive),
    ],
    ids=str,
)
def test_ragged_edges_and_every_width(shape, axes, dtype):
    x = distinct(shape, dtype)
    assert staged(lambda x: sym.transpose(x, axes), (shape, dtype)) == [1]
    assert_array_equal(run(lambda x: sym.transpose(x, axes), x), x.transpose(axes), strict=True)


def test_arithmetic_stays_fused_with_it():
    def mixed(a, b, c):
        return a.T * c - b[::-1, ::-1].T + c[0]

    a, b, c = distinct((3, 520, 520))
    assert staged(mixed, *[(a.shape, "float32")] * 3) == [2]
    assert_array_equal(run(mixed, a, b, c), mixed(a, b, c))


@exhaustive
def test_operands_that_do_not_fit_are_read_where_they_lie():
    def total(x):
        return sum((x[i].T * x[0] for i in range(1, 5)), x[0])

    x = distinct((5, 520, 520), "float64")
    assert staged(total, (x.shape, "float64")) == [2]
    assert_array_equal(run(total, x), total(x))


@exhaustive
def test_open_lengths():
    x = sym.Variable("x", ("m", "n"), "float32")
    f = sg.compile(x.T, [x], target=GPU)
    for shape in [(513, 600), (700, 257), (2, 900), (40, 33)]:
        assert_array_equal(f(distinct(shape)), distinct(shape).T)


def test_short_rows_are_not_worth_it():
    assert staged(lambda x: x.T, ((100_000, 3), "float32")) == []
