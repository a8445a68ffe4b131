"""Sorting float32 values, by default 2^20 of them."""

import numpy as np

from benchmarks.data import normal

REQUIRED = 1.0


def problem(rng, rows=1, length=2**20):
    return [normal(rng, rows, length)]


def with_symgrad(values):
    import symgrad as sg

    x = sg.sym.Variable("x", values.shape, values.dtype)
    function = sg.compile(sg.sym.sort(x), [x])
    return lambda: function(values)


def with_numpy(values):
    return lambda: np.sort(values)


VERSIONS = {("symgrad", ""): with_symgrad, ("numpy", ""): with_numpy}
