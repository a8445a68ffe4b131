import numpy as np

from tests.operators.cases import ALL, ODD, Case, Error, Input, indices, mask


def whole(index):
    return np.asarray(index).astype(np.int64)


def take(data, index, axis=None, mode="raise"):
    return np.take(data, whole(index), axis, mode=mode)


def take_along_axis(data, index, axis=-1):
    return np.take_along_axis(data, whole(index), axis)


def embedding(index, weight, ignore_index=None, **_):
    result = np.zeros(index.shape + weight.shape[1:], weight.dtype)
    for at in np.ndindex(index.shape):
        if int(index[at]) != ignore_index:
            result[at] = weight[int(index[at])]
    return result


def gather_nd(data, index):
    return data[tuple(whole(index))]


def one_hot(index, shape):
    result = np.zeros(index.shape[:-1] + tuple(np.atleast_1d(shape)))
    for at in np.ndindex(index.shape[:-1]):
        result[at][tuple(whole(index[at]))] = 1
    return result


def scatter_add(data, index, updates, axis=0, combine=np.add):
    result = data.copy()
    key = [slice(None)] * data.ndim if index.ndim == 1 else [*np.indices(data.shape, sparse=True)]
    key[axis] = whole(index)
    combine.at(result, tuple(key), updates)
    return result


def scatter_multiply(*arguments):
    return scatter_add(*arguments, combine=np.multiply)


def bool_scatter(src, marks, dst=None):
    result = np.zeros(marks.shape + src.shape[1:], src.dtype) if dst is None else dst.copy()
    result[marks != 0] = src[: np.count_nonzero(marks)]
    return result


_CUBE, _PAIR = (3, 5, 4), indices((2,), 0, 1)

CASES = [
    Case("take", take, ODD, indices((2, 2), -3, 2), 0, dtypes=ALL),
    Case("take", take, _CUBE, indices((19,), -60, 59, "int8")),
    Case("take", take, _CUBE, indices((2, 7), -5, 4, "float32"), -2),
    Case("take", take, _CUBE, indices((), -4, 3), 2),
    Case("take", take, _CUBE, [2, 0, 2], 1),
    Case("take", take, (), indices((3,), -1, 0)),
    Case("take", take, (0, 3), indices((0,), 0, 0), 0),
    *(
        Case("take", take, (3, 5), indices((19,), -9, 9, dtype), 1, mode)
        for mode in ("clip", "wrap")
        for dtype in ("int8", "uint64", "float32")
    ),
    Case("take", take, (300,), indices((9,), -128, 127, "int8"), mode="wrap"),
    Case("take_along_axis", take_along_axis, (3, 5), indices(ODD, -5, 4), dtypes=ALL),
    Case("take_along_axis", take_along_axis, _CUBE, indices((2, 1, 4), -3, 2, "float32"), 0),
    Case("take_along_axis", take_along_axis, (1, 5), indices((3, 2), 0, 4, "uint8"), 1),
    Case("take_along_axis", take_along_axis, (3, 5), indices((7,), -15, 14), None),
    Case("take_along_axis", take_along_axis, (0, 5), indices((0, 2), 0, 4)),
    Case("embedding", embedding, indices((2, 5), -4, 3), (4, 19), ignore_index=-1, dtypes=ALL),
    Case("embedding", embedding, indices((9,), 0, 4, "float32"), (5, 3), num_embeddings=5, dim=3),
    Case("embedding", embedding, indices((19,), 0, 3, "uint8"), (3, 2), ignore_index=3),
    Case("embedding", embedding, indices((9,), 0, 2, "uint8"), (3, 2), ignore_index=-100),
    Case("embedding", embedding, indices((), -3, 2), (3, 2)),
    Case("embedding", embedding, indices((0, 2), 0, 2), (3, 2)),
    Case("gather_nd", gather_nd, _CUBE, indices((2, 3, 7), -3, 2), dtypes=ALL),
    Case("gather_nd", gather_nd, _CUBE, indices((3,), -3, 2, "float32")),
    Case("gather_nd", gather_nd, (5,), indices((1, 0), 0, 4)),
    *(
        Case("one_hot", one_hot, index, shape=shape, dtypes=("float32",))
        for index, shape in [
            (indices((5, 1), -37, 36), 37),
            (indices((2, 3, 2), -3, 2, "float32"), (3, 4)),
            (indices((1,), 0, 4, "uint8"), (5,)),
            (indices((0, 1), 0, 4), (5,)),
        ]
    ),
    Case("scatter_add", scatter_add, (3, 19), indices((5,), -3, 2), (5, 19), dtypes=ALL),
    Case("scatter_add", scatter_add, (3, 4), indices((3, 9), -4, 3, "float32"), (3, 9), -1),
    Case("scatter_add", scatter_add, _CUBE, indices((7,), 0, 4), (4,), 1),
    Case("scatter_add", scatter_add, (4,), indices((19,), 0, 3), 1, dtypes=("float32", "uint8")),
    Case("scatter_add", scatter_add, (3, 2), indices((0,), 0, 2), (0, 2)),
    Case("scatter_multiply", scatter_multiply, (3, 19), indices((5,), -3, 2), (5, 19)),
    Case(
        "scatter_multiply",
        scatter_multiply,
        (3, 4),
        indices((3, 9), -4, 3),
        2,
        -1,
        dtypes=("float32", "int32"),
    ),
    Case("bool_scatter", bool_scatter, (12, 3), mask(3, 4), (3, 4, 3), dtypes=ALL),
    Case("bool_scatter", bool_scatter, (19,), indices((19,), -1, 1, "float32"), dtypes=ALL),
    Case("bool_scatter", bool_scatter, (0, 2), indices((3,), 0, 0), (3, 2)),
    Case("bool_scatter", bool_scatter, (2, 2), mask(0, 3)),
]

ERRORS = [
    Error("take", "not a bool", (3,), mask(3)),
    Error("take", "axis 1 is out of range", (3,), _PAIR, 1),
    Error("take", "axis of length 0", (2, 0), _PAIR, 1),
    Error("take", "bad mode", (3,), _PAIR, mode="reflect"),
    Error("take_along_axis", "need 2 axes, not 1", (2, 3), _PAIR),
    Error("take_along_axis", "do not broadcast", (3, 3), indices((2, 2), 0, 1)),
    Error("embedding", "must be equal", _PAIR, (3, 2), dim=4),
    Error("embedding", "must be equal", _PAIR, (3,)),
    Error("embedding", "cannot be negative", _PAIR, (3, 2), dim=-2),
    Error("gather_nd", "2 coordinates are too many", (3,), _PAIR),
    Error("gather_nd", "at least one coordinate", (3,), indices((), 0, 1)),
    Error("one_hot", "must have length 1", _PAIR, shape=5),
    Error("one_hot", "positive lengths", _PAIR, shape=(2, 0)),
    Error("scatter_add", "does not broadcast", (3, 2), _PAIR, (3, 2)),
    Error("scatter_add", "does not broadcast", (3, 1), indices((2, 2), 0, 1), (2, 2)),
    Error("scatter_add", "int32 cannot hold floats", Input((3,), dtype="int32"), _PAIR, (2,)),
    Error("scatter_multiply", "bool", mask(3), _PAIR, mask(2)),
    Error("bool_scatter", "needs an axis", (), mask(3)),
    Error("bool_scatter", "must be equal", (3, 2), mask(3), (3, 3)),
]
