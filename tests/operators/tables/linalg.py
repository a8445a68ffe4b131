import itertools

import numpy as np
import scipy.linalg

from symgrad import sym
from tests.operators.cases import Case, Error, Input


class Prepared(Case):
    """A case whose first input goes through `prepare`, which takes arrays and symbols alike."""

    def __init__(self, prepare, operator, reference, /, *args, **options):
        def prepared(first, *rest, **keywords):
            return reference(prepare(first), *rest, **keywords)

        super().__init__(operator, prepared, *args, **options)
        self._prepare = prepare

    def build(self, symbols):
        return super().build([self._prepare(symbols[0]), *symbols[1:]])


class WithoutGradient(Prepared):
    """For a primitive that gives floats but has no gradient."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)

        def zeros(*args, **keywords):
            results = self.reference(*args, **keywords)
            return [0 * y for y in results] if isinstance(results, list | tuple) else 0 * results

        self.slope_of = zeros

    def build(self, symbols):
        built = super().build(symbols)
        results = [*map(sym.block_grad, built if isinstance(built, tuple) else sym.Group([built]))]
        return sym.Group(results) if results[1:] else results[0]


def dominant(size, shift=0):
    """Makes a matrix well conditioned. With a `shift` of its rows, it needs pivoting."""
    bulk = np.roll(np.eye(size), shift, 0)
    return lambda x: x / (2 * size + 1) + bulk


def definite(size):
    def prepare(x):
        mirrored = (np if isinstance(x, np.ndarray) else sym).swapaxes(x, -1, -2)
        return dominant(size)((x + mirrored) / 2)

    return prepare


def pivoting(operator, reference, shape, *args, **options):
    return Prepared(dominant(shape[-1], 1), operator, reference, shape, *args, **options)


def triangular(operator, reference, shape, *args, **options):
    return Prepared(dominant(shape[-1]), operator, reference, shape, *args, **options)


def pivoted_lu(x):
    factors, swaps = scipy.linalg.lu_factor(x)
    order = np.arange(len(x))
    for step, best in enumerate(swaps):
        order[[step, best]] = order[[best, step]]
    return factors, order[:, None], np.where(swaps == np.arange(len(x)), 1.0, -1.0)[None]


def cofactors(x):
    return np.linalg.det(x)[..., None, None] * np.linalg.inv(x).mT


def solve_by_lu(a, b, transposed=False):
    return np.linalg.solve(a.mT if transposed else a, b)


def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False):
    triangle, eye = np.tril(a) if lower else np.triu(a), np.eye(a.shape[-1])
    triangle = np.where(eye, 1, triangle) if unit_diagonal else triangle
    return solve_by_lu(triangle, b, trans in (1, "T"))


def substitute(a, b, lower, unit_diagonal, transposed):
    return solve_triangular(a, b, transposed, lower, unit_diagonal)


_SQUARES = [(2, 4, 4), (3, 3), (2, 1, 1, 1), (0, 3, 3), (2, 0, 0)]
_SYSTEMS = [
    ((2, 4, 4), (2, 4, 3)),
    ((3, 3), (3,)),
    ((2, 3, 3), (3,)),
    ((3, 3), (2, 3, 2)),
    ((2, 1, 3, 3), (2, 1, 3, 3, 1)),
    ((1, 2, 2), (0, 2, 3)),
    ((3, 3), (3, 0)),
    ((0, 0), (0, 2)),
]
_FORMS = itertools.product([True, False], repeat=3)

CASES = [
    WithoutGradient(lambda x: x, "pivoted_lu", pivoted_lu, (5, 5)),
    *(triangular("substitute", substitute, (2, 3, 3), (2, 3, 2), *form) for form in _FORMS),
    WithoutGradient(definite(4), "lower_cholesky", np.linalg.cholesky, (2, 4, 4)),
    pivoting("solve_by_lu", solve_by_lu, (2, 3, 3), (2, 3, 2), transposed=True),
    *(pivoting("solve", np.linalg.solve, *shapes) for shapes in _SYSTEMS),
    *(triangular("solve_triangular", solve_triangular, *shapes) for shapes in _SYSTEMS),
    triangular("solve_triangular", solve_triangular, (3, 3), (3,), trans="T", lower=True),
    triangular("solve_triangular", solve_triangular, (3, 3), (3, 2), 1, unit_diagonal=True),
    *(pivoting("inv", np.linalg.inv, shape) for shape in _SQUARES),
    *(pivoting("det", np.linalg.det, shape) for shape in _SQUARES),
    *(pivoting("slogdet", np.linalg.slogdet, shape) for shape in _SQUARES),
    Prepared(
        dominant(3, 1),
        "cofactors",
        cofactors,
        Input((2, 3, 3), dtype="float64"),
        dtypes=["float64"],
    ),
    pivoting("log_det_slope", lambda x: np.linalg.inv(x).mT, (2, 3, 3)),
    Case("zero_if_singular", lambda g, x: g, (2,), (2, 3, 3)),
    *(Prepared(definite(shape[-1]), "cholesky", np.linalg.cholesky, shape) for shape in _SQUARES),
    Case("slogdet", np.linalg.slogdet, Input((2, 1, 1), (1, 9)), dtypes=("int32",)),
]
ERRORS = [
    *(Error(name, "must be square, not 2 by 3", (2, 3)) for name in ("det", "inv", "cholesky")),
    Error("slogdet", "needs two axes", (3,)),
    Error("solve", "lengths 3 and 2 must be equal", (3, 3), (2, 3)),
    Error("solve", "do not broadcast", (2, 3, 3), (4, 3, 1)),
    Error("solve", "a vector or a matrix", (3, 3), ()),
    Error("solve_triangular", "must be square", (2, 3), (2,)),
    Error("solve_triangular", "bad trans", (3, 3), (3,), trans="yes"),
]
