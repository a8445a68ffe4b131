"""The references are NumPy's and SciPy's, with the signs and phases that our manual promises."""

import numpy as np
import scipy.linalg

from symgrad import sym
from tests.operators.cases import COMPLEX, Case, Error, Input
from tests.operators.tables.linalg import Prepared, WithoutGradient, dominant


def adjoint(x):
    return np.conj(x).mT if isinstance(x, np.ndarray) else sym.swapaxes(sym.conj(x), -1, -2)


def spread(shape):
    """Keeps the values apart, and each vector's largest element clear of the others."""
    bulk = np.eye(*shape[-2:]) * np.linspace(-0.4, -1.3, shape[-1])
    return lambda x: x / 32 + bulk


def hermitian(shape):
    return lambda x: spread(shape)((x + adjoint(x)) / 2)


def deficient(x):
    """Of rank 2, whatever `x` is."""
    x = spread((4, 3))(x)
    return x[..., :2] @ x[..., :2, :]


def phases(columns):
    if not columns.size:
        return np.ones((*columns.shape[:-2], 1, columns.shape[-1]))
    largest = np.take_along_axis(columns, abs(columns).argmax(-2, keepdims=True), -2)
    return largest / abs(largest)


def eigh(x, UPLO="L"):
    values, vectors = np.linalg.eigh(x, UPLO)
    return values, vectors / phases(vectors)


def completed(thin):
    return np.concatenate([thin, np.linalg.qr(thin, "complete").Q[..., thin.shape[-1] :]], -1)


def svd(x, full_matrices=True):
    u, values, vh = np.linalg.svd(x, full_matrices=False)
    u, vh = u / phases(u), vh * phases(u).mT
    if full_matrices:
        return completed(u), values, adjoint(completed(adjoint(vh)))
    return u, values, vh


def values_first(x):
    u, values, vh = svd(x)
    return values, u, vh


def eig(x):
    values, vectors = np.linalg.eig(x)
    order = np.argsort(values + 0j)
    vectors = np.take_along_axis(vectors, order[..., None, :], -1) + 0j
    return np.take_along_axis(values, order, -1) + 0j, vectors / phases(vectors)


def eigenvalue_parts(x, vectors):
    return eig(x)[0].real, eig(x)[0].imag


def turning(x):
    """Has a real eigenvalue and a conjugate pair."""
    return x / 16 + np.array([[0.2, -1, 0], [0.3, 0, 0], [0, 0, 1]])


def pinv(x, rtol=1e-5):
    return np.linalg.pinv(x, rtol=rtol)


def lstsq(a, b, rtol=1e-5):
    x = pinv(a, rtol) @ (columns := b[:, None] if b.ndim == 1 else b)
    residuals = (abs(a @ x - columns) ** 2).sum(-2)[..., : None if a.shape[-2] > a.shape[-1] else 0]
    rank = np.linalg.matrix_rank(a, rtol=rtol) if a.size else np.zeros(a.shape[:-2], int)
    return x[..., 0] if b.ndim == 1 else x, residuals, rank, np.linalg.svdvals(a)


def cho_solve(a, b, lower=False):
    factor = np.tril(a) if lower else adjoint(np.triu(a))
    return np.linalg.solve(factor @ adjoint(factor), b)


def of_spread(operator, reference, shape, *args, **options):
    return Prepared(spread(shape), operator, reference, shape, *args, **options)


def of_hermitian(operator, reference, shape, *args, **options):
    return Prepared(hermitian(shape), operator, reference, shape, *args, **options)


def qr(x, mode="reduced"):
    return np.linalg.qr(x, mode)


def on_complex(prepare, operator, reference, *args, **options):
    return Prepared(prepare, operator, reference, *args, dtypes=COMPLEX, **options)


def triangular_solve(a, b, trans=0, lower=False, unit_diagonal=False):
    return scipy.linalg.solve_triangular(a, b, trans, lower, unit_diagonal)


_SQUARES = [(7, 7), (2, 1, 1), (0, 3, 3), (2, 0, 0)]
_OBLONGS = [(2, 3, 2), (2, 3), (0, 2)]
_WIDE = {"dtypes": ["float64"]}

CASES = [
    WithoutGradient(spread((4, 3)), "householder_qr", np.linalg.qr, (2, 4, 3)),
    WithoutGradient(hermitian((3, 3)), "symmetric_eigen", eigh, (2, 3, 3), **_WIDE),
    WithoutGradient(spread((3, 3)), "square_svd", values_first, (2, 3, 3), **_WIDE),
    WithoutGradient(turning, "general_eigen", eigenvalue_parts, (2, 3, 3), vectors=False, **_WIDE),
    *(of_spread("qr", qr, shape, **_WIDE) for shape in _OBLONGS),
    of_hermitian("eigh", eigh, (2, 3, 3)),
    of_hermitian("eigvalsh", np.linalg.eigvalsh, (2, 3, 3), "U", **_WIDE),
    *(of_spread("svd", svd, shape, full_matrices=False, **_WIDE) for shape in _OBLONGS),
    of_spread("svdvals", np.linalg.svdvals, (2, 3), **_WIDE),
    Prepared(turning, "eig", eig, (3, 3), **_WIDE),
    Prepared(turning, "eigvals", lambda x: eig(x)[0], (3, 3), **_WIDE),
    of_spread("pinv", pinv, (3, 2), **_WIDE),
    of_spread("lstsq", lstsq, (3, 2), (3, 2), **_WIDE),
    Case("expm", scipy.linalg.expm, Input((2, 2, 2), (-0.5, 0.5)), **_WIDE),
    Prepared(dominant(3), "cho_solve", cho_solve, (2, 3, 3), (2, 3, 2), **_WIDE),
]
MORE_CASES = [  # which cost too much for every test of the table; test_factorisations.py runs them
    *(of_spread("qr", qr, shape, mode="complete") for shape in [(4, 2), (2, 3), (3, 0)]),
    *(of_hermitian("eigh", eigh, shape) for shape in _SQUARES),
    of_hermitian("eigh", eigh, (3, 3), "U"),
    *(of_spread("svd", svd, shape) for shape in [(2, 4, 2), (1, 3), (7, 7), (3, 0), (0, 3, 2)]),
    *(of_spread("eig", eig, shape, **_WIDE) for shape in _SQUARES[1:]),
    *(of_spread("pinv", pinv, shape) for shape in [(2, 3, 4), (3, 0)]),
    Prepared(deficient, "pinv", pinv, (4, 3), rtol=1e-5),
    of_spread("lstsq", lstsq, (2, 3, 4), (3,)),
    of_spread("lstsq", lstsq, (3, 2), (2, 3, 1)),
    of_spread("lstsq", lstsq, (3, 0), (3,)),
    Case("expm", scipy.linalg.expm, Input((2, 4, 4), (-3, 3))),
    Case("expm", lambda x: x, (2, 0, 0)),
    Prepared(dominant(3), "cho_solve", cho_solve, (3, 3), (3,), lower=True),
]
COMPLEX_CASES = [
    on_complex(spread((3, 2)), "qr", qr, (2, 3, 2), mode="complete"),
    on_complex(spread((2, 3)), "qr", qr, (2, 3)),
    on_complex(hermitian((3, 3)), "eigh", eigh, (2, 3, 3)),
    on_complex(hermitian((3, 3)), "eigvalsh", np.linalg.eigvalsh, (3, 3), "U"),
    on_complex(spread((3, 3)), "svd", svd, (3, 3)),
    on_complex(spread((2, 3)), "svd", svd, (2, 3)),
    on_complex(turning, "eig", eig, (3, 3)),
    on_complex(spread((3, 2)), "lstsq", lstsq, (3, 2), (3,)),
    on_complex(lambda x: x / 4, "expm", scipy.linalg.expm, (3, 3)),
    on_complex(dominant(3, 1), "solve", np.linalg.solve, (2, 3, 3), (3,)),
    on_complex(dominant(3, 1), "inv", np.linalg.inv, (3, 3)),
    on_complex(dominant(3, 1), "det", np.linalg.det, (2, 3, 3)),
    on_complex(dominant(3, 1), "slogdet", np.linalg.slogdet, (3, 3)),
    on_complex(lambda x: -hermitian((3, 3))(x), "cholesky", np.linalg.cholesky, (2, 3, 3)),
    on_complex(dominant(3), "solve_triangular", triangular_solve, (3, 3), (3,), "T", True, True),
    on_complex(dominant(3), "cho_solve", cho_solve, (3, 3), (3, 2)),
]
ERRORS = [
    *(Error(name, "must be square, not 2 by 3", (2, 3)) for name in ("eigh", "eigvals", "expm")),
    *(Error(name, "needs two axes", (3,)) for name in ("qr", "svd", "svdvals", "pinv")),
    Error("qr", "bad mode", (3, 3), mode="raw"),
    Error("eigh", "bad UPLO", (3, 3), UPLO="both"),
    Error("lstsq", "lengths 4 and 3 must be equal", (4, 3), (3,)),
    Error("lstsq", "a vector or a matrix", (4, 3), ()),
    Error("pinv", "does not broadcast", (2, 3, 3), (3,)),
]
