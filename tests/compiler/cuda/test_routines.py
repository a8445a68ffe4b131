"""A GPU's sorts, transforms and factorisations, at sizes that cross their tiles and panels."""

import functools

import numpy as np
import pytest
import scipy.linalg

import symgrad as sg
from symgrad import sym
from symgrad.compiler.cuda.routines import ROUTINES
from symgrad.compiler.cuda.routines.sorting import TILE
from symgrad.compiler.kernel.loops import RoutinePhase
from symgrad.compiler.plan.actions import concurrent
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.ops.factorisations import pivoted_lu
from symgrad.ir.primitives import FusedRoutine, Routine
from symgrad.ir.registry import all_operators
from symgrad.symbol import apply
from tests.compiler import test_routines as on_cpu
from tests.compiler.test_routines import FLOATS, INTEGERS, assert_close, awkward_rows, orthogonal
from tests.gpus import GPU, gpu_stages

pytestmark = pytest.mark.usefixtures("assembled")

OTHER_INTEGERS = [name for name in INTEGERS if name != "int64"]

run = functools.partial(on_cpu.run, target=GPU)


def exhaustive(*values):
    return [pytest.param(value, marks=pytest.mark.exhaustive) for value in values]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_every_routine_has_a_lowering():
    routines = {op for op in all_operators() if isinstance(op, Routine)}
    assert {op for op in routines if not isinstance(op, Collective | FusedRoutine)} == set(ROUTINES)


@pytest.mark.parametrize("build", [sym.argsort, sym.inv, sym.cholesky, lambda x: sym.fft(x, x)[0]])
def test_a_larger_problem_needs_no_other_code(build):
    def routine_kernels(size):
        stages = gpu_stages(build(sym.Variable("x", (size, size), "float32")))
        pairs = zip(concurrent(stages.plan.launches), stages.code, strict=True)
        return {code for grid, code in pairs if isinstance(grid[0].kernel.stages[0], RoutinePhase)}

    assert routine_kernels(3 * TILE) == routine_kernels(12 * TILE) != set()


@pytest.mark.parametrize(
    "dtype", ["float32", "int64", "bool", *exhaustive("float64", *OTHER_INTEGERS)]
)
def test_sorting_is_stable_to_the_bit(dtype, rng):
    for length in (1, 37, TILE, TILE + 1, 5 * TILE - 3):
        x = awkward_rows(rng, dtype, length)
        values, positions = run(lambda x: [sym.sort(x), sym.argsort(x)], x)
        expected = np.argsort(x, kind="stable")
        np.testing.assert_array_equal(positions, expected)
        assert values.tobytes() == np.take_along_axis(x, expected, -1).tobytes()


@pytest.mark.parametrize("shape", [(700, 3), (9, 300), (3, 2, 513)])
def test_short_rows_share_tiles(shape, rng):
    x = rng.integers(50, size=shape).astype("float32")
    np.testing.assert_array_equal(run(sym.argsort, x), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "length", [1, 2, 61, 67, 1000, 3 * 7 * 11 * 13, *exhaustive(59**2, 2**17, 100_003)]
)
def test_transforms_are_accurate(length, dtype, rng):
    real, imag = rng.standard_normal((2, 3, length)).astype(dtype)
    results = run(lambda *parts: [*sym.fft(*parts), *sym.ifft(*parts)], real, imag)
    signal = real.astype(float) + 1j * imag.astype(float)
    for parts, expected in (results[:2], np.fft.fft(signal)), (results[2:], np.fft.ifft(signal)):
        assert_close(np.stack(parts), np.stack([expected.real, expected.imag]), roundings=8)


SIZES = [1, 32, 33, 100, *exhaustive(261, 530)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.sampled(3)
def test_lu(size, dtype, rng):
    a, b = orthogonal(rng, size, dtype), rng.standard_normal((2, size, 70)).astype(dtype)

    def build(a, b):
        x = sym.solve(a, b)
        return [x, *sg.grad([x], [b], [b]), sym.det(a)]

    results = run(build, a, b)
    a, b = a.astype(float), b.astype(float)
    expected = np.linalg.solve(a, b), np.linalg.solve(a.mT, b), np.linalg.slogdet(a).sign
    for got, wanted in zip(results, expected, strict=True):
        assert_close(got, wanted, roundings=2 * size)


def test_the_first_of_equal_pivots_is_chosen():
    """Every step on this matrix is exact, and most have ties."""
    a = scipy.linalg.hadamard(128, float)[::-1]

    def build(a):
        return [*apply(pivoted_lu, (a,), {})]

    np.testing.assert_equal(run(build, a), run(build, a, target="numpy"))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", SIZES)
def test_cholesky_reads_only_the_lower_triangle(size, dtype, rng):
    q = orthogonal(rng, size, float)
    a = ((q * rng.uniform(1, 4, size)) @ q.mT).astype(dtype)
    got = run(sym.cholesky, np.where(np.tri(size, dtype=bool), a, np.nan))
    assert_close(got, np.linalg.cholesky(a.astype(float)), roundings=8)
    assert not np.triu(got, 1).any()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("size", "columns"), [(33, 1), (100, 67)])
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


def test_a_matrix_may_be_its_own_right_hand_side(rng):
    a = np.tril(rng.uniform(-1, 1, (40, 40))) / 40 + np.eye(40)
    assert_close(run(lambda a: sym.solve_triangular(a, a, lower=True), a), np.eye(40), roundings=8)


def test_a_singular_matrix_fails_an_inverse_but_has_a_determinant():
    with pytest.raises(ValueError, match="singular"):
        run(sym.inv, on_cpu.one_singular(37))
    np.testing.assert_allclose(run(sym.det, on_cpu.one_singular(37)), [38, 0, 38])


@pytest.mark.parametrize("last", [0, -1, np.nan])
def test_cholesky_needs_positive_definite_matrices(last):
    with pytest.raises(ValueError, match="not positive definite"):
        run(sym.cholesky, np.stack([np.eye(40), np.diag([1] * 39 + [last])]))


def test_nan_stays_in_its_own_matrix(rng):
    a = orthogonal(rng, 40, "float32")
    a[0, 25, 3] = np.nan
    inverse, determinant = run(lambda a: [sym.inv(a), sym.det(a)], a)
    assert np.isnan(inverse[0]).all() and np.isnan(determinant[0])
    assert_close(inverse[1], a[1].T, roundings=80)


def test_a_parameter_can_be_updated_by_a_routine(rng):
    values = rng.standard_normal(3 * TILE)
    w = sym.Variable("w", init=values)
    step = sg.compile(sym.sum(w), updates={w: sym.sort(w)}, target=GPU)
    step()
    np.testing.assert_array_equal(step.params["w"], np.sort(values))
