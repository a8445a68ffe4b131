"""Sorts, transforms and factorisations, at sizes that cross their blocks and on awkward data."""

import numpy as np
import pytest
import scipy.linalg

import symgrad as sg
from symgrad import sym
from symgrad.compiler.cpu.routines import ROUTINES
from symgrad.compiler.cpu.routines.sorting import Sorter
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.factorisations import pivoted_lu
from symgrad.ir.primitives import Gather, Routine, Scatter
from symgrad.ir.registry import all_operators
from symgrad.runtime import native
from symgrad.symbol import apply
from tests import machines
from tests.plans import plan_of, stages_of

FLOATS = ["float32", "float64"]
INTEGERS = [dtype.name for dtype in DType if dtype.is_integer]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(
    params=[
        pytest.param(None, id="host"),
        pytest.param(machines.AVX2, id="AVX2", marks=pytest.mark.exhaustive),
        pytest.param(machines.SSE2, id="SSE2", marks=pytest.mark.exhaustive),
    ]
)
def each_machine(request, monkeypatch):
    if machine := request.param:
        if machine not in machines.RUNNABLE:
            pytest.skip("this processor cannot run that code")
        monkeypatch.setattr(native, "host", lambda: machine)


def run(build, *arrays, target="llvm"):
    inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
    return sg.compile(build(*inputs), inputs, target=target)(*arrays)


def assert_close(got, expected, roundings):
    """Within so many roundings of the greatest element."""
    assert got.shape == expected.shape
    assert abs(got - expected).max() <= roundings * np.finfo(got.dtype).eps * abs(expected).max()


def test_every_routine_has_a_lowering():
    assert {op for op in all_operators() if isinstance(op, Routine)} == set(ROUTINES)


@pytest.mark.parametrize(("a", "b"), [((0, 20, 20), (0, 20, 1)), ((20, 20), (20, 0))])
def test_a_routine_with_an_empty_result_does_not_run(a, b):
    assert run(sym.solve, np.broadcast_to(np.eye(20), a), np.zeros(b)).shape == b


def awkward_rows(rng, dtype, length):
    """Any bit patterns, many ties among extreme values, keys that share bytes, and a constant."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        extremes = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, np.finfo(dtype).smallest_subnormal]
    else:
        extremes = [*DType[dtype.name].limits, 0, 1]
    bits = np.frombuffer(rng.bytes(length * dtype.itemsize), np.uint8)
    noise = bits > 127 if dtype.kind == "b" else bits.view(dtype)
    ties = rng.choice(np.array(extremes, dtype), length)
    small = rng.integers(100, size=length).astype(dtype)
    return np.stack([noise, ties, small, np.ones(length, dtype)])


@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_sorting_is_stable_to_the_bit(dtype, rng):
    longest_ranked = Sorter(DType[dtype], False, native.host()).longest_ranked
    for length in (longest_ranked - 5, longest_ranked, longest_ranked + 1, 70_001):
        x = awkward_rows(rng, dtype, length)
        values, positions = run(lambda x: [sym.sort(x), sym.argsort(x)], x)
        expected = np.argsort(x, kind="stable")
        np.testing.assert_array_equal(positions, expected)
        assert values.tobytes() == np.take_along_axis(x, expected, -1).tobytes()


@pytest.mark.parametrize("dtype", ["float32", pytest.param("int64", marks=pytest.mark.exhaustive)])
def test_threads_share_one_long_row(dtype, rng):
    x = rng.permutation(awkward_rows(rng, dtype, 50_003).ravel())
    values, positions = (run(sort, x) for sort in (sym.sort, sym.argsort))
    np.testing.assert_array_equal(positions, np.argsort(x, kind="stable"))
    assert values.tobytes() == x[positions].tobytes()


def test_top_k_puts_nan_and_lower_positions_first(target):
    x = np.array([1, np.nan, 3, -0.0, 3, np.nan, 0, -1], "float32")
    values, positions = run(lambda x: sym.top_k(x, 7), x, target=target)
    assert positions.tolist() == [1, 5, 2, 4, 0, 3, 6]
    assert values.tobytes() == x[positions].tobytes()


def test_tied_elements_get_the_gradients_of_their_own_places(target):
    x, seed = np.array([2.0, 1, 2, 1]), np.array([10.0, 20, 30, 40])
    gradient = run(lambda x, seed: sg.grad([sym.sort(x)], [x], [seed]), x, seed, target=target)
    assert gradient[0].tolist() == [30, 10, 40, 20]


@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [2, 61, 67, 128, 1000, 3 * 7 * 11 * 13, 59**2, 2**17, 100_003])
def test_transforms_are_accurate(length, dtype, rng):
    real, imag = rng.standard_normal((2, 2, length)).astype(dtype)
    results = run(lambda *parts: [*sym.fft(*parts), *sym.ifft(*parts)], real, imag)
    signal = real.astype(float) + 1j * imag.astype(float)
    for parts, expected in (results[:2], np.fft.fft(signal)), (results[2:], np.fft.ifft(signal)):
        assert_close(np.stack(parts), np.stack([expected.real, expected.imag]), roundings=8)


def orthogonal(rng, size, dtype):
    """Perfectly conditioned, but in need of pivoting."""
    return np.linalg.qr(rng.standard_normal((2, size, size))).Q.astype(dtype)


SIZES = [16, 17, 33, 100, 261]
SIZES += [pytest.param(size, marks=pytest.mark.exhaustive) for size in (7, 192, 193, 384, 650)]


@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", SIZES)
def test_lu(size, dtype, rng):
    a, b = orthogonal(rng, size, dtype), rng.standard_normal((2, size, 70)).astype(dtype)

    def build(a, b):
        x = sym.solve(a, b)
        return [x, *sg.grad([x], [b], [b]), sym.inv(a), sym.det(a), *sym.slogdet(a)]

    *results, logarithm = run(build, a, b)
    a, b = a.astype(float), b.astype(float)
    solutions = np.linalg.solve(a, b), np.linalg.solve(a.mT, b), np.linalg.inv(a)
    sign = np.linalg.slogdet(a).sign  # the exact determinant: NumPy's own is less accurate
    for got, expected in zip(results, [*solutions, sign, sign], strict=True):
        assert_close(got, expected, roundings=2 * size)
    assert_close(1 + logarithm, np.ones(2), roundings=2 * size)


@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", SIZES)
def test_cholesky_reads_only_the_lower_triangle(size, dtype, rng):
    q = orthogonal(rng, size, float)
    a = ((q * rng.uniform(1, 4, size)) @ q.mT).astype(dtype)
    got = run(sym.cholesky, np.where(np.tri(size, dtype=bool), a, np.nan))
    assert_close(got, np.linalg.cholesky(a.astype(float)), roundings=8)
    assert not np.triu(got, 1).any()


@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("size", "columns"), [(5, 3), (17, 1), (100, 1), (150, 67), (200, 131)])
@pytest.mark.parametrize("lower", [False, True])
def test_solve_triangular_reads_only_its_triangle(lower, size, columns, dtype, rng):
    a = (rng.uniform(-1, 1, (size, size)) / size + 2 * np.eye(size)).astype(dtype)
    a[np.tri(size, k=-1, dtype=bool).T if lower else np.tri(size, k=-1, dtype=bool)] = np.nan
    b = rng.standard_normal((size, columns)).astype(dtype)
    forms = [(trans, lower, unit_diagonal) for trans in "NT" for unit_diagonal in (False, True)]
    results = run(lambda a, b: [sym.solve_triangular(a, b, *form) for form in forms], a, b)
    for got, form in zip(results, forms, strict=True):
        expected = scipy.linalg.solve_triangular(np.nan_to_num(a.astype(float)), b, *form)
        assert_close(got, expected, roundings=8)


def gradient_of(build):
    return lambda a: sg.grad(sym.sum(build(a)), a)


def one_singular(size):
    matrices = np.stack([np.eye(size) + 1] * 3)
    matrices[1, :, size // 2] = 0
    return matrices


@pytest.mark.parametrize(
    "build",
    [
        sym.inv,
        lambda a: sym.solve(a, a[0, 0]),
        lambda a: sym.solve_triangular(a, a[0, 0]),
        gradient_of(sym.det),
        gradient_of(lambda a: sym.slogdet(a)[1]),
    ],
)
def test_one_singular_matrix_fails_the_call(build, target):
    with pytest.raises(ValueError, match="singular"):
        run(build, one_singular(37), target=target)


def test_determinant_of_a_singular_matrix(target):
    results = run(lambda a: [sym.det(a), *sym.slogdet(a)], one_singular(37), target=target)
    np.testing.assert_allclose(results, [[38, 0, 38], [1, 0, 1], [np.log(38), -np.inf, np.log(38)]])


def test_determinant_survives_partial_products_that_do_not(target):
    scales = np.array([[1e200, -1e200, 1e-200, 1e-200], [1e-200, 1e-200, 1e200, 1e200]])
    matrices = np.concatenate([scales, [[1e200, 1e200, 0, 1]]])[:, None] * np.eye(4)
    np.testing.assert_allclose(run(sym.det, matrices, target=target), [-1, 1, 0], rtol=1e-12)


@pytest.mark.parametrize("last", [0, -1, np.nan])
@pytest.mark.parametrize("build", [sym.cholesky, gradient_of(sym.cholesky)])
def test_cholesky_needs_positive_definite_matrices(build, last, target):
    matrices = np.stack([np.eye(20), np.diag([1] * 19 + [last])])
    with pytest.raises(ValueError, match="not positive definite"):
        run(build, matrices, target=target)


def test_gradient_of_cholesky_is_symmetric(target, rng):
    gradient = run(gradient_of(sym.cholesky), np.cov(rng.random((5, 30))), target=target)
    np.testing.assert_array_equal(gradient, gradient.T)


def test_nan_stays_in_its_own_matrix(target, rng):
    a = orthogonal(rng, 40, "float32")
    a[0, 25, 3] = np.nan
    inverse, determinant = run(lambda a: [sym.inv(a), sym.det(a)], a, target=target)
    assert np.isnan(inverse[0]).all() and np.isnan(determinant[0])
    assert_close(inverse[1], a[1].T, roundings=80)


@pytest.mark.parametrize("size", [257, pytest.param("n", marks=pytest.mark.exhaustive)])
def test_the_blocked_gradient_of_cholesky_is_the_closed_form(size, rng):
    q = orthogonal(rng, 257, float)
    a, g = (q * rng.uniform(1, 4, 257)) @ q.mT, rng.standard_normal(q.shape)
    x, seed = (sym.Variable(name, (2, size, size), "float64") for name in ("x", "seed"))
    f = sg.compile(sg.grad([sym.cholesky(x)], [x], [seed]), [x, seed])
    (got,) = f(a, np.where(np.tri(257, dtype=bool), g, np.nan))
    lower = np.linalg.cholesky(a)
    inverse, inner = np.linalg.inv(lower), np.tril(lower.mT @ np.tril(g))
    assert_close(got, inverse.mT @ (inner + np.tril(inner, -1).mT) @ inverse / 2, roundings=64)
    np.testing.assert_array_equal(got, got.mT)


@pytest.mark.parametrize("batch", [(), (3,)])
def test_factorisations_give_the_same_bits_on_any_number_of_threads(batch, rng, monkeypatch):
    """A batch keeps the pool busy, so each of its matrices is then factored by one thread."""
    a = rng.standard_normal((*batch, 470, 470))
    a = a + a.mT + 70 * np.eye(470)
    results = []
    for threads in "15":
        monkeypatch.setenv("SYMGRAD_NUM_THREADS", threads)
        results.append(run(lambda a: [sym.cholesky(a), sym.inv(a[..., ::-1, :])], a))
    np.testing.assert_equal(*results)
    lower, inverse = results[0]
    assert_close(lower, np.linalg.cholesky(a), roundings=8)
    assert_close(inverse, np.linalg.inv(a[..., ::-1, :]), roundings=64)


@pytest.mark.parametrize("size", [3, pytest.param(6, marks=pytest.mark.exhaustive)])
def test_unrolled_pivoting_breaks_ties_as_the_routine_does(size, rng):
    a = rng.choice([0, 1, -1, 2, -2, np.inf, np.nan], (500, size, size), p=[0.19] * 5 + [0.025] * 2)
    got, expected = (
        run(lambda a: [*apply(pivoted_lu, (a,), {})], a, target=name) for name in ("llvm", "numpy")
    )
    for pair in zip(got, expected, strict=True):
        np.testing.assert_array_equal(*pair)


def solved_with_gradients(size):
    a, b = sym.Variable("a", (size, size), "float64"), sym.Variable("b", size, "float64")
    y = sym.solve_triangular(sym.cholesky(a @ a.T + 1), sym.solve(a, b), lower=True)
    return [y, *sg.grad(y, [a, b])]


def test_tiny_systems_need_no_routine_and_no_computed_address():
    operators = stages_of(solved_with_gradients(3)).graph("simplified").operators
    assert not any(isinstance(op, Routine | Gather | Scatter) for op in operators)


def test_a_large_factorisation_leaves_its_neighbours_their_threads():
    a = sym.Variable("a", (1000, 1000), "float64")
    before, factorising, *_ = plan_of(sym.cholesky(sym.exp(a))).launches
    assert before.tasks > 1 and [s.op.name for s in factorising.statements] == ["lower_cholesky"]
