"""What the micro-benchmarks of `eigh`, `svd` and `qr` share.

Each call computes all the factors, and gives the part that no choice of signs can change.
"""

import functools

import numpy as np

_COMPARED = {
    "eigh": lambda values, vectors: values,
    "svd": lambda u, values, vh: values,
    "qr": lambda q, r: np.asarray(r)[..., 0, 0] ** 2,
}


def definite(rng, shape):
    noise = rng.standard_normal(shape)
    return noise @ noise.mT + np.eye(shape[-1])


def with_symgrad(name, matrices):
    import symgrad as sg

    a = sg.sym.Variable("a", matrices.shape, matrices.dtype)
    function = sg.compile(list(getattr(sg.sym, name)(a)), [a])
    return lambda: _COMPARED[name](*function(matrices))


def with_scipy(name, matrix):
    import scipy.linalg

    return lambda: _COMPARED[name](*getattr(scipy.linalg, name)(matrix))


def with_jax(name, matrices):
    import jax

    jax.config.update("jax_enable_x64", True)
    function, given = jax.jit(getattr(jax.numpy.linalg, name)), jax.numpy.asarray(matrices)
    return lambda: _COMPARED[name](*jax.block_until_ready(function(given)))


def versions(name, peer):
    entry, version = (("jax", ""), with_jax) if peer == "jax" else ((peer, "SciPy"), with_scipy)
    return {
        ("symgrad", ""): functools.partial(with_symgrad, name),
        entry: functools.partial(version, name),
    }
