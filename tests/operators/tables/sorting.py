import numpy as np

from symgrad import sym
from symgrad.ir.ops.sorting import searchsorted
from symgrad.symbol import apply
from tests.operators.cases import ALL, ODD, Case, Error, Traced


def argsort(x, axis=-1):
    return np.argsort(x, axis, kind="stable")


def top_k(x, k, axis=-1):
    positions = argsort(-x.astype(float), axis).take(range(k), axis)
    return np.take_along_axis(x, positions, axis), positions


def search(length, values, side, **options):
    def build(data, x):
        return apply(searchsorted, (sym.sort(data), x, side), {})

    def reference(data, x):
        return np.searchsorted(np.sort(data), x, side)

    return Traced("searchsorted", build, reference, (length,), values, **options)


_AXES = [((5, 2, 3), 0), ((2, 5, 3), -2), ((2, 3), None), ((), None), ((0, 3), 1), ((3, 0), 1)]

CASES = [
    Case("sort_rows", np.sort, ODD, dtypes=ALL),
    Case("argsort_rows", argsort, ODD, dtypes=ALL),
    Case("sort", np.sort, (3, 7), dtypes=ALL),
    Case("argsort", argsort, (3, 7), dtypes=ALL),
    *(Case("sort", np.sort, shape, axis=axis) for shape, axis in _AXES),
    *(Case("argsort", argsort, shape, axis=axis) for shape, axis in _AXES),
    Case("top_k", top_k, ODD, 5, dtypes=ALL),
    Case("top_k", top_k, (5, 3), 5, axis=0),
    Case("top_k", top_k, (2, 3), 0),
    Case("top_k", top_k, (2, 0), 0),
    Case("top_k", top_k, (0, 3), 2),
    search(21, ODD, "left", dtypes=ALL),
    search(8, (9,), "right", dtypes=ALL),
    search(0, (3,), "left"),
    search(1, (), "right"),
]
ERRORS = [
    Error("searchsorted", "only a vector", (2, 3), (2,)),
    Error("sort", "axis 2 is out of range", (2, 3), axis=2),
    Error("argsort", "axis -1 is out of range", ()),
    Error("top_k", "cannot take 4 elements", (2, 3), 4),
    Error("top_k", "must not be negative", (2, 3), -1),
    Error("top_k", "axis 2 is out of range", (2, 3), 1, axis=2),
]
