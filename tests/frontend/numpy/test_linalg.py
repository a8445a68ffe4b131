"""`symgrad.numpy.linalg` against NumPy's and SciPy's."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import symgrad as sg
import symgrad.numpy as snp
from symgrad import sym
from tests.plans import stages_of

A = np.array([[4, -1, 2], [0, 7, 2], [3, 1, 9]])
ORDERS = ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]

CALLS = {
    "systems": lambda la, a: [la.solve(a, a[0]), la.inv(a), la.det(a), *la.slogdet(a)],
    "cholesky": lambda la, a: [la.cholesky(a), la.cholesky(a, upper=True)],
    "qr": lambda la, a: [*la.qr(a[:2]), la.qr(a[:, :2], "complete").Q, la.qr(a, "r")],
    "values": lambda la, a: [
        *(la.eigh(a).eigenvalues, la.eigvalsh(a, "U"), la.svd(a).S, la.svdvals(a[1:])),
        la.svd(a, compute_uv=False, hermitian=True),
    ],
    "least squares": lambda la, a: [*la.lstsq(a[:, :2], a[0])[::3], la.lstsq(a[:2], a[:2], -1)[1]],
    "pinv": lambda la, a: [la.pinv(a, 0.5), la.pinv(a[None], rtol=np.array([0.5]), hermitian=True)],
    "rank": lambda la, a: [
        *(la.matrix_rank(a[:, :1] * a[0]), la.matrix_rank(a, 5), la.matrix_rank(a, rtol=0.5)),
        la.matrix_rank(a[0]),
    ],
    "powers": lambda la, a: [la.matrix_power(a, n) for n in (0, 1, 6, -3)],
    "matrix norms": lambda la, a: [la.norm(a, order) for order in ORDERS],
    "norms along axes": lambda la, a: [
        *(la.norm(a[:, None], 2, (2, 0), True), la.matrix_norm(a, ord="nuc", keepdims=True)),
        *(la.norm(a, 3, 0), la.norm(a[0], 2), la.vector_norm(a, axis=(1, 0))),
        *(la.vector_norm(a, ord=order, keepdims=True) for order in (0, 3)),
    ],
    "cond": lambda la, a: [la.cond(a), la.cond(a, -2), la.cond(a, 1), la.cond(0 * a, "fro")],
    "products": lambda la, a: [
        *(la.multi_dot([a[0], a, a[:, :2], a[0, :2]]), la.cross(a, a[:, :1], axis=-2)),
        *(la.outer(a[0], a[1, :2]), la.diagonal(a, offset=1), la.trace(a[None], offset=-1)),
    ],
    "tensors": lambda la, a: [la.tensorsolve(a[:, None], a[0], (1,)), la.tensorinv(a[:, None])],
}


@pytest.mark.parametrize("kind", ["symbol", pytest.param("tensor", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", CALLS)
def test_against_numpy(name, kind):
    if kind == "tensor":
        results = CALLS[name](snp.linalg, snp.asarray(A))
    else:
        a = sym.Variable("a", A.shape, A.dtype)
        results = sg.compile(CALLS[name](snp.linalg, a), [a], target="numpy")(A)
    for got, expected in zip(results, CALLS[name](np.linalg, A), strict=True):
        assert_allclose(np.asarray(got), expected, 1e-12, 1e-14, strict=True)


def test_against_scipy():
    def call(la, a):
        solved = la.cho_solve(la.cho_factor(a), a), la.cho_solve(la.cho_factor(a, True), a[0])
        return [*solved, la.solve_triangular(a, a, "C", True), la.expm(a / 9)]

    z = A + 1j * np.tril(A, -1)
    a = sym.Variable("a", z.shape, z.dtype)
    results = sg.compile(call(snp.linalg, a), [a], target="numpy")(z)
    for got, expected in zip(results, call(scipy.linalg, z), strict=True):
        assert_allclose(got, expected, 1e-12, 1e-14, strict=True)


def test_numpy_dispatches_here():
    x = sym.Variable("x", (2, 2), "float64")
    values = sg.compile(np.linalg.svd(x).S, [x], target="numpy")
    assert values(np.diag([1.0, -2.0])).tolist() == [2, 1]


def test_multi_dot_takes_the_cheapest_order():
    shapes = (200, 2), (2, 200), (200, 3)
    product = snp.linalg.multi_dot([sym.Variable(str(s), s, "float32") for s in shapes])
    assert "[200, 200]" not in str(stages_of(product).graph("decomposed"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda la: la.pinv(A, 0.1, rtol=0.1), "not both"),
        (lambda la: la.matrix_power(A[:2], 0), "square"),
        (lambda la: la.multi_dot([A]), "at least two"),
        (lambda la: la.multi_dot([A, A[0], A]), "array 1 has the shape"),
        (lambda la: la.cross(A[:, :2], A[:, :2]), "3 elements"),
        (lambda la: la.outer(A, A), "two vectors"),
        (lambda la: la.cho_solve(A, A), "the pair"),
        (lambda la: la.eigh(A * np.nan), "did not converge"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((snp.linalg.LinAlgError, TypeError), match=message):
        call(snp.linalg)


def test_it_has_all_that_it_lists_and_all_of_numpy():
    assert all(hasattr(snp.linalg, name) for name in snp.linalg.__all__)
    assert set(np.linalg.__all__) <= set(snp.linalg.__all__)
