import numpy as np

from tests.operators.cases import ALL, ODD, Case, Error


def source(name, *args, **kwargs):
    gives = kwargs.get("dtype") if kwargs.get("dtype") == "float64" else None
    return Case(name, getattr(np, name), *args, dtypes=("float32",), gives=gives, **kwargs)


def like_numpy(name, *args, **kwargs):
    return Case(name, getattr(np, name), *args, **kwargs)


_CUBE = (3, 4, 5)

CASES = [
    *(source("arange", *args) for args in [(37,), (0,), (5, 2), (9, -30, -4), (0.5, 4, 0.3)]),
    source("arange", 2**62, 2**62 + 5, 2),
    source("arange", 3, 250, 7, dtype="uint8"),
    source("arange", 5, dtype="float64"),
    source("arange", 1, -1, -0.125, dtype="float64"),
    *(source("linspace", -1, 2.5, *args) for args in [(), (0,), (1,), (1, False), (7, False)]),
    source("linspace", 0.1, 0.7, 37, dtype="float64"),
    source("linspace", -5, 5, 8, dtype="int32"),
    *(source("eye", *args) for args in [(3, 37, 2), (5,), (0,), (4, 3, -2), (2, 2, 2**40)]),
    source("eye", 3, dtype="bool"),
    *(
        case
        for name in ("tril", "triu")
        for case in [
            like_numpy(name, ODD, 5, dtypes=ALL),
            like_numpy(name, _CUBE),
            like_numpy(name, (5, 3), -2),
            like_numpy(name, (0, 3)),
        ]
    ),
    *(
        case
        for name in ("diagonal", "trace")
        for case in [
            like_numpy(name, ODD, 5, dtypes=ALL),
            like_numpy(name, (4, 4)),
            like_numpy(name, _CUBE, -2, -1, 1),
            like_numpy(name, _CUBE, 1, 2, 0),
            like_numpy(name, (2, 3), -7),
            like_numpy(name, (0, 3)),
        ]
    ),
]

ERRORS = [
    Error("arange", "in steps of 0", 0, 5, 0),
    Error("arange", "cannot count", 0, np.inf),
    Error("arange", "299 does not fit uint8", 300, dtype="uint8"),
    Error("linspace", "cannot give -1 numbers", 0, 1, -1),
    Error("eye", "negative length", 2, -1),
    Error("tril", "needs a matrix", (3,)),
    Error("triu", "needs a matrix", ()),
    Error("diagonal", "one axis twice", (2, 2), 0, 1, -1),
    Error("trace", "out of range", (3,)),
]
