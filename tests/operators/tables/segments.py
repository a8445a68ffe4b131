import numpy as np

from tests.operators.cases import ALL, FLOATS, NUMBERS, Case, Error, Input, indices, mask


def by_segment(reduce, empty):
    def reference(data, ids, count, mode="raise"):
        groups = [data[ids == segment] for segment in range(count)]
        rows = [reduce(group) if len(group) else empty(data.dtype) for group in groups]
        shape = data.shape[ids.ndim :]
        result = np.array([np.broadcast_to(row, shape) for row in rows]).reshape(count, *shape)
        return result if reduce is mean else result.astype(data.dtype)

    return reference


def mean(group):
    return group.mean(0)


def limit(side):
    def of(dtype):
        if dtype.kind in "iu":
            return dtype.type((np.iinfo(dtype).min, np.iinfo(dtype).max)[side])
        return bool(side) if dtype.kind == "b" else (-np.inf, np.inf)[side]

    return of


REDUCTIONS = {
    "segment_sum": (lambda x: x.sum(0, x.dtype), lambda dtype: dtype.type(0), NUMBERS),
    "segment_prod": (lambda x: x.prod(0, x.dtype), lambda dtype: dtype.type(1), NUMBERS),
    "segment_mean": (mean, lambda dtype: 0.0, (*FLOATS, "int32")),
    "segment_max": (lambda x: x.max(0), limit(0), ALL),
    "segment_min": (lambda x: x.min(0), limit(1), ALL),
}


def cases(name, reduce, empty, dtypes):
    reference = by_segment(reduce, empty)
    return [
        Case(name, reference, (17, 3), indices((17,), 0, 1), 2, dtypes=dtypes),
        Case(name, reference, (4, 9), indices((4, 9), -1, 2, "int8"), 2, mode="drop"),
    ]


CASES = [case for name, facts in REDUCTIONS.items() for case in cases(name, *facts)]
ERRORS = [
    Error("segment_sum", "must be equal", (3, 2), indices((2,), 0, 1), 2),
    Error("segment_sum", "leading axes", (), indices((2,), 0, 1), 2),
    Error("segment_sum", "needs integers", (2,), Input((2,)), 2),
    Error("segment_sum", "needs numbers", mask(2), indices((2,), 0, 1), 2),
    Error("segment_max", "cannot be negative", (2,), indices((2,), 0, 1), -1),
    Error("segment_mean", "no index is in range", (2,), indices((2,), 0, 1), 0),
]
