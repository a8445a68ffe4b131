from tests.operators.cases import ALL, Case, Error, indices
from tests.operators.tables.indirect import scattering, scatters


def replace(old, new):
    return new


CASES = [
    *scatters("scatter_set", replace, ALL),
    Case("scatter_set", scattering(replace), (2, 200), indices((2, 5), 7, 9), (2, 5), 1),
]

ERRORS = [
    Error("scatter_set", "3 and 4 must be equal", (2, 3), indices((1, 1), 0, 1), (2, 4), 0),
]
