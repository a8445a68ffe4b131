import numpy as np

from symgrad import sym
from symgrad._expressions.lengths import length_of
from symgrad.symbol import Symbol, value_of
from tests.operators.cases import ALL, NUMBERS, Case, Error, Input, Traced, indices, mask

MARKS = np.array([[True, False, True], [False, False, True]])
THREE = np.empty((3, 0), bool)


def rows_of(x):
    """The length of axis 0, left open even if it is declared."""
    return length_of(value_of(x), 0) if isinstance(x, Symbol) else len(x)


def set_item_masked(data, marks, value):
    result = data.copy()
    result[marks] = value
    return result


def sorted_runs(data, axis=None):
    slices = data.ravel() if axis is None else np.moveaxis(data, axis, 0)
    keys = [np.ravel(part).tolist() for part in slices]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    starts = [at == 0 or keys[order[at]] != keys[order[at - 1]] for at in range(len(order))]
    return np.array(order), np.array(starts)


def run_summary(order, starts, extent):
    runs = np.split(order, np.flatnonzero(starts)[1:])
    inverse = [next(k for k, run in enumerate(runs) if at in run) for at in range(len(order))]
    return np.array([run[0] for run in runs]), np.array(inverse), np.array([*map(len, runs)])


def live_steps(padded, lengths):
    order = np.array(sorted(range(len(lengths)), key=lambda b: -lengths[b]))
    return np.arange(len(padded))[:, None] < lengths[order], order, np.argsort(order)


def unpack_rows(packed, batch_sizes, places):
    padded, rows = np.zeros((len(batch_sizes), len(places), 5), packed.dtype), iter(packed)
    for step, size in enumerate(batch_sizes):
        for sequence in np.argsort(places)[:size]:
            padded[step, sequence] = next(rows)
    return padded, np.array([np.sum(batch_sizes > place) for place in places])


CASES = [
    Traced("weakly_typed", lambda x: x + rows_of(x), lambda x: x + len(x), (4, 3), dtypes=NUMBERS),
    Traced("length_value", lambda x: x * rows_of(x) ** -0.5, lambda x: x * len(x) ** -0.5, (4, 3)),
    Traced(
        "with_lengths",
        lambda x: sym.reshape(x, (-1, rows_of(x) // 2)),
        lambda x: x.reshape(-1, len(x) // 2),
        (4, 3),
    ),
    Case(
        "marked_coordinates",
        lambda marks, _: np.argwhere(marks).T,
        Input((2, 3), (1, 1), "bool"),
        np.empty((6, 0), bool),
    ),
    Case("getitem_masked", lambda data, marks, _: data[marks], (2, 3, 5), MARKS, THREE, dtypes=ALL),
    Case("set_item_masked", set_item_masked, (2, 3, 5), mask(2, 3), (5,), dtypes=ALL),
    Case("set_item_masked", set_item_masked, (2, 3, 5), MARKS, (3, 1)),
    Case("sorted_runs", sorted_runs, indices((5, 4), 0, 3, dtype=None), dtypes=ALL),
    Case("sorted_runs", sorted_runs, indices((3, 9), 0, 1), axis=1),
    Case(
        "run_summary",
        run_summary,
        np.array([2, 0, 3, 1]),
        Input((4,), (1, 1), "bool"),
        np.empty((4, 0), bool),
    ),
    Case("live_steps", live_steps, (4, 5), indices((5,), 1, 4)),
    Case(
        "unpack_rows",
        unpack_rows,
        (7, 5),
        np.array([3, 3, 1]),
        np.array([1, 0, 2]),
        dtypes=ALL,
        static=True,
    ),
]

ERRORS = [
    Error("data_length", "needs integers or bools", (3,)),
    Error("getitem_masked", "does not fit the data's", (3, 3), MARKS, THREE),
    Error("set_item_masked", "does not broadcast", (2, 3, 5), MARKS, (4,)),
    Error("sorted_runs", "out of range", (3,), axis=1),
    Error("live_steps", "a vector of lengths", (3, 2), indices((2, 1), 1, 3)),
    Error("unpack_rows", "does not fit 2 steps", (7,), np.array([3, 3, 1]), np.arange(3), 2),
]
