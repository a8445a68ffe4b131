"""Maps, reductions, scans and scatters on a GPU, at sizes that reach each way to share them out.

Values are small whole numbers, so every order of summing gives the same bits.
"""

import re

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.dtypes import DType
from symgrad.runtime.cuda.ptx import to_ptx
from tests.gpus import GPU, gpu_kernels, gpu_stages

pytestmark = pytest.mark.usefixtures("assembled")


def whole(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(DType[dtype].numpy)


def run(build, *arrays, target=GPU):
    inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
    return sg.compile(build(*inputs), inputs, target=target)(*arrays)


def ptx_of(outputs):
    return "".join(to_ptx(gpu_kernels(outputs), "sm_90"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_a_fused_map_moves_sixteen_bytes_at_a_time(dtype):
    x, y, z = (sym.Variable(name, (512, 1024), dtype) for name in "xyz")
    ptx = ptx_of(sym.relu(x * y + z))
    accesses = re.findall(r"\b(ld|st)\.global(?:\.nc)?\.(\S+)", ptx)
    assert ptx.count(".entry") == 1
    kinds = [kind for kind, _ in accesses]
    assert kinds.count("ld") == 3 * kinds.count("st") > 0
    assert all(re.fullmatch(r"v4\.[bfu]32|v2\.[bfu]64", form) for _, form in accesses)


def test_no_access_is_left_without_its_address_space():
    x = sym.Variable("x", (300, 1000), "float32")
    ptx = ptx_of([sym.softmax(x), sym.sum(x, 0), x @ x.T])
    assert set(re.findall(r"\b(?:ld|st)\.(\w+)", ptx)) == {"param", "global", "shared"}
    assert "shfl.sync.bfly" in ptx


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((5, 7), 1),  # several rows in a warp
        ((70, 100), 1),  # a warp for each row, and a short last tile
        ((3, 4096), 1),  # a block for each row
        ((3, 1031), 1),
        ((300, 64), 0),  # columns, in vectors
        ((1001, 5), 0),
        ((40_000, 12), 0),  # partial results, and a second kernel
        ((6, 33, 20), (0, 2)),
        ((300_000,), 0),
        ((300_001,), 0),
    ],
    ids=str,
)
def test_reductions(shape, axes):
    x = whole(shape)
    sums, greatest = run(lambda x: [sym.sum(x, axes), sym.max(x * x - x, axes)], x)
    np.testing.assert_array_equal(sums, x.sum(axes))
    np.testing.assert_array_equal(greatest, (x * x - x).max(axes))


@pytest.mark.parametrize("dtype", ["float64", "int64", "int8", "uint16", "bool"])
def test_every_width_passes_between_threads(dtype):
    x = whole((3, 2048), dtype)
    x[1] = 0
    if x.itemsize == 8:
        x *= 2**33 + 1
    rows, columns = run(lambda x: [sym.max(x, 1), sym.min(sym.reshape(x, (-1, 16)), 0)], x)
    np.testing.assert_array_equal(rows, x.max(1), strict=True)
    np.testing.assert_array_equal(columns, x.reshape(-1, 16).min(0), strict=True)


def test_a_long_sum_is_as_accurate_as_a_pairwise_one():
    x = np.full(3_000_000, 0.1, "float32")
    assert run(sym.sum, x) == pytest.approx(x.sum(dtype="float64"), rel=1e-6)


@pytest.mark.parametrize("width", [1000, 20_000])
def test_softmax_is_one_kernel_even_if_a_row_does_not_fit_shared_memory(width):
    assert len(gpu_kernels(sym.softmax(sym.Variable("x", (512, width), "float32")))) == 1
    x = whole((256 if width > 1000 else 9, width))
    np.testing.assert_allclose(run(sym.softmax, x), run(sym.softmax, x, target="llvm"), rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "axis"), [((37, 5), 0), ((5, 37), 1), ((20_001,), 0), ((2, 700, 3), 1)], ids=str
)
def test_running_sums(shape, axis):
    x = whole(shape)
    np.testing.assert_array_equal(run(lambda x: sym.cumsum(x, axis), x), x.cumsum(axis))


def test_a_long_running_sum_is_shared_out():
    plan = gpu_stages(sym.cumsum(sym.Variable("x", (1 << 22,), "float32"))).plan
    lines = [
        a.typical for k in plan.launches for s in k.kernel.stages for a in s.axes if a.is_reduction
    ]
    assert max(lines) <= 256


@pytest.mark.parametrize("row", [(), (3,), (64,)], ids=str)
def test_repeated_indices_add_up_in_order(row):
    """These terms do round, so the bits show the order."""
    rng = np.random.default_rng(0)
    base, updates = (rng.normal(size=(n, *row)).astype("float32") for n in (50, 700))
    indices = rng.integers(0, 50, 700)
    expected = base.copy()
    np.add.at(expected, indices, updates)
    np.testing.assert_array_equal(run(sym.scatter_add, base, indices, updates), expected)


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 1), (3, 2)])
def test_windows_that_overlap_do_not_race(size, stride):
    def gradient(x):
        return sg.grad(sym.sum(sym.max_pool2d(x, size, stride) ** 2), x)

    x = np.random.default_rng(0).permutation(2 * 4 * 13 * 12).reshape(2, 4, 13, 12).astype("f4")
    np.testing.assert_array_equal(run(gradient, x), run(gradient, x, target="numpy"))


def test_a_kernel_has_no_more_arguments_than_a_launch_takes():
    xs = [sym.Variable(f"x{i}", (), "float32") for i in range(900)]
    outputs = [sym.where(a > 0, b, c) for a, b, c in zip(xs[::3], xs[1::3], xs[2::3], strict=True)]
    assert max(len(each.buffers) for each in gpu_stages(outputs).plan.launches) <= 500
