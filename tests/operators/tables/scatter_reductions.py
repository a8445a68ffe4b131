import numpy as np

from tests.operators.cases import ALL, NUMBERS, Case, Error, Input, indices, mask

_REDUCTIONS = {
    "sum": lambda terms: terms.sum(dtype=terms.dtype),
    "prod": lambda terms: terms.prod(dtype=terms.dtype),
    "mean": lambda terms: terms.mean() if terms.dtype.kind == "f" else terms.sum() // len(terms),
    "max": np.max,
    "min": np.min,
    "last": lambda terms: terms[-1],
}


def scatter_reduce(data, positions, updates, reduce, axis=0, include_self=True):
    out, terms, updates = data.copy(), {}, np.broadcast_to(updates, positions.shape)
    for at in np.ndindex(positions.shape):
        target = list(at)
        target[axis] = int(positions[at]) % data.shape[axis]
        terms.setdefault(tuple(target), [data[*target]] * include_self).append(updates[at])
    for target, found in terms.items():
        out[target] = _REDUCTIONS[reduce](np.array(found, data.dtype))
    return out


def put_along_axis(data, positions, updates, axis):
    return scatter_reduce(data, positions, updates, "last", axis)


def reduction(reduce, dtypes, **options):
    operands = (4, 3), indices((5, 3), -2, 2), (5, 3)
    return Case("scatter_reduce", scatter_reduce, *operands, reduce, dtypes=dtypes, **options)


_CORNER = (3, 4), indices((1, 6), 0, 3, "int32"), (1, 6)
_DTYPES = {"max": ALL, "min": ALL, "sum": ALL, "prod": NUMBERS, "mean": NUMBERS}

CASES = [
    *(reduction(*each, include_self=flag) for flag in (False, True) for each in _DTYPES.items()),
    Case("scatter_reduce", scatter_reduce, *_CORNER, "min", axis=-1),
    Case("scatter_reduce", scatter_reduce, (3,), indices((0,), 0, 2), (0,), "mean"),
    Case("put_along_axis", put_along_axis, (3, 4), indices((3, 5), -4, 3), (3, 5), 1, dtypes=ALL),
    Case("put_along_axis", put_along_axis, *_CORNER, 1),
    Case("put_along_axis", put_along_axis, (4, 2), indices((2, 2), 0, 3), (), 0),
]

_ROWS = indices((2, 3), 0, 1)

ERRORS = [
    Error("put_along_axis", "need 1 axes, not 2", (3,), _ROWS, (2, 3), 0),
    Error("put_along_axis", "longer than the data on axis 1", (2, 2), _ROWS, (2, 3), 0),
    Error("put_along_axis", "must be equal", (2, 3), _ROWS, (2, 1), 0),
    Error("put_along_axis", "no index is in range", (0, 3), _ROWS, (2, 3), 0),
    Error("put_along_axis", "cannot hold floats", Input((2, 3), dtype="int32"), _ROWS, (), 0),
    Error("scatter_reduce", "bad reduce", (2, 3), _ROWS, (2, 3), "median"),
    Error("scatter_reduce", "needs numbers", mask(2, 3), _ROWS, mask(2, 3), "mean"),
]
