"""A linear system in float64, by default of 512 equations with one right-hand side."""

import numpy as np


def problem(rng, batch=1, size=512, columns=1):
    """In float64, because NumPy computes in it whatever it is given."""
    return rng.standard_normal((batch, size, size)), rng.standard_normal((batch, size, columns))


def with_symgrad(matrices, sides):
    import symgrad as sg

    a = sg.sym.Variable("a", matrices.shape, matrices.dtype)
    b = sg.sym.Variable("b", sides.shape, sides.dtype)
    function = sg.compile(sg.sym.solve(a, b), [a, b])
    return lambda: function(matrices, sides)


def with_numpy(matrices, sides):
    return lambda: np.linalg.solve(matrices, sides)


VERSIONS = {("symgrad", ""): with_symgrad, ("numpy", ""): with_numpy}
