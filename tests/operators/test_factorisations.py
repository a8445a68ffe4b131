"""The orthogonal factorisations and what is made of them, on awkward matrices."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import sym
from tests.compiler.test_routines import each_machine, rng, run  # noqa: F401  (two are fixtures)
from tests.gpus import GPU
from tests.operators.tables.factorisations import COMPLEX_CASES, MORE_CASES
from tests.operators.trials import check
from tests.plans import plan_of

# ruff: noqa: F811

exhaustive = pytest.mark.exhaustive


def adjoint(x):
    return x.conj().mT


def awkward(size, dtype):
    """A stack of matrices, each hard in another way."""
    rng, is_complex = np.random.default_rng(size), np.dtype(dtype).kind == "c"
    a, b = rng.standard_normal((2, size, size))
    a = a + 1j * b if is_complex else a
    q, huge = np.linalg.qr(a).Q, 1e300 if np.finfo(dtype).bits == 64 else 1e35
    grades, steps, thin = np.logspace(0, -14, size), np.arange(size), a[:, : size // 3 + 1]
    graded, shift = a * grades * grades[:, None], np.eye(size, k=1)
    spectra = grades, 1 + steps % 2, 1 + 1e-15 * steps
    listed = [a, a * huge, a / huge, 0 * a, 1 + 0 * a, q, np.eye(size), graded, graded[::-1, ::-1]]
    listed += [*(q * values @ adjoint(q) for values in spectra), thin @ adjoint(thin), np.triu(a)]
    return np.array([*listed, shift, shift + shift.T, np.roll(np.eye(size), 1, 0)], dtype)


def assert_reproduces(product, matrices, *bases):
    def roundings(error):
        return abs(error).max((-2, -1)) / np.finfo(matrices.dtype).eps

    allowed = 8 + 4 * max(matrices.shape[-2:])
    scales = np.maximum(np.linalg.norm(matrices, 2, (-2, -1), True), np.finfo(product.dtype).tiny)
    assert (roundings((product - matrices) / scales) <= allowed).all()
    for basis in bases:
        assert (roundings(adjoint(basis) @ basis - np.eye(basis.shape[-1])) <= allowed).all()


def check_accuracy(a, target):
    def build(x):
        return [*sym.qr(x), *sym.svd(x, False), sym.svdvals(x), *sym.eigh(x[..., :size, :size])]

    size = min(a.shape[-2:])
    q, r, u, s, vh, alone, w, v = run(build, a, target=target)
    assert_reproduces(q @ r, a, q)
    assert_reproduces(u * s[:, None] @ vh, a, u, adjoint(vh))
    lower = np.tril(a[..., :size, :size], -1)
    hermitian = lower + adjoint(lower) + a[..., :size, :size].real * np.eye(size, dtype=s.dtype)
    assert_reproduces(v * w[:, None] @ adjoint(v), hermitian, v)
    assert_array_equal(r, np.triu(r))
    assert_array_equal(alone, s)
    assert (np.diff(w) >= 0).all() and (np.diff(s) <= 0).all() and (s >= 0).all()


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=exhaustive)])
@pytest.mark.parametrize("size", [2, 5, 7, 70])
def test_accuracy(size, dtype, each_machine):
    check_accuracy(awkward(size, dtype), "llvm")


@pytest.mark.parametrize("part", [np.s_[:, :, :3], np.s_[:, :19], np.s_[:, :1]], ids=str)
def test_accuracy_on_oblongs(part):
    check_accuracy(np.ascontiguousarray(awkward(40, "float64")[part]), "llvm")


@exhaustive
@pytest.mark.parametrize(("dtype", "target"), [("complex128", "llvm"), ("float32", GPU)])
def test_accuracy_elsewhere(dtype, target):
    check_accuracy(awkward(19, dtype), target)


@pytest.mark.parametrize(
    ("size", "dtype", "target"),
    [
        *((size, "float64", "llvm") for size in (2, 4, 30)),
        pytest.param(12, "complex64", "llvm", marks=exhaustive),
        pytest.param(6, "float64", GPU, marks=exhaustive),
    ],
)
def test_accuracy_of_eig(size, dtype, target):
    # Balancing may cost the vectors of a graded matrix their small residual, as it does in LAPACK.
    a = np.delete(awkward(size, dtype), [7, 8, 13], 0)
    w, v, alone = run(lambda x: [*sym.eig(x), sym.eigvals(x)], a, target=target)
    assert_reproduces(a + (a @ v - v * w[:, None]), a)
    assert_allclose(np.linalg.norm(v, axis=-2), 1, 1e-6)
    assert_array_equal(alone, w)
    if not np.iscomplexobj(a):
        assert_array_equal(np.sort(w.conj()), np.sort(w))


def test_eig_balances(rng):
    a, scales = rng.standard_normal((6, 6)), np.logspace(-20, 20, 6)
    assert_allclose(run(sym.eigvals, a * scales / scales[:, None]), np.sort(np.linalg.eigvals(a)))


def test_qr_has_the_signs_of_numpy_and_scales_each_column(rng):
    for size in (4, 40):
        a = rng.standard_normal((size + 1, size)) * np.logspace(-250, 250, size)
        for got, expected in zip(run(sym.qr, a), np.linalg.qr(a), strict=True):
            assert_allclose(got, expected, 1e-8)


def test_bits_depend_on_neither_threads_nor_the_rest_of_the_batch(rng, monkeypatch):
    def build(x):
        return [*sym.qr(x), *sym.eigh(x), *sym.svd(x)]

    a, results = rng.standard_normal((300, 300)), []
    for threads in "15":
        monkeypatch.setenv("SYMGRAD_NUM_THREADS", threads)
        results.append(run(build, a))
    np.testing.assert_equal(*results)
    stack = awkward(5, "float64")
    for one, other in zip(run(build, stack), run(build, stack[::-1]), strict=True):
        assert one.tobytes() == other[::-1].tobytes()


def test_one_large_matrix_has_one_workspace_for_all_threads():
    plan = plan_of(sym.svdvals(sym.Variable("a", (500, 500), "float64")))
    assert plan.scratch_bytes < 500 * 500 < plan.arena.nbytes


@pytest.mark.parametrize(
    "name",
    [
        "eigh",
        "eigvalsh",
        "svd",
        *(pytest.param(x, marks=exhaustive) for x in ("svdvals", "eig", "pinv")),
    ],
)
@pytest.mark.parametrize(("size", "bad"), [(3, np.nan), pytest.param(9, np.inf, marks=exhaustive)])
def test_a_matrix_that_is_not_finite(name, size, bad, target):
    def masked(x):
        results = [*sym.Group(getattr(sym, name)(x, on_error="nan"))]
        return [*results, sg.grad(sum(sym.sum(abs(y[0])) for y in results), x)]

    a = np.stack([np.diag(np.arange(1.0, size + 1)) + 0.25] * 2)
    a[1, -1, 0] = bad
    with pytest.raises(ValueError, match=rf"did not converge[^$]*in {name} "):
        run(getattr(sym, name), a, target=target)
    *results, gradient = run(masked, a, target=target)
    assert all(np.isfinite(y[0]).all() and np.isnan(y[1]).all() for y in results)
    assert np.isfinite(gradient[0]).all() and not gradient[1].any()


def gradient_at(a, loss):
    return run(lambda x: sg.grad(loss(x), x), a, target="numpy")


def differences(a, loss):
    steps = 1e-6 * np.eye(a.size).reshape(-1, *a.shape)
    return np.reshape([loss(a + step) - loss(a - step) for step in steps], a.shape) / 2e-6


def test_values_that_repeat_have_a_gradient():
    a = np.diag([2.0, 2.0, 3.0])
    for values in sym.eigvalsh, sym.svdvals, lambda x: sym.eigh(x)[0], lambda x: sym.svd(x)[1]:
        assert_allclose(gradient_at(a, lambda x, f=values: sym.sum(f(x) ** 2)), 2 * a, atol=1e-14)


def test_a_tie_spoils_only_the_vectors_in_it():
    a, weights = np.diag([0.0, 0.0, 3.0]), np.array([1.0, 2.0, 0.0])
    expected = np.outer(weights, [0, 0, 1]) / 3
    assert_allclose(gradient_at(a, lambda x: sym.svd(x)[0][:, 0] @ weights), expected)
    got = gradient_at(a, lambda x: sym.eigh(x)[1][:, 2] @ weights)
    assert_allclose(got, (expected + expected.T) / 2)
    assert np.isnan(gradient_at(a, lambda x: sym.eigh(x)[1][:, 0] @ weights)).any()


def curvatures(loss, a):
    """Along one direction: by differences of gradients, and by each order of the two modes."""
    t = np.cos(np.add.outer(np.arange(a.shape[0]), np.arange(a.shape[1])))
    x = sym.Variable("x", a.shape, "float64")
    firsts = [sym.sum(sg.grad(loss(x), x) * t), sg.jvp(loss(x), x, t)]
    seconds = [y for d in firsts for y in (sym.sum(sg.grad(d, x) * t), sg.jvp(d, x, t))]
    f = sg.compile([*firsts, *seconds], [x], target="numpy")
    reverse, forward, *found = f(a)
    assert np.isfinite(reverse) and np.isclose(reverse, forward)
    return (f(a + 1e-5 * t)[0] - f(a - 1e-5 * t)[0]) / 2e-5, np.array(found)


TURN = np.linalg.qr(np.vander([1.0, 2, 4])).Q


@pytest.mark.parametrize(
    ("loss", "a", "exact"),
    [
        (lambda x: sym.sum(sym.eigvalsh(x) ** 2), np.zeros((2, 2)), 0),
        (lambda x: sym.eigvalsh(x)[-1] ** 2, np.diag([1.0, 1, 2]), 1),
        (lambda x: sym.sum(sym.svdvals(x) ** 2), np.eye(3, 2) * [1, 0], 0),
        *(
            pytest.param(*case, marks=exhaustive)
            for case in [
                (lambda x: sym.sum(sym.eigh(x)[0] ** 2), TURN * [1, 1, 2] @ TURN.T, 0),
                (lambda x: sym.sum(sym.svdvals(x) ** 2), np.diag([1.0, 0]), 4),
                (lambda x: sym.sum(sym.real(sym.eigvals(x) ** 2)), np.zeros((2, 2)), 0),
                (lambda x: sym.sum(sym.pinv(x, 0.5)), TURN[:, :2] * [1, 0.2], 4),
                (lambda x: sym.sum(sym.pinv(x, 0.5)), np.eye(3, 2) * [1, 0], 0),
                (lambda x: sym.sum(sym.pinv(x, 0.5)), np.eye(3, 2), 4),
            ]
        ),
    ],
)
def test_second_derivatives_at_ties_are_exact_or_nan(loss, a, exact):
    expected, found = curvatures(loss, a)
    assert not np.isnan(found[:exact]).any()
    assert_allclose(found[~np.isnan(found)], expected, 1e-6)


def test_values_that_differ_by_rounding_are_tied():
    a = np.diag([1, 1 + 2**-51])
    assert np.isnan(gradient_at(a, lambda x: sym.eigh(x)[1][0, 1])).any()


def test_unused_columns_of_a_completed_basis_add_nothing():
    a = np.eye(4, 2) * [2, 1]
    assert_allclose(gradient_at(a, lambda x: sym.svd(x)[0][3, 0]), np.eye(4, 2, -3) / 2)
    assert np.isnan(gradient_at(a, lambda x: sym.qr(x, "complete")[0][0, 3])).all()


@pytest.mark.parametrize(
    ("ours", "theirs", "a"),
    [
        (sym.pinv, np.linalg.pinv, np.eye(4, 3)),
        (lambda x: sym.lstsq(x, x * x)[0], lambda x: np.linalg.lstsq(x, x * x)[0], np.eye(3, 4)),
        (sym.expm, scipy.linalg.expm, np.zeros((3, 3))),
        (sym.expm, scipy.linalg.expm, np.array([[1.0, -5.0], [5.0, 1.0]])),
        (lambda x: sym.pinv(x, 0.6), lambda x: np.linalg.pinv(x, 0.6), np.eye(4, 3) * [2, 1, 2]),
    ],
)
def test_gradients_where_singular_values_repeat(ours, theirs, a, rng):
    weights = rng.standard_normal(theirs(a).shape)
    expected = differences(a, lambda x: (theirs(x) * weights).sum())
    assert_allclose(gradient_at(a, lambda x: sym.sum(ours(x) * weights)), expected, 1e-6, 1e-8)


def test_lstsq_is_backward_stable(rng):
    u, v = np.linalg.qr(rng.standard_normal((2, 12, 12))).Q
    a = u * np.logspace(0, -12, 12) @ v
    b = a @ np.ones(12)
    assert abs(a @ run(sym.lstsq, a, b)[0] - b).max() < 1e-14


def test_expm_scales_each_matrix_as_it_needs():
    a = np.array(
        [[[1, 1e8], [0, -1]], [[0, 90], [-90, 0]], [[-49, 24], [-64, 31]], np.eye(2) / 1e9]
    )
    extremes = [-1e300 * np.eye(2), np.full((2, 2), np.nan)]
    *got, vanished, bad = run(sym.expm, np.concatenate([a, extremes]))
    assert_allclose(got, scipy.linalg.expm(a), 1e-12)
    assert not vanished.any() and np.isnan(bad).all()


def test_every_output_of_a_routine_is_hoisted_prepacked_and_updated(rng):
    a = rng.standard_normal((9, 9))
    frozen, state = (sym.Variable(name, init=a) for name in ("frozen", "state"))
    x = sym.Variable("x", (9,), "float64")
    last = sym.scan(lambda x, _: (sym.qr(frozen)[0] @ x, None), x, length=3)[0]
    step = sg.compile([last, sym.qr(frozen)[1] @ x], [x], updates={state: sym.qr(state)[1]})
    q, r = np.linalg.qr(a)
    assert_allclose(step(a[0]), [q @ q @ q @ a[0], r @ a[0]])
    assert_allclose(step.params["state"], r)


def widest(case):
    return "complex128" if "complex128" in case.dtypes else "float64"


@pytest.mark.parametrize("case", [*MORE_CASES, *COMPLEX_CASES], ids=str)
def test_values(case):
    check([(case, widest(case))], "numpy")


@exhaustive
@pytest.mark.parametrize("case", [*MORE_CASES, *COMPLEX_CASES], ids=str)
def test_derivatives(case):
    check([(case, widest(case))], "numpy", order=2, forward=True)
