"""`symgrad.numpy.fft` against NumPy, through each way that the routines have."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
import symgrad.numpy as snp
from symgrad import Tensor, sym
from symgrad.ir.graph import toposort
from symgrad.ir.ops.fourier import dft, inverse_real_dft, real_dft, unit_roots
from symgrad.runtime import native
from tests import machines
from tests.gpus import GPU
from tests.plans import stages_of

exhaustive = pytest.mark.exhaustive


def signal(shape, dtype="float64"):
    real, imag = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imag if "complex" in dtype else real).astype(dtype)


def run(build, *arrays, target="numpy"):
    inputs = [sym.Variable(f"x{at}", x.shape, x.dtype) for at, x in enumerate(arrays)]
    return sg.compile(build(*inputs), inputs, target=target)(*arrays)


def assert_accurate(got, expected):
    tolerance = 8 * np.finfo(got.dtype).eps * abs(expected).max(initial=0)
    assert got.shape == expected.shape
    assert_allclose(got, expected, 0, tolerance)


def check_each_routine(shape, axis, dtype, target):
    def transforms(fft, x, y):
        n, z = shape[axis], x + 1j * y
        return [fft.fft(z, axis=axis), fft.rfft(x, axis=axis), fft.irfft(z, n, axis)]

    x, y = signal((2, *shape), dtype)
    found = run(lambda x, y: transforms(snp.fft, x, y), x, y, target=target)
    for got, expected in zip(found, transforms(np.fft, *np.float64([x, y])), strict=True):
        assert got.real.dtype == dtype
        assert_accurate(got, expected)


# Rows side by side, columns, a lone signal, and one whose twiddles are products.
_USUAL = [((19, 30), 1), ((2, 24, 11), 1), ((360,), 0), ((2, 17_920), 1)]
_OTHERS = [((n,), 0) for n in (1, 2, 4, 6, 67, 134, 122, 256, 1001, 8192, 100_003, 2**19)]
_OTHERS += [((1, 5), 0), ((2, 5), 0), ((33, 2), 1), ((32, 2), 0), ((67, 5), 0), ((5000, 4), 0)]
_OTHERS += [((256, 300), 0), ((3, 0, 4), 2)]


@pytest.mark.parametrize(("shape", "axis"), _USUAL, ids=str)
def test_on_the_cpu(shape, axis):
    check_each_routine(shape, axis, "float64", "llvm")


def test_on_a_gpu():
    check_each_routine((2, 28, 5), 1, "float32", GPU)


@exhaustive
@pytest.mark.parametrize(("shape", "axis"), _OTHERS, ids=str)
def test_other_lengths(shape, axis):
    check_each_routine(shape, axis, "float32", "llvm")
    if np.prod(shape) < 140:
        check_each_routine(shape, axis, "float64", GPU)


@exhaustive
@pytest.mark.parametrize(("shape", "axis"), _USUAL, ids=str)
def test_narrow_vectors(shape, axis, monkeypatch):
    if machines.SSE2 not in machines.RUNNABLE:
        pytest.skip("this processor cannot run SSE2 code")
    monkeypatch.setattr(native, "host", lambda: machines.SSE2)
    check_each_routine(shape, axis, "float32", "llvm")


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("name", [name for name in snp.fft.__all__ if name[-1] in "t2n"])
def test_arguments_are_numpys(name, norm):
    x = signal((3, 4, 5), "float64" if name.startswith(("r", "ih")) else "complex128")
    if "shift" in name:
        calls = [(), (1,), ((0, 2),)]
    elif name[-1] == "t":
        calls = [(None, -1, norm), (3, 1, norm), (6, 0, norm)]
    else:
        calls = [(None, (0, 1), norm), ((6, 3), (2, 0), norm), ((-1, 2), (1, 2), norm), ()]
    found = run(lambda x: [getattr(np.fft, name)(x, *call) for call in calls], x)
    for got, call in zip(found, calls, strict=True):
        assert_allclose(got, getattr(np.fft, name)(x, *call), 0, 1e-13, strict=True)


def test_dtypes_frequencies_and_refusals():
    for given, gives in ("int8", 128), ("bool", 128), ("float16", 64), ("float32", 64):
        assert snp.fft.fft(sym.Variable("x", (4,), given)).dtype == f"complex{gives}"
    for n in 1, 5, 6:
        assert_array_equal(snp.fft.fftfreq(n, 0.1), np.fft.fftfreq(n, 0.1), strict=True)
        assert_array_equal(snp.fft.rfftfreq(n, 0.1), np.fft.rfftfreq(n, 0.1), strict=True)
    x = sym.Variable("x", (4,), "complex64")
    for call, error, message in [
        (lambda: snp.fft.rfft(x), TypeError, "needs a real signal"),
        (lambda: snp.fft.fft(x, 0), ValueError, "at least one point"),
        (lambda: snp.fft.fft(x, norm="unit"), ValueError, "norm is"),
        (lambda: snp.fft.fft2(x), IndexError, "out of bounds"),
        (lambda: snp.fft.fftn(x, (4,), (0, 0)), ValueError, "1 lengths for 2 axes"),
        (lambda: snp.fft.fftfreq(4, dtype="int32"), TypeError, "real floats"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_named_lengths():
    x = sym.Variable("x", ("rows", "n"), "float64")

    def derivative(fft, x):
        n = x.shape[1]
        return fft.fftshift(fft.irfft(2j * np.pi * fft.rfftfreq(n) * fft.rfft(x), n))

    function = sg.compile(derivative(snp.fft, x), [x])
    for shape in (5, 12), (7, 12), (5, 9):
        assert_accurate(function(signal(shape)), derivative(np.fft, signal(shape)))


@exhaustive
def test_tensors_and_their_gradients():
    for shape in (6, 10), (9, 10):
        x = Tensor(signal(shape), need_grad=True)
        snp.sum(abs(snp.fft.fft2(x, norm="ortho")) ** 2).backward()
        assert_accurate(x.grad, 2 * x.data)
        assert_accurate(snp.fft.irfft2(snp.fft.rfft2(x)).data, x.data)


def test_a_real_transform_and_its_gradient_do_half_the_work_and_move_no_axis():
    x = sym.Variable("x", (16, 32), "float64")
    graph = stages_of(sg.grad(sym.sum(abs(snp.fft.rfft2(x)) ** 2), x)).graph()
    ops = [node.op for node in toposort(graph.results)]
    transforms = [op for op in ops if op in (dft, real_dft, inverse_real_dft, unit_roots)]
    assert transforms == [real_dft, dft, dft, inverse_real_dft]
    assert "transpose" not in {op.name for op in ops}


def test_the_gradient_of_a_loop_that_repeats_a_real_transform():
    """The second transform's types are memoised, and its real gradient must be known as real."""
    x, steps = sym.Variable("x", (2, 8), "float64"), sym.Variable("steps", (3,), "float64")

    def advance(fields, h):
        return tuple(snp.fft.irfft(snp.fft.rfft(h * field)) for field in fields), None

    (u, v), _ = sym.scan(advance, (x[0], x[1]), steps)
    function = sg.compile(sg.grad(sym.sum(u + v), x), [x, steps], target="numpy")
    assert_accurate(function(signal((2, 8)), np.full(3, 2.0)), np.full((2, 8), 8.0))
