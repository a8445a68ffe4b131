"""The cost of calling a jitted function: a little arithmetic on a dict of five tiny arrays."""

import numpy as np

from benchmarks.data import uniform
from benchmarks.micro.call import without_async_dispatch


def problem(rng, rows=2, columns=4):
    return [{name: uniform(rng, rows, columns) for name in "abcde"}]


def combine(arrays):
    return arrays["a"] * arrays["b"] + arrays["c"] * arrays["d"] + arrays["e"]


def with_symgrad(arrays):
    import symgrad as sg

    function = sg.jit(combine)
    return lambda: function(arrays)


def jax_on_device(arrays):
    jax = without_async_dispatch()
    function, arrays = jax.jit(combine), jax.device_put(arrays)
    return lambda: function(arrays)


def jax_on_numpy(arrays):
    function = without_async_dispatch().jit(combine)
    return lambda: np.asarray(function(arrays))


VERSIONS = {
    ("symgrad", ""): with_symgrad,
    ("jax", "device arrays"): jax_on_device,
    ("jax", "from and to NumPy"): jax_on_numpy,
}
