import numpy as np

from tests.operators.cases import ALL, INTEGERS, NUMBERS, ODD, Case, Error, indices


def gather(data, positions, axis):
    return np.take_along_axis(data, positions, axis)


def scattering(combine):
    def scatter(base, positions, updates, axis):
        result, positions = base.copy(), np.broadcast_to(positions, updates.shape)
        for source in np.ndindex(updates.shape):
            target = (*source[:axis], positions[source], *source[axis + 1 :])
            result[target] = combine(result[target], updates[source])
        return result

    return scatter


def scatters(name, combine, dtypes):
    """Elements along each axis, whole rows, whole columns, one position, and nothing."""
    reference = scattering(combine)
    layouts = [
        ((3, 19), indices((4, 19), 0, 2), (4, 19), 0),
        ((3, 5), indices(ODD, 0, 4), ODD, 1),
        ((4, 19), indices((5, 1), 0, 3, "int32"), (5, 19), 0),
        ((9, 3), indices((1, 5), 0, 2), (9, 5), 1),
        ((1,), indices((1,), 0, 0), (5,), 0),
        ((3, 2), indices((0, 1), 0, 2), (0, 2), 0),
    ]
    return [Case(name, reference, *layout, dtypes=dtypes) for layout in layouts]


CASES = [
    Case("gather", gather, (3, 5), indices(ODD, 0, 4), 1, dtypes=ALL),
    Case("gather", gather, ODD, indices((4, 1), 0, 2, "uint8"), 0, dtypes=ALL),
    Case("gather", gather, (1, 5, 2), indices((3, 7, 1), 0, 4, "int32"), 1),
    Case("gather", gather, (1,), indices((5,), 0, 0), 0),
    Case("gather", gather, (0, 3), indices((0, 1), 0, 0), 0),
    *scatters("scatter_sum", np.add, NUMBERS),
    *scatters("scatter_product", np.multiply, NUMBERS),
    *scatters("scatter_max", np.maximum, INTEGERS),
]

ERRORS = [
    Error("gather", "as many axes as the data", (2, 3), indices((2,), 0, 1), 0),
    Error("gather", "axis of length 0", (0,), indices((2,), 0, 1), 0),
    Error("scatter_sum", "3 and 4 must be equal", (2, 3), indices((1, 1), 0, 1), (2, 4), 0),
    Error("scatter_sum", "as many axes as the base", (2, 3), indices((1,), 0, 1), (2, 3), 0),
]
