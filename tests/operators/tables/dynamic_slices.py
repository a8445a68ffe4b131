import numpy as np

from tests.operators.cases import ALL, Case, Error, indices, mask


def box(shape, starts, sizes):
    starts = np.ravel(starts).astype(int).tolist() + [0] * len(shape)
    return tuple(
        slice(a % n, a % n + size) for a, n, size in zip(starts, shape, sizes, strict=False)
    )


def dynamic_slice(data, starts, sizes):
    return data[box(data.shape, starts, sizes)]


def dynamic_update_slice(data, update, starts):
    result = np.array(data)
    result[box(data.shape, starts, update.shape)] = update
    return result


def both(shape, starts, sizes, **options):
    update = (*sizes, *shape[len(sizes) :])
    return [
        Case("dynamic_slice", dynamic_slice, shape, starts, sizes=sizes, **options),
        Case("dynamic_update_slice", dynamic_update_slice, shape, update, starts, **options),
    ]


CASES = [
    *both((15, 37), indices((2,), 0, 10), (5, 20), dtypes=ALL),
    *both((9, 4), indices((), 0, 7, "uint8"), (2,)),
    *both((9, 4), indices((1,), -9, -2), (2,)),
    *both((2, 7, 3), indices((2,), 0, 0, "int32"), (2, 4)),
    *both((5, 6, 4), indices((3,), 0, 2, "float32"), (1, 3, 2)),
    *both((5, 3), indices((1,), 0, 4), (0,)),
    Case("dynamic_update_slice", dynamic_update_slice, (6, 5), (2, 3), indices((), 0, 4)),
]

ERRORS = [
    Error("dynamic_slice", "does not fit an axis of length 3", (3,), indices((), 0, 0), sizes=(4,)),
    Error("dynamic_slice", "a start for each size", (3, 3), indices((2,), 0, 0), sizes=(1,)),
    Error("dynamic_slice", "not a bool", (3,), mask(1), sizes=(1,)),
    Error("dynamic_update_slice", "needs 2 axes", (3, 3), (3,), indices((), 0, 0)),
    Error("dynamic_update_slice", "at most one number", (3,), (1,), indices((2,), 0, 0)),
]
