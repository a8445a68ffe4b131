"""A Cholesky factorisation in float64, by default of a 512 by 512 matrix."""

import numpy as np


def problem(rng, batch=1, size=512):
    """In float64, because NumPy computes in it whatever it is given."""
    noise = rng.random((batch, size, size))
    return [noise + noise.mT + 2 * size * np.eye(size)]


def with_symgrad(matrices):
    import symgrad as sg

    a = sg.sym.Variable("a", matrices.shape, matrices.dtype)
    function = sg.compile(sg.sym.cholesky(a), [a])
    return lambda: function(matrices)


def with_numpy(matrices):
    return lambda: np.linalg.cholesky(matrices)


VERSIONS = {("symgrad", ""): with_symgrad, ("numpy", ""): with_numpy}
