import itertools

import numpy as np

from symgrad import sym
from symgrad.ir.attributes import exact_key
from symgrad.ir.structure import fingerprint
from symgrad.symbol import values_of


def fingerprint_of(*symbols):
    return fingerprint(values_of(symbols))


def variable(name="x", shape=(2, 2), dtype="float32", **rest):
    return sym.Variable(name, shape, dtype, **rest)


def test_names_lines_and_initial_values_stay_out_of_a_fingerprint():
    first = sym.exp(variable("a", init=1.0), name="one")
    second = sym.exp(variable("b", init=2.0), name="other")
    assert fingerprint_of(first) == fingerprint_of(second)


def test_all_that_changes_the_answer_is_in_a_fingerprint():
    x, y = variable(), variable("y")
    halves = sym.split(x, 2)
    graphs = [
        [-x],
        [abs(x)],
        [-variable(shape=(4,))],
        [-variable(dtype="float64")],
        [x * 0.0],
        [x * -0.0],
        [sym.sum(x, axis=0)],
        [sym.sum(x, axis=1)],
        [x[::-1]],
        [x[:, ::-1]],
        [x, y, x - y],
        [x, y, y - x],
        [x, y, x - x],
        [halves[0]],
        [halves[1]],
        [-x, x],
        [x, -x],
    ]
    assert len({fingerprint_of(*graph) for graph in graphs}) == len(graphs)


def test_keys_are_equal_only_if_all_bits_are():
    def attributes():
        large = np.zeros(5000)
        nudged = large.copy()
        nudged[2500] = 5e-324
        arrays = [large, nudged, large.reshape(50, 100), large.view(np.int64)]
        return [0, 0.0, -0.0, False, "0", None, np.nan, -np.nan, *arrays, [large], [nudged]]

    for (i, first), (j, second) in itertools.product(*(enumerate(attributes()) for _ in "ab")):
        assert (exact_key(first) == exact_key(second)) == (i == j)
