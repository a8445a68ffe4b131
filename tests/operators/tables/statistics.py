import numpy as np

from tests.operators.cases import ALL, FLOATS, ODD, Case, Error, Input, positive


def norm(*args, **kwargs):
    return Case("norm", np.linalg.norm, *args, **kwargs)


def spread(name, reference):
    return [
        Case(name, reference, ODD, axis=1, dtypes=(*FLOATS, "int32")),
        Case(name, reference, (2, 3, 5), axis=(0, -1), keepdims=True, ddof=1),
        Case(name, reference, (3, 5)),
        Case(name, reference, ()),
        Case(name, reference, (0, 3), axis=1),
    ]


def truth(name, reference, within):
    return [
        Case(name, reference, Input((37, 2), within, whole=True), axis=1, dtypes=ALL),
        Case(name, reference, Input((2, 37, 2), within, "bool"), axis=(0, 2), keepdims=True),
        Case(
            name,
            lambda x, **_: reference(x, 0),
            Input((2, 9), within, "int8"),
            axis=1,
            exclude=True,
        ),
        Case(name, reference, (), dtypes=ALL),
        Case(name, reference, (0, 3), axis=0),
    ]


def cdist(a, b, p=2.0):
    return np.linalg.norm(a[..., None, :] - b[..., None, :, :], p, -1)


CASES = [
    Case("cdist", cdist, (2, 1, 3, 2), positive(3, 2, 2)),
    *(Case("cdist", cdist, (3, 4), (2, 4), p=p) for p in (0, 1, 2.5, np.inf)),
    Case("cdist", cdist, (2, 0), (3, 0)),
    *spread("var", np.var),
    *spread("std", np.std),
    norm(ODD, axis=1, dtypes=(*FLOATS, "int32")),
    norm((2, 3, 2)),
    norm(()),
    norm((0, 3), axis=0),
    Case("norm", lambda x, ord, axis: abs(x).max(axis, initial=0), (0, 3), ord=np.inf, axis=0),
    *(norm((3, 5), ord=order, axis=-1) for order in (0, 1, 2, 3, np.inf, -np.inf)),
    *(norm(positive(5), ord=order, keepdims=True) for order in (0.5, -2)),
    *(norm((3, 5), ord=order) for order in ("fro", 1, -1, np.inf, -np.inf)),
    norm((2, 3, 4), ord=1, axis=(2, 0), keepdims=True),
    Case("squared_norm", lambda x, axis: (x * x).sum(axis), (3, 5), axis=1),
    Case("squares_of", lambda value, x: value, (3, 1), (3, 5)),
    Case("kinked", lambda value, x, at: value, (3, 1), (3, 5), False),
    Case("kink_slope", lambda g, x, at: np.zeros_like(x), (3, 1), (3, 5), False),
    *truth("any", np.any, (0, 1)),
    *truth("all", np.all, (0, 1)),
]

ERRORS = [
    Error("cdist", "p must be at least 0", (2, 3), (2, 3), p=-1),
    Error("cdist", "needs two matrices", (3,), (2, 3)),
    Error("cdist", "must be equal", (2, 1), (2, 3)),
    Error("var", "out of range", (2, 3), axis=2),
    Error("std", "one axis twice", (2, 3), axis=(1, -1)),
    Error("any", "out of range", (2, 3), axis=-3),
    Error("norm", "one axis or two, not 3", (2, 3, 4), ord=1),
    Error("norm", "a vector's ord is a number", (3,), ord="fro"),
    Error("norm", "a matrix's ord", (2, 3), ord=2),
    Error("norm", "a matrix's ord", (2, 3), ord="nuc"),
    Error("norm", "NaN is no order", (3,), ord=np.nan),
]
